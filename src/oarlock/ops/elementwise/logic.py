"""Operators on truth values and on bits."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import Operand, as_operand, promoted
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import binary
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor, wrap

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]


def _truth(x: Operand) -> Value:
    return as_operand(x, dtypes.bool_)


@operator(method=True, in_place=True)
def logical_not(x: Tensor, /) -> Tensor:
    """Whether each element is false or zero."""
    return wrap(ew.not_(_truth(x)))


@operator(method=True, in_place=True)
def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both of each pair are true or non-zero."""
    return wrap(ew.and_(_truth(x1), _truth(x2)))


@operator(method=True, in_place=True)
def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either of each pair is true or non-zero."""
    return wrap(ew.or_(_truth(x1), _truth(x2)))


@operator(method=True, in_place=True)
def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether exactly one of each pair is true or non-zero."""
    return wrap(ew.xor(_truth(x1), _truth(x2)))


@operator(method=True, in_place=True)
def bitwise_invert(x: Tensor, /) -> Tensor:
    """`~x`."""
    return wrap(ew.not_(*promoted(x)))


@operator(method=True, in_place=True)
def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 & x2`."""
    return binary(ew.and_, x1, x2)


@operator(method=True, in_place=True)
def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 | x2`."""
    return binary(ew.or_, x1, x2)


@operator(method=True, in_place=True)
def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ^ x2`."""
    return binary(ew.xor, x1, x2)


@operator(method=True, in_place=True)
def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 << x2`."""
    return binary(ew.shift_left, x1, x2)


@operator(method=True, in_place=True)
def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >> x2`, which keeps the sign."""
    return binary(ew.shift_right, x1, x2)


bitwise_not = bitwise_invert
