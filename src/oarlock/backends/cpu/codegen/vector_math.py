"""exp, log, sin and their kin for whole vectors of float32 or float64, within a few ulp.

Each reduces its argument to a short interval and evaluates a polynomial there. The polynomials
are derived here, by economizing Taylor series. A lane's result never depends on other lanes.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from oarlock.backends.cpu.codegen.code import Value

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


class _Format(NamedTuple):
    dtype: Any
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.fraction_bits

    def pieces(self, number: Fraction, count: int) -> list[float]:
        """Floats whose sum is `number`, to `count` times the precision."""
        first = float(self.dtype(float(number)))
        return [first, *self.pieces(number - Fraction(first), count - 1)] if count else []


_FORMATS = {"float": _Format(np.float32, 23, 127), "double": _Format(np.float64, 52, 1023)}

# The series' n-th coefficient, its interval, and the terms kept in float32 and float64.
_SERIES: dict[str, tuple[Callable[[int], float], float, float, int, int]] = {
    "exp": (lambda n: 1 / math.factorial(n + 2), -0.3466, 0.3466, 5, 11),
    "log": (lambda n: 2 / (2 * n + 3), 0, 0.02944, 3, 8),
    "sin": (lambda n: -((-1) ** n) / math.factorial(2 * n + 3), 0, 0.62, 3, 7),
    "cos": (lambda n: -((-1) ** n) / math.factorial(2 * n + 2), 0, 0.62, 4, 7),
    "erf": (lambda n: (-1) ** n / math.factorial(n) / (n + 0.5) / math.sqrt(math.pi), 0, 1, 7, 13),
}


@cache
def _coefficients(name: str, element: str) -> list[float]:
    coefficient, low, high, *terms = _SERIES[name]
    count = terms[element == "double"]
    series = Polynomial([coefficient(n) for n in range(count + 8)])
    # Subtracting the dropped part keeps the leading coefficients as exact as they were.
    dropped = series.convert(kind=Chebyshev, domain=[low, high])
    dropped.coef[:count] = 0
    return (series - dropped.convert(kind=Polynomial)).coef[:count].tolist()  # type: ignore[no-any-return]


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _clamped(x: Value, low: float, high: float | None = None) -> Value:
    """NaN stays NaN."""
    x = x.compare("olt", low).choose(low, x)
    return x if high is None else x.compare("ogt", high).choose(high, x)


def _minus_magnitude(x: Value) -> Value:
    return -x.intrinsic("fabs")


def _reduced(x: Value, period: Fraction, pieces: int, offset: int = 0) -> tuple[Value, Value]:
    """x = n * period + r. Gives r, and an integer whose low bits are n + offset."""
    form = _FORMATS[x.element]
    shifted = x.intrinsic("fmuladd", float(1 / period), form.rounder + offset)
    n = shifted - (form.rounder + offset)
    for piece in form.pieces(period, pieces):
        x = n.intrinsic("fma", -piece, x)
    return x, shifted.bits()


def _power_of_two(biased: Value, element: str) -> Value:
    return (biased << _FORMATS[element].fraction_bits).cast("bitcast", element)  # type: ignore[no-any-return]


def _underflow(form: _Format) -> float:
    return -(form.bias + form.fraction_bits + 2) * math.log(2)


def exp(x: Value) -> Value:
    form = _FORMATS[x.element]
    x = _clamped(x, _underflow(form), (form.bias + 1.25) * math.log(2))
    r, biased = _reduced(x, _LN2, 2, 2 * form.bias)
    # Two factors, since 2**n itself may be out of range.
    first = biased >> 1
    scaled = _horner(r, [1, 1, *_coefficients("exp", x.element)]) * _power_of_two(first, x.element)
    return scaled * _power_of_two(biased - first, x.element)  # type: ignore[no-any-return]


def _exp_of_negative(x: Value) -> Value:
    form, lift = _FORMATS[x.element], 64  # 2**(n + lift) is normal even where the result is not
    r, biased = _reduced(_clamped(x, _underflow(form)), _LN2, 2, form.bias + lift)
    lowered = [c * 2.0**-lift for c in (1, 1, *_coefficients("exp", x.element))]
    return _horner(r, lowered) * _power_of_two(biased, x.element)  # type: ignore[no-any-return]


def _expm1_parts(x: Value, shift: int) -> tuple[Value, Value]:
    """exp(x) = 2**n * (1 + q). Gives q and 2**(n + shift)."""
    r, biased = _reduced(x, _LN2, 2, _FORMATS[x.element].bias + shift)
    q = _horner(r, _coefficients("exp", x.element)).intrinsic("fmuladd", r * r, r)
    return q, _power_of_two(biased, x.element)


def expm1(x: Value) -> Value:
    q, half = _expm1_parts(_clamped(x, -50, (_FORMATS[x.element].bias + 1.25) * math.log(2)), -1)
    result = half.intrinsic("fmuladd", q, half - 0.5) * 2
    return x.intrinsic("fabs").compare("olt", 1e-20).choose(x, result)


def tanh(x: Value) -> Value:
    q, scale = _expm1_parts(_clamped(_minus_magnitude(x) * 2, -50), 0)
    less_one = scale.intrinsic("fmuladd", q, scale - 1)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)  # type: ignore[no-any-return]


def sigmoid(x: Value) -> Value:
    small = _exp_of_negative(_minus_magnitude(x))
    return x.compare("olt", 0).choose(small, 1) / (small + 1)  # type: ignore[no-any-return]


def log(x: Value) -> Value:
    form = _FORMATS[x.element]
    lift = form.fraction_bits + 1
    is_subnormal = x.compare("olt", 2.0 ** (1 - form.bias))
    bits = is_subnormal.choose(x * 2.0**lift, x).bits()
    # x = 2**k * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    k = (bits - x.like(math.sqrt(0.5)).bits()).apply("ashr", form.fraction_bits)
    f = (bits - (k << form.fraction_bits)).cast("bitcast", x.element) - 1
    exponent = k.cast("trunc", "i32").cast("sitofp", x.element)
    exponent = is_subnormal.choose(exponent - lift, exponent)
    s = f / (f + 2)
    square = s * s
    result = (-s).intrinsic(
        "fmuladd", f - square * _horner(square, _coefficients("log", x.element)), f
    )
    for piece in reversed(form.pieces(_LN2, 2)):
        result = exponent.intrinsic("fmuladd", piece, result)
    special = x.compare("oeq", 0).choose(-math.inf, x.compare("olt", 0).choose(math.nan, x))
    return (x.compare("ogt", 0) & x.compare("olt", math.inf)).choose(result, special)  # type: ignore[no-any-return]


def log1p(x: Value) -> Value:
    total = x + 1
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    result = log(total) + lost.compare("ord", lost).choose(lost, 0)
    return total.compare("oeq", 1).choose(x, result)  # type: ignore[no-any-return]


def logaddexp(x: Value, y: Value) -> Value:
    gap = x.compare("oeq", y).choose(0, x - y)  # equal infinities too
    return x.compare("ogt", y).choose(x, y) + log1p(_exp_of_negative(_minus_magnitude(gap)))  # type: ignore[no-any-return]


def _sinusoid(x: Value, name: str) -> Value:
    r, quadrant = _reduced(x, _HALF_PI, 3)
    square = r * r
    odd = _horner(square, _coefficients("sin", x.element)).intrinsic("fmuladd", square * r, r)
    even = _horner(square, [1, *_coefficients("cos", x.element)])
    if name == "cos":
        quadrant = quadrant + 1
    result = (quadrant & 1).compare("eq", 0).choose(odd, even)
    result = (quadrant & 2).compare("eq", 0).choose(result, -result)
    if name == "sin":
        result = x.compare("oeq", 0).choose(x, result)
    # Three pieces of the period are too few for a huge argument; the C library has more.
    is_huge = x.intrinsic("fabs").compare(
        "ogt", 2.0 ** (_FORMATS[x.element].fraction_bits // 2 + 2)
    )
    return x.code.rarely(is_huge, result, lambda x: x.intrinsic(name), x)


def sin(x: Value) -> Value:
    return _sinusoid(x, "sin")


def cos(x: Value) -> Value:
    return _sinusoid(x, "cos")


_ERFC_PIVOT = 3  # t = 3 / (3 + x) maps the positive numbers to an interval where erfc is tame
_ERFC_FITS = {"float": (10.1, 10), "double": (26.5, 23)}  # the largest x, and the terms kept


@cache
def _scaled_erfc(element: str) -> tuple[float, list[float]]:
    """A centre c, and exp(x * x) * erfc(x) / t as a polynomial in t - c."""
    largest, count = _ERFC_FITS[element]
    low = _ERFC_PIVOT / (_ERFC_PIVOT + largest)
    centre = float(np.float32((low + 1) / 2))

    def exact(u: float) -> float:
        x = float(_ERFC_PIVOT / (Decimal(u) + Decimal(centre)) - _ERFC_PIVOT)
        scale = (Decimal(x) ** 2).exp() * (1 + Decimal(x) / _ERFC_PIVOT)
        return float(Decimal(math.erfc(x)) * scale)

    def fitted(function: Callable[[float], float]) -> Any:
        ends = [low - centre, 1 - centre]
        series = Chebyshev.interpolate(np.vectorize(function), 4 * count, ends).truncate(count)
        return series.convert(kind=Polynomial)

    # The second fit is of what rounding cost the first.
    first = fitted(exact)
    second = fitted(lambda u: exact(u) - first(u))
    return centre, list(map(float, (first + second).coef))


def _erfc_of_size(x: Value) -> Value:
    size = _clamped(x.intrinsic("fabs"), 0, math.sqrt(-_underflow(_FORMATS[x.element])))
    centre, coefficients = _scaled_erfc(x.element)
    t, square = _ERFC_PIVOT / (size + _ERFC_PIVOT), size * size
    # What rounding took from t and added to the square, each of which the result magnifies.
    missing = (-t).intrinsic("fma", size, t.intrinsic("fma", -_ERFC_PIVOT, _ERFC_PIVOT))
    missing, extra = missing * t * (1 / _ERFC_PIVOT), (-size).intrinsic("fma", size, square)
    factor = t + t.intrinsic("fmuladd", extra, missing)
    return _horner(t - centre + missing, coefficients) * factor * _exp_of_negative(-square)  # type: ignore[no-any-return]


def erfc(x: Value) -> Value:
    tail = _erfc_of_size(x)
    return x.compare("oeq", 0).choose(1, x.compare("olt", 0).choose(2 - tail, tail))


def erf(x: Value) -> Value:
    near = x * _horner(x * x, _coefficients("erf", x.element))
    far = (1 - _erfc_of_size(x)).intrinsic("copysign", x)
    return x.intrinsic("fabs").compare("olt", 1).choose(near, far)
