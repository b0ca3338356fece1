"""Writes the commonest call out as a few lines of Python: plain numbers in, and out again.

A small function runs in less time than it takes to work out a signature and to rebuild a result.
The shortcut tests for its own signature directly. Whatever else it meets takes the general path.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from engine.compiler.arguments import NUMBER, PLAIN
from engine.compiler.kernels.builtin import as_builtin
from engine.compiler.outputs import Piece
from engine.derivatives import nesting
from engine.tracing import recorders

# Given the general path, the function that tries the shortcut first.
Shortcut = Callable[[Callable[..., Any]], Callable[..., Any]]
BRIEF = 30_000  # operations. A shorter call is over too soon to be worth releasing the GIL.

_TEMPLATE = """
def bind(general):
    def shortcut(*args, **kwargs):
        if kwargs or len(args) != {count} or recorders or nesting.depth:
            return general(*args, **kwargs)
        {names} = args
        try:
            kit = free.pop() if {tests} and unchanged() else None
        except IndexError:
            kit = None
        if kit is None:
            return general(*args)
        try:
            run, check, {views} = kit
            {writes}
            run()
            {check}
            return {result}
        finally:
            free.append(kit)
    return shortcut
"""


class _Spelled(str):
    """Source text that stays so inside the repr of a tuple."""

    __repr__ = str.__str__


def shortcut(plan: Any) -> Shortcut | None:
    """Return the shortcut to a plan for single calls, with a workspace of its own."""
    signatures: Any
    signatures, keywords, in_derivative = plan.key
    outputs, arguments = plan.outputs, plan.passes.arguments
    arrays = [
        x is NUMBER or (isinstance(x, tuple) and x[0] in ("array", "numbers")) for x in signatures
    ]
    layout = outputs.build(lambda piece: piece)
    pieces = list(layout) if type(layout) is tuple else [layout]
    if (
        keywords or in_derivative or plan.unsettled or outputs.seeded.size or plan.results
        or plan.passes.threads > 1 or not (arrays and all(arrays) and all(arguments))
        or not all(isinstance(piece, Piece) and not piece.whole for piece in pieces)
    ):  # fmt: skip
        return None

    workspace = plan.new_workspace()
    views, tests, writes, kinds = [], [], [], {}
    for k, (signature, given) in enumerate(zip(signatures, arguments, strict=True)):
        view = workspace.numbers[plan.span(given)]
        if signature is NUMBER:
            views.append(view.data)
            tests.append(f"isinstance(x{k}, (float, int)) and type(x{k}) is not bool")
            writes.append(f"v{k}[0] = x{k}")
        elif signature[0] == "numbers":
            views.append(view)
            kinds[f"kind{k}"] = signature[1]
            tests.append(f"type(x{k}) is kind{k} and len(x{k}) == {signature[2]}")
            tests.append(f"PLAIN.issuperset(map(type, x{k}))")
            writes.append(f"v{k}[:] = x{k}")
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
    forward = plan.forward
    run: Any = partial(forward.releasing, workspace.address, forward.table, 1)
    if sum(plan.passes.program.slot_counts) < BRIEF and not plan.passes.weights:
        run = as_builtin(forward, workspace.address)
    namespace = {
        "ndarray": np.ndarray, "nesting": nesting, "recorders": recorders, "PLAIN": PLAIN, **kinds,
        "DTYPES": (np.dtype(float), np.dtype("f4"), np.dtype(int)), "unchanged": plan.unchanged,
        "free": [(run, workspace.check, *views)], "kept_alive": (forward, plan.places),
    }  # fmt: skip
    # Under the engine's folder, so that no message takes it for the user's line.
    exec(compile(source, Path(__file__).with_name("<shortcut>"), "exec"), namespace)
    return namespace.pop("bind")  # type: ignore[no-any-return]
