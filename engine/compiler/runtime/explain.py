"""Describes what was compiled, for `explain()`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from engine.compiler.ir.form import (
    MOST,
    Atom,
    Block,
    Branch,
    Let,
    Literal,
    Loop,
    Pause,
    statement_count,
    walk,
)
from engine.compiler.ir.printer import show
from engine.compiler.ir.products import Axis, Product
from engine.compiler.runtime.code import Code
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.traces import Traced, Traces


def explain(traces: Traces, form: bool) -> str:
    """Return a paragraph for each trace. With `form`, print all of each program."""
    lines = [f"jit({traces.name}): {traces.count} trace{'s' * (traces.count != 1)} made"]
    for traced in traces.kept:
        trace, codes = traced.trace, list(_codes(traced))
        weights = sum(int(mask.sum()) for mask in trace.used.values())
        lines += [
            "",
            f"{statement_count(trace.body):,} statements on {weights:,} parameters; tracing "
            f"took {traced.seconds:.3f} s and compiling {sum(c.seconds for _, c in codes):.3f} s",
            *(f"  {note}" for note in trace.notes),
        ]
        if form:
            lines += ["  as traced:", *_indented(show(trace.body).splitlines())]
        for how, code in codes:
            program = code.optimized[False]
            if form:
                lines += [f"  for {how}:", *_indented(show(program).splitlines())]
                continue
            halves = [list(half) for stop, half in groupby(program.body, _is_pause) if not stop]
            for title, half in zip(("forward", "backward"), halves, strict=False):
                lines += [f"  {title + ', ' if len(halves) > 1 else ''}for {how}:"]
                lines += _indented(list(_outline(half)))
    return "\n".join(lines)


def _codes(traced: Traced) -> Iterator[tuple[str, Code]]:
    for made in traced.made.values():
        if isinstance(made, Function):
            yield from ((made.how, x) for x in list(vars(made).values()) if isinstance(x, Code))
        elif isinstance(made, Code):
            yield "training", made


def _is_pause(statement: object) -> bool:
    return isinstance(statement, Pause)


def _indented(lines: list[str], width: int = 4) -> list[str]:
    return [" " * width + line for line in lines]


def _outline(block: Block) -> Iterator[str]:
    """Yield a line for each loop and product, and one for all the scalar code around them."""
    names = Counter(s.op.name for s in block if isinstance(s, Let))
    if names:
        yield "straight-line code: " + ", ".join(f"{n:,} {name}" for name, n in names.most_common())
    for statement in block:
        if isinstance(statement, Product):
            yield _product(statement)
        elif isinstance(statement, (Loop, Branch)):
            yield from _region(statement)


def _region(region: Loop | Branch) -> Iterator[str]:
    if isinstance(region, Branch):
        title, body = "branch", [*region.then, *region.otherwise]
    else:
        counts, body = [_count(region.count)], region.body
        while len(body) == 1 and isinstance(inner := body[0], Loop):
            counts, body = [*counts, _count(inner.count)], inner.body
        endless = region.running and region.count.high == MOST
        title = "while loop" if endless else f"loop of {'×'.join(counts)}"
    if any(isinstance(s, (Loop, Product)) for s in walk(body)):
        yield f"{title}:"
        yield from _indented(list(_outline(body)), 2)
    else:
        names = dict.fromkeys(s.op.name for s in walk(body) if isinstance(s, Let))
        yield f"{title}: {', '.join(names) or 'moves'}"


def _count(count: Atom) -> str:
    if isinstance(count, Literal):
        return f"{count.high:,}"
    return f"≤{count.high:,}" if count.high < 2**24 else "n"


def _product(product: Product) -> str:
    """Name the sizes as those of two matrices, whatever axes make up each side."""
    left, right = (source.vars for source in product.sources)
    sizes: dict[str, list[Axis]] = {"batch": [], "rows": [], "inner": [], "columns": []}
    for axis in product.axes:
        var = axis[0]
        side = "batch" if var in left and var in right else "rows" if var in left else "columns"
        sizes[side if var in product.out.vars else "inner"].append(axis)
    batch, m, k, n = ("·".join(_count(count) for _, count in axes) for axes in sizes.values())
    if not n:  # a matrix by a vector reads the same either way round
        m, n = n, m
    times = f", {batch} times" if batch else ""
    return f"matrix product: {m or 1}×{k or 1} by {k or 1}×{n or 1}{times}"
