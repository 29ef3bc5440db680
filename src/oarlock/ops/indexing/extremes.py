"""Running maxima and minima, with the positions at which they were reached."""

from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import (
    value_of,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.sorting import ValuesAndIndices
from oarlock.ops.reductions.scans import scanned
from oarlock.ops.shape.manipulation import torch_axis
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import positions
from oarlock.tensor import Tensor, wrap

__all__ = ["cummax", "cummin"]


def _records(x: Value, op: str, dim: int) -> ValuesAndIndices:
    values = scanned(x, op, dim)
    axis = torch_axis(dim, len(x.shape))
    here = positions(x.shape[axis] if x.shape else 1, axis, len(x.shape))
    is_record = ew.or_(ew.eq(x, values), ew.ne(x, x))
    return ValuesAndIndices(wrap(values), wrap(scanned(ew.select(is_record, here, 0), "max", dim)))


@operator(method=True)
def cummax(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The running maximum, and the latest position at which it was reached."""
    return _records(value_of(x), "max", dim)


@operator(method=True)
def cummin(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The running minimum, and the latest position at which it was reached."""
    return _records(value_of(x), "min", dim)
