"""Structure: an argument or a result, as its arrays and the way to put others in their places."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from textwrap import dedent
from typing import Any

from engine.arrays.array import is_stand_in, regular_shape
from engine.op import NUMBERS, Operand
from engine.structures import opened


class Structure:
    """A number counts as an array, and so does a rectangular list of numbers.

    With `stack`, so does anything that `np.array` would take. None and strings are passed over.
    """

    def __init__(self, x: Any, demand: str, stack: bool = False) -> None:
        self.whole, self.parts, self.container = x, list[Structure](), None
        self.is_array = _is_array(x) or (stack and _stacks(x))
        if self.is_array and _has_other_labels(x):
            raise TypeError(f"{demand} plain arrays, with no labels: pass its .to_numpy()")
        if self.is_array or x is None or isinstance(x, str):
            return
        if (found := opened(x)) is None:
            advice = ". For a model write gradient(f, Params(model))" * hasattr(x, "parameters")
            raise TypeError(
                f"{demand} numbers, Values, arrays or containers of them, not {x!r:.80}{advice}"
            )
        self.container = found[0]
        self.parts = [Structure(item, demand, stack) for item in found[1]]

    @property
    def arrays(self) -> list[Any]:
        """List the arrays in order."""
        return [self.whole] if self.is_array else [x for part in self.parts for x in part.arrays]

    def refuse_derived(self) -> None:
        """Raise if a dataclass holds numbers of its own making, which no gradient would pass."""
        for k, part in enumerate(self.parts):
            part.refuse_derived()
            if dataclasses.is_dataclass(self.whole) and self.container and part.arrays:
                kind, name = self.container.kind, self.container.keys[k]
                if name not in _given_fields(kind):
                    raise TypeError(
                        f"{kind.__name__}.{name} is set after the other fields, and a derivative "
                        "by them would miss what flows through it. If it is computed from them, "
                        "make it a @property. If not, make it a field that the caller passes."
                    )

    def names(self, name: str) -> Iterator[str]:
        """Yield how each array is reached from the whole, which is called `name`."""
        if self.is_array:
            yield name
        elif self.container:
            kind, keys = self.container.kind, self.container.keys or range(len(self.parts))
            form = "{}[{!r}]" if issubclass(kind, (dict, list, tuple)) else "{}.{}"
            for key, part in zip(keys, self.parts, strict=True):
                yield from part.names(form.format(name, key))

    def holding(self, things: Iterable[Any]) -> Any:
        """Return the like of this, with one of `things` for each array."""
        things = iter(things)
        if self.container:
            return self.container.fill([part.holding(things) for part in self.parts])
        return next(things) if self.is_array else self.whole

    def filled(self, arrays: Iterable[Any]) -> Any:
        """Do the same with arrays. One with no axes becomes a float or a Value."""
        return self.holding(x if x.ndim else x.item() for x in arrays)

    def matched(self, other: Any, name: str) -> list[Any]:
        """List what `other` has in the place of each array."""
        if self.is_array:
            if (shape := regular_shape(other)) != regular_shape(self.whole) or other is None:
                raise ValueError(f"{name} must have shape {regular_shape(self.whole)}, not {shape}")
            return [other]
        if not self.container:
            return []
        keys, found = self.container.keys, opened(other)
        if found and keys and set(found[0].keys) == set(keys):
            items = list(map(dict(zip(found[0].keys, found[1], strict=True)).get, keys))
        elif keys or (found and found[0].keys) or len(items := _items(other)) != len(self.parts):
            raise ValueError(f"{name} must be like {self.whole!r:.80}, not {other!r:.80}")
        pairs = zip(self.parts, items, strict=True)
        return [x for part, item in pairs for x in part.matched(item, name)]


@lru_cache(maxsize=256)
def _given_fields(kind: Any) -> set[str]:
    """Name a dataclass's arguments, less those that a `__post_init__` sets to something else."""
    names = {field.name for field in dataclasses.fields(kind) if field.init}
    nodes: list[ast.AST] = []
    for base in kind.__mro__:
        with suppress(KeyError, OSError, TypeError, SyntaxError):
            nodes += ast.walk(ast.parse(dedent(inspect.getsource(vars(base)["__post_init__"]))))
    for node in nodes:
        match node:
            case ast.Assign(value=ast.expr() as x) | ast.AnnAssign(value=ast.expr() as x):
                names -= _attributes(node) - _attributes(x)
            case ast.Call(ast.Attribute(attr="__setattr__"), [*_, ast.Constant(str(name)), x]):
                names -= {name} - _attributes(x)
    return names


def _attributes(tree: ast.AST) -> set[str]:
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def _items(x: Any) -> list[Any]:
    return list(x) if isinstance(x, (list, tuple)) or getattr(x, "ndim", 0) > 0 else []


def _is_number(x: Any) -> bool:
    return isinstance(x, (Operand, *NUMBERS)) and not getattr(x, "ndim", 0)


def _is_numbers(x: Any) -> bool:
    if not isinstance(x, list):
        return _is_number(x)
    if is_stand_in(x):
        return _is_numbers(x[0])
    return set(map(type, x)) <= {float, int} or all(map(_is_numbers, x))


def _has_other_labels(x: Any) -> bool:
    """Say whether `x[0]` of a pandas Series is not its first entry."""
    index = getattr(x, "index", None) if hasattr(x, "to_numpy") else None
    return index is not None and index.dtype.kind in "iu" and list(index) != list(range(len(x)))


def _is_array(x: Any) -> bool:
    if isinstance(x, list):
        return _is_numbers(x) and regular_shape(x) is not None
    return _is_number(x) or hasattr(type(x), "__array__") or type(x) is range


def _stacks(x: Any) -> bool:
    if is_stand_in(x) or not isinstance(x, (list, tuple)):
        return is_stand_in(x) or _is_array(x)
    return all(map(_stacks, x)) and regular_shape(x) is not None
