"""Error, gamma and Bessel functions. Integers become float32."""

import math
from functools import partial
from operator import index

from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import composite, inexact_operand, unary_operator
from oarlock.primitives import elementwise as ew
from oarlock.primitives import special
from oarlock.tensor import Tensor, wrap

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "igamma",
    "igammac",
    "lgamma",
    "mvlgamma",
    "polygamma",
]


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


_unary = partial(unary_operator, __name__)
erf = _unary(special.erf, "The error function.")
erfc = _unary(special.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfinv = _unary(special.erfinv, "The inverse of the error function.")
lgamma = _unary(special.lgamma, "The logarithm of the gamma function's magnitude.")


@operator(method=True, in_place=True)
def digamma(x: Tensor, /) -> Tensor:
    """The derivative of `lgamma`."""
    return wrap(special.polygamma(inexact_operand(x), n=0))


@operator()
def polygamma(n: int, x: Tensor, /) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if index(n) < 0:
        raise ValueError(f"the order cannot be negative, but is {n}")
    return wrap(special.polygamma(inexact_operand(x), n=index(n)))


@operator("Tensor.polygamma", method=True)
def polygamma_method(x: Tensor, /, n: int) -> Tensor:
    """`polygamma(n, x)`."""
    return polygamma(n, x)
