"""Differences of neighbours along an axis, and integrals by the trapezoid rule."""

from operator import index as as_int

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree, normalize_axis
from oarlock.ops.dispatch.operands import (
    Operand,
    Scalar,
    as_operand,
    promoted,
    result_dtype,
    scalar_rank,
    value_of,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.reductions.scans import _widened, scanned
from oarlock.ops.shape.manipulation import tensor_of, with_rank
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import concat, copy, reshaped
from oarlock.tensor import Tensor, wrap

__all__ = ["cumulative_trapezoid", "diff", "trapezoid"]


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    """The later and the earlier of each two adjacent elements."""
    return trimmed(x, axis, 1, 0), trimmed(x, axis, 0, 1)


@operator(method=True)
def diff(
    x: Tensor,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The `n`th difference of neighbours, after joining on `prepend` and `append`.

    With `n=0` nothing is joined on, as in NumPy and PyTorch.
    """
    if as_int(n) == 0:
        prepend = append = None
    parts = promoted(*[tensor_of(part) for part in (prepend, x, append) if part is not None])
    axis, dtype = normalize_axis(axis, x.ndim), parts[0].dtype
    if n < 0:
        raise ValueError(f"the order n must be at least 0, not {n}")
    out = _widened(concat(*parts, axis=axis) if len(parts) > 1 else parts[0], dtype)
    subtract = ew.ne if dtype == dtypes.bool_ else ew.sub
    for _ in range(n):
        out = subtract(*_neighbours(out, axis))
    return wrap(converted(out if n else copy(out), dtype))


def _summable(x: Operand, dtype: DType) -> Value:
    """An operand as `dtype`, but for a tensor of integers, whose neighbours must not be rounded."""
    if scalar_rank(x) is not None or (value := value_of(x)).dtype not in dtypes.INTEGER:
        return as_operand(x, dtype)
    if value.dtype.itemsize < 4:
        raise TypeError(f"in PyTorch the sums of {value.dtype} wrap around; convert it first")
    return converted(value, dtypes.int64)


def _trapezoids(y: Tensor, x: Tensor | None, dx: Scalar | None, dim: int) -> tuple[Value, DType]:
    """The area between each two neighbouring samples, and the dtype of their integral."""
    if x is not None and dx is not None:
        raise TypeError("give x or dx, not both")
    spacing = tensor_of(x) if x is not None else 1 if dx is None else dx
    dtype = dtypes.to_inexact(result_dtype(tensor_of(y), spacing))
    # Whole areas may cancel exactly, which they would not once rounded to float32.
    wide = dtypes.float64 if result_dtype(y, spacing) in dtypes.INTEGER else dtypes.working(dtype)
    heights, widths = (_summable(part, wide) for part in (y, spacing))
    rank = len(heights.shape)
    axis = normalize_axis(dim, rank)
    if x is not None:
        if len(widths.shape) == 1:
            widths = reshaped(widths, (*widths.shape, *[1] * (rank - axis - 1)))
        widths = with_rank(widths, rank)
        if len(widths.shape) > rank or not agree(widths.shape[axis], heights.shape[axis]):
            raise ValueError("there must be one point for each sample")
        widths = ew.sub(*_neighbours(widths, axis))
    sums = converted(ew.add(*_neighbours(heights, axis)), wide)
    return ew.mul(sums, ew.mul(converted(widths, wide), 0.5)), dtype


@operator()
def trapezoid(
    y: Tensor, /, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Tensor:
    """The integral by the trapezoidal rule, of samples at the points `x` or `dx` (or 1) apart."""
    areas, dtype = _trapezoids(y, x, dx, dim)
    return wrap(converted(reduced(areas, "add", dim), dtype))


@operator()
def cumulative_trapezoid(
    y: Tensor, /, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` from the first sample to each later one."""
    areas, dtype = _trapezoids(y, x, dx, dim)
    return wrap(converted(scanned(areas, "add", dim), dtype))
