"""Complex functions in real primitives.

They follow their references at zeros, on branch cuts, at infinities and NaN (C99's annex G), and
overflow only where the result does.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oarlock.ir.dispatch import Value
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import number
from oarlock.primitives.elementwise import abs_, add, and_, div, eq, lt, mul, neg, select, sub

WHOLE_EXPONENTS = range(-99, 100)  # those that NumPy multiplies out
_FAR = 20  # beyond it, exp(-x) is lost beside exp(x)


class Pair(NamedTuple):
    re: Value
    im: Value


def _either(condition: Value, z: Pair, w: Pair) -> Pair:
    return Pair(select(condition, z.re, w.re), select(condition, z.im, w.im))


def _is_infinite(x: Value) -> Value:
    return eq(abs_(x), math.inf)


def _is_not_finite(x: Value) -> Value:
    return ew.not_(lt(abs_(x), math.inf))


def multiply(z: Pair, w: Pair, times: Callable[[Value, Value], Value] = mul) -> Pair:
    (a, b), (c, d) = z, w
    return Pair(sub(times(a, c), times(b, d)), add(times(a, d), times(b, c)))


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which squares nothing."""
    (a, b), (c, d) = z, w
    is_flat = ew.le(abs_(d), abs_(c))
    large, small = _either(is_flat, w, Pair(d, c))
    ratio = div(small, large)
    scale = div(1, add(large, mul(small, ratio)))
    top = _either(
        is_flat,
        Pair(add(a, mul(b, ratio)), sub(b, mul(a, ratio))),
        Pair(add(mul(a, ratio), b), sub(mul(b, ratio), a)),
    )
    by_zero = Pair(mul(a, math.inf), mul(b, math.inf))
    return _either(and_(eq(c, 0), eq(d, 0)), by_zero, Pair(mul(top.re, scale), mul(top.im, scale)))


def power(z: Pair, exponent: int) -> Pair:
    one = Pair(number(1, z.re.dtype), number(0, z.re.dtype))
    if not exponent:
        return one
    if 1 <= exponent <= 3:
        result = z
        for _ in range(exponent - 1):
            result = multiply(z, result)
    else:
        result, square = one, z
        for bit in reversed(f"{abs(exponent):b}"):
            result = multiply(result, square) if bit == "1" else result
            square = multiply(square, square)
    at_zero = 0 if exponent > 0 else math.nan
    result = result if exponent > 0 else divide(one, result)
    return _either(and_(eq(z.re, 0), eq(z.im, 0)), Pair(at_zero, at_zero), result)


def sqrt(z: Pair) -> Pair:
    (a, b), info = z, np.finfo(z.re.dtype)
    size = ew.maximum(abs_(a), abs_(b))
    scale = select(lt(float(info.max) / 4, size), 0.5, number(1, a.dtype))  # that of the root
    scale = select(lt(size, 4 * float(info.tiny)), 2.0**info.nmant, scale)
    x, y = (mul(abs_(part), mul(scale, scale)) for part in z)
    large = div(ew.sqrt(mul(add(x, ew.hypot(x, y)), 0.5)), scale)
    small = select(eq(large, 0), b, div(b, add(large, large)))
    root = _either(lt(a, 0), Pair(abs_(small), ew.copysign(large, b)), Pair(large, small))
    return _either(_is_infinite(b), Pair(math.inf, b), root)


def log(z: Pair) -> Pair:
    a, b = map(abs_, z)
    large = ew.maximum(a, b)
    ratio = select(eq(large, 0), 0, div(ew.minimum(a, b), large))
    length = add(ew.log(large), mul(ew.log1p(mul(ratio, ratio)), 0.5))
    is_endless = ew.or_(eq(a, math.inf), eq(b, math.inf))
    return Pair(select(is_endless, math.inf, length), ew.atan2(z.im, z.re))


def _times_exp(x: Value, z: Pair, factor: float = 1) -> Pair:
    """`factor * exp(x) * z`, which may be finite although `exp(x)` is not."""
    step = math.floor((np.finfo(x.dtype).maxexp - 1) * math.log(2))
    scale = number(factor, x.dtype)
    for _ in range(2):
        is_large = lt(step, x)
        part = select(is_large, mul(scale, math.exp(step)), number(1, x.dtype))
        z = Pair(mul(z.re, part), mul(z.im, part))
        x, scale = select(is_large, sub(x, step), x), select(is_large, 1, scale)
    rest = mul(ew.exp(x), scale)
    return Pair(mul(z.re, rest), mul(z.im, rest))


def _with_edges(z: Pair, result: Pair, at_zero: Value) -> Pair:
    """On the real axis the imaginary part is `at_zero`. An endless result may have no angle."""
    is_lost = and_(_is_infinite(z.re), _is_not_finite(z.im))
    return Pair(select(is_lost, math.inf, result.re), select(eq(z.im, 0), at_zero, result.im))


def exp(z: Pair) -> Pair:
    a, b = z
    result = _with_edges(z, _times_exp(a, Pair(ew.cos(b), ew.sin(b))), b)
    return _either(and_(eq(a, -math.inf), _is_not_finite(b)), Pair(0, 0), result)


def _cosh_and_sinh(x: Value) -> Pair:
    """Of an x from 0 to `_FAR`."""
    less = ew.expm1(x)
    whole = add(less, 1)
    return Pair(mul(add(whole, div(1, whole)), 0.5), mul(add(less, div(less, whole)), 0.5))


def _hyperbolic(a: Value, even: Value, odd: Value) -> Pair:
    """`cosh(a) * even` and `sinh(a) * odd`."""
    x, factors = abs_(a), Pair(even, mul(odd, ew.copysign(1, a)))
    near = Pair(*map(mul, _cosh_and_sinh(x), factors))
    result = _either(lt(_FAR, x), _times_exp(x, factors, 0.5), near)
    return Pair(result.re, select(and_(eq(a, 0), ew.ne(odd, odd)), a, result.im))


def cosh(z: Pair) -> Pair:
    a, b = z
    return _with_edges(z, _hyperbolic(a, ew.cos(b), ew.sin(b)), mul(b, ew.copysign(1, a)))


def sinh(z: Pair) -> Pair:
    a, b = z
    im, re = _hyperbolic(a, ew.sin(b), ew.cos(b))
    return _with_edges(z, Pair(re, im), b)


def tanh(z: Pair) -> Pair:
    (a, b), x = z, abs_(z.re)
    (even, odd), cosine = _cosh_and_sinh(x), ew.cos(b)
    turn, below = mul(ew.sin(b), cosine), add(mul(odd, odd), mul(cosine, cosine))
    near, fading = Pair(div(mul(odd, even), below), div(turn, below)), ew.exp(neg(x))
    far = Pair(select(eq(turn, turn), 1, turn), mul(mul(mul(turn, 4), fading), fading))
    result = _either(lt(_FAR, x), far, near)
    result = _either(and_(eq(x, math.inf), _is_not_finite(b)), Pair(1, 0), result)
    return Pair(select(eq(a, 0), a, ew.copysign(result.re, a)), select(eq(b, 0), b, result.im))


def _turned(function: Callable[[Pair], Pair], z: Pair) -> Pair:
    """`-i * function(i * z)`, for a function that is odd and real on the real axis."""
    im, re = function(Pair(z.im, z.re))
    return Pair(re, im)


def sin(z: Pair) -> Pair:
    return _turned(sinh, z)


def tan(z: Pair) -> Pair:
    return _turned(tanh, z)


def cos(z: Pair) -> Pair:
    return cosh(Pair(neg(z.im), z.re))
