"""Bessel and gamma functions, binary exponents and common divisors."""

import math
from functools import partial
from operator import index
from typing import NamedTuple

from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.arithmetic import ldexp
from oarlock.ops.elementwise.lifting import binary, composite, inexact_operand
from oarlock.primitives import elementwise as ew
from oarlock.primitives import special
from oarlock.tensor import Tensor, wrap

__all__ = ["frexp", "gcd", "i0", "i0e", "i1", "i1e", "igamma", "igammac", "lcm", "mvlgamma"]


class FrexpResult(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@operator(method=True, in_place=True)
def i0(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return composite(partial(special.bessel, n=0, scaled=False), x, inexact=True)


@operator()
def i0e(x: Tensor, /) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, without overflow in between."""
    return composite(partial(special.bessel, n=0, scaled=True), x, inexact=True)


@operator()
def i1(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return composite(partial(special.bessel, n=1, scaled=False), x, inexact=True)


@operator()
def i1e(x: Tensor, /) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, without overflow in between."""
    return composite(partial(special.bessel, n=1, scaled=True), x, inexact=True)


@operator(method=True, in_place=True)
def igamma(x1: Operand, x2: Operand, /) -> Tensor:
    """The regularized lower incomplete gamma function of order `x1`, at `x2`."""
    return composite(partial(special.incomplete_gamma, n=0, upper=False), x1, x2, inexact=True)


@operator(method=True, in_place=True)
def igammac(x1: Operand, x2: Operand, /) -> Tensor:
    """`1 - igamma(x1, x2)`, accurate for large `x2`."""
    return composite(partial(special.incomplete_gamma, n=0, upper=True), x1, x2, inexact=True)


@operator(method=True, in_place=True)
def mvlgamma(x: Tensor, /, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if index(p) < 1:
        raise ValueError(f"the dimension must be at least 1, but is {p}")

    def total(x: Value) -> Value:
        terms = [special.lgamma(ew.sub(x, k / 2)) for k in range(p)]
        return ew.add(ew.add_all(*terms), p * (p - 1) / 4 * math.log(math.pi))

    return composite(total, x, inexact=True)


@operator(method=True)
def frexp(x: Tensor, /) -> FrexpResult:
    """A mantissa of magnitude in [0.5, 1) and an int32 exponent, which `ldexp` makes `x` again."""
    exponent = special.exponent(inexact_operand(x))
    return FrexpResult(ldexp(x, wrap(ew.neg(exponent))), wrap(exponent))


@operator(method=True, in_place=True)
def gcd(x1: Operand, x2: Operand, /) -> Tensor:
    """The greatest common divisor of integers. That of 0 and 0 is 0."""
    return binary(special.gcd, x1, x2)


@operator(method=True, in_place=True)
def lcm(x1: Operand, x2: Operand, /) -> Tensor:
    """The least common multiple of integers, or 0 if either is 0."""
    return composite(lambda x, y: ew.abs_(ew.mul(ew.floor_divide(x, special.gcd(x, y)), y)), x1, x2)
