"""Weights and layers that a function or a plain object uses, where no search for them goes."""

import dis
import inspect
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from engine import Array, Leaves, Value, relu
from nn.parts import Named, Part, Route, Tensor, contents, has_attributes, search

_PLAIN = frozenset({str, int, float, bool, list, tuple, dict})


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)


def _uses(item: Any) -> dict[str, Any]:
    """Name what a function refers to, or what an object that no search enters keeps."""
    if isinstance(item, FunctionType):
        code, scope = item.__code__, item.__globals__
        named = {name: scope[name] for name in _global_names(code) if name in scope}
        # A helper in the same file is followed, but never a library.
        named = {name: x for name, x in named.items() if getattr(x, "__globals__", scope) is scope}
        for name, cell in zip(code.co_freevars, item.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                named[name] = cell.cell_contents
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (item.__defaults__ or ())[::-1])  # noqa: B905
        return named | dict(defaults) | (item.__kwdefaults__ or {})
    if isinstance(item, MethodType):
        return {"self": item.__self__}
    if isinstance(item, partial):
        return {"func": item.func, "args": item.args, **item.keywords}
    if isinstance(item, (set, frozenset)):
        return {"{...}": list(item)}
    if isinstance(item, Part):  # what its class holds for all instances
        own = [vars(kind) for kind in type(item).__mro__ if not kind.__module__.startswith("nn.")]
        shared = [pair for scope in own[:-1] for pair in scope.items() if pair[0] not in vars(item)]
        return {name: x for name, x in shared if not hasattr(type(x), "__get__")}
    if has_attributes(item) or isinstance(item, (type, ModuleType, Value, Array, type(relu))):
        return {}
    named = getattr(item, "__dict__", {})
    if "__wrapped__" in named:
        return {"function": named["__wrapped__"]}
    return {name: x for name, x in named.items() if not isinstance(x, Leaves)}  # an optimizer's


def used_by(user: Any) -> Iterator[tuple[Route, Any]]:
    """Yield the modules and weights that a function or a plain object uses."""

    def inside(item: Any) -> Named:
        if item is user or (callable(item) and not isinstance(item, Part)):
            return _uses(item).items()
        return () if isinstance(item, Part) else contents(item)

    return ((route, x) for route, x in search(user, inside) if isinstance(x, (Part, Tensor)))


def require_held(root: Any, items: dict[Route, Any], held: Callable[[], Container[Value]]) -> None:
    """Refuse what any of `items`, which were found in `root`, uses and `root` does not hold."""
    known = {id(item): (route, item) for route, item in items.items() if type(item) not in _PLAIN}
    for route, user in known.values():
        for path, used in used_by(user) if _uses(user) else ():
            parts = [] if id(used) in known else [x for _, x in search(used)]
            if any(x is root for x in parts):
                continue  # a larger model, which `root` is a part of
            leaves = (leaf for x in parts if isinstance(x, Tensor) for leaf in x.entries)
            has_modes = any(getattr(type(x), "only_for_training", ()) for x in parts)
            if has_modes or any(leaf not in held() for leaf in leaves):
                place = ".".join(map(str, (type(root).__name__, *route)))
                raise TypeError(
                    f"{place} uses `{'.'.join(map(str, path))}`, which "
                    "is no part of the model, so training, eval() and save would miss it. Keep "
                    "it in an attribute too, as in model.extra = layer, or in a list there. "
                    "To freeze weights, leave them out of the optimizer."
                )
