"""Operators that read and write at the positions that an index tensor gives.

Only subscripts, `take`, `put` and `index_fill` count a negative index from the end. To the others
it is an error.
"""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.ir.shapes import replaced, same, same_shape
from oarlock.ir.symbolic import Size
from oarlock.ops.indexing.subscripts import locate
from oarlock.ops.shape.positions import index_of
from oarlock.primitives import movement
from oarlock.primitives.indexing import unwrapped
from oarlock.tensor import Tensor, wrap
from oarlock.torch.operators.operands import (
    cast,
    fits,
    have_one_dtype,
    is_empty,
    is_exactly,
    where,
    widened,
)
from oarlock.torch.operators.table import ANY, lowering
from oarlock.torch.operators.transposes import transposed


def labels(index: Tensor) -> Tensor:
    """An index that cannot be negative."""
    return wrap(unwrapped(index_of(index)))


def _expanded_vector(x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """The vector that `index` repeats over all other axes of `x`, if that is how it was made.

    PyTorch spells a scatter of rows so, and rows move much faster than single elements.
    """
    if not x.ndim or index.ndim != x.ndim:
        return None
    axis, source = dim % x.ndim, index.value
    if not same_shape(replaced(x.shape, axis), replaced(index.shape, axis)):
        return None
    while isinstance(source, Node) and source.primitive in (movement.broadcast, movement.copy):
        (source,) = source.operands
    shape = (*[1] * (x.ndim - len(source.shape)), *source.shape)
    if not all(same(size, 1) for size in replaced(shape, axis)):
        return None
    return wrap(
        movement.broadcasted(movement.reshaped(source, (shape[axis],)), (index.shape[axis],))
    )


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if i is None else cast(i, dtypes.bool_) if i.dtype == dtypes.uint8 else i
        for i in indices
    )


@lowering("index.Tensor _unsafe_index.Tensor", ANY)
def index(out: DType, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return locate(x, _key(indices)).read()


@lowering("index_put _unsafe_index_put _index_put_impl", ANY)
def index_put(
    out: DType,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Any:
    if not have_one_dtype(x, values):
        return NotImplemented
    key = _key(indices)
    places = [axis for axis, index in enumerate(indices) if index is not None]
    if places[-1] - places[0] < len(places):
        return wrap(locate(x, key).updated(values.value, accumulate))
    if any(index.dtype == dtypes.bool_ for index in key if isinstance(index, Tensor)):
        return NotImplemented
    # Indexed axes that others part come first.
    order = [*places, *(axis for axis in range(x.ndim) if axis not in places)]
    moved = locate(x.permute(order), tuple(key[axis] for axis in places))
    return wrap(moved.updated(values.value, accumulate)).permute(
        [order.index(axis) for axis in range(x.ndim)]
    )


@lowering("index_select", ANY)
def index_select(out: DType, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return ol.index_select(x, dim, labels(index))


@lowering("index_add", ANY)
def index_add(
    out: DType, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Any:
    if not have_one_dtype(x, source):
        return NotImplemented
    source = source if is_exactly(alpha, 1) else source * cast(alpha, out)
    return ol.index_add(x, dim, labels(index), source)


@lowering("index_copy", ANY)
def index_copy(out: DType, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    if not have_one_dtype(x, source):
        return NotImplemented
    return ol.index_copy(x, dim, labels(index), source)


@lowering("index_fill.int_Scalar index_fill.int_Tensor", ANY)
def index_fill(out: DType, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    return ol.index_fill(x, dim, index, cast(value, out)) if fits(value, out) else NotImplemented


@lowering("index_reduce")
def index_reduce(
    out: DType, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool
) -> Any:
    if not have_one_dtype(x, source):
        return NotImplemented
    return ol.index_reduce(x, dim, labels(index), source, reduce, **options)


@lowering("take", ANY)
def take(out: DType, x: Tensor, index: Tensor) -> Tensor:
    return ol.take(x, index)


@lowering("put", ANY)
def put(out: DType, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    if not have_one_dtype(x, source) or index.dtype != dtypes.int64:
        return NotImplemented
    flat = ol.flatten(index)
    values = ol.reshape(source, flat.shape)
    return ol.index_put(ol.flatten(x), [flat], values, accumulate).reshape(x.shape)


@lowering("gather", ANY)
def gather(out: DType, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if is_empty(index):
        return ol.zeros(index.shape, dtype=out)
    if (vector := _expanded_vector(x, dim, index)) is not None:
        return ol.index_select(x, dim, labels(vector))
    return ol.gather(x, dim, labels(index))


def _covered(source: Tensor, index: Tensor) -> Tensor:
    """The part of `source` that a scatter reads."""
    if not source.ndim:
        return ol.broadcast_to(source, index.shape)
    for axis, size in enumerate(index.shape):
        if not same(size, source.shape[axis]):
            source = ol.narrow(source, axis, 0, size)
    return source


@lowering("scatter.src scatter.value scatter.reduce scatter.value_reduce", ANY)
def scatter(
    out: DType, x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None
) -> Any:
    if is_empty(index):
        return x
    if not (have_one_dtype(x, source) if isinstance(source, Tensor) else fits(source, out)):
        return NotImplemented
    source = cast(source, out)
    if reduce == "multiply":
        return scatter_reduce(out, x, dim, index, source, "prod")
    by_rows, by_cells = (ol.index_add, ol.scatter_add) if reduce else (ol.index_copy, ol.scatter)
    if (vector := _expanded_vector(x, dim, index)) is not None:
        return by_rows(x, dim, labels(vector), _covered(source, index))
    return by_cells(x, dim, labels(index), source)


@lowering("scatter_add", ANY)
def scatter_add(out: DType, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return scatter(out, x, dim, index, source, reduce="add")


@lowering("scatter_reduce.two")
def scatter_reduce(
    out: DType,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if is_empty(index):
        return x
    if not have_one_dtype(x, source):
        return NotImplemented
    if reduce not in ("sum", "mean") or (vector := _expanded_vector(x, dim, index)) is None:
        return ol.scatter_reduce(x, dim, labels(index), source, reduce, include_self=include_self)
    rows, x = labels(vector), widened(x)
    if not include_self:
        x = ol.index_fill(x, dim, rows, 0)
    total = ol.index_add(x, dim, rows, widened(_covered(source, index)))
    if reduce == "sum":
        return total
    counts = ol.index_put(ol.full((x.shape[dim],), int(include_self)), [rows], 1, accumulate=True)
    counts = ol.maximum(counts, 1).reshape(replaced([1] * x.ndim, dim % x.ndim, x.shape[dim]))
    return total / cast(counts, x.dtype) if out in dtypes.FLOATING else total // counts


@lowering("embedding", ANY)
def embedding(out: DType, weight: Tensor, indices: Tensor, *options: Any) -> Tensor:
    return ol.take(weight, labels(indices), axis=0)


@lowering("embedding_dense_backward")
def embedding_backward(
    out: DType, g: Tensor, indices: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    g, names = widened(g), labels(indices)
    if by_frequency:
        counts = ol.index_put(ol.zeros(rows, dtype=dtypes.int64), [names], 1, accumulate=True)
        g = g / cast(ol.take(counts, names), g.dtype).unsqueeze(-1)
    if not is_exactly(padding, -1):
        g = where((indices == padding).unsqueeze(-1), 0, g)
    return ol.index_put(ol.zeros((rows, g.shape[-1]), dtype=g.dtype), [names], g, accumulate=True)


@lowering("masked_scatter", ANY)
def masked_scatter(out: DType, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return ol.masked_scatter(x, mask, source)


@lowering("masked_scatter_backward")
def masked_scatter_backward(out: DType, g: Tensor, mask: Tensor, sizes: Sequence[Size]) -> Tensor:
    """By way of a running count, so that no size depends on the mask."""
    return transposed(
        lambda x: ol.masked_scatter(ol.zeros_like(g, dtype=x.dtype), mask, x), sizes, g
    )
