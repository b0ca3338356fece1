"""NumPy's indexing on views, where any integer may be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from engine import ops
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.memory import Shape, View, index_of, integer, most, nest
from engine.compiler.capture.stand_ins.scalars import (
    Traced,
    as_python,
    atom_of,
    causes_of,
    operate,
    require,
)
from engine.compiler.capture.tape.kinds import DATA
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import BOOL, INT, OPEN, Index, Literal, Var
from engine.op import Op
from engine.tracing import TraceError

_RAGGED = "takes a slice x[a : b + k], which jit took to be k long. Write x[: b + k][a:] instead."
_PAST_AN_END = (
    "takes a slice from {0} that runs past an end. Keep its ends within, with min and max."
)


def _is_within(i: Any, n: Any, spare: int = 0) -> bool:
    """Say whether surely `0 <= i < n + spare`."""
    atom, limit = atom_of(i, INT), atom_of(n, INT)
    return atom.low >= 0 and (
        atom.high < limit.low + spare or (index_of(i) - index_of(n)).high < spare
    )


def position(i: Any, n: Any) -> Index:
    """Return where Python finds index `i` among `n` entries. A call checks what is not sure."""
    if type(i) is not Traced:
        i = i.__index__() if hasattr(i, "__index__") else None
    if i is None or (type(i) is Traced and i.kind.dtype.kind == "f"):
        raise IndexError("an index must be an integer, a slice, or an array of integers or bools")
    if type(i) is not Traced and type(n) is not Traced:
        if not -n <= i < n:
            raise IndexError(f"index {i} is out of bounds for size {n}")
        return Index.of(i % n)
    if _is_within(i := as_python(i), n):
        return index_of(i)
    tape = current()
    let, given, count = tape.builder.let, atom_of(i, INT), atom_of(n, INT)
    zero = Literal(0, INT)
    at = let(ops.WHERE, let(ops.LESS, given, zero), let(ops.ADD, given, count), given)
    if given.high < count.low and given.low >= -count.low and isinstance(at, Var):
        at.low, at.high = max(at.low, 0), min(at.high, count.high - 1)
        return tape.builder.index(at)
    out = Var(INT, 0, max(count.high - 1, 0))
    fits = let(ops.AND, let(ops.AT_MOST, zero, at), let(ops.LESS, at, count))
    tape.check(fits, IndexError, "index {1} is out of bounds for size {2}", (at, given, count), out)
    return Index.of(out)


def span(key: slice, n: Any) -> tuple[Index, int, Any]:
    """Return a slice's first position, its step and its length."""
    if Traced not in map(type, (key.start, key.stop, key.step, n)):
        start, stop, step = key.indices(n)
        return Index.of(max(start, 0)), step, len(range(start, stop, step))
    causes, step = causes_of(key.start, key.stop, n), range(10)[:: key.step].step
    if any(type(end) is Traced and end.kind.dtype.kind == "f" for end in (key.start, key.stop)):
        raise TypeError("slice indices must be integers or None")
    key = slice(as_python(key.start), as_python(key.stop))
    if step < 0:  # a slice of the reverse, in which entry i is entry -1 - i
        mirrored = [None if end is None else -1 - end for end in (key.start, key.stop)]
        first, _, count = span(slice(mirrored[0], mirrored[1], -step), n)
        return index_of(n) - 1 - first, step, count
    given = [0 if key.start is None else key.start, n if key.stop is None else key.stop]
    ends = [end + n if atom_of(end, INT).high < 0 else end for end in given]
    length = index_of(ends[1]) - index_of(ends[0])
    if len(length.terms) == 2 and all(DATA in causes_of(end) for end in given):
        # x[s[0] : s[0] + 4] loads twice, so take it to be 4 long, and have each call check that.
        # Not so x[max(0, i - 2) : i + 3], where only one end is chosen.
        guess = _added(ends[1]) - _added(ends[0])
        if guess > 1 and type(n) is not Traced and _is_chosen(ends[0]) == _is_chosen(ends[1]):
            require(ends[1] - ends[0] == guess, TraceError, _RAGGED)
            return _checked_start(ends[0], guess, n), step, len(range(0, guess, step))
    if not all(_is_within(end, n, spare=1) for end in ends):
        if DATA in causes and not length.terms:
            first = _checked_start(ends[0], max(length.offset, 0), n)
            return first, step, len(range(0, length.offset, step))
        pairs = zip(ends, given, strict=True)
        ends = [end if _is_within(end, n, spare=1) else _clamped(raw, n) for end, raw in pairs]
        length = index_of(ends[1]) - index_of(ends[0])
    count = integer(length, causes, None if most(n) == OPEN else most(n))
    count = operate(ops.MAXIMUM, count, 0) if length.low < 0 else count
    return index_of(ends[0]), step, count if step == 1 else (count + step - 1) // step


def _added(x: Any, depth: int = 8) -> int:
    """Return the total of the plain numbers that were added to make `x`."""
    if type(x) is not Traced:
        return int(x)
    if not depth or x.op not in (ops.ADD, ops.SUB):
        return 0
    left, right = (_added(parent, depth - 1) for parent in x.parents)
    return left + right if x.op is ops.ADD else left - right


def _is_chosen(x: Any, depth: int = 8) -> bool:
    """Say whether `x`, or something added to make it, is one of several numbers."""
    if type(x) is Traced and depth and x.op in (ops.ADD, ops.SUB):
        return any(_is_chosen(parent, depth - 1) for parent in x.parents)
    return type(x) is Traced and x.op in (ops.WHERE, ops.MAXIMUM, ops.MINIMUM)


def _clamped(end: Any, n: Any) -> Any:
    end = operate(ops.WHERE, end < 0, end + n, end)
    return operate(ops.MINIMUM, operate(ops.MAXIMUM, end, 0), n)


def _checked_start(start: Any, length: int, n: Any) -> Index:
    out = Var(INT, 0, max(atom_of(n, INT).high - length, 0))
    fits = atom_of((start >= 0) & (start + length <= n), BOOL)
    current().check(fits, TraceError, _PAST_AN_END, (atom_of(start, INT),), out)
    return Index.of(out)


def _spelled_out(key: Sequence[Any], rank: int) -> list[Any]:
    """Return a key with an entry for each axis, apart from its Nones."""
    dots = [k for k, entry in enumerate(key) if entry is Ellipsis] or [len(key)]
    missing = rank - sum(entry is not None and entry is not Ellipsis for entry in key)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {rank} axes")
    return [*key[: dots[0]], *[slice(None)] * missing, *key[dots[0] + 1 :]]


def sliced(view: View, key: Sequence[Any]) -> View:
    """Return the view for a key of integers, slices, Nones and an Ellipsis."""
    first, shape, steps, causes = [], [], [], view.causes
    axes = zip(view.shape, view.steps, strict=True)
    for entry in _spelled_out(key, len(view.shape)):
        if entry is None:
            shape.append(1)
            steps.append([0] * len(view.origin))
            continue
        n, own = next(axes)
        if type(entry) is slice:
            start, step, length = span(entry, n)
            causes |= causes_of(entry.start, entry.stop)
            shape.append(length)
            steps.append([step * s for s in own])
        else:
            start, causes = position(entry, n), causes | causes_of(entry)
        first.append(start)
    return View(view.memory, tuple(shape), view.locate(first), steps, causes)


def _picked(
    view: View, key: Sequence[Any]
) -> tuple[View, Shape, Callable[[Sequence[Index]], list[Index]]]:
    """For a key with arrays: a view, the result's shape, and a map of its index to the view's."""
    key = _spelled_out(key, len(view.shape))
    fancy = [k for k, entry in enumerate(key) if entry is not None and type(entry) is not slice]
    view = sliced(view, [slice(None) if k in fancy else entry for k, entry in enumerate(key)])
    shared = whole.common_shape(*(key[k].shape for k in fancy if isinstance(key[k], View)))
    for k in fancy:
        if isinstance(key[k], View):
            key[k] = whole.broadcast(whole.regular(key[k]), shared)
    at = fancy[0] if fancy == list(range(fancy[0], fancy[-1] + 1)) else 0
    rest = [n for k, n in enumerate(view.shape) if k not in fancy]

    def find(index: Sequence[Index]) -> list[Index]:
        own, found = index[at : at + len(shared)], [*index[:at], *index[at + len(shared) :]]
        for k in fancy:
            i = key[k].load(own) if isinstance(key[k], View) else key[k]
            found.insert(k, position(i, view.shape[k]))
        return found

    view._causes |= causes_of(*(key[k] for k in fancy))
    return view, (*rest[:at], *shared, *rest[at:]), find


def gather(view: View, key: Sequence[Any]) -> View:
    """Return `view[key]`, for a key with arrays of integers."""
    view, shape, find = _picked(whole.regular(view), key)
    return whole.generate(shape, lambda index: whole.element(view, find(index)))


def rolled(view: View, steps: Any, axis: int) -> View:
    """Return `np.roll(view, steps, axis)` as one formula, which its readers can take in."""
    view, n = whole.regular(view), view.shape[axis]

    def element(index: list[Index]) -> Traced:
        moved = position((integer(index[axis], view.causes) - as_python(steps)) % n, n)
        return whole.element(view, [*index[:axis], moved, *index[axis + 1 :]])

    return whole.generate(view.shape, element) if n else whole.copied(view)


def scatter(view: View, key: Sequence[Any], source: View, combine: Op | None = None) -> None:
    """Do `view[key] = source` or add to it, for a key with arrays of integers."""
    source, *key = (
        whole.copied(x) if isinstance(x, View) and x.storage.buffer is view.storage.buffer else x
        for x in (source, *key)
    )
    view, shape, find = _picked(view, key)
    source = whole.broadcast(whole.trimmed(whole.regular(source), len(shape)), shape)
    view.storage.causes |= view.causes
    with nest(shape) as index:
        view.store(find(index), source.load(index), combine)
