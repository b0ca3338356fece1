"""Writes seeded programs with nested branches, loops, early exits, stores, aliases and calls."""

import linecache
import random

PRELUDE = """
import math
import numpy as np

class Box:
    def __init__(self, v):
        self.v = v
    def push(self, d):
        if d > 0:
            self.v = 0.5 * self.v + math.tanh(d)
        return self.v

def bend(u, w):
    if u > w:
        return math.sin(u)
    for k in range(9):
        u = 0.7 * u + 0.1 * w
        if u > 0.9:
            return u - k / 10
    return u

def bump(array, k, d):
    array[k % len(array)] += math.tanh(d)
"""
START = """
def f(p):
    x, y, z, n = p[0], p[1], 0.0, 0
    a, b = np.zeros(9), p * 0.5
    xs, log, box, d = [0.1] * 9, [], Box(0.3), {"k": p[2]}
"""
END = """
    return (x + y * 0.7 + z * 0.3 + n * 0.01 + np.sum(a * np.arange(9)) + b[2] - b[5]
            + sum(xs) + sum(log) * 0.1 + len(log) * 0.01 + box.v + d["k"])
"""


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.loops = random.Random(seed), [], 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self, ints):
        i = self.pick(*ints, "n")
        return self.pick(
            f"{i} % 9", f"({i} + 4) % 9", f"-1 - {i} % 9", str(self.random.randrange(9))
        )

    def number(self, ints, depth=2):
        def e():
            return self.number(ints, depth - 1)

        def item():
            return f"{self.pick('a', 'b', 'p', 'xs')}[{self.index(ints)}]"

        if depth <= 0:
            constant = f"{self.random.uniform(-1, 1):.3f}"
            return self.pick("x", "y", "z", item, item, constant, "box.v", 'd["k"]')
        return self.pick(
            lambda: f"({e()} {self.pick('+', '-', '*')} {e()})",
            lambda: f"({e()} {self.pick('+', '-', '*')} {e()})",
            lambda: f"math.{self.pick('sin', 'tanh', 'atan')}({e()})",
            lambda: f"{self.pick('max', 'min')}({e()}, {e()} + 0.0123)",
            lambda: f"({e()} if {self.test(ints, 0)} else {e()})",
            lambda: f"bend({e()}, {e()} + 0.0123)",
            lambda: f"(0.1 * {self.pick(*ints, 'n')} + {e()})",
            lambda: f"sum(math.sin(v * {e()}) for v in {self.pick('a', 'xs', 'b[2:]')}) / 9",
            lambda: f"sum(v for v in {self.pick('b', 'xs', 'log')} if v > 0.0123) / 9",
            lambda: f"np.dot({self.pick('a', 'b')}, {self.pick('b', 'p')}) / 9",
            e,
        )

    def test(self, ints, depth=1):
        def simple():
            return f"{self.number(ints, 0)} {self.pick('<', '>')} {self.number(ints, 0)} + 0.0123"

        def parity():
            return f"{self.pick(*ints, 'n')} % {self.pick(2, 3)} == 0"

        if depth <= 0:
            return self.pick(simple, simple, parity)
        return self.pick(
            simple,
            parity,
            lambda: f"{self.test(ints, 0)} {self.pick('and', 'or')} not {self.test(ints, 0)}",
            lambda: f"-0.4321 < {self.number(ints, 1)} < 0.4321",
        )

    def simple(self, ints):
        e, k = f"math.tanh({self.number(ints)})", self.index(ints)
        return self.pick(
            f"{self.pick('x', 'y', 'z')} = {e}",
            f"{self.pick('x', 'y', 'z')} += 0.1 * {e}",
            f"x, y = y, {e}",
            f"n += {self.pick(1, 2)}",
            f"{self.pick('a', 'b', 'xs')}[{k}] {self.pick('=', '+=')} {e}",
            f"{self.pick('a', 'b', 'xs')}[{k}] {self.pick('=', '+=')} {e}",
            f"bump({self.pick('a', 'b', 'xs')}, {self.pick(*ints, 'n')}, {e})",
            f"c = {self.pick('a', 'b')}; c[{k}] = {e}",
            f"c = a[2:7]; c[1:] = c[:-1] * {e}",
            f"b = np.tanh(b + a * {e})",
            f"a[a > 0.0123] = {e}",
            "a, b = b, a",
            f"xs = [0.5 * v + {e} / 4 for v in xs]",
            f"log.append({e})",
            f"z = box.push({e})",
            f'd["k"] = {e}',
        )

    def block(self, indent, ints, in_loop, depth):
        for _ in range(self.random.randint(1, 3)):
            self.statement(indent, ints, in_loop, depth)

    def statement(self, indent, ints, in_loop, depth):
        def say(text):
            self.lines.append("    " * indent + text)

        kind = self.pick("simple", "simple", "if", "for", "while", "exit") if depth else "simple"
        if kind == "simple":
            say(self.simple(ints))
        elif kind == "exit":
            say(f"if {self.test(ints)}:")
            leave = f"return {self.number(ints)} + x"
            say("    " + (self.pick("break", "continue", "continue", leave) if in_loop else leave))
        elif kind == "if":
            for word in ("if", *["elif"] * self.pick(0, 0, 1)):
                say(f"{word} {self.test(ints)}:")
                self.block(indent + 1, ints, in_loop, depth - 1)
            if self.pick(True, False):
                say("else:")
                self.block(indent + 1, ints, in_loop, depth - 1)
        else:
            self.loops += 1
            i = f"i{self.loops}"
            if kind == "while":
                say(f"{i} = 0")
                say(f"while {i} < 6 and {self.test(ints, 0)}:")
                say(f"    {i} += 1")
            else:
                last = self.pick(2, 3, 9, 11, *(f"{j} % 5" for j in (*ints, "n")))
                say(f"for {i} in {self.pick(f'range({last})', f'reversed(range({last}))')}:")
            self.block(indent + 1, [*ints, i], True, depth - 1)


def program(seed):
    """Return a function of an array of nine floats, and its source."""
    writer = Writer(seed)
    for _ in range(3):
        writer.statement(1, [], False, 3)
    source, name = PRELUDE + START + "\n".join(writer.lines) + END, f"<program {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    namespace = {"__name__": "generated"}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"], source
