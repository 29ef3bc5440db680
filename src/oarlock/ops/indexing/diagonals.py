"""Operators on the diagonals of matrices."""

from itertools import accumulate

from oarlock.ir.shapes import agree, as_size, normalize_axes
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.ops.dispatch.operands import Operand, promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import fill_value_for
from oarlock.ops.indexing.subscripts import Selection
from oarlock.ops.indexing.updates import with_part
from oarlock.ops.reductions.reduce import reduced, torch_accumulated
from oarlock.ops.shape.manipulation import flatten, moveaxis, tensor_of, with_rank
from oarlock.ops.shape.positions import unraveled
from oarlock.ops.shape.slicing import piece
from oarlock.primitives import elementwise as ew
from oarlock.primitives import movement
from oarlock.primitives.creation import iota, positions
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import view

__all__ = ["block_diag", "diag", "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "trace"]


@operator(method=True)
def diagonal(x: Tensor, /, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal of two axes, as the last axis. A positive offset is above the main."""
    x, offset = moveaxis(x, (dim1, dim2), (-2, -1)), as_size(offset)
    rows, columns = x.shape[-2:]
    top, left = size_min(rows, size_max(-offset, 0)), size_min(columns, size_max(offset, 0))
    size = size_min(rows - top, columns - left)
    square = piece(piece(x, x.ndim - 2, top, size), x.ndim - 1, left, size)
    return view(square, movement.diagonal)


@operator(method=True)
def diag_embed(x: Tensor, /, offset: Size = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros with the last axis of `x` on a diagonal."""
    value, offset = value_of(x), as_size(offset)
    if not value.shape:
        raise ValueError("expected at least 1 dimension")
    top, left, last = size_max(-offset, 0), size_max(offset, 0), len(value.shape) - 1
    size = value.shape[last] + top + left
    column = movement.pad(value, axis=last, start=top, size=size, step=1)
    on_diagonal = ew.eq(ew.add(positions(size, 0, 2), offset), positions(size, 1, 2))
    out = ew.select(on_diagonal, movement.reshaped(column, (*column.shape, 1)), 0)
    axes = normalize_axes((dim1, dim2), last + 2)
    if axes == (last, last + 1):
        return wrap(out)
    return wrap(movement.copy(moveaxis(wrap(out), (-2, -1), axes).value))


_diagonal = diagonal  # `diag` has a parameter of that name


@operator(method=True)
def diag(x: Tensor, /, diagonal: Size = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if tensor_of(x).ndim not in (1, 2):
        raise ValueError("expected a vector or a matrix")
    if x.ndim == 1:
        return diag_embed(x, diagonal)
    return wrap(movement.copy(_diagonal(x, diagonal).value))


@operator(method=True)
def diagflat(x: Tensor, /, offset: Size = 0) -> Tensor:
    """The matrix with all the elements of `x` on a diagonal."""
    return diag_embed(flatten(x), offset)


@operator(method=True)
def diagonal_scatter(
    x: Tensor, /, src: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`x` with `src` in place of `diagonal(x, offset, dim1, dim2)`."""
    return with_part(x, lambda whole: diagonal(whole, offset, dim1, dim2), src)


@operator("Tensor.fill_diagonal_", method=True)
def fill_diagonal_(x: Tensor, /, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Write one value along the main diagonal. With `wrap`, a tall matrix's starts over."""
    if x.ndim < 2 or (x.ndim > 2 and not all(agree(size, x.shape[0]) for size in x.shape)):
        raise ValueError("expected a matrix, or more axes that all have one size")
    rows, columns = x.shape[:2]
    if wrap and x.ndim == 2:
        count = (rows * columns + columns) // (columns + 1)
        indices = unraveled(ew.mul(iota(size=count), columns + 1), x.shape)
    else:
        indices = [iota(size=size_min(rows, columns))] * x.ndim
    Selection(x, 0, indices).update(fill_value_for(x, fill_value))
    return x


@operator(method=True)
def trace(x: Tensor, /) -> Tensor:
    """The sum of a matrix's diagonal."""
    if tensor_of(x).ndim != 2:
        raise ValueError("expected a matrix; linalg.trace takes batches")
    return wrap(reduced(torch_accumulated(diagonal(x).value, None), "add", 0))


@operator()
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix of zeros with these matrices along its diagonal. A vector is one row."""
    if not tensors or any(tensor_of(x).ndim > 2 for x in tensors):
        raise ValueError("expected one or more tensors of at most 2 dimensions")
    blocks = [with_rank(x, 2) for x in promoted(*tensors)]
    *starts, width = accumulate((block.shape[1] for block in blocks), initial=0)
    bands = (movement.pad(x, axis=1, start=i, size=width, step=1) for x, i in zip(blocks, starts))
    return wrap(movement.concat(*bands, axis=0))
