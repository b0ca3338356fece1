"""Facts about a program's state, as Python expressions, and the function that checks them all."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from engine.watching import likeness
from engine.watching.probes import Probe

_UNROLLED = 200  # more tests of one form than this become a loop, which compiles sooner
_ALIKE = 8  # and so do those of more objects that are tested alike, which also runs sooner
_VOCABULARY = dict(vars(likeness), asarray=np.asarray, tobytes=np.ndarray.tobytes, deque=deque)


class Fact(NamedTuple):
    """Something that was true: a Python expression over `operands`, which it calls {0}, {1}...

    As a rule, {1} is the object that it is about.
    """

    what: str
    test: str
    operands: tuple[Any, ...]
    probes: Callable[[], list[Probe]] = list  # a quicker way to see that it holds, if there is one

    def holds(self) -> bool:
        with suppress(Exception):  # what was there has gone
            return bool(_function(self.test, len(self.operands))(*self.operands))
        return False


@lru_cache(maxsize=1024)
def _function(test: str, count: int) -> Any:
    names = [f"x{k}" for k in range(count)]
    return eval(f"lambda {', '.join(names)}: {test.format(*names)}", dict(_VOCABULARY))


def all_of(facts: Iterable[Fact]) -> Callable[[], bool]:
    """Write the tests out as one function, whose globals are their operands."""
    namespace: dict[str, Any] = dict(_VOCABULARY)

    def named(operand: Any) -> str:
        namespace[name := f"v{id(operand):x}"] = operand
        return name

    lines = []
    for tests, rows in _forms(facts):
        if len(rows) > _UNROLLED or len(tests) > 1:
            lines += _loop(tests, rows, named)
        else:
            lines += [f"if not ({tests[0].format(*map(named, x))}): return False" for (x,) in rows]
    body = "\n  ".join([*lines, "return True"])
    exec(f"def unchanged():\n try:\n  {body}\n except Exception: return False", namespace)
    checker: Callable[[], bool] = namespace.pop("unchanged")  # left in, it would be a cycle
    return checker


def _loop(tests: Sequence[str], rows: list[Any], named: Callable[[Any], str]) -> list[str]:
    """Write a loop over the operands that differ from row to row."""
    varying: dict[tuple[int, ...], tuple[str, Sequence[Any]]] = {}

    def variable(column: Sequence[Any]) -> str:
        if len(set(key := tuple(map(id, column)))) == 1:
            return named(column[0])
        return varying.setdefault(key, (f"x{len(varying)}", column))[0]

    operands = (map(variable, zip(*each, strict=True)) for each in zip(*rows, strict=True))
    whole = " and ".join(f"({test.format(*x)})" for test, x in zip(tests, operands, strict=True))
    targets = "".join(f"{name}, " for name, _ in varying.values())
    table = list(zip(*(column for _, column in varying.values()), strict=True)) or [()]
    return [f"for ({targets}) in {named(table)}:", f"  if not ({whole}): return False"]


def _forms(facts: Iterable[Fact]) -> Iterable[tuple[tuple[str, ...], list[Any]]]:
    """Pair tests that go together with the operands for each time that they are made."""
    by_object, alike = defaultdict(list), defaultdict(list)
    forms: defaultdict[tuple[str, ...], list[Any]] = defaultdict(list)
    for fact in facts:
        by_object[id(fact.operands[1])].append(fact)
    for about in by_object.values():
        alike[tuple(fact.test for fact in about)].append([fact.operands for fact in about])
    for tests, rows in alike.items():
        if len(rows) > _ALIKE:
            forms[tests] += rows
        else:
            for k, test in enumerate(tests):
                forms[test,] += [[row[k]] for row in rows]
    return forms.items()
