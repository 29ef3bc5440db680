"""Random tensors.

Whatever rounds is computed in float64. Generated code may differ from NumPy in its last bit, which
then does not reach a float32 result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.backends.eager import fused
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, as_size, at_least, broadcast_shapes
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.construction import batched_like, created, dtype_or
from oarlock.ops.dispatch.operands import (
    Operand,
    as_operand,
    lies_in,
    result_dtype,
    scalar_rank,
    value_of,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.random.generator import Generator, draw_bits
from oarlock.ops.shape.creation import Sizes, shape_from
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import complex_, converted
from oarlock.primitives.searching import argsort
from oarlock.tensor import Tensor

__all__ = [
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]

DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def fraction(bits: Value, digits: int, dtype: DType = dtypes.float64) -> Value:
    """The leading bits as a number in [0, 1)."""
    whole = converted(
        ew.shift_right(bits, 64 - digits), dtypes.int32 if digits < 32 else dtypes.int64
    )
    return ew.mul(converted(whole, dtype), 2.0**-digits)


def _check_inexact(dtype: DType) -> None:
    if dtype not in dtypes.INEXACT:
        raise TypeError(f"cannot draw {dtype} from a continuous distribution; use randint")


def uniform_values(
    shape: Shape,
    dtype: DType,
    generator: Generator | None,
    bounds: tuple[float, float] | None = None,
    like: Value = None,
) -> Value:
    _check_inexact(dtype)
    if dtype in dtypes.COMPLEX:
        return complex_(
            *[uniform_values(shape, dtypes.to_real(dtype), generator, bounds, like) for _ in "ri"]
        )
    bits = draw_bits(shape, generator, like)
    if bounds is None:
        return fraction(bits, DIGITS[dtype], dtype)
    low, high = bounds
    value = converted(ew.add(ew.mul(fraction(bits, DIGITS[dtype]), high - low), low), dtype)
    return ew.select(ew.lt(value, high), value, low)  # rounding can reach the open end


def _gaussian(shape: Shape, dtype: DType, generator: Generator | None, like: Value) -> Value:
    """Box and Muller's standard normal numbers, in double precision, good enough for `dtype`."""
    _check_inexact(dtype)
    words = 2 if dtypes.to_real(dtype) == dtypes.float64 else 1
    return fused(
        _box_muller, *[draw_bits(shape, generator, like) for _ in range(words)], dtype=dtype
    )


def _box_muller(bits: Value, more: Value = None, *, dtype: DType) -> Value:
    if more is None:
        u, v = fraction(bits, 40), fraction(ew.shift_left(bits, 40), 24)
    else:
        u, v = fraction(bits, 53), fraction(more, 53)
    energy, turn = ew.neg(ew.log(ew.sub(1, u))), ew.mul(v, 2 * math.pi)
    if dtype not in dtypes.COMPLEX:
        return ew.mul(ew.sqrt(ew.mul(energy, 2)), ew.cos(turn))
    radius = ew.sqrt(energy)
    return complex_(ew.mul(radius, ew.cos(turn)), ew.mul(radius, ew.sin(turn)))


def normal_values(
    shape: Shape,
    dtype: DType,
    generator: Generator | None,
    scale: tuple[Any, Any] | None = None,
    like: Value = None,
) -> Value:
    if scale is not None and scalar_rank(scale[1]) is not None and not lies_in(scale[1], 0):
        raise ValueError(f"the standard deviation cannot be {scale[1]}")
    value = _gaussian(shape, dtype, generator, like)
    if scale is not None:
        mean, std = (detached(as_operand(x, value.dtype)) for x in scale)
        value = ew.add(ew.mul(value, std), mean)
    return converted(value, dtype)


def _continuous(
    name: str, draw: Callable[..., Value], summary: str
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def plain(
        size: Sizes,
        *sizes: Size,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        value = draw(shape_from(size, *sizes), dtype_or(dtype, dtypes.default()), generator)
        return created(value, device, requires_grad)

    def like(
        x: Tensor,
        /,
        *,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        example = value_of(x)
        value = draw(example.shape, dtype_or(dtype, example.dtype), generator, like=example)
        return created(batched_like(value, example), device, requires_grad)

    plain.__name__, plain.__doc__ = name, summary
    like.__name__, like.__doc__ = f"{name}_like", f"`{name}` with the shape and dtype of `x`."
    return operator()(plain), operator()(like)


rand, rand_like = _continuous("rand", uniform_values, "Numbers drawn uniformly from [0, 1).")
randn, randn_like = _continuous("randn", normal_values, "Numbers drawn from the standard normal.")


@operator()
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sizes | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers. No derivative flows to `mean` or `std`: for that, scale `randn`."""
    shapes = [x.shape for x in (mean, std) if isinstance(x, Tensor | np.ndarray)]
    shape = broadcast_shapes(*shapes, () if size is None else shape_from(size))
    dtype = dtype_or(dtype, result_dtype(mean, std, 1.0))
    return created(normal_values(shape, dtype, generator, (mean, std)), device, requires_grad)


def _check_holds(dtype: DType, low: Size, high: Size) -> None:
    if dtype in dtypes.INTEGER:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        digits = DIGITS.get(dtypes.to_real(dtype))
        least, most = (0, 1) if digits is None else (-(2**digits), 2**digits)
    if not (at_least(low, least) and at_least(most, high - 1)):
        raise ValueError(f"{dtype} cannot hold every integer in [{low}, {high})")


def integer_values(
    low: Size, high: Size, shape: Shape, dtype: DType, generator: Generator | None
) -> Value:
    low, high = as_size(low), as_size(high)
    if not at_least(high, low + 1):
        raise ValueError(f"there is no integer in [{low}, {high})")
    _check_holds(dtype, low, high)
    bits, span = draw_bits(shape, generator), high - low
    if not (isinstance(span, int) and span == 2**64):
        bits = ew.remainder(bits, span)
    wide = dtypes.uint64 if dtype == dtypes.uint64 else dtypes.int64
    return converted(ew.add(converted(bits, wide), low), dtype)


@operator()
def randint(
    low: Any = 0,
    high: Any = None,
    size: Sizes | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers drawn uniformly from [low, high). `randint(high, size)` starts at 0."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, tuple | list):
        raise TypeError("the last argument must be a shape, as in randint(0, 10, (3,))")
    value = integer_values(low, high, shape_from(size), dtype_or(dtype, dtypes.int64), generator)
    return created(value, device, requires_grad)


@operator()
def randint_like(
    x: Tensor,
    /,
    low: Size = 0,
    high: Size | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint` with the shape and dtype of `x`."""
    example = value_of(x)
    low, high = (0, low) if high is None else (low, high)
    value = integer_values(low, high, example.shape, dtype_or(dtype, example.dtype), generator)
    return created(batched_like(value, example), device, requires_grad)


@operator()
def randperm(
    n: Size,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to `n - 1` in a random order."""
    shape, dtype = shape_from((n,)), dtype_or(dtype, dtypes.int64)
    _check_holds(dtype, 0, shape[0])
    return created(converted(argsort(draw_bits(shape, generator)), dtype), device, requires_grad)
