"""A small builder for LLVM text, so that code which writes a loop reads like that loop."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Type:
    """A scalar type such as "float", "i64" or "ptr", or a vector of one. Make it with `kind`."""

    element: str
    lanes: int
    text: str
    real: bool
    bits: int

    def times(self, lanes: int) -> Type:
        """Return the type with this element and that many lanes."""
        return kind(self.element, lanes)

    def of(self, element: str) -> Type:
        """Return the type with these lanes and that element."""
        return kind(element, self.lanes)

    @property
    def size(self) -> int:
        """Bytes in one element."""
        return max(1, self.bits // 8)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        return (f"v{self.lanes}" if self.lanes > 1 else "") + f"{'if'[self.real]}{self.bits}"


@cache
def kind(element: str, lanes: int, /) -> Type:
    """Return the one Type object for `lanes` of `element`."""
    bits = {"float": 32, "double": 64, "ptr": 64, "void": 0}.get(element)
    text = element if lanes == 1 else f"<{lanes} x {element}>"
    real = element in ("float", "double")
    return Type(element, lanes, text, real, int(element[1:]) if bits is None else bits)


F32, F64, POINTER, VOID = (kind(name, 1) for name in ("float", "double", "ptr", "void"))
BOOL, I8, I32, I64 = (kind(f"i{bits}", 1) for bits in (1, 8, 32, 64))


def _arithmetic(real: str, whole: str, flipped: bool = False) -> Callable[[Any, Any], Register]:
    def method(self: Register, other: Any) -> Register:
        x, y = self, self.like(other)
        if flipped:
            x, y = y, x
        return self.code.emit(self.type, f"{real if self.type.real else whole} {x}, {y.name}")

    return method


def _comparison(real: str, whole: str) -> Callable[[Any, Any], Register]:
    def method(self: Register, other: Any) -> Register:
        test = f"fcmp {real}" if self.type.real else f"icmp {whole}"
        return self.code.emit(self.type.of("i1"), f"{test} {self}, {self.like(other).name}")

    return method


class Register:
    """A value in the generated code. Its operators emit instructions; integers are signed."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    @property
    def known(self) -> int | None:
        """The integer in every lane, if it is a constant."""
        found = re.fullmatch(r"(?:splat\d+ \(\w+ )?(-?\d+)\)?", self.name)
        return int(found[1]) if found else None

    def like(self, x: Any) -> Register:
        """Return a number as a constant of this type, and a register as it is."""
        return x if isinstance(x, Register) else self.code.constant(self.type, x)

    __add__ = __radd__ = _arithmetic("fadd contract", "add")
    __mul__ = __rmul__ = _arithmetic("fmul contract", "mul")
    __sub__ = _arithmetic("fsub contract", "sub")
    __rsub__ = _arithmetic("fsub contract", "sub", flipped=True)
    unfused_minus = _arithmetic("fsub", "sub")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", flipped=True)
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and", "or", "xor"))
    __floordiv__ = _arithmetic("", "sdiv")  # towards zero
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def unfused_times(self, other: Any) -> Register:
        """Return the rounded product. For Arm, LLVM would fuse even one that does not allow it."""
        return self.code.intrinsic("arithmetic.fence", self * other)

    def __neg__(self) -> Register:
        return self.code.emit(self.type, f"fneg {self}") if self.type.real else self.like(0) - self

    def __invert__(self) -> Register:
        return self ^ self.like(-1)

    def __abs__(self) -> Register:
        return self.code.intrinsic("fabs", self)

    def select(self, x: Any, y: Any) -> Register:
        """Return `x` where this condition holds and `y` elsewhere. One of them may be a number."""
        model = x if isinstance(x, Register) else y
        return self.code.emit(model.type, f"select {self}, {model.like(x)}, {model.like(y)}")

    def to(self, element: Type, signed: bool = True) -> Register:
        """Convert each lane to another element type. A condition becomes 0 or 1."""
        old, new = self.type, self.type.of(element.element)
        signed = signed and old.bits > 1
        if old is new:
            return self
        if old.real and new.real:
            how = "fpext" if new.bits > old.bits else "fptrunc"
        elif old.real or new.real:
            how = "fptosi" if old.real else "sitofp" if signed else "uitofp"
        elif "ptr" in (old.element, new.element):
            how = "inttoptr" if new.element == "ptr" else "ptrtoint"
        else:
            how = "trunc" if new.bits < old.bits else "sext" if signed else "zext"
        return self.code.emit(new, f"{how} {self} to {new.text}")

    def bits_as(self, type: Type) -> Register:
        """Read the same bits as another type."""
        return self.code.emit(type, f"bitcast {self} to {type.text}")

    def lane(self, index: Register | int) -> Register:
        """Return one lane."""
        if self.type.lanes == 1:
            return self
        which = index if isinstance(index, Register) else f"i32 {index}"
        return self.code.emit(self.type.times(1), f"extractelement {self}, {which}")

    def shuffle(self, other: Register, picks: Sequence[int]) -> Register:
        """Pick lanes from this vector followed by `other`."""
        order = self.code.constant(I32.times(len(picks)), picks)
        return self.code.emit(
            self.type.times(len(picks)), f"shufflevector {self}, {other}, {order}"
        )

    def spread(self, lanes: int) -> Register:
        """Copy a scalar into every lane."""
        if lanes == self.type.lanes:
            return self
        type = self.type.times(lanes)
        if self.name[0] != "%":
            return Register(self.code, type, f"splat{lanes} ({self})")
        first = self.code.emit(type, f"insertelement {type.text} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def fold(self, combine: Callable[[Register, Register], Register]) -> Register:
        """Combine all lanes into a scalar, by halves."""
        x = self
        while (half := x.type.lanes // 2) > 1:
            x = combine(x.shuffle(x, range(half)), x.shuffle(x, range(half, 2 * half)))
        return combine(x.lane(0), x.lane(1)) if half else x

    def any(self) -> Register:
        """Say whether a condition holds in some lane."""
        return self.bits_as(kind(f"i{self.type.lanes}", 1)).differs(0)

    def at(self, type: Type, index: Any) -> Register:
        """Return this pointer moved on by `index` elements of `type`."""
        index = index if isinstance(index, Register) else f"i64 {index}"
        return self.code.emit(POINTER, f"getelementptr {type.element}, {self}, {index}")

    def load(self, type: Type) -> Register:
        """Read from this pointer."""
        return self.code.emit(type, f"load {type.text}, {self}, align {type.size}")

    def store(self, x: Register) -> None:
        """Write to this pointer."""
        self.code.lines.append(f"store {x}, {self}, align {x.type.size}")


class Variable:
    """A register that loops and branches may assign to, through `.value`."""

    def __init__(self, first: Register) -> None:
        self.type, self._slot = first.type, first.code.stack(first.type)
        self.value = first

    @property
    def value(self) -> Register:
        """What was last assigned."""
        return self._slot.load(self.type)

    @value.setter
    def value(self, x: Register) -> None:
        self._slot.store(x)


class Code:
    """The body of one function."""

    def __init__(self, *parameters: Type) -> None:
        self.parameters = [Register(self, type, f"%p{k}") for k, type in enumerate(parameters)]
        self.lines: list[str] = []
        self.slots: list[str] = []
        self.declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._names = 0

    def emit(self, type: Type, instruction: str) -> Register:
        """Add an instruction and return its result."""
        self._names += 1
        name = f"%r{self._names}"
        self.lines.append(f"{name} = {instruction}")
        return Register(self, type, name)

    def constant(self, type: Type, x: Any) -> Register:
        """Return a number in every lane, or a sequence with a number for each lane."""
        if isinstance(x, Sequence):
            lanes = ", ".join(f"{type.element} {_literal(type, lane)}" for lane in x)
            return Register(self, type, f"<{lanes}>" if type.lanes > 1 else _literal(type, x[0]))
        return Register(self, type.times(1), _literal(type, x)).spread(type.lanes)

    def vector(self, lanes: Sequence[Register]) -> Register:
        """Put scalars side by side."""
        if len(lanes) == 1:
            return lanes[0]
        type = lanes[0].type.times(len(lanes))
        built = Register(self, type, "poison")
        for index, lane in enumerate(lanes):
            built = self.emit(type, f"insertelement {built}, {lane}, i32 {index}")
        return built

    def stack(self, type: Type, count: int = 1) -> Register:
        """Return a pointer to room for `count` of `type`."""
        name = f"%s{len(self.slots)}"
        self.slots.append(f"{name} = alloca {type.text}, i32 {count}")
        return Register(self, POINTER, name)

    def call(self, returns: Type, function: str | Register, *arguments: Register) -> Register:
        """Call a function by its name or through a pointer."""
        if isinstance(function, str):
            types = ", ".join(argument.type.text for argument in arguments)
            self.declarations[f"declare {returns.text} @{function}({types})"] = None
        callee = f"@{function}" if isinstance(function, str) else function.name
        instruction = f"call {returns.text} {callee}({', '.join(map(str, arguments))})"
        if returns is not VOID:
            return self.emit(returns, instruction)
        self.lines.append(instruction)
        return Register(self, VOID, "")

    def intrinsic(self, name: str, first: Register, *rest: Any) -> Register:
        """Call one of LLVM's portable functions whose inputs and result share a type."""
        full_name = f"llvm.{name}.{first.type.suffix}"
        return self.call(first.type, full_name, first, *map(first.like, rest))

    def _label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Add to the start of the function for a while."""
        lines, self.lines = self.lines, self._entry
        yield
        self.lines = lines

    @contextmanager
    def when(self, condition: Register, rarely: bool = False) -> Iterator[None]:
        """`if condition:`"""
        body, end = self._label(), self._label()
        odds = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rarely else ""
        self.lines += [f"br {condition}, label %{body}, label %{end}{odds}", f"{body}:"]
        yield
        self.lines += [f"br label %{end}", f"{end}:"]

    def choose(self, condition: Register, *sides: Callable[[], None]) -> None:
        """`if condition: sides[0]()`, `else: sides[1]()`"""
        *labels, end = (self._label() for _ in range(3))
        self.lines.append(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, side in zip(labels, sides, strict=True):
            self.lines.append(f"{label}:")
            side()
            self.lines.append(f"br label %{end}")
        self.lines.append(f"{end}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Register]) -> Iterator[None]:
        """`while condition():`, tested at the foot of the loop, where it is cheapest."""
        with self.when(condition()):
            body, end = self._label(), self._label()
            self.lines += [f"br label %{body}", f"{body}:"]
            yield
            again = condition()
            self.lines += [f"br {again}, label %{body}, label %{end}", f"{end}:"]

    @contextmanager
    def loop(self, stop: Any, step: Any = 1, start: Any = 0) -> Iterator[Register]:
        """`for i in range(start, stop, step):`"""
        counter = Variable(self.constant(I64, 0).like(start))
        with self.repeat(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def leave(self) -> None:
        """`return`"""
        self.lines += ["ret void", f"{self._label()}:"]

    def leave_if(self, condition: Register) -> None:
        """`if condition: return`"""
        with self.when(condition, rarely=True):
            self.leave()

    def finish(self, result: Register | None = None) -> Source:
        """Return the finished function, which returns `result` or else nothing."""
        head = f"({', '.join(map(str, self.parameters))}) nounwind #0 {{"
        body = [*self.slots, *self._entry, *self.lines, f"ret {result or VOID.text}"]
        text = "\n".join([head, *body, "}"])
        return Source(text, tuple(self.declarations), (result.type if result else VOID).text)


@dataclass(frozen=True)
class Source:
    """A function without a name. Equal sources share their machine code."""

    text: str
    declarations: tuple[str, ...]
    returns: str
    hasty: bool = False  # compile it eight times sooner, to code that is somewhat slower


def _literal(type: Type, x: Any) -> str:
    if not type.real:
        return str(int(x))
    if type.bits == 32:
        with np.errstate(over="ignore"):
            x = np.float32(x)
    return "0x" + struct.pack(">d", float(x)).hex()
