"""Rounding to whole numbers, decimals and neighbouring floats, and a float's binary exponent."""

from collections.abc import Callable
from operator import index
from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import Operand, promoted, result_dtype
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.arithmetic import ldexp, truncated
from oarlock.ops.elementwise.comparison import infinite
from oarlock.ops.elementwise.lifting import binary, composite, inexact_operand
from oarlock.primitives import elementwise as ew
from oarlock.primitives import special
from oarlock.primitives.conversion import complex_, imag, real
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap

__all__ = ["ceil", "fix", "floor", "frac", "frexp", "nextafter", "round", "trunc"]


def _whole(x: Tensor, rounding: Callable[[Value], Value]) -> Tensor:
    (value,) = promoted(x)
    return wrap(rounding(value) if value.dtype in dtypes.INEXACT else copy(value))


@operator(method=True, in_place=True)
def floor(x: Tensor, /) -> Tensor:
    """The largest whole number that is at most `x`."""
    return _whole(x, ew.floor)


@operator(method=True, in_place=True)
def ceil(x: Tensor, /) -> Tensor:
    """The smallest whole number that is at least `x`."""
    return _whole(x, lambda x: ew.neg(ew.floor(ew.neg(x))))


@operator(method=True, in_place=True)
def trunc(x: Tensor, /) -> Tensor:
    """`x` rounded toward zero."""
    return _whole(x, truncated)


@operator(method=True, in_place=True)
def frac(x: Tensor, /) -> Tensor:
    """`x - trunc(x)`."""
    return composite(lambda x: ew.sub(x, truncated(x)), x)


@operator(method=True, in_place=True)
def round(x: Tensor, /, *, decimals: int = 0) -> Tensor:
    """`x` rounded to a number of decimals. Halves go to the even neighbour.

    >>> ol.round(ol.tensor([0.5, 1.5, 2.5]))
    tensor([0., 2., 2.])
    """
    scale = 10.0 ** abs(index(decimals))
    there, back = (ew.mul, ew.div) if decimals > 0 else (ew.div, ew.mul)

    def rounded(x: Value) -> Value:
        if x.dtype in dtypes.COMPLEX:
            return complex_(rounded(real(x)), rounded(imag(x)))
        if not decimals:
            return ew.rint(x)
        scaled = there(x, scale)  # overflows only where `x` has no such decimals
        return ew.select(infinite(scaled), ew.rint(x), back(ew.rint(scaled), scale))

    if result_dtype(x) in dtypes.INEXACT:
        return composite(rounded, x)
    if decimals < 0:
        raise TypeError("negative decimals need a floating dtype")
    return _whole(x, rounded)


@operator(method=True, in_place=True)
def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    return binary(ew.nextafter, x1, x2, inexact=True)


fix = trunc


class FrexpResult(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@operator(method=True)
def frexp(x: Tensor, /) -> FrexpResult:
    """A mantissa of magnitude in [0.5, 1) and an int32 exponent, which `ldexp` makes `x` again."""
    exponent = special.exponent(inexact_operand(x))
    return FrexpResult(ldexp(x, wrap(ew.neg(exponent))), wrap(exponent))
