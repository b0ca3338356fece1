"""Python's operators and NumPy's method names, spelled in terms of the op table."""

from collections.abc import Callable
from typing import Any

from engine import ops
from engine.op import NUMBERS, Arrays, Op, Operand


def infix(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make the method for an operator. Arrays get NotImplemented, and come back as a ufunc."""

    def method(self: Operand, other: Any) -> Any:
        if not isinstance(other, Operand) and not isinstance(other, NUMBERS):
            return NotImplemented
        return self.apply(op, (other, self) if flipped else (self, other))

    return method


def _method(op: Op) -> Callable[[Any], Any]:
    def method(self: Operand) -> Any:
        return self.apply(op, (self,))

    method.__doc__ = f"Return {op.name} of this value."
    return method


class Arithmetic(Operand):
    """Gives every operator and function to a class that defines `apply`."""

    __slots__ = ()

    __add__, __radd__ = infix(ops.ADD), infix(ops.ADD, flipped=True)
    __sub__, __rsub__ = infix(ops.SUB), infix(ops.SUB, flipped=True)
    __mul__, __rmul__ = infix(ops.MUL), infix(ops.MUL, flipped=True)
    __truediv__, __rtruediv__ = infix(ops.DIV), infix(ops.DIV, flipped=True)
    __mod__, __rmod__ = infix(ops.MOD), infix(ops.MOD, flipped=True)
    __floordiv__, __rfloordiv__ = infix(ops.FLOOR_DIVIDE), infix(ops.FLOOR_DIVIDE, flipped=True)
    __lt__, __gt__ = infix(ops.LESS), infix(ops.LESS, flipped=True)
    __le__, __ge__ = infix(ops.AT_MOST), infix(ops.AT_MOST, flipped=True)
    __eq__, __ne__ = infix(ops.EQUAL), infix(ops.UNEQUAL)
    __hash__ = object.__hash__
    __rpow__ = infix(ops.POW, flipped=True)
    __neg__, __pos__, __abs__ = _method(ops.NEG), _method(ops.COPY), _method(ops.ABS)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, Operand):
            return self.apply(ops.POW, (self, exponent))
        if isinstance(exponent, NUMBERS):
            return self.apply(ops.POWER, (self, float(exponent)))
        return NotImplemented

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    @property
    def _mask(self) -> Any:
        """NumPy's masked arrays ask for this, and would then take the number with no gradient."""
        raise TypeError("a masked array cannot meet a Value: fill it first, with np.ma.filled")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return Arrays.ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Arrays.function(function, args, kwargs)

    # NumPy also looks for these on the elements of a plain object array.
    exp, expm1 = _method(ops.EXP), _method(ops.EXPM1)
    log, log1p, sqrt = _method(ops.LOG), _method(ops.LOG1P), _method(ops.SQRT)
    sin, cos, tan = _method(ops.SIN), _method(ops.COS), _method(ops.TAN)
    arcsin, arccos, arctan = _method(ops.ARCSIN), _method(ops.ARCCOS), _method(ops.ARCTAN)
    sinh, cosh, tanh = _method(ops.SINH), _method(ops.COSH), _method(ops.TANH)
    erf, sigmoid, softplus = _method(ops.ERF), _method(ops.SIGMOID), _method(ops.SOFTPLUS)
    exp2, log2, log10, cbrt = map(_method, (ops.EXP2, ops.LOG2, ops.LOG10, ops.CBRT))
    arcsinh, arccosh, arctanh = map(_method, (ops.ARCSINH, ops.ARCCOSH, ops.ARCTANH))
    rint, fmod = _method(ops.RINT), infix(ops.FMOD)
    relu, abs, fabs = _method(ops.RELU), __abs__, __abs__
    arctan2, hypot = infix(ops.ARCTAN2), infix(ops.HYPOT)

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Any:
        """Return this value, held between two bounds."""
        if out is not None:
            raise TypeError("clip returns its result, and takes no `out`")
        raised = self if min is None else ops.MAXIMUM(self, min)
        return raised if max is None else ops.MINIMUM(raised, max)

    def conjugate(self) -> Any:
        """Return this value, which is real. NumPy's `var`, `std` and `vdot` ask for it."""
        return self
