"""Common divisors and multiples of integers."""

from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import binary, composite
from oarlock.primitives import elementwise as ew
from oarlock.primitives import special
from oarlock.tensor import Tensor

__all__ = ["gcd", "lcm"]


@operator(method=True, in_place=True)
def gcd(x1: Operand, x2: Operand, /) -> Tensor:
    """The greatest common divisor of integers. That of 0 and 0 is 0."""
    return binary(special.gcd, x1, x2)


@operator(method=True, in_place=True)
def lcm(x1: Operand, x2: Operand, /) -> Tensor:
    """The least common multiple of integers, or 0 if either is 0."""
    return composite(lambda x, y: ew.abs_(ew.mul(ew.floor_divide(x, special.gcd(x, y)), y)), x1, x2)
