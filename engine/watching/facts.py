"""Facts about a program's state, as Python expressions, and the function that checks them all."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from numbers import Number
from operator import is_
from types import CellType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from engine.leaves import Leaves
from engine.value import comparisons

ABSENT: Any = object()
SCALARS = (float, int, str, bytes, np.number, np.bool_, Number)
FIELDS = (MemberDescriptorType, GetSetDescriptorType)  # slots, and their like in built-in types

_UNROLLED = 200  # more tests of one form than this become a loop, which compiles sooner


class Fact(NamedTuple):
    """Something that was true: Python expressions over `operands`, which they call {0}, {1}..."""

    what: str
    operands: tuple[Any, ...]
    exact: str
    quick: str  # to be trusted only if it compared no two Values


def from_class(kind: type, name: str) -> Any:
    """Return what a class or its bases define as `name`, unbound, or ABSENT."""
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return ABSENT


def stored(owner: Any, name: str) -> Any:
    """Return what `owner` keeps as `name` in a slot or its `__dict__`, or ABSENT."""
    try:
        field = from_class(type(owner), name)
        if isinstance(field, FIELDS):
            return field.__get__(owner)
        return dict.get(vars(owner), name, ABSENT)
    except (AttributeError, TypeError):
        return ABSENT


def inside(cell: CellType) -> Any:
    """Return a cell's contents, or ABSENT."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def same(old: Any, new: Any) -> bool:
    """Say whether two things are one, or are numbers or strings that nothing could tell apart."""
    if old is new:
        return True
    if type(old) is not type(new) or not isinstance(old, SCALARS):
        return False
    return bool(old == new and old != 0) or repr(old) == repr(new)  # signed zeros, NaN


def _identical(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return len(old) == len(new) and (all(map(is_, old, new)) or all(map(same, old, new)))


def _same_table(old: Any, new: Any) -> bool:
    if type(old) is not list or not isinstance(new, list):
        return old is new
    return len(old) == len(new) and (all(map(is_, old, new)) or all(map(_same_table, old, new)))


_VOCABULARY = {
    "ABSENT": ABSENT, "asarray": np.asarray, "comparisons": comparisons, "deque": deque,
    "identical": _identical, "inside": inside, "same": same, "same_table": _same_table,
    "stored": stored,
}  # fmt: skip


@lru_cache(maxsize=1024)
def _function(test: str, count: int) -> Any:
    names = [f"x{k}" for k in range(count)]
    return eval(f"lambda {', '.join(names)}: {test.format(*names)}", dict(_VOCABULARY))


def first_broken(facts: Iterable[Fact]) -> Fact | None:
    for fact in facts:
        with suppress(Exception):  # what was there has gone
            if _function(fact.exact, len(fact.operands))(*fact.operands):
                continue
        return fact
    return None


def recheck_leaves(facts: list[Fact], seen: list[int]) -> bool:
    """Some Leaves were edited. If ours were not, accept the new count of edits."""
    edits, before = Leaves.edits[0], comparisons[0]
    if any(saved != live for saved, live in (fact.operands for fact in facts)):
        return False
    if comparisons[0] != before and first_broken(facts):
        return False
    seen[0] = edits
    return True


def compile_checker(facts: list[Fact]) -> Callable[[], bool]:
    """Write the quick tests out as one function, whose globals are their operands."""
    namespace: dict[str, Any] = {**_VOCABULARY, "broken": partial(first_broken, facts)}
    forms = defaultdict(list)
    for fact in facts:
        forms[fact.quick].append(fact.operands)

    def named(operand: Any) -> str:
        namespace[name := f"v{id(operand):x}"] = operand
        return name

    lines = []
    for test, rows in forms.items():
        if len(rows) > _UNROLLED:
            names = [f"x{k}" for k in range(len(rows[0]))]
            lines.append(f"for {', '.join(names)} in {named(rows)}:")
            lines.append(f"  if not ({test.format(*names)}): return False")
        else:
            lines += [f"if not ({test.format(*map(named, row))}): return False" for row in rows]
    verdict = "True"
    if any(fact.quick != fact.exact for fact in facts):
        lines.insert(0, "before = comparisons[0]")
        verdict = "comparisons[0] == before or not broken()"
    body = "\n  ".join([*lines, f"return {verdict}"])
    exec(f"def unchanged():\n try:\n  {body}\n except Exception: return not broken()", namespace)
    checker: Callable[[], bool] = namespace.pop("unchanged")  # left in, it would be a cycle
    return checker
