"""Predicts without compiling, for rows whose length keeps changing, as a growing prefix does.

Each new shape would be compiled for one call. A copy of the model that holds its weights as float
arrays runs the same code in plain NumPy, hundreds of times sooner.
"""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Array, Leaves, Value, floats
from nn.module import Module
from nn.parts import attributes, is_leaf

FIRST_SHAPES = 2  # are always compiled, as most programs have no more
MOST_ROWS = 200  # of one shape in all, after which compiling pays
MOST_LOOSE = 100  # weights outside arrays, with which Python would compute one at a time


class Shapes:
    """The shapes of the rows that one model has been asked about."""

    def __init__(self) -> None:
        self.compiled: set[tuple[int, ...]] = set()
        self.rows: Counter[tuple[int, ...]] = Counter()
        self.dtype: Any = None  # of its compiled results
        self.needs_values = False

    def note(self, shape: tuple[int, ...], dtype: Any) -> None:
        """Record that `shape` has been compiled, and gave results of `dtype`."""
        self.compiled.add(shape)
        self.dtype = dtype

    def outputs(self, model: Module, rows: Any, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """Return the model's outputs, or None where compiled code should give them."""
        if shape in self.compiled or len(self.compiled) < FIRST_SHAPES or self.needs_values:
            return None
        self.rows[shape] += len(rows)
        if not len(rows) or self.rows[shape] > MOST_ROWS:
            return None
        copier = _Copier()
        try:
            twin = copier.copy(model)
            with np.errstate(all="ignore"):
                outputs = np.array([floats(twin(x)) for x in rows], self.dtype)
        except Exception:  # It wants Values, as v.relu() does, or compiled code will raise too.
            self.needs_values = True
            return None
        copier.keep_assignments()
        return outputs


class _Copier:
    """Copies modules and the containers of weights. All else is shared with the original."""

    def __init__(self) -> None:
        self.twins: dict[int, tuple[Module, Module, dict[str, Any]]] = {}
        self.loose = 0

    def copy(self, item: Any) -> Any:
        if isinstance(item, Array):
            return item.data
        if isinstance(item, Module):
            return self._module(item)
        if isinstance(item, Value):
            self.loose += is_leaf(item)
            if self.loose > MOST_LOOSE:
                raise TypeError("too many weights are not in arrays")
            return item.data
        if type(item) is dict:
            entries = {key: self.copy(x) for key, x in item.items()}
            return item if all(entries[key] is x for key, x in item.items()) else entries
        if type(item) in (list, tuple, Leaves):
            copies = [self.copy(x) for x in item]
            if any(new is not old for new, old in zip(copies, item, strict=True)):
                return tuple(copies) if type(item) is tuple else copies
        return item

    def _module(self, module: Module) -> Module:
        if id(module) not in self.twins:
            twin = Module.__new__(type(module))
            held: dict[str, Any] = {}
            self.twins[id(module)] = module, twin, held
            held.update({name: self.copy(x) for name, x in attributes(module).items()})
            for name, x in held.items():
                object.__setattr__(twin, name, x)
        return self.twins[id(module)][1]

    def keep_assignments(self) -> None:
        """Give the original what the call has assigned, such as a kept activation."""
        for module, twin, before in self.twins.values():
            for name, x in attributes(twin).items():
                if name not in before or before[name] is not x:
                    object.__setattr__(module, name, x)
