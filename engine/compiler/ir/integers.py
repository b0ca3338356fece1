"""The ops that only the form has: conversion, rounding, and those on integers and conditions.

ADD, SUB, MUL, NEG, ABS, MAXIMUM, MINIMUM, WHERE and the comparisons take integers too. Arithmetic
wraps round at 64 bits. AND and OR take bools.
"""

import operator
from collections.abc import Callable

from engine.op import Op
from engine.ops import no_gradient


def _op(name: str, symbol: str, forward: Callable[..., int]) -> Op:
    return Op(name, symbol, forward, no_gradient)


# To the type of its result. A float is cut towards zero, saturates, and gives 0 if it is NaN.
CONVERT = Op("convert", "convert", lambda x: x, lambda g, out, x: (g,))
SAME_BITS = _op("same_bits", "same_bits", lambda x: x)  # between a float and an integer of its size
ROUNDED_MUL = _op("rounded_mul", "*", operator.mul)  # of floats. No sum takes it up unrounded.
NOT = _op("not", "not", operator.not_)
# As in Python, but 0 where the divisor is.
QUOTIENT = _op("quotient", "//", lambda x, y: x // y if y else 0)
REMAINDER = _op("remainder", "%", lambda x, y: x % y if y else 0)
BIT_AND = _op("bit_and", "&", operator.and_)
BIT_OR = _op("bit_or", "|", operator.or_)
BIT_XOR = _op("bit_xor", "^", operator.xor)
# These use the count's last six bits. SHIFT_RIGHT keeps the sign, and SHIFT_IN_ZEROS does not.
SHIFT_LEFT = _op("shift_left", "<<", lambda x, y: x << y % 64)
SHIFT_RIGHT = _op("shift_right", ">>", lambda x, y: x >> y % 64)
SHIFT_IN_ZEROS = _op("shift_in_zeros", ">>>", lambda x, y: x % 2**64 >> y % 64)
