"""Elementwise special functions, whose references come from SciPy and NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.primitive import ZeroSign
from oarlock.primitives.elementwise import (
    Elementwise,
    add,
    and_,
    eq,
    exp,
    log,
    mul,
    neg,
    select,
    sign,
    sub,
)


def _special(
    name: str, partial: Callable[..., Value], zero_sign: ZeroSign = ZeroSign.MATTERS
) -> Elementwise:
    def reference(x: Any, **params: int) -> Any:
        import scipy.special  # late: it takes longer to import than all of Oarlock

        function = getattr(scipy.special, "gammaln" if name == "lgamma" else name)
        result = np.asarray(function(*params.values(), x.astype(np.float64)))
        if name == "lgamma":  # C's lgamma(-inf) is +inf, and SciPy's overflows at subnormals
            result = np.where(np.isinf(x), np.inf, result)
            result = np.where(np.abs(x.astype(np.float64)) < 1e-300, -np.log(np.abs(x)), result)
        return result.astype(x.dtype)

    return Elementwise(name, reference, partial, accepts=dtypes.FLOATING, zero_sign=zero_sign)


def _bell(x: Value) -> Value:
    return mul(exp(neg(mul(x, x))), 2 / math.sqrt(math.pi))


erf = _special("erf", lambda g, x: mul(g, _bell(x)), ZeroSign.PASSES)
erfc = _special("erfc", lambda g, x: mul(g, neg(_bell(x))), ZeroSign.IGNORED)
erfinv = _special("erfinv", lambda g, out: mul(g, mul(exp(mul(out, out)), math.sqrt(math.pi) / 2)))
lgamma = _special("lgamma", lambda g, x: mul(g, polygamma(x, n=0)))
polygamma: Elementwise = _special("polygamma", lambda g, x, *, n: mul(g, polygamma(x, n=n + 1)))


def _bessel(x: Any, *, n: int, scaled: bool) -> Any:
    import scipy.special

    wide = x.astype(np.float64)
    if not scaled:
        result = np.where(np.isinf(wide), np.sign(wide) ** n * np.inf, scipy.special.iv(n, wide))
    elif n < 2:
        result = (scipy.special.i0e, scipy.special.i1e)[n](wide)
    else:  # SciPy's `ive` gives up where the first terms of the asymptotic series are exact
        far = np.sign(wide) ** n * scipy.special.i0e(wide) * (1 - n * n / 2 / np.abs(wide))
        result = np.where(np.abs(wide) > 1e9, far, scipy.special.ive(n, wide))
    return np.asarray(result).astype(x.dtype)


def _bessel_slope(g: Value, x: Value, out: Value, *, n: int, scaled: bool) -> Value:
    below, above = (bessel(x, n=abs(order), scaled=scaled) for order in (n - 1, n + 1))
    slope = mul(add(below, above), 0.5)
    return mul(g, sub(slope, mul(sign(x), out)) if scaled else slope)


def _incomplete_gamma(a: Any, x: Any, *, n: int, upper: bool) -> Any:
    import scipy.integrate
    import scipy.special

    order, limit = np.broadcast_arrays(a.astype(np.float64), x.astype(np.float64))
    if not n or not order.size:
        function = scipy.special.gammaincc if upper else scipy.special.gammainc
        return np.asarray(function(order, limit)).astype(x.dtype)

    def integrand(u: Any, a: Any) -> Any:
        return u**n * np.exp(a * u - np.exp(u) - scipy.special.gammaln(a))

    # The rule samples most densely at the ends, so the range of log(t) is split at the peak.
    ends = np.minimum(np.log(limit), 700)
    low, high = (ends, 700) if upper else (-np.inf, ends)
    peak = np.clip(np.log(order), low, high)
    parts = [
        scipy.integrate.tanhsinh(integrand, *span, args=(order,), minlevel=6).integral
        for span in ((low, peak), (peak, high))
    ]
    return np.asarray(sum(parts)).astype(x.dtype)


def _by_order(g: Value, x: Value, y: Value, out: Value, *, n: int, upper: bool) -> Value:
    higher = incomplete_gamma(x, y, n=n + 1, upper=upper)
    return mul(g, sub(higher, mul(polygamma(x, n=0), out)))


def _by_limit(g: Value, x: Value, y: Value, *, n: int, upper: bool) -> Value:
    power = mul(sub(x, 1), log(select(and_(eq(x, 1), eq(y, 0)), 1, y)))
    density = exp(sub(sub(power, y), lgamma(x)))
    for _ in range(n):
        density = mul(density, log(y))
    return mul(g, neg(density) if upper else density)


# The modified function of the first kind and order n, times exp(-|x|) if `scaled`.
bessel: Elementwise = Elementwise("bessel", _bessel, _bessel_slope, accepts=dtypes.FLOATING)
# The integral of log(t) ** n * t ** (x - 1) * exp(-t) / gamma(x) up to y, or from y if `upper`.
incomplete_gamma: Elementwise = Elementwise(
    "incomplete_gamma", _incomplete_gamma, _by_order, _by_limit, accepts=dtypes.FLOATING
)
exponent = Elementwise(
    "exponent", lambda x: np.frexp(x)[1], None, accepts=dtypes.FLOATING, returns=dtypes.int32
)
gcd = Elementwise("gcd", np.gcd, None, None, accepts=dtypes.INTEGER)
