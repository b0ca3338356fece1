"""A slow executor of the form, which every pass and the machine code must agree with.

It is strict: an index out of bounds fails, and memory that was never written holds NaN.
"""

import numpy as np

from engine.compiler.ir import integers
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import (
    OPEN,
    BatchMean,
    Branch,
    Call,
    Check,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Pause,
    Record,
    Store,
)
from engine.compiler.ir.products import Nest, Prefetch

# For other kinds of statement: {type: function(interpreter, statement)}.
EXTRA = {}


def run(program, arrays, paused=None):
    """Run on `arrays`, a dict by external or a list in their order, and change them in place.

    `paused(memory)` is called at a Pause. Returns the interpreter, for its `steps` and `peak`.
    """
    if not isinstance(arrays, dict):
        arrays = dict(zip(program.externals, arrays, strict=True))
    interpreter = Interpreter(arrays, paused)
    with np.errstate(all="ignore"):
        interpreter.block(program.body)
    return interpreter


def rubbish(dtype):
    return np.nan if dtype.kind == "f" else True if dtype.kind == "b" else 113


class Interpreter:
    def __init__(self, arrays, paused=None):
        self.memory, self.values, self.fills, self.paused = dict(arrays), {}, {}, paused
        self.steps = self.peak = self.held = 0  # statements run; most bytes, and bytes now

    def atom(self, x):
        return x.value if isinstance(x, Literal) else self.values[x]

    def position(self, axis):
        return axis.offset + sum(self.values[var] * stride for var, stride in axis.terms)

    def place(self, buffer, index):
        at = tuple(map(self.position, index))
        array = self.memory[buffer]
        if buffer in self.fills and buffer.shape[:1] == (OPEN,) and at[0] >= len(array):
            more = np.full((at[0] + 1, *array.shape[1:]), self.fills[buffer], array.dtype)
            array = self.memory[buffer] = np.concatenate([array, more])
            self.hold(more.nbytes)
        assert all(0 <= i < n for i, n in zip(at, array.shape, strict=True)), (at, buffer)
        return array, at

    def hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def set(self, var, x):
        if var.dtype.kind == "i":
            assert var.low <= x <= var.high, f"{x} is outside the bounds of {var}"
        self.values[var] = x

    def block(self, block):
        for statement in block:
            self.statement(statement)
        self.held -= sum(self.memory[it.buffer].nbytes for it in block if type(it) is New)

    def statement(self, it):
        self.steps += 1
        kind = type(it)
        if kind is Let:
            self.set(it.out, self.compute(it))
        elif kind is Load:
            array, at = self.place(it.buffer, it.index)
            self.values[it.out] = array[at].item()
        elif kind is Store:
            array, at = self.place(it.buffer, it.index)
            x = self.atom(it.value)
            if it.combine is not None:
                x = literal(it.combine.forward(array[at].item(), x), it.buffer.dtype).value
            array[at] = x
        elif kind is New:
            buffer = it.buffer
            self.fills[buffer] = rubbish(buffer.dtype) if it.fill is None else it.fill.value
            shape = [max(n, 0) for n in buffer.shape]
            self.memory[buffer] = np.full(shape, self.fills[buffer], buffer.dtype)
            self.hold(self.memory[buffer].nbytes)
        elif kind is Loop:
            passes = range(self.atom(it.count))
            for i in passes[::-1] if it.backwards else passes:
                if it.running and not self.memory[it.running]:
                    break
                self.set(it.index, i)
                self.block(it.body)
        elif kind is Branch:
            self.block(it.then if self.atom(it.condition) else it.otherwise)
        elif kind is Check:
            if not self.atom(it.condition):
                raise it.error(*map(self.atom, it.shown))
            if it.out:
                self.set(it.out, self.atom(it.shown[0]))
        elif kind is Call:
            results = it.function(*(self.memory[x].copy() for x in it.inputs))
            for buffer, result in zip(it.outputs, results, strict=True):
                self.memory[buffer][...] = result
        elif kind is Record:
            for statement in it.body:
                self.statement(statement)
        elif kind is BatchMean:  # of one row
            self.memory[it.out][...] = self.memory[it.source]
        elif kind is Pause:
            if self.paused:
                self.paused(self.memory)
        elif isinstance(it, Nest):
            self.block(it.loops())
        elif kind is not Prefetch:
            EXTRA[kind](self, it)

    def compute(self, let):
        inputs, dtype = [self.atom(x) for x in let.inputs], let.out.dtype
        if let.op is integers.SAME_BITS:
            return np.array(inputs[0], let.inputs[0].dtype).view(dtype).item()
        return literal(let.op.forward(*inputs), dtype).value
