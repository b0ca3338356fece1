"""Checks what a trace rests on before each call: its probes in machine code, the rest in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from engine.compiler.cpu import builtin, symbols
from engine.compiler.cpu.builder import I64, POINTER, VOID, Source, Variable
from engine.watching.facts import Fact, all_of
from engine.watching.probes import Probe

_WIDTH = 6  # words of a row: a function, three arguments, the result, and which bits count


def checker(facts: Iterable[Fact]) -> Callable[[], bool]:
    """Return a function that says whether all the facts hold."""
    plain, probes, probed = [], [], []
    for fact in facts:
        if found := fact.probes():
            probes += found
            probed += [fact] * len(found)
        else:
            plain.append(fact)

    def hold_anyway(left: int) -> bool:
        """An array may have moved and kept its numbers. Python then checks from there on."""
        return all(fact.holds() for fact in probed[-left:])

    if probes:
        plain.append(Fact("", "not (x := {0}()) or {1}(x)", (_prober(probes), hold_anyway)))
    return all_of(plain)


def _prober(probes: Sequence[Probe]) -> Callable[[], int]:
    """Return a function that makes the calls in order, and counts those from the first to fail."""
    words = [len(probes)]
    for function, arguments, result, _, bits in probes:
        words += symbols.required(function), *(*arguments, 0, 0)[:3], result, bits
    return builtin.binder(_source())(np.array(words, np.int64), probes)


@cache
def _source() -> Source:
    code = builtin.method()
    table = builtin.data_of(code.parameters[0])
    row, left = Variable(table.at(I64, 1)), Variable(table.load(I64))
    going = Variable(left.value > 0)
    with code.repeat(lambda: going.value):
        function, *arguments, result, bits = (row.value.at(I64, k).load(I64) for k in range(_WIDTH))
        is_right = (code.call(I64, function.to(POINTER), *arguments) & bits).equals(result)
        going.value = is_right & (left.value > 1)
        row.value, left.value = row.value.at(I64, _WIDTH), left.value - is_right.to(I64, False)
    builtin.python(code, VOID, "PyErr_Clear")  # of a key whose comparison raised
    return code.finish(builtin.python(code, POINTER, "PyLong_FromLongLong", left.value))
