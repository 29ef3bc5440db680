"""Operators that list tuples of positions: in a triangle, in a grid, or behind flat indices."""

from __future__ import annotations

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import as_size, numel
from oarlock.ir.symbolic import Size, size_max
from oarlock.ops.devices import check_device
from oarlock.ops.joining import stack
from oarlock.ops.manipulation import Sizes, listed, require_sizes, tensor_of
from oarlock.ops.operands import promoted
from oarlock.ops.operator import operator
from oarlock.ops.subscripts import flattened, index_of, unraveled
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import broadcasted, copy, full, reshaped
from oarlock.primitives.searching import nonzero
from oarlock.tensor import Tensor, wrap

__all__ = ["cartesian_prod", "tril_indices", "triu_indices", "unravel_index"]


def _lower_count(rows: Size, columns: Size, offset: Size) -> Size:
    """How many elements lie on or below a diagonal: a staircase, less what overhangs two edges."""
    height = rows + offset
    steps = [size_max(n, 0) for n in (height, offset, height - columns, offset - columns)]
    whole, top, right, both = (n * (n + 1) // 2 for n in steps)
    return whole - top - right + both


def _triangle(rows: Size, columns: Size, offset: Size, dtype: DType, *, lower: bool) -> Tensor:
    rows, columns, offset = map(as_size, (rows, columns, offset))
    require_sizes([rows, columns])
    diagonals = ew.sub(positions(columns, 1, 2), positions(rows, 0, 2))
    mask = ew.le(diagonals, offset) if lower else ew.le(offset, diagonals)
    count = _lower_count(rows, columns, offset) if lower else _lower_count(columns, rows, -offset)
    found = unraveled(nonzero(flattened(mask), size=count), (rows, columns))
    return stack([wrap(converted(index, dtypes.as_dtype(dtype))) for index in found])


@operator()
def tril_indices(
    row: Size,
    col: Size,
    offset: Size = 0,
    *,
    dtype: DType = dtypes.int64,
    device: str | None = None,
) -> Tensor:
    """The rows and the columns of a matrix's elements on or below diagonal `offset`."""
    check_device(device)
    return _triangle(row, col, offset, dtype, lower=True)


@operator()
def triu_indices(
    row: Size,
    col: Size,
    offset: Size = 0,
    *,
    dtype: DType = dtypes.int64,
    device: str | None = None,
) -> Tensor:
    """The rows and the columns of a matrix's elements on or above diagonal `offset`.

    >>> ol.triu_indices(3, 3, 1).tolist()
    [[0, 0, 1], [1, 2, 2]]
    """
    check_device(device)
    return _triangle(row, col, offset, dtype, lower=False)


@operator()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """One row for each way to take an element from every vector. The last varies fastest."""
    if not tensors or any(tensor_of(x).ndim != 1 for x in tensors):
        raise ValueError("expected one or more vectors")
    vectors = promoted(*tensors)
    if len(vectors) == 1:
        return wrap(copy(vectors[0]))
    shape = [x.shape[0] for x in vectors]
    lines = (reshaped(x, (*x.shape, *[1] * i)) for i, x in enumerate(reversed(vectors)))
    return stack([wrap(flattened(broadcasted(line, shape))) for line in lines][::-1], 1)


@operator()
def unravel_index(indices: Tensor, /, shape: Sizes) -> tuple[Tensor, ...]:
    """The position along each axis of `shape` of elements numbered in row-major order."""
    flat, sizes = index_of(indices), listed(shape)
    require_sizes(sizes)
    if not sizes:
        raise ValueError("the shape must have at least one axis")
    # Reading zeros at the indices checks their range, in compiled code too.
    total = numel(sizes)
    zeros = gather(full((total,), 0, dtypes.int64), flat, axis=0)
    flat = ew.add(flat, ew.select(ew.lt(flat, 0), total, zeros))
    return tuple(map(wrap, unraveled(flat, sizes)))
