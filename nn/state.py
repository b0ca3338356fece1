"""What a model holds apart from its weights: arrays, numbers, text and random generators."""

import copy
import random
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Leaves, Value
from nn.fitting import History
from nn.layers import Layer, Neuron
from nn.layers.options import Standard
from nn.module import Module
from nn.parts import Named, Part, Route, attributes, has_attributes, search
from nn.tensors import as_in_pytorch, dotted

Arrays = dict[str, NDArray[Any]]

_ATOMS = (bool, int, float, str, type(None))
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_GENERATORS = (np.random.Generator, random.Random)
_NO_RECORDS = (list, dict, np.ndarray, Value)
_DEEPEST = 16


def _is_data(item: Any, depth: int = _DEEPEST) -> bool:
    """Say whether a file can hold all of `item`."""
    if type(item) in _ATOMS or isinstance(item, _GENERATORS):
        return True
    if isinstance(item, (Part, Value, Leaves)):
        return False
    if isinstance(item, (np.ndarray, np.generic)) or hasattr(type(item), "iloc"):
        array = np.asarray(item)
        return array.dtype.kind in "biufU" or all(type(x) in _ATOMS for x in array.flat)
    if isinstance(item, dict):
        item = [*item, *item.values()]
    is_collection = isinstance(item, (deque, *_COLLECTIONS.values()))
    return is_collection and depth > 0 and all(_is_data(entry, depth - 1) for entry in item)


def _is_record(item: Any) -> bool:
    """Say whether `item` is an object with nothing but data in it, such as a fitted scaler."""
    if callable(item) or isinstance(item, _NO_RECORDS) or not hasattr(item, "__dict__"):
        return False
    return all(map(_is_data, vars(item).values()))


def _inside(item: Any) -> Named:
    if _is_data(item) or isinstance(item, History):
        return ()
    if isinstance(item, Layer):
        return attributes(item).items()
    if isinstance(item, (Neuron, Standard)):
        left_out = item.only_for_training if isinstance(item, Standard) else ("activation",)
        return [pair for pair in as_in_pytorch(item) if pair[0] not in left_out]
    return vars(item).items() if _is_record(item) else as_in_pytorch(item)


def _everything(model: Any) -> dict[str, tuple[Route, Any]]:
    return {dotted(route): (route, item) for route, item in search(model, _inside, False)}


def arrays_of(model: Any) -> Arrays:
    """Name the arrays of plain numbers in `model`."""
    found = {name: item for name, (_, item) in _everything(model).items()}
    return {name: x for name, x in found.items() if type(x) is np.ndarray and x.dtype != object}


def capture(model: Any, arrays: Arrays) -> dict[str, Any]:
    """Return the state in a form that JSON takes. Its arrays of numbers are added to `arrays`."""
    return {name: encoded(item, name, arrays) for name, item in _data_in(model).items()}


def _data_in(model: Any) -> dict[str, Any]:
    """Name the state. While a module's watch holds, that is the same objects as the last time."""
    is_watched = isinstance(model, Module) and model._memo.watched_leaves() is not None
    kept = model._memo.found if is_watched else {}
    if "data" not in kept:
        found = {name: item for name, (_, item) in _everything(model).items()}
        data = {name: item for name, item in found.items() if _is_data(item)}
        if any(_is_record(x) and not has_attributes(x) for x in found.values()):
            return data  # the watch does not look into those
        kept["data"] = data
    return kept["data"]  # type: ignore[no-any-return]


def encoded(item: Any, name: str, arrays: Arrays) -> Any:
    """Return data in a form that JSON takes. Its arrays are added to `arrays`, under `name`."""
    if type(item) in _ATOMS:
        return item
    if isinstance(item, np.generic):
        return {"scalar": [item.dtype.str, item.item()]}
    if isinstance(item, np.random.Generator):
        return {"generator": encoded(item.bit_generator.state, name, arrays)}
    if isinstance(item, random.Random):
        return {"random": encoded(item.getstate(), name, arrays)}
    if isinstance(item, dict):
        pairs = [(key, encoded(x, f"{name}.{key}", arrays)) for key, x in item.items()]
        return {"dict": [[encoded(key, name, arrays), x] for key, x in pairs]}
    if hasattr(item, "shape"):
        array = np.asarray(item, order="C")
        if array.dtype.kind not in "biuf":
            return {"objects": [array.tolist(), array.dtype.str]}
        while name in arrays:
            name += "_"
        arrays[name] = array
        return {"array": name}
    kind = next((key for key, base in _COLLECTIONS.items() if isinstance(item, base)), "list")
    return {kind: [encoded(x, f"{name}.{k}", arrays) for k, x in enumerate(item)]}


def decoded(state: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Undo `capture`, and take the arrays that are state out of `arrays`."""
    return {name: _decoded(item, arrays) for name, item in state.items()}


def _decoded(item: Any, arrays: Arrays) -> Any:
    if type(item) in _ATOMS:
        return item
    ((kind, content),) = item.items()
    match kind:
        case "array":
            return arrays.pop(content).copy()
        case "objects":
            return np.array(content[0], object if content[1] == "|O" else str)
        case "scalar":
            return np.dtype(content[0]).type(content[1])
        case "dict":
            return {_decoded(key, arrays): _decoded(x, arrays) for key, x in content}
        case "generator":
            state = _decoded(content, arrays)
            known = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
            bits = known[state["bit_generator"]](0)
            bits.state = state
            return np.random.Generator(bits)
        case "random":
            generator = random.Random(0)
            generator.setstate(_decoded(content, arrays))
            return generator
    return _COLLECTIONS[kind](_decoded(x, arrays) for x in content)


def restoring(model: Any, saved: dict[str, Any]) -> Callable[[], None]:
    """Return the function that gives `model` the saved state, or say why it cannot have it."""
    found, writes = _everything(model), []
    for name, new in saved.items():
        route, old = found.get(name, (name.rpartition(".")[::2], None))
        place, key = dotted(route[:-1]), route[-1]
        owner = found[place][1] if place in found else None
        same = name in found and type(old) is type(new) and type(new) in _ATOMS and old == new
        if same or not _is_data(old):
            continue  # code and weights stay, and a kept activation is no state
        if isinstance(owner, MutableMapping) or (isinstance(owner, list) and name in found):
            writes.append((owner.__setitem__, key, old, new))
        elif _takes(owner, key):
            writes.append((object.__setattr__.__get__(owner), key, old, new))
        elif not (name in found and _fits(old, new)):
            raise ValueError(f"the model has no place for the file's {name}")
        else:
            writes.append((lambda key, item: None, key, old, new))

    def restore() -> None:
        for write, key, old, new in writes:
            write(key, _merged(old, new))

    return restore


def _takes(owner: Any, key: Any) -> bool:
    """Say whether `owner` may be given an attribute: never one that hides a method."""
    if not (has_attributes(owner) or _is_record(owner)) or isinstance(owner, Mapping):
        return False
    default = getattr(type(owner), str(key), None)
    is_free = not (str(key).startswith("__") or key in Part.__slots__ or callable(default))
    return key in attributes(owner) or (is_free and not isinstance(default, property))


def _fits(old: Any, new: Any) -> bool:
    """Say whether `old` is an array that can take `new` in place."""
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
        return False
    alike = old.dtype == new.dtype or old.dtype.kind == new.dtype.kind == "f"
    return alike and old.shape == new.shape and old.flags.writeable


def _merged(old: Any, new: Any) -> Any:
    """Return what holds the new state: the old object where it can, as others may share it."""
    if _fits(old, new):
        old[...] = new
    elif isinstance(old, np.random.Generator) and isinstance(new, np.random.Generator):
        if type(old.bit_generator) is not type(new.bit_generator):
            return new
        old.bit_generator.state = new.bit_generator.state
    elif hasattr(type(old), "iloc") and isinstance(new, np.ndarray) and old.shape == new.shape:
        return type(old)(new, *old.axes)
    elif isinstance(old, deque) and isinstance(new, list):
        return deque(new, old.maxlen)
    elif hasattr(old, "_make") and isinstance(new, tuple) and len(old) == len(new):
        return old._make(new)
    elif isinstance(old, dict) and isinstance(new, dict):
        old = copy.copy(old)  # a defaultdict or a Counter stays one
        old.clear()
        old.update(new)
    else:
        return new
    return old
