"""Tensors made from sizes and numbers: constants, ranges and triangles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, as_size, at_least, same
from oarlock.ir.symbolic import Size, SymInt, size_max, size_min
from oarlock.ops.dispatch.construction import created, created_like, dtype_or, filling
from oarlock.ops.dispatch.operands import Operand, Scalar, as_operand, result_dtype, value_of
from oarlock.ops.dispatch.operator import method, operator
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota, positions
from oarlock.primitives.movement import broadcasted, copy
from oarlock.tensor import Tensor, wrap

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

Sizes: TypeAlias = "Size | Sequence[Size]"


def shape_from(shape: Sizes, *more: Size) -> Shape:
    """A shape that was given as one sequence, or as one size after another."""
    listed = shape if isinstance(shape, Sequence) and not more else (shape, *more)
    sizes = tuple(map(as_size, listed))
    if not all(at_least(size, 0) for size in sizes):
        raise ValueError(f"sizes cannot be negative, but the shape is {sizes}")
    return sizes


@operator()
def full(
    shape: Sizes,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with one value throughout, whose kind gives the default dtype."""
    value = filling(fill_value, dtype_or(dtype, result_dtype(fill_value)))
    return created(copy(broadcasted(value, shape_from(shape))), device, requires_grad)


@method
def new_full(
    x: Tensor,
    size: Sizes,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Like `full`, with the dtype of this tensor. Under vmap, each example gets its own."""
    example = value_of(x)
    value = broadcasted(filling(fill_value, dtype_or(dtype, example.dtype)), shape_from(size))
    return created_like(value, example, device, requires_grad)


@operator()
def full_like(
    x: Tensor,
    /,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with the shape and dtype of `x`, and one value throughout."""
    options: Any = {"dtype": dtype, "device": device, "requires_grad": requires_grad}
    return new_full(x, value_of(x).shape, fill_value, **options)


def _constants(
    name: str, fill_value: int, contents: str
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The functions `name` and `name_like`. The method `new_name` is attached on the way."""

    def plain(
        shape: Sizes,
        *sizes: Size,
        dtype: DType | None = None,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        value = dtype_or(dtype, dtypes.default()).type(fill_value)
        return created(copy(broadcasted(value, shape_from(shape, *sizes))), device, requires_grad)

    def like(
        x: Tensor,
        /,
        *,
        dtype: DType | None = None,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return full_like(x, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)

    def new(x: Tensor, size: Sizes, *sizes: Size, **options: Any) -> Tensor:
        return new_full(x, shape_from(size, *sizes), fill_value, **options)

    for function, title, summary in (
        (plain, name, f"A tensor of {contents}, float32 by default."),
        (like, f"{name}_like", f"A tensor of {contents} with the shape and dtype of `x`."),
        (new, f"new_{name}", f"A tensor of {contents} with the dtype of this one."),
    ):
        function.__name__ = function.__qualname__ = title
        function.__doc__ = summary
    method(new)
    return operator()(plain), operator()(like)


zeros, zeros_like = _constants("zeros", 0, "zeros")
ones, ones_like = _constants("ones", 1, "ones")
empty, empty_like = _constants("empty", 0, "unspecified values")


def _plain_number(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor | np.generic) else x


def _check_holds_range(dtype: DType, first: Size, stride: Size, count: Size) -> None:
    if dtype == dtypes.bool_:
        raise TypeError("a range cannot be bool")
    if dtype == dtypes.int64 and isinstance(count, SymInt) and same(stride, 1) and same(first, 0):
        return
    begun = size_min(count, 1)  # an empty range has no ends to hold
    for end in (begun * first, begun * (first + (count - 1) * stride)):
        as_operand(end, dtype)


@operator()
def arange(
    start: Scalar | None = None,
    stop: Scalar | None = None,
    step: Scalar = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to but not including `stop`, or from 0 up to the only bound.

    >>> ol.arange(1, 2, 0.25)
    tensor([1.  , 1.25, 1.5 , 1.75])
    """
    bounds = [bound for bound in (start, stop) if bound is not None]
    if not bounds:
        raise TypeError("needs a bound to stop at")
    first, last, stride = map(_plain_number, (0, *bounds, step)[-3:])
    if stride == 0:
        raise ValueError("the step cannot be 0")
    whole = all(isinstance(n, int | SymInt) for n in (first, last, stride))
    dtype = dtype_or(dtype, dtypes.int64 if whole else dtypes.default())
    if not whole and dtype not in dtypes.INEXACT:
        if not all(isinstance(n, int | SymInt) or n % 1 == 0 for n in (first, last, stride)):
            raise ValueError(f"a range of {dtype} needs whole bounds and a whole step; round them")
        first, last, stride = (
            n if isinstance(n, SymInt) else int(n) for n in (first, last, stride)
        )
        whole = True
    if whole:
        gap, distance = (last - first, stride) if stride > 0 else (first - last, -stride)
        count = size_max((gap + distance - 1) // distance, 0)
    else:
        count = max(math.ceil((last - first) / stride), 0)
    wide = dtypes.int64 if whole and dtype not in dtypes.INEXACT else dtypes.float64
    if wide == dtypes.int64:
        _check_holds_range(dtype, first, stride, count)
        # Wrapping arithmetic reaches every uint64 too.
        first, stride = (
            (n + 2**63) % 2**64 - 2**63 if type(n) is int else n for n in (first, stride)
        )
    value = converted(iota(size=count), wide)
    if not (isinstance(stride, int) and stride == 1):
        value = ew.mul(value, stride)
    if not (isinstance(first, int) and first == 0):
        value = ew.add(value, first)
    return created(converted(value, dtype), device, requires_grad)


def diagonal_mask(rows: Size, columns: Size, k: Size, side: str) -> Value:
    """Which elements of a matrix are "on" diagonal `k`, or also "below" or "above" it."""
    numbers, k = ew.sub(positions(columns, 1, 2), positions(rows, 0, 2)), as_size(k)
    if isinstance(k, int):  # no matrix reaches a diagonal beyond int64
        k = min(max(k, -(2**63)), 2**63 - 1)
    if side == "on":
        return ew.eq(numbers, k)
    return ew.le(numbers, k) if side == "below" else ew.le(k, numbers)


@operator()
def eye(
    n_rows: Size,
    n_cols: Size | None = None,
    /,
    *,
    k: Size = 0,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    rows, columns = shape_from((n_rows, n_rows if n_cols is None else n_cols))
    value = converted(diagonal_mask(rows, columns, k, "on"), dtype_or(dtype, dtypes.default()))
    return created(value, device, requires_grad)


def _triangle(x: Tensor, k: Size, side: str) -> Tensor:
    value = value_of(x)
    if len(value.shape) < 2:
        raise ValueError("needs a matrix, or a stack of them")
    rows, columns = value.shape[-2:]
    return wrap(ew.select(diagonal_mask(rows, columns, k, side), value, 0))


@operator(method=True, in_place=True)
def tril(x: Tensor, /, k: Size = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return _triangle(x, k, "below")


@operator(method=True, in_place=True)
def triu(x: Tensor, /, k: Size = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return _triangle(x, k, "above")
