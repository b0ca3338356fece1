"""Module: anything that keeps parameters in its attributes."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from operator import is_
from types import MemberDescriptorType
from typing import Any, Self, SupportsIndex

import numpy as np

from engine import Leaves, Unwatched, Value, Watch, is_tracing, watched
from nn import modes, summary
from nn.computed import computed_in, require_trainable
from nn.hidden import require_held
from nn.parts import (
    Named,
    Part,
    Route,
    Tensor,
    attributes,
    contents,
    has_attributes,
    search,
)

# The modules whose parameters() is running. An override may lead back to one of them.
_asked: ContextVar[frozenset[int]] = ContextVar("asked", default=frozenset())
_told: ContextVar[frozenset[int]] = ContextVar("told", default=frozenset())  # the same for train()


class Module(Part):
    """A model or a part of one. Keep Values and other modules in attributes, and define `__call__`.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope, self.offset = Value(2.0), Value(1.0)
    ...     def __call__(self, x):
    ...         return self.slope * x + self.offset
    >>> Line().parameters().data
    array([2., 1.])
    """

    _memo: "Memo"
    _training: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, as subclasses need not call __init__
        object.__setattr__(module, "_memo", Memo())
        object.__setattr__(module, "_training", True)
        # Once `vars` has been read, CPython finds attributes twice as fast in a plain dict.
        object.__setattr__(module, "__dict__", {})
        return module

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        caller = next(base for base in cls.__mro__ if "__call__" in vars(base))
        if "forward" in vars(cls) and caller.__module__.startswith("nn.layers."):
            raise TypeError(f"{cls.__name__}.forward would never be called: rename it __call__")
        if "__init__" in vars(cls) and not cls.__module__.startswith("nn."):
            cls.__init__ = _noting_computed(cls.__init__)  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"{type(self).__name__} must define __call__, which takes one sample. "
            "If it has a method `forward`, rename that."
        )

    def parameters(self) -> Leaves:
        """List the leaves in this module's attributes, each once, in the order of assignment.

        The search enters lists, tuples, dicts, object arrays, dataclasses and other modules. A
        module that overrides this method is asked instead of searched.
        """
        return Leaves(self._leaves())

    @watched
    def _leaves(self) -> Leaves:
        return self._memo.parameters(self)

    @property
    def training(self) -> bool:
        """Whether dropout and batch norm behave as in training. Never so inside `predict`."""
        return self._training and not modes.is_predicting()

    @training.setter
    def training(self, on: bool) -> None:
        self._training = bool(on)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all those in it into training mode, or else into eval mode."""
        inner = self._memo.modules(self)
        for module in inner:
            module._training = bool(mode)
        token = _told.set(_told.get() | {id(self)})
        try:
            for module in inner:
                if type(module).train is not Module.train and id(module) not in _told.get():
                    module.train(mode)
        finally:
            _told.reset(token)
        return self

    def eval(self) -> Self:
        """Put this module and all those in it into eval mode."""
        self.train(False)
        return self

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        ours = type(self).parameters is Module.parameters and not is_tracing()
        (self._memo.parameters(self) if ours else Leaves(self.parameters())).zero_grad()

    def __getstate__(self) -> Any:
        state = attributes(self)
        slots = {name: state.pop(name) for name in [*state] if name not in vars(self)}
        return state or None, {**slots, "_training": self._training}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return super().__reduce_ex__(2)  # the recipes of older protocols skip __new__

    def _arguments(self) -> str:
        return ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments()})"

    def __str__(self) -> str:
        with _asking(self):
            return summary.text(self) if type(self).__repr__ is Module.__repr__ else repr(self)

    def _repr_html_(self) -> str:
        with _asking(self):
            return summary.html(self)


class Memo(Unwatched):
    """What has been worked out about one module: its parameters and its compiled functions."""

    def __init__(self) -> None:
        self.compiled: dict[Any, Any] = {}
        self.computed_once: set[Value] = set()  # by __init__, so never again from new weights
        self.found: dict[str, Any] = {}  # what other searches gave, dropped at each new search
        self._leaves = Leaves()
        self._inner: list[Module] = []
        self._unchanged: Callable[[], bool] | None = None
        self._misses = 0

    def watched_leaves(self) -> Leaves | None:
        """Return the leaves that the last search found, if it is known to hold still."""
        return self._leaves if self._unchanged is not None and self._unchanged() else None

    @contextmanager
    def checked_once(self, module: Module) -> Iterator[None]:
        """Bring the memo up to date for a block in which the module does not change."""
        self.parameters(module)
        unchanged = self._unchanged
        self._unchanged = unchanged and (lambda: True)
        try:
            yield
        finally:
            self._unchanged = unchanged

    def modules(self, module: Module) -> list[Module]:
        """Return the module and all those in it."""
        if self.watched_leaves() is not None:
            return [module, *self._inner]
        return [item for _, item in search(module, leaves=False) if isinstance(item, Module)]

    def parameters(self, module: Module) -> Leaves:
        """Return the module's leaves, searching again only if something on the way has changed."""
        if self.watched_leaves() is not None:
            self._misses = 0
            return self._leaves
        self.found = {}
        found, holders = find_leaves(module)
        if len(found) != len(self._leaves) or not all(map(is_, found, self._leaves)):
            self._leaves = found
        self._inner = [holder for holder in holders[1:] if isinstance(holder, Module)]
        self._misses += 1
        # Watching costs more than searching, so a module that keeps changing gets it ever less.
        worthwhile = holders and self._misses.bit_count() == 1
        self._unchanged = _watching(holders) if worthwhile else None
        return self._leaves


def _noting_computed(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def noting(self: Module, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if not is_tracing():
            self._memo.computed_once = set(computed_in(self))

    return noting


def find_leaves(root: Any) -> tuple[Leaves, list[Any]]:
    """Return the leaves in a module or list, and their holders unless an override had a say."""
    asked = _asked.get() | {id(root)}
    found: list[list[Value]] = []
    tensors: list[Tensor] = []
    holders: list[Any] = []
    others: dict[Route, Any] = {}
    overridden = len(asked) > 1

    def has_a_say(x: Any) -> bool:
        own = isinstance(x, Module) and type(x).parameters is not Module.parameters
        return x is not root and (own or id(x) in asked)

    def inside(item: Any) -> Named:
        return () if has_a_say(item) else contents(item)

    for route, item in search(root, inside):
        if isinstance(item, Tensor):
            found.append(item.entries)
            tensors.append(item)
            holders += item.holders
        elif has_a_say(item):
            with _asking(root, item):
                found += [] if id(item) in asked else [Leaves(item.parameters())]
            overridden = True
        else:
            others[route] = item
            holders += () if isinstance(item, Value) else (item,)
    leaves = Leaves.joined(found, [(x.entries, x.shape) for x in tensors]).distinct()
    held = cache(lambda: set(leaves))  # which few models need, and large ones pay dearly for
    require_trainable(others, held)
    if not overridden and getattr(type(root), "parameters", None) in (None, Module.parameters):
        require_held(root, others, held)
    return leaves, [] if overridden else holders


def _watching(holders: list[Any]) -> Callable[[], bool] | None:
    watch, slots = Watch(), {}
    for kind in {type(holder) for holder in holders if has_attributes(holder)}:
        for base in kind.__mro__[: kind.__mro__.index(Module)] if issubclass(kind, Module) else ():
            watch.attribute(base, "parameters")
        fields = [pair for base in kind.__mro__ if base is not Part for pair in vars(base).items()]
        slots[kind] = [
            name for name, x in fields if isinstance(x, MemberDescriptorType) and name != "__dict__"
        ]
    if not slots[type(holders[0])]:
        _watch_weakly(watch, holders[0])
        holders = holders[1:]
    for holder in holders:
        if type(holder) in slots:
            watch.kind(holder)
            if hasattr(holder, "__dict__"):
                watch.names(holder)
            for name in (*getattr(holder, "__dict__", ()), *slots[type(holder)]):
                watch.attribute(holder, name)
        elif isinstance(holder, (list, dict, deque)) or (
            isinstance(holder, np.ndarray) and holder.dtype == object
        ):
            watch.contents(holder)
        elif isinstance(holder, Mapping):
            return None
    return watch.checker()


def _watch_weakly(watch: Watch, module: Module) -> None:
    """Watch a module without holding it, or its own memo would keep it and its weights alive."""
    weak, kind, own, names = weakref.ref(module), type(module), vars(module), [*vars(module)]
    watch.reading(lambda: type(now := weak()) is kind and vars(now) is own and [*own] == names)
    for name in names:
        watch.item(own, name)


@contextmanager
def _asking(*modules: Any) -> Iterator[None]:
    """Run a block in which a search is one for a part of `modules`."""
    token = _asked.set(_asked.get() | set(map(id, modules)))
    try:
        yield
    finally:
        _asked.reset(token)
