"""Sums, products, quotients and powers."""

import math
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import at_least
from oarlock.ir.symbolic import SymInt
from oarlock.ops.dispatch.operands import (
    Operand,
    Scalar,
    as_operand,
    promoted,
    result_dtype,
    scalar_rank,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked
from oarlock.ops.elementwise.comparison import infinite, negative_signed
from oarlock.ops.elementwise.lifting import binary, composite
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import read_only

__all__ = [
    "add",
    "addcdiv",
    "addcmul",
    "div",
    "divide",
    "float_power",
    "floor_divide",
    "fmod",
    "ldexp",
    "lerp",
    "mul",
    "multiply",
    "neg",
    "negative",
    "positive",
    "pow",
    "reciprocal",
    "remainder",
    "square",
    "sub",
    "subtract",
    "true_divide",
]

# Up to here, repeated squaring beats a general power and stays within a few roundings of it.
_LARGEST_UNROLLED_POWER = 16


def _check_factor(name: str, factor: Any, *operands: Operand) -> None:
    dtype = result_dtype(*operands)
    if dtypes.kind_rank(result_dtype(factor)) > max(dtypes.kind_rank(dtype), 1):
        raise TypeError(f"{name}={factor} is of a higher kind than the {dtype} operands")


def _scaled_sum(combine: ew.Elementwise, x: Operand, y: Operand, alpha: Scalar) -> Tensor:
    _check_factor("alpha", alpha, x, y)
    dtype = result_dtype(x, y)
    return composite(lambda x, y, alpha: combine(x, ew.mul(y, alpha)), x, y, alpha, dtype=dtype)


def _half_and_scalar(x: Any, y: Any) -> bool:
    """Whether a factor such as 1e-8 or 65536 would be lost if it were rounded to a half type."""
    tensor, other = (x, y) if isinstance(x, Tensor) else (y, x)
    return (
        not isinstance(other, Tensor) and isinstance(tensor, Tensor) and tensor.dtype in dtypes.HALF
    )


@operator(method=True, in_place=True)
def add(x1: Operand, x2: Operand, /, *, alpha: Scalar | None = None) -> Tensor:
    """`x1 + x2`, or `x1 + alpha * x2`.

    >>> ol.add(ol.tensor([1, 2]), 0.5)
    tensor([1.5, 2.5])
    """
    return binary(ew.add, x1, x2) if alpha is None else _scaled_sum(ew.add, x1, x2, alpha)


@operator(method=True, in_place=True)
def subtract(x1: Operand, x2: Operand, /, *, alpha: Scalar | None = None) -> Tensor:
    """`x1 - x2`, or `x1 - alpha * x2`."""
    return binary(ew.sub, x1, x2) if alpha is None else _scaled_sum(ew.sub, x1, x2, alpha)


@operator(method=True, in_place=True)
def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * x2`."""
    return composite(ew.mul, x1, x2) if _half_and_scalar(x1, x2) else binary(ew.mul, x1, x2)


@operator(method=True, in_place=True)
def divide(x1: Operand, x2: Operand, /, *, rounding_mode: str | None = None) -> Tensor:
    """`x1 / x2`, rounded to a whole number if `rounding_mode` is "floor" or "trunc".

    >>> ol.divide(ol.tensor([7, -7]), 2, rounding_mode="trunc")
    tensor([ 3, -3])
    """
    if rounding_mode == "trunc" and result_dtype(x1, x2) in dtypes.INEXACT:
        return wrap(truncated(divide(x1, x2).value))
    if rounding_mode in ("floor", "trunc"):
        quotient = ew.floor_divide if rounding_mode == "floor" else _truncated_quotient
        return composite(lambda x, y: quotient(x, _divisor(y)), x1, x2)
    if rounding_mode is not None:
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if _half_and_scalar(x1, x2):
        return composite(ew.div, x1, x2)
    return binary(ew.div, x1, x2, inexact=True)


def _divisor(y: Value) -> Value:
    if y.dtype not in dtypes.INTEGER or (isinstance(y, np.generic) and y):
        return y
    return checked(y, ew.ne(y, 0), "an integer cannot be divided by 0")


def _floor_is_below_trunc(x: Value, y: Value) -> Value:
    return ew.and_(ew.ne(ew.remainder(x, y), 0), ew.ne(ew.lt(x, 0), ew.lt(y, 0)))


def _truncated_quotient(x: Value, y: Value) -> Value:
    return ew.add(ew.floor_divide(x, y), converted(_floor_is_below_trunc(x, y), x.dtype))


def truncated(x: Value) -> Value:
    """A floating value rounded toward zero."""
    return ew.copysign(ew.floor(ew.abs_(x)), x)


@operator(method=True, in_place=True)
def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`. An integer divided by 0 gives 0."""

    def quotient(x: Value, y: Value) -> Value:
        whole = ew.floor_divide(x, y)
        if x.dtype not in dtypes.FLOATING:
            return whole
        # With an infinity the standard follows `floor(x / y)`, and the primitive follows Python.
        return ew.select(ew.or_(infinite(x), infinite(y)), ew.floor(ew.div(x, y)), whole)

    return composite(quotient, x1, x2)


@operator(method=True, in_place=True)
def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return binary(ew.remainder, x1, x2)


@operator(method=True, in_place=True)
def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder of `x1 / x2` that has the sign of `x1`."""
    x, y = promoted(x1, x2)
    if x.dtype not in dtypes.FLOATING:
        y = _divisor(y)
        return wrap(ew.sub(ew.remainder(x, y), ew.select(_floor_is_below_trunc(x, y), y, 0)))
    flipped = negative_signed(x)  # `abs` would have no slope at 0, where `fmod` has one
    rest = ew.remainder(ew.select(flipped, ew.neg(x), x), ew.abs_(y))
    return wrap(ew.select(flipped, ew.neg(rest), rest))


def _whole_power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _whole_power(x, n // 2)
    even = ew.mul(half, half)
    return ew.mul(even, x) if n % 2 else even


def _constant_power(x: Value, exponent: float) -> Value:
    if abs(exponent) == 0.5 and x.dtype in dtypes.FLOATING:
        # Unlike a square root, this power is positive at -0 and at -inf.
        root = ew.sqrt(ew.select(ew.eq(x, -math.inf), math.inf, ew.add(x, 0)))
        return root if exponent > 0 else ew.div(1, root)
    if exponent == 1 and x.dtype != dtypes.bool_:
        return copy(x)
    if 0 < abs(exponent) <= _LARGEST_UNROLLED_POWER and exponent % 1 == 0:
        return _whole_power(x if exponent > 0 else ew.div(1, x), int(abs(exponent)))
    return ew.pow_(x, exponent)


@operator(method=True, in_place=True)
def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`. Small whole and half exponents cost only products and square roots."""
    exponent: Any = x2.item() if isinstance(x2, np.generic) else x2
    dtype = result_dtype(x1, exponent)
    if dtype in dtypes.INTEGER and isinstance(exponent, int | SymInt) and not at_least(exponent, 0):
        raise ValueError("integers have no negative powers; convert them to a floating dtype")
    if not isinstance(exponent, int | float):
        return binary(ew.pow_, x1, x2) if dtype not in dtypes.HALF else composite(ew.pow_, x1, x2)
    return composite(lambda x: _constant_power(x, exponent), x1, dtype=dtype)


@operator(method=True)
def float_power(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2` in double precision, whatever the dtypes."""
    return wrap(ew.pow_(*promoted(x1, x2, to=lambda dtype: dtypes.promote(dtype, dtypes.float64))))


@operator(method=True, in_place=True)
def ldexp(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * 2 ** x2`, also where the power alone would overflow."""
    dtype = dtypes.to_inexact(result_dtype(x1, x2))
    x, n = (as_operand(x, dtypes.promote(dtype, dtypes.float64)) for x in (x1, x2))
    if n.dtype in dtypes.COMPLEX:
        return wrap(converted(ew.mul(x, ew.pow_(2, n)), dtype))
    # Three factors that each fit reach from the least float64 to the greatest.
    near = ew.minimum(ew.maximum(n, -3000), 3000)
    n, third = ew.select(infinite(n), n, near), truncated(ew.div(near, 3))
    factor, rest = ew.pow_(2, third), ew.pow_(2, ew.sub(n, ew.mul(third, 2)))
    return wrap(converted(ew.mul(ew.mul(ew.mul(x, rest), factor), factor), dtype))


@operator(method=True, in_place=True)
def negative(x: Tensor, /) -> Tensor:
    """`-x`."""
    return wrap(ew.neg(*promoted(x)))


@operator(method=True)
def positive(x: Tensor, /) -> Tensor:
    """`+x`, a read-only copy."""
    return read_only(copy(*promoted(x)))


@operator(method=True, in_place=True)
def square(x: Tensor, /) -> Tensor:
    """`x * x`."""
    return binary(ew.mul, x, x) if result_dtype(x) != dtypes.bool_ else pow(x, 2)


@operator(method=True, in_place=True)
def reciprocal(x: Tensor, /) -> Tensor:
    """`1 / x`."""
    return binary(ew.div, 1, x, inexact=True)


@operator(method=True, in_place=True)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    _check_factor("value", value, input, tensor1, tensor2)
    return composite(
        lambda x, a, b, c: ew.add(x, ew.mul(ew.mul(c, a), b)),
        *(input, tensor1, tensor2, value),
        dtype=result_dtype(input, tensor1, tensor2),
    )


@operator(method=True, in_place=True)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    _check_factor("value", value, input, tensor1, tensor2, 1.0)
    return composite(
        lambda x, a, b, c: ew.add(x, ew.div(ew.mul(c, a), b)),
        *(input, tensor1, tensor2, value),
        dtype=result_dtype(input, tensor1, tensor2, 1.0),
    )


@operator(method=True, in_place=True)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at weights 0 and 1."""

    def between(start: Value, end: Value, w: Value) -> Value:
        gap = ew.sub(end, start)
        if isinstance(w, np.generic) and scalar_rank(w) == 2:
            base, share = (start, w) if w < 0.5 else (end, w - 1)  # type: ignore[operator]
        else:
            near = ew.lt(converted(w, dtypes.to_real(w.dtype)), 0.5)
            base, share = ew.select(near, start, end), ew.select(near, w, ew.sub(w, 1))
        return ew.add(base, ew.mul(share, gap))

    return composite(between, input, end, weight, inexact=True)


sub, mul, div, true_divide, neg = subtract, multiply, divide, divide, negative
