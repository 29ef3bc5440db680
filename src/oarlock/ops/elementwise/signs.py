"""The magnitude and the sign of each element."""

from oarlock.ir import dtypes
from oarlock.ops.dispatch.operands import Operand, promoted
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.elementwise.lifting import binary
from oarlock.primitives import conversion
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap

__all__ = ["abs", "absolute", "copysign", "sgn", "sign"]


@operator(method=True, in_place=True)
def abs(x: Tensor, /) -> Tensor:
    """The magnitude of each element. The slope at 0 is 0."""
    return wrap(magnitude(*promoted(x)))


@operator(method=True, in_place=True)
def sign(x: Tensor, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    (value,) = promoted(x)
    if value.dtype not in dtypes.COMPLEX:
        return wrap(copy(value) if value.dtype == dtypes.bool_ else ew.sign(value))
    length = magnitude(value)
    zero = ew.eq(length, 0)
    length = ew.select(zero, 1, length)
    unit = (ew.div(part(value), length) for part in (conversion.real, conversion.imag))
    return wrap(ew.select(zero, 0, conversion.complex_(*unit)))


@operator(method=True, in_place=True)
def sgn(x: Tensor, /) -> Tensor:
    """`sign`, but 0 at a real NaN, as in PyTorch."""
    value = sign(x).value
    if value.dtype not in dtypes.FLOATING:
        return wrap(value)
    return wrap(ew.select(ew.eq(value, value), value, 0))


@operator(method=True, in_place=True)
def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return binary(ew.copysign, x1, x2, inexact=True)


absolute = abs
