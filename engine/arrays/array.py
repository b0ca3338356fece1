"""Array: NumPy's array with Values for elements, and the ways into and out of one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from engine import ops, tracing
from engine.arrays.methods import Methods
from engine.arrays.mirror import Mirror
from engine.arrays.places import Places
from engine.arrays.seal import Seal, unsealed
from engine.arrays.storage import Parameter, Store
from engine.collector import collections_put_off
from engine.habits import requires_grad
from engine.op import NUMBERS, Op, Operand
from engine.plain import number
from engine.structures import opened
from engine.tracing import recorder
from engine.value import Value, constant

MANY = 10_000  # leaves, from which on the cycle collector slows down making them
SEALED = 2048  # leaves, above which it is slow to look at each for a change


def _real(data: Any) -> NDArray[Any]:
    """Return an array of real numbers. NumPy's own conversion would read text, and None as NaN."""
    anywhere(_refuse_masked, data)
    array = np.asarray(data)
    if array.dtype.kind in "biuf":
        return array
    return np.reshape([number(x) for x in array.ravel().tolist()], array.shape)


def assigned(name: str, x: Any) -> Any:
    """Return the numbers for an assignment of `x` to "data" or "grad"."""
    if type(x) in (float, int) or (type(x) is np.ndarray and x.dtype.kind == "f"):
        return x
    if x is None and name == "grad":
        return 0.0
    if holds_values(x):
        raise TypeError(f"{name} takes numbers, not Values. Use their .data")
    return _real(x)


def _field(name: str, doc: str) -> Any:
    """Make `data` or `grad`. Where leaves lie evenly in a Store, it is a view of that."""

    def read(self: Array) -> Any:
        if tracer := recorder():
            if name == "grad":
                raise tracing.refusal(tracing.READS)
            return tracer.number(self)
        places = places_of(self)
        if places and (view := places.view(name, self.shape)) is not None:
            return view
        numbers = places.read(name) if places else _read(self, f"_{name}")
        return Mirror.of(numbers.reshape(self.shape), lambda changed: write(self, changed))

    def write(self: Array, numbers: ArrayLike) -> None:
        if recorder():
            raise tracing.refusal(tracing.WRITES)
        numbers = assigned(name, numbers)
        if getattr(numbers, "shape", ()) not in ((), self.shape):
            numbers = np.broadcast_to(numbers, self.shape)
        if places := places_of(self):
            places.write(name, numbers)
        else:
            for node, x in np.broadcast(np.asarray(self), numbers):
                setattr(node, name, float(x))

    return property(read, write, doc=doc)


def _method(op: Op) -> Callable[[Any], Any]:
    def method(self: Array) -> Any:
        return op(self)

    method.__doc__ = f"Return {op.name} of each element."
    return method


class Known(NamedTuple):
    """Where the leaves of an array live, in C order. It holds while the array has `addresses`."""

    addresses: bytearray
    leaves: NDArray[Any]  # a copy, so that no other objects come to have those addresses
    places: Places


class Array(Methods, np.ndarray):  # type: ignore[misc]
    """An array of Values, on which NumPy's functions keep the gradient.

    `Array([[a, 1], [0, b]])` gathers Values and numbers. `values` makes new leaves.

    >>> W = values([[1, 2], [3, 4]])
    >>> (W @ [5, 6]).sum().backward()
    >>> W.data -= 0.5 * W.grad
    >>> W
    Array([[-1.5, -1. ],
           [ 0.5,  1. ]])
    """

    _known: Known | None = None

    data: Any = _field("data", "The elements' numbers. Writing to it sets them.")
    grad: Any = _field("grad", "The elements' gradients. Writing to it sets them.")
    requires_grad = requires_grad

    exp, expm1, log, log1p = map(_method, (ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P))
    sin, cos, tan, sqrt, abs = map(_method, (ops.SIN, ops.COS, ops.TAN, ops.SQRT, ops.ABS))
    arcsin, arccos, arctan = map(_method, (ops.ARCSIN, ops.ARCCOS, ops.ARCTAN))
    sinh, cosh, tanh, erf = map(_method, (ops.SINH, ops.COSH, ops.TANH, ops.ERF))
    sigmoid, softplus, relu = map(_method, (ops.SIGMOID, ops.SOFTPLUS, ops.RELU))

    def __new__(cls, entries: Any) -> Any:
        if (tracer := recorder()) and is_traced(entries):
            entries = tracer.array(entries)
            return entries.copy() if entries.dtype == object else tracer.leaf(entries)
        return as_array(entries).copy()

    def detach(self) -> Any:
        """Return the same numbers as Values through which no gradient flows."""
        return ops.DETACH(self if recorder() else as_array(floats(self)))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        """Convert as NumPy does. Integers are plain: rounding has no slope that could be lost."""
        source: Any = floats(self) if np.dtype(dtype).kind in "iu" else super()
        return source.astype(dtype, *args, **kwargs)

    def __setitem__(self, index: Any, x: Any) -> None:
        if recorder() and is_traced(x):
            raise tracing.refusal(
                "stores a traced value in an array from outside, which the compiled code would "
                "not repeat. Store it in np.copy(array) instead."
            )
        if not isinstance(x, Operand):
            x = as_array(x).view(np.ndarray)
        unsealed(self)[index] = x if isinstance(x, Operand) or x.ndim else x[()]

    @property
    def flat(self) -> Any:
        """An iterator over the elements, through which they can be replaced."""
        unsealed(self)
        return super().flat

    @flat.setter
    def flat(self, x: Any) -> None:
        unsealed(self).flat[:] = x

    def put(self, *args: Any, **kwargs: Any) -> None:
        """Replace the elements at some positions in C order."""
        unsealed(self).put(*args, **kwargs)

    def __repr__(self) -> str:
        numbers = np.array2string(_read(self, "_data"), separator=", ", prefix="Array(")
        return f"Array({numbers})"

    __str__ = __repr__


def elements(array: NDArray[Any]) -> Any:
    """Return `array.flat` for reading only, which leaves a seal whole."""
    return np.asarray(array).flat


def _read(nodes: NDArray[Any], slot: str) -> NDArray[np.float64]:
    try:
        return np.fromiter(map(attrgetter(slot), elements(nodes)), float).reshape(nodes.shape)
    except AttributeError:  # NumPy has ways to slip a plain number in
        return _read(as_array(nodes.view(np.ndarray)), slot)


def anywhere(test: Callable[[Any], object], x: Any) -> bool:
    """Say whether `test` holds for `x`, or for anything but a number in its lists and tuples."""
    if issubclass(type(x), (list, tuple)):
        plain = set(map(type, x)) <= {float, int}
        return not plain and any(anywhere(test, item) for item in x)
    return bool(test(x))


def is_stand_in(x: Any) -> bool:
    """Say whether `x` is a traced number, array or list, or a term of a rule that is compiled."""
    kind = type(x)
    return kind is not x.__class__ or (issubclass(kind, Operand) and not issubclass(kind, Value))


def is_traced(x: Any) -> bool:
    """Say whether `x` is or holds a stand-in."""
    return anywhere(is_stand_in, x)


def holds_values(x: Any) -> bool:
    """Say whether `x` is a Value or holds one, or stands in for such."""

    def test(x: Any) -> bool:
        if isinstance(x, (np.ndarray, list)) and is_stand_in(x):
            return bool(recorder().array(x).dtype == object)  # type: ignore[union-attr]
        if isinstance(x, np.ndarray):
            return x.dtype == object and any(isinstance(item, Value) for item in elements(x))
        return isinstance(x, Value)

    return anywhere(test, x)


def require_plain(x: Any) -> None:
    """Raise if `x` holds an array that would mean something else, taken as a plain one."""
    anywhere(_refuse_subclass, x)


def _refuse_subclass(x: Any) -> bool:
    if issubclass(type(x), np.matrix):
        raise TypeError(
            "an np.matrix has its own meaning for * and **, which would be lost here. Pass "
            "np.asarray of it, and write @ for a matrix product."
        )
    return _refuse_masked(x)


def _refuse_masked(x: Any) -> bool:
    if issubclass(type(x), np.ndarray) and np.any(getattr(x, "mask", 0)):
        raise TypeError(
            "a masked array hides numbers that would be used here. Pass its .compressed() to "
            "leave them out, or its .filled(x) to replace them."
        )
    return False


def as_array(x: Any) -> Array:
    """Return Values and numbers as an Array, with a constant for each number."""
    if type(x) is Array:
        return x
    require_plain(x)
    objects = np.asarray(x, dtype=object)
    if not all(issubclass(kind, Operand) for kind in set(map(type, objects.flat))):
        nodes = (x if isinstance(x, Operand) else constant(number(x)) for x in objects.flat)
        objects = np.fromiter(nodes, object, objects.size).reshape(objects.shape)
    return objects.view(Array)


def places_of(array: NDArray[Any]) -> Places | None:
    """Return where the elements live, in C order, if all are leaves in Stores."""
    if known := _known(array):
        return known.places
    if array.size and (found := _part_of(array)):
        return found
    objects = array.view(np.ndarray)
    leaves = objects.ravel().tolist()
    places = Places(leaves) if set(map(type, leaves)) == {Parameter} else None
    if places and isinstance(array, Array):
        array._known = Known(bytearray(_addresses(objects)), objects.copy(), places)
    return places


def as_they_are(array: NDArray[Any]) -> NDArray[Any]:
    """Return the elements in an array that nobody changes: a copy, unless one is at hand."""
    return known.leaves.reshape(array.shape) if (known := _known(array)) else np.array(array)


def _known(array: NDArray[Any]) -> Known | None:
    """Return what is known of an array, if it still holds."""
    if not (known := getattr(array, "_known", None)):
        return None
    is_sealed = type(owner := array.base) is Seal and array.flags.c_contiguous and owner.holds()
    return known if is_sealed or known.addresses == _addresses(array) else None


def _addresses(array: NDArray[Any]) -> Any:
    """Return the bytes in C order. A few are sooner copied than viewed."""
    is_viewed = array.size > 256 and array.flags.c_contiguous
    return np.asarray(array).data if is_viewed else array.tobytes()


def _part_of(view: NDArray[Any]) -> Places | None:
    """Return the places of a view such as `W.T` from those of `W`, with no look at each leaf."""
    whole: Any = view.base
    known = getattr(whole, "_known", None)
    if not (known and len(known.places.stores) == 1 and whole.flags.c_contiguous):
        return None
    start = view.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    now, then, index = (
        np.ndarray(view.shape, np.intp, memory, start, view.strides)
        for memory in (_addresses(whole), known.addresses, known.places.index)
    )
    is_same = (now == then).all()
    return Places.known([(known.places.stores[0], view.size)], index.ravel()) if is_same else None


def values(data: ArrayLike, label: str = "", dtype: DTypeLike = "float64") -> Array:
    """Return an Array of new leaves with the numbers in `data`, stored in one buffer."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    if (tracer := recorder()) and is_traced(data):
        return tracer.leaf(tracer.array(data), dtype)  # type: ignore[no-any-return]
    array = _real(data)
    store = Store(array.astype(dtype, copy=False), label)
    index = np.arange(array.size).reshape(array.shape, order="F").ravel()
    with collections_put_off(lasting=True) if array.size > MANY else nullcontext():
        objects = store.leaves(index).reshape(array.shape)
    if not array.size:
        return objects.view(Array)
    known = Known(bytearray(objects.data), objects, Places.whole(store, index))
    seals = array.size > SEALED and not tracer
    made = (Seal.over(objects, store, known.addresses) if seals else objects.copy()).view(Array)
    made._known = known
    return made


def regular_shape(x: Any) -> tuple[int, ...] | None:
    """Return the shape of a number, an array or rectangular lists of them, and else None."""
    if isinstance(x, list) and is_stand_in(x):
        return tuple(recorder().array(x).shape)  # type: ignore[union-attr]
    if isinstance(x, (list, tuple)) and not hasattr(x, "_fields"):
        if set(map(type, x)) <= {float, int, Value, Parameter}:
            return (len(x),)
        shapes = set(map(regular_shape, x))
        return None if len(shapes) > 1 or None in shapes else (len(x), *shapes.pop())  # type: ignore[misc]
    if type(x) is range:
        return (len(x),)
    return tuple(getattr(x, "shape", ())) if isinstance(x, Operand) or not opened(x) else None


def _doubles(x: Any) -> Any:
    return x.astype(float) if isinstance(x, np.ndarray) else ops.DETACH(x * 1.0)


def floats(x: Any) -> Any:
    """Return the plain number in a Value, or a float array for a list or array of Values.

    Dicts, dataclasses and ragged lists keep their structure.
    """
    tracer = recorder()
    if isinstance(x, Operand):
        if tracer:
            return _doubles(tracer.number(x))
        return x._data if isinstance(x, Value) else ops.DETACH(x)  # a term of a compiled rule
    if isinstance(x, NUMBERS):
        return float(x)
    if regular_shape(x) is None and (parts := opened(x)):
        return parts[0].fill([floats(item) for item in parts[1]])
    if not isinstance(x, (list, tuple, range)) and not hasattr(x, "__array__"):
        return number(x)
    anywhere(_refuse_masked, x)
    if tracer and (is_traced(x) or holds_values(x)):
        return _doubles(tracer.number(tracer.array(x)))
    array = np.asarray(x)
    if tracer and array.dtype == object:  # as from a Series of Values
        return _doubles(tracer.number(tracer.array(array)))
    numbers = array.astype(float) if array.dtype.kind in "biuf" else _read(array, "_data")
    return numbers if numbers.ndim else numbers.item()
