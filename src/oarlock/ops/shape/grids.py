"""Evenly spaced points, and the coordinates of grids and of triangles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size, size_max
from oarlock.ops.dispatch.construction import cast, created, dtype_or, filling
from oarlock.ops.dispatch.operands import (
    Operand,
    lies_in,
    promoted,
    result_dtype,
    scalar_rank,
    value_of,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.creation import diagonal_mask, shape_from
from oarlock.ops.shape.positions import coordinates
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.movement import broadcasted, concat, copy, reshaped
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import read_only

__all__ = ["cartesian_prod", "linspace", "logspace", "meshgrid", "tril_indices", "triu_indices"]


def _bound(x: Operand, dtype: DType, wide: DType) -> Value:
    """For an integer result the bounds are truncated first, as in PyTorch."""
    if dtype not in dtypes.INTEGER:
        return filling(x, wide)
    whole = filling(x, dtype)
    if scalar_rank(x) is not None and not lies_in(x, -(2**53), 2**53):
        raise OverflowError(f"the points are computed in float64, which rounds integers near {x}")
    return converted(whole, wide)


def _evenly_spaced(start: Operand, stop: Operand, num: Size, endpoint: bool, dtype: DType) -> Value:
    """Each point is counted from the nearer bound."""
    wide = dtypes.promote(result_dtype(start, stop, 1.0), dtypes.float64)
    first, last = _bound(start, dtype, wide), _bound(stop, dtype, wide)
    (count,) = shape_from((num,))
    steps, i = size_max(count - 1 if endpoint else count, 1), iota(size=count)
    is_early = ew.lt(i, (steps + 1) // 2)
    bound, away = ew.select(is_early, first, last), ew.select(is_early, i, ew.sub(i, steps))
    offset = ew.mul(converted(away, wide), ew.div(ew.sub(last, first), steps))
    return ew.select(ew.eq(away, 0), bound, ew.add(bound, offset))


@operator()
def linspace(
    start: Operand,
    stop: Operand,
    num: Size,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`. An integer dtype truncates the bounds."""
    dtype = dtype_or(dtype, result_dtype(start, stop, 1.0))
    value = _evenly_spaced(start, stop, num, endpoint, dtype)
    return created(cast(value, dtype), device, requires_grad)


@operator()
def logspace(
    start: Operand,
    stop: Operand,
    num: Size,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base ** linspace(start, stop, num)`."""
    dtype = dtype_or(dtype, result_dtype(start, stop, 1.0))
    value = ew.pow_(base, _evenly_spaced(start, stop, num, True, dtype))
    return created(cast(value, dtype), device, requires_grad)


def _grids(vectors: Sequence[Value], order: Sequence[int]) -> list[Value]:
    """Each vector broadcast over the grid whose axes are the vectors in `order`."""
    if any(len(vector.shape) > 1 for vector in vectors):
        raise ValueError("needs vectors")
    sizes = [numel(vectors[i].shape) for i in order]
    return [
        broadcasted(reshaped(x, [size if i == k else 1 for k, size in zip(order, sizes)]), sizes)
        for i, x in enumerate(vectors)
    ]


@operator()
def meshgrid(*arrays: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Read-only grids from vectors. "xy", the default, swaps the first two axes; "ij" doesn't."""
    if len(arrays) == 1 and isinstance(arrays[0], list | tuple):
        if indexing is None:
            raise TypeError(
                "with a list, PyTorch assumes indexing='ij' and the Array API indexing='xy'; "
                "pass one of them"
            )
        arrays = tuple(arrays[0])
    if indexing not in (None, "xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    order = list(range(len(arrays)))
    if indexing != "ij":
        order[:2] = order[1::-1]
    return tuple(read_only(copy(grid)) for grid in _grids([value_of(x) for x in arrays], order))


@operator()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """One row for each way to pick an element from every vector. One gives a read-only copy.

    >>> ol.cartesian_prod(ol.tensor([1, 2]), ol.tensor([7, 8])).tolist()
    [[1, 7], [1, 8], [2, 7], [2, 8]]
    """
    if not tensors or any(len(value_of(x).shape) != 1 for x in tensors):
        raise ValueError("needs one or more vectors")
    grids = _grids(promoted(*tensors), range(len(tensors)))
    if len(grids) == 1:
        return read_only(copy(grids[0]))
    return wrap(concat(*[reshaped(grid, (numel(grid.shape), 1)) for grid in grids], axis=1))


def _triangle_indices(name: str, side: str) -> Callable[..., Tensor]:
    def function(
        row: Size,
        col: Size,
        offset: Size = 0,
        *,
        dtype: DType | None = None,
        device: str | None = None,
    ) -> Tensor:
        dtype = dtype_or(dtype, dtypes.int64)
        if dtype not in (dtypes.int32, dtypes.int64):
            raise TypeError(f"indices are int32 or int64, not {dtype}")
        rows, columns = shape_from((row, col))
        inside = diagonal_mask(rows, columns, offset, side)
        lines = [reshaped(line, (1, *line.shape)) for line in coordinates(inside)]
        return created(converted(concat(*lines, axis=0), dtype), device, False)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The rows, over the columns, of what is on or {side} diagonal `offset`."
    return operator()(function)


tril_indices = _triangle_indices("tril_indices", "below")
triu_indices = _triangle_indices("triu_indices", "above")
