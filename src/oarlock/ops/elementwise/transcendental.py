"""Roots, exponentials, logarithms and trigonometry. Integers become float32."""

import math
from functools import partial

from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.elementwise.lifting import binary, composite, unary_operator
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logit",
    "rad2deg",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinc",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "xlogy",
]


_unary = partial(unary_operator, __name__)
sqrt = _unary(ew.sqrt, "The principal square root.")
exp = _unary(ew.exp, "`e ** x`.")
expm1 = _unary(ew.expm1, "`exp(x) - 1`, accurate near 0.")
log = _unary(ew.log, "The natural logarithm.")
log1p = _unary(ew.log1p, "`log(1 + x)`, accurate near 0.")
log2 = _unary(ew.log2, "The logarithm to base 2.")
log10 = _unary(ew.log10, "The logarithm to base 10.")
sin = _unary(ew.sin, "The sine of angles in radians.")
cos = _unary(ew.cos, "The cosine of angles in radians.")
tan = _unary(ew.tan, "The tangent of angles in radians.")
asin = arcsin = _unary(ew.asin, "The inverse sine.")
acos = arccos = _unary(ew.acos, "The inverse cosine.")
atan = arctan = _unary(ew.atan, "The inverse tangent.")
sinh = _unary(ew.sinh, "The hyperbolic sine.")
cosh = _unary(ew.cosh, "The hyperbolic cosine.")
tanh = _unary(ew.tanh, "The hyperbolic tangent.")
asinh = arcsinh = _unary(ew.asinh, "The inverse hyperbolic sine.")
acosh = arccosh = _unary(ew.acosh, "The inverse hyperbolic cosine.")
atanh = arctanh = _unary(ew.atanh, "The inverse hyperbolic tangent.")
sigmoid = _unary(ew.sigmoid, "`1 / (1 + exp(-x))`, with finite derivatives at any real `x`.")


@operator(method=True, in_place=True)
def rsqrt(x: Tensor, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return composite(lambda x: ew.div(1, ew.sqrt(x)), x, inexact=True)


@operator(method=True, in_place=True)
def exp2(x: Tensor, /) -> Tensor:
    """`2 ** x`."""
    return binary(ew.pow_, 2, x, inexact=True)


@operator(method=True, in_place=True)
def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """The angle of the point whose coordinates are (x2, x1)."""
    return composite(ew.atan2, x1, x2, inexact=True)


@operator(method=True, in_place=True)
def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow in between."""
    return binary(ew.hypot, x1, x2, inexact=True)


@operator(method=True)
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow in between."""
    return binary(ew.logaddexp, x1, x2, inexact=True)


@operator(method=True)
def logaddexp2(x1: Operand, x2: Operand, /) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow in between."""
    scale = math.log(2)
    return composite(
        lambda x, y: ew.div(ew.logaddexp(ew.mul(x, scale), ew.mul(y, scale)), scale),
        *(x1, x2),
        inexact=True,
    )


@operator(method=True, in_place=True)
def xlogy(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * log(x2)`, and 0 where `x1` is 0 and `x2` is not NaN."""

    def product(x: Value, y: Value) -> Value:
        # Where the logarithm is finite it stays, as it is the slope in x.
        singular = ew.and_(ew.eq(x, 0), ew.or_(ew.le(y, 0), ew.eq(y, math.inf)))
        return ew.mul(x, ew.log(ew.select(singular, 1, y)))

    return composite(product, x1, x2, inexact=True)


@operator(method=True, in_place=True)
def logit(x: Tensor, /, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `sigmoid`, with `x` first clamped to [eps, 1 - eps]."""

    def log_odds(p: Value) -> Value:
        if eps is not None:
            p = ew.select(ew.lt(p, eps), eps, ew.select(ew.lt(1 - eps, p), 1 - eps, p))
        return ew.log(ew.div(p, ew.sub(1, p)))

    return composite(log_odds, x, inexact=True)


@operator(method=True, in_place=True)
def sinc(x: Tensor, /) -> Tensor:
    """`sin(pi * x) / (pi * x)`, with exact derivatives at 0 too."""

    def quotient(x: Value) -> Value:
        # Near 0 the quotient's derivatives cancel badly, and its Taylor series is exact.
        turn = ew.mul(x, math.pi)
        near = ew.lt(magnitude(turn), 1)
        small, large = ew.select(near, turn, 0), ew.select(near, 1, turn)
        squared = ew.mul(small, small)
        series: Value = 1
        for k in range(20, 0, -2):
            series = ew.sub(1, ew.mul(ew.mul(squared, 1 / (k * (k + 1))), series))
        return ew.select(near, series, ew.div(ew.sin(large), large))

    return composite(quotient, x, inexact=True)


@operator(method=True, in_place=True)
def deg2rad(x: Tensor, /) -> Tensor:
    """Degrees as radians."""
    return composite(ew.mul, x, math.pi / 180)


@operator(method=True, in_place=True)
def rad2deg(x: Tensor, /) -> Tensor:
    """Radians as degrees."""
    return composite(ew.mul, x, 180 / math.pi)


arctan2 = atan2
