"""Operators that read or replace the elements where a mask is true."""

from __future__ import annotations

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    broadcast_shapes,
)
from oarlock.ops.dispatch.operands import Operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import fill_value_for
from oarlock.ops.shape.manipulation import tensor_of
from oarlock.ops.shape.positions import flattened, written_value
from oarlock.primitives import elementwise as ew
from oarlock.primitives import indexing
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import broadcasted, concat, full, reshaped
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import true_positions
from oarlock.tensor import Tensor, wrap

__all__ = ["masked_fill", "masked_scatter", "masked_select"]


def _masked(x: Tensor, mask: Tensor) -> tuple[Value, Value]:
    """The two values, broadcast together."""
    value, chosen = value_of(x), value_of(mask)
    if chosen.dtype != dtypes.bool_:
        raise TypeError(f"the mask must be bool, not {chosen.dtype}")
    shape = broadcast_shapes(value.shape, chosen.shape)
    return broadcasted(value, shape), broadcasted(chosen, shape)


@operator(method=True, in_place=True)
def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """`x` with one value wherever the mask, which broadcasts, is true."""
    return wrap(ew.select(value_of(mask), fill_value_for(tensor_of(x), value), value_of(x)))


@operator(method=True)
def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """The elements where the mask, which broadcasts, is true, as a vector."""
    value, chosen = map(flattened, _masked(x, mask))
    return wrap(indexing.gather(value, true_positions(chosen), axis=0))


@operator(method=True, in_place=True)
def masked_scatter(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """`x` with the elements of `source`, in order, wherever the mask is true."""
    value, chosen = _masked(x, mask)
    ranks = scan(converted(flattened(chosen), dtypes.int64), op="add", axis=0, reverse=False)
    # Ranks count from 1, which leaves position 0 for the elements before the first true one.
    supply = flattened(written_value(tensor_of(source), value.dtype))
    supply = concat(full((1,), 0, value.dtype), supply, axis=0)
    try:
        new = indexing.gather(supply, reshaped(ranks, value.shape), axis=0)
    except IndexError:
        raise IndexError("the source has fewer elements than the mask has true ones") from None
    return wrap(ew.select(chosen, new, value))
