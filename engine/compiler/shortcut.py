"""Writes the commonest call out as a few lines of Python: numbers and arrays in, and out again.

A small function runs in less time than it takes to work out a signature and to rebuild a result.
The shortcut tests for its own signature directly. Whatever else it meets takes the general path.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine.compiler.arguments import NUMBER
from engine.compiler.outputs import Piece
from engine.compiler.traces import Trace
from engine.derivatives import nesting
from engine.tracing import recorders

Shortcut = Callable[[tuple[Any, ...]], Any]
MISSED: Any = object()
BRIEF = 30_000  # operations. A shorter call is over too soon to be worth releasing the GIL.

_TEMPLATE = """
def shortcut(args):
    if len(args) != {count} or recorders or nesting.depth or not free:
        return MISSED
    {names} = args
    if not ({tests} and unchanged()):
        return MISSED
    try:
        run, check, {views} = kit = free.pop()
    except IndexError:
        return MISSED
    try:
        {writes}
        run()
        {check}
        return {result}
    finally:
        free.append(kit)
"""


def no_shortcut(args: tuple[Any, ...]) -> Any:
    """The shortcut of a trace that has none."""
    return MISSED


class _Spelled(str):
    """Source text that stays so inside the repr of a tuple."""

    __repr__ = str.__str__


def shortcut(trace: Trace, plan: Any) -> Shortcut:
    """Return the shortcut to a plan for single calls, with a workspace of its own."""
    signatures: Any
    signatures, keywords, in_derivative = trace.key
    outputs, arguments = trace.outputs, plan.passes.arguments
    arrays = [x is NUMBER or (isinstance(x, tuple) and x[0] == "array") for x in signatures]
    layout = outputs.build(lambda piece: piece)
    pieces = list(layout) if type(layout) is tuple else [layout]
    if (
        keywords or in_derivative or trace.unsettled or outputs.seeded.size or plan.results
        or plan.passes.threads > 1 or not (arrays and all(arrays) and all(arguments))
        or not all(isinstance(piece, Piece) and not piece.whole for piece in pieces)
    ):  # fmt: skip
        return no_shortcut

    workspace = plan.new_workspace()
    views, tests, writes = [], [], []
    for k, (signature, given) in enumerate(zip(signatures, arguments, strict=True)):
        view = workspace.numbers[plan.span(given)]
        if signature is NUMBER:
            views.append(view.data)
            tests.append(f"isinstance(x{k}, (float, int)) and type(x{k}) is not bool")
            writes.append(f"v{k}[0] = x{k}")
        else:
            views.append(view.reshape(signature[1]))
            tests.append(f"type(x{k}) is ndarray and x{k}.shape == {signature[1]}")
            tests.append(f"x{k}.dtype in DTYPES")
            writes.append(f"v{k}[...] = x{k}")

    def read(piece: Piece) -> str:
        view, name = workspace.numbers[plan.returned][piece.span], f"v{len(views)}"
        if not piece.shape and not piece.is_array:
            views.append(view.data)
            return _Spelled(f"{name}[0]")
        views.append(view.reshape(piece.shape))
        as_array = "copy()" if view.dtype == float else "astype(float)"
        return _Spelled(f"{name}.{as_array if piece.is_array else 'tolist()'}")

    result = repr(outputs.build(read))
    source = _TEMPLATE.format(
        count=len(signatures),
        names="".join(f"x{k}, " for k in range(len(signatures))),
        tests=" and ".join(tests),
        views=", ".join(f"v{k}" for k in range(len(views))),
        writes="; ".join(writes),
        check="check()" * plan.passes.has_takes,
        result=result,
    )
    # With no argument types to convert, ctypes takes half the time.
    brief = sum(plan.passes.program.slot_counts) < BRIEF and not plan.passes.weights
    native = (ctypes.PYFUNCTYPE if brief else ctypes.CFUNCTYPE)(None)(plan.forward.code)
    run = partial(native, *map(ctypes.c_void_p, (workspace.address, plan.forward.table, 1)))
    namespace = {
        "MISSED": MISSED, "ndarray": np.ndarray, "nesting": nesting, "recorders": recorders,
        "DTYPES": (np.dtype(float), np.dtype("f4"), np.dtype(int)), "unchanged": trace.unchanged,
        "free": [(run, workspace.check, *views)], "code": plan.forward,
    }  # fmt: skip
    exec(source, namespace)
    return namespace.pop("shortcut")  # type: ignore[no-any-return]
