"""Facts about a program's state, as Python expressions, and the function that checks them all."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from engine.watching import likeness

_UNROLLED = 200  # more tests of one form than this become a loop, which compiles sooner
_VOCABULARY = {**vars(likeness), "asarray": np.asarray, "deque": deque}


class Fact(NamedTuple):
    """Something that was true: a Python expression over `operands`, which it calls {0}, {1}..."""

    what: str
    test: str
    operands: tuple[Any, ...]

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
    namespace, forms = dict(_VOCABULARY), defaultdict(list)
    for fact in facts:
        forms[fact.test].append(fact.operands)

    def named(operand: Any) -> str:
        namespace[name := f"v{id(operand):x}"] = operand
        return name

    lines = []
    for test, rows in forms.items():
        if len(rows) > _UNROLLED:
            names = [f"x{k}" for k in range(len(rows[0]))]
            lines.append(f"for {', '.join(names)}, in {named(rows)}:")
            lines.append(f"  if not ({test.format(*names)}): return False")
        else:
            lines += [f"if not ({test.format(*map(named, row))}): return False" for row in rows]
    body = "\n  ".join([*lines, "return True"])
    exec(f"def unchanged():\n try:\n  {body}\n except Exception: return False", namespace)
    checker: Callable[[], bool] = namespace.pop("unchanged")  # left in, it would be a cycle
    return checker
