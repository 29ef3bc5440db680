"""How several variables vary together. Each is a row of a matrix, with a column per observation."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import shapes_agree
from oarlock.ops.dispatch.operands import as_operand, result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.reductions.scaling import largest
from oarlock.ops.shape.manipulation import tensor_of, with_rank
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.creation import number
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import diagonal, full, reshaped, swapped
from oarlock.tensor import Tensor, wrap

__all__ = ["corrcoef", "cov"]


def _weights(given: Tensor | None, rows: Value) -> Value:
    shape, dtype = rows.shape[1:], dtypes.to_real(rows.dtype)
    if given is None:
        return full(shape, 1, dtype)
    if tensor_of(given).dtype in dtypes.COMPLEX or not shapes_agree(given.shape, shape):
        raise ValueError("there must be one real weight for each observation")
    weights = as_operand(given, dtype)
    return checked(weights, ew.not_(ew.lt(weights, 0)), "a weight cannot be negative")


def _rows(x: Tensor, *weights: Tensor | None) -> tuple[Value, DType]:
    """The variables in their working dtype, and the dtype of the result."""
    rows = with_rank(value_of(x), 2)
    if len(rows.shape) > 2:
        raise ValueError("expected at most 2 dimensions")
    dtype = dtypes.to_inexact(result_dtype(x, *[w for w in weights if w is not None]))
    if rows.dtype in dtypes.INTEGER:  # a shift changes nothing, and keeps neighbours apart
        rows = converted(rows, dtypes.widened(rows.dtype))
        rows = converted(ew.sub(rows, reduced(rows, "min", 1, keepdims=True)), dtypes.uint64)
    return converted(rows, dtypes.working(dtype)), dtype


def _headroom(rows: Value) -> Value:
    """For each row, a power of two that keeps a sum over the observations in range."""
    size = largest(rows, 1)
    limit = ew.moderate_limit(size.dtype)
    return converted(ew.select(ew.lt(limit**3, size), limit**-2, number(1, size.dtype)), rows.dtype)


def _covariances(
    rows: Value, correction: float, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Value:
    frequencies, importances = _weights(fweights, rows), _weights(aweights, rows)
    weights = ew.mul(frequencies, importances)
    total, spent = (reduced(w, "add", 0) for w in (weights, ew.mul(weights, importances)))
    freedom = ew.sub(total, ew.mul(ew.div(spent, total), correction))
    freedom = ew.select(ew.lt(0, freedom), freedom, 0)
    weights, total, freedom = (converted(part, rows.dtype) for part in (weights, total, freedom))
    offsets = ew.sub(rows, ew.div(reduced(ew.mul(rows, weights), "add", 1, keepdims=True), total))
    return ew.div(matmul(offsets, swapped(conjugated(ew.mul(offsets, weights)))), freedom)


def _result(matrix: Value, dtype: DType) -> Tensor:
    return wrap(converted(reshaped(matrix, ()) if matrix.shape[0] == 1 else matrix, dtype))


@operator(method=True)
def cov(
    x: Tensor,
    /,
    *,
    correction: float = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance of each two rows, or a number for one row.

    `fweights` says how often each observation occurred, and `aweights` how much it counts.

    >>> ol.cov(ol.asarray([[0.0, 1.0, 2.0], [4.0, 2.0, 0.0]])).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    rows, dtype = _rows(x, fweights, aweights)
    scale = _headroom(rows)
    matrix = _covariances(ew.mul(rows, scale), correction, fweights, aweights)
    return _result(ew.div(matrix, ew.mul(scale, swapped(scale))), dtype)


@operator(method=True)
def corrcoef(x: Tensor, /) -> Tensor:
    """Pearson's correlation coefficient of each two rows, or a number for one row."""
    rows, dtype = _rows(x)
    rows = ew.mul(rows, _headroom(rows))
    # Rescaling rounds, which does harm only before the mean is taken out.
    rows = ew.sub(rows, ew.div(reduced(rows, "add", 1, keepdims=True), rows.shape[1]))
    matrix = _covariances(ew.mul(rows, converted(ew.rescaling(largest(rows, 1)), rows.dtype)), 1)
    spreads = ew.sqrt(diagonal(matrix))
    matrix = ew.div(ew.div(matrix, spreads), reshaped(spreads, (*spreads.shape, 1)))
    if dtype not in dtypes.COMPLEX:  # rounding can carry a coefficient past 1
        matrix = ew.select(ew.lt(1, matrix), 1, ew.select(ew.lt(matrix, -1), -1, matrix))
    return _result(matrix, dtype)
