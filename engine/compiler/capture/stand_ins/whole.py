"""Operations on whole views, each written once into the form as a nest of loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cmp_to_key
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from engine import ops
from engine.compiler import tuning
from engine.compiler.capture.stand_ins.memory import (
    COPY,
    Flat,
    Shape,
    Storage,
    View,
    alike,
    flat_index,
    most,
    nest,
)
from engine.compiler.capture.stand_ins.scalars import (
    Traced,
    atom_of,
    cast,
    causes_of,
    kind_of,
    operate,
    require,
)
from engine.compiler.capture.tape.kinds import DATA, Kind, promoted
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import F64, INT, Index
from engine.op import Op
from engine.tracing import TraceError

_REFILLED = "stores into a reshaped array whose length depends on the data. Work on a .copy()."
_UNEQUAL = (
    "combines arrays whose lengths may differ, as a traced slice, mask or loop sets them. "
    "Cut both by the same slice or mask."
)


def element(view: View, index: Sequence[Index]) -> Traced:
    x = view.load(index)
    x.kind = view.kind
    return x


def _is_one(n: Any) -> bool:
    return type(n) is not Traced and n == 1


def common_shape(*shapes: Shape) -> Shape:
    """Return the shape that some shapes broadcast to."""
    common: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, n in enumerate(shape, len(common) - len(shape)):
            if _is_one(common[axis]):
                common[axis] = n
            elif not _is_one(n) and not alike((n,), (common[axis],)):
                causes, known = causes_of(n, common[axis]), common[axis]
                if DATA in causes or (causes and causes <= current().causes()):
                    require(n == known, TraceError, _UNEQUAL)
                    common[axis] = min(
                        known, n, key=lambda k: (type(k) is Traced, atom_of(k, INT).high)
                    )
                    continue
                if causes:
                    current().refuse(_UNEQUAL, causes)
                listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(common)


def broadcast(view: View, shape: Shape) -> View:
    extra, still = len(shape) - len(view.shape), [0] * len(view.origin)
    if extra < 0 or [*map(_is_one, common_shape(shape, view.shape))] != [*map(_is_one, shape)]:
        raise ValueError(f"could not broadcast an array of shape {view.shape} into {tuple(shape)}")
    own = [still if _is_one(n) else s for n, s in zip(view.shape, view.steps, strict=True)]
    return View(view.memory, shape, view.origin, [still] * extra + own, view.causes)


def regular(view: View) -> View:
    """Return a view, or a copy if it merges axes, which a loop would have to divide to undo."""
    if view.is_regular() or not isinstance(view.memory, Flat):
        return view
    source = regular(view.memory.view)
    size = math.prod(source.shape)
    units = sorted({size, 1, *(abs(step) for (step,) in view.steps if step)}, reverse=True)

    def views(memory: Storage | Flat, shape: Shape) -> tuple[View, View]:
        flat = Flat(View(memory, shape))
        filled = View(flat, source.shape, [Index()], _strides(source.shape))
        return filled, View(flat, view.shape, view.origin, view.steps, view.causes)

    # With the view's own axes, the copy can be laid out as its readers like. One axis always does.
    shape = tuple(a // b for a, b in pairwise(units))
    if math.prod(shape) != size or not all(map(View.is_regular, views(source.memory, shape))):
        shape = (size,)
    filled, copy = views(Storage.new(shape, source.storage.kind), shape)
    with nest(source.shape) as index:
        filled.store(index, source.load(index))
    return copy


def generate(shape: Shape, compute: Callable[[list[Index]], Any]) -> View:
    """Return a new array that holds `compute(index)` at each index."""
    tape = current()
    with tape.builder.into([]) as block, nest(shape) as index:
        x = compute(index)
        kind = kind_of(x)
        with tape.builder.into([]) as start:
            out = Storage.new(shape, kind.element._replace(known=kind.known))
        out.store(index, x)
    tape.builder.block += start + block
    return View(out, shape)


def elementwise(function: Callable[..., Any], inputs: Sequence[Any]) -> View:
    """Apply a function of numbers to views and single numbers, with broadcasting."""
    shape = common_shape(*(x.shape for x in inputs if isinstance(x, View)))
    spread = [broadcast(regular(x), shape) if isinstance(x, View) else x for x in inputs]
    out = generate(
        shape, lambda i: function(*(element(x, i) if isinstance(x, View) else x for x in spread))
    )
    return laid_out(out, [x for x in spread if isinstance(x, View)])


def laid_out(new: View, sources: Sequence[View]) -> View:
    """Note the order in which NumPy keeps a result's axes: its sources', where those agree."""
    if (rank := len(new.shape)) < 2:
        return new
    tables = [_strides_in_numpy(view) for view in sources]

    def compare(a: int, b: int) -> int:
        is_outer = {abs(s[a]) > abs(s[b]) for s in tables if s[a] and s[b]} == {True}
        return -1 if is_outer else 0

    new.storage.order = sorted(range(rank), key=cmp_to_key(compare))
    return new


def copied(view: View, kind: Kind | None = None) -> View:
    """Return a copy. That of something which cannot change is put off until it is stored into."""
    tape, storage = current(), view.storage
    kind = kind or view.kind
    is_alike = (kind.dtype, kind.levels) == (storage.kind.dtype, storage.kind.levels)
    if storage.frozen and is_alike and view.memory is storage and not tape.lessons.copies:
        twin = Storage(storage.buffer, kind, storage.causes, COPY)
        twin.span, twin.region = storage.span, storage.region
        followers = [[step == 0 for step in column] for column in zip(*view.steps, strict=True)]
        twin.order = sorted(range(len(followers)), key=followers.__getitem__)  # C's, for the view
        return View(twin, view.shape, view.origin, view.steps, view.causes)
    source = regular(view)
    out = generate(view.shape, lambda index: cast(source.load(index), kind))
    out.storage.kind = kind._replace(known=storage.kind.known and kind.dtype == F64)
    return out


def duplicate(view: View, kind: Kind | None = None) -> View:
    """Return a copy that has a buffer to itself."""
    out = View.new(view.shape, kind or view.kind)
    assign(out, view)
    return out


def assign(target: View, source: View, combine: Op | None = None) -> None:
    """Do `target[...] = source`, into a Storage that is ready for it."""
    if combine is None and target.is_same(source):
        return
    if source.storage.buffer is target.storage.buffer:  # they may overlap
        source = copied(source)
    source = broadcast(trimmed(regular(source), len(target.shape)), target.shape)
    with nest(target.shape) as index:
        target.store(index, source.load(index), combine)


def trimmed(view: View, rank: int) -> View:
    """Drop leading axes of one, as NumPy's assignment does."""
    while len(view.shape) > rank and _is_one(view.shape[0]):
        view = view.part([Index()], view.causes)
    return view


def _total_kind(kind: Kind) -> Kind:
    return kind if kind.dtype.kind == "f" or kind.dtype == np.uint64 else kind._replace(dtype=INT)


def reduce(op: Op, view: View, axes: Sequence[int]) -> View:
    """Combine along some axes, which are dropped. The maximum of nothing is the lowest number."""
    view, kind = regular(view), view.kind
    kept = [axis for axis in range(len(view.shape)) if axis not in axes]
    shape, wide = tuple(view.shape[axis] for axis in kept), _total_kind(kind)
    low, high = (0, 1) if kind.dtype.kind == "b" else (-np.inf, np.inf)
    if kind.dtype.kind in "iu":
        low, high = np.iinfo(kind.dtype).min, np.iinfo(kind.dtype).max
    out = View.new(shape, wide, {ops.ADD: 0, ops.MAXIMUM: low, ops.MINIMUM: high}[op])
    with nest(view.shape) as index:
        out.store([index[axis] for axis in kept], view.load(index), op)
    return out if op is ops.ADD or wide == kind else copied(out, kind)


def contract(x: View, y: View, labels: Sequence[Sequence[int]]) -> View:
    """Return `np.einsum(x, labels[0], y, labels[1], labels[2])`."""
    lengths: dict[int, Any] = dict.fromkeys(labels[2], 1)
    views = [regular(x), regular(y)]
    for view, names in zip(views, labels, strict=False):
        for name, n in zip(names, view.shape, strict=True):
            lengths[name] = common_shape((lengths.get(name, 1),), (n,))[0]
    kind = promoted([view.kind for view in views])
    shape, wide = tuple(lengths[name] for name in labels[2]), _total_kind(kind)
    out = View.new(shape, wide, 0)
    if all(most(n) <= tuning.SHORT_LOOP for n in shape):  # one pass over long data makes all sums
        lengths = dict(sorted(lengths.items(), key=lambda x: most(x[1]) < tuning.LONG_SUM))
    with nest(tuple(lengths.values())) as index:
        at, factors = dict(zip(lengths, index, strict=True)), []
        for view, names in zip(views, labels, strict=False):
            own = [Index() if _is_one(n) else at[a] for a, n in zip(names, view.shape, strict=True)]
            factors.append(cast(view.load(own), wide))
        out.store([at[name] for name in labels[2]], operate(ops.MUL, *factors), ops.ADD)
    return out if wide == kind else copied(out, kind)


def _strides_in_numpy(view: View) -> list[int]:
    if isinstance(view.memory, Flat):
        return [step for (step,) in view.steps]
    lengths = view.memory.buffer.shape
    order = view.memory.order or range(len(lengths))
    units = [math.prod(lengths[k] for k in order[order.index(a) + 1 :]) for a in range(len(order))]
    return [sum(map(operator.mul, steps, units)) for steps in view.steps]


def _runs(view: View) -> list[tuple[int, int]] | None:
    """Join the axes that follow each other in memory. Return each run's length and stride."""
    if Traced in map(type, view.shape):
        return None
    runs = [(1, 1)]
    for n, stride in zip(view.shape[::-1], _strides_in_numpy(view)[::-1], strict=True):
        length, inner = runs[-1]
        if stride == length * inner:
            runs[-1] = n * length, inner
        elif n != 1:
            runs.append((n, stride))
    return runs


def is_contiguous(view: View) -> bool:
    return len(_runs(view) or ()) <= 1


def can_view(view: View, shape: Sequence[Any]) -> bool:
    """Say whether NumPy would reshape with no copy, so that stores reach both arrays."""
    if Traced in map(type, shape) or not (runs := _runs(view)):
        return True
    ends = {1, *accumulate(shape[::-1], operator.mul)}
    return ends.issuperset(accumulate((n for n, _ in runs), operator.mul))


def reshaped(view: View, shape: Shape) -> View:
    """Return the same elements in C order, with another shape."""
    long = [(n, s) for n, s in zip(view.shape, view.steps, strict=True) if not _is_one(n)]
    if alike([n for n, _ in long], [n for n in shape if not _is_one(n)]):
        steps = iter([s for _, s in long])
        own = [[0] * len(view.origin) if _is_one(n) else next(steps) for n in shape]
        return View(view.memory, shape, view.origin, own, view.causes)
    if DATA in causes_of(*view.shape[:1]) and Traced not in map(type, view.shape[1:] + shape[1:]):
        return _refilled(view, shape)
    old, new = [int(n) for n in view.shape], [int(n) for n in shape]
    if math.prod(old) != math.prod(new):
        raise ValueError(f"cannot reshape array of size {math.prod(old)} into shape {shape}")
    if 0 in new:
        return View.new(shape, view.storage.kind)
    is_whole = isinstance(view.memory, Flat) and view.steps == _strides(old)
    memory, origin = (view.memory, view.origin) if is_whole else (Flat(view), [Index()])
    return View(memory, shape, origin, _strides(new), view.causes)


def _refilled(view: View, shape: Shape) -> View:
    """Reshape rows whose number the data sets. That takes a copy, which stands in for a view."""
    require(math.prod(view.shape) == math.prod(shape), ValueError, "cannot reshape: sizes differ")
    flat = View(Flat(regular(view)), (math.prod(view.shape),), causes=view.causes)
    out = generate(shape, lambda index: element(flat, [flat_index(index, shape)]))
    out.storage.frozen, causes = _REFILLED, view.causes | causes_of(*view.shape)
    current().aliases.link([out.storage], [view.storage.identity], causes)
    return out


def _strides(shape: Sequence[int]) -> list[list[int]]:
    return [[math.prod(shape[axis + 1 :])] for axis in range(len(shape))]


def diagonal(view: View, axes: Sequence[int]) -> View:
    """Return the view in which each old axis follows the new one that `axes` names for it."""
    groups = [[k for k, to in enumerate(axes) if to == new] for new in range(max(axes) + 1)]
    shape = tuple(view.shape[group[0]] for group in groups)
    if not alike(view.shape, tuple(shape[new] for new in axes)):
        raise ValueError(f"a diagonal needs axes of one length, not {view.shape}")
    steps = [list(map(sum, zip(*(view.steps[k] for k in ks), strict=True))) for ks in groups]
    return View(view.memory, shape, view.origin, steps, view.causes)


def windows(view: View, shape: Sequence[int], axes: Sequence[int]) -> View:
    """Return each window of `shape` along `axes`, as further axes."""
    view, lengths = regular(view), list(view.shape)
    for n, axis in zip(shape, axes, strict=True):
        lengths[axis] = int(lengths[axis]) - n + 1
        if lengths[axis] < 1:
            raise ValueError("window shape cannot be larger than input array shape")
    steps = view.steps + [view.steps[axis] for axis in axes]
    return View(view.memory, (*lengths, *shape), view.origin, steps, view.causes)
