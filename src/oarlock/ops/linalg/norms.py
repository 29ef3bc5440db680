"""Norms of vectors and matrices, and distances. Where a norm is 0, so are its derivatives."""

import math
from collections.abc import Sequence
from numbers import Real

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree, normalize_axes
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.dispatch.operands import promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.linalg.matmul import matrix_product
from oarlock.ops.linalg.solving import inverted
from oarlock.ops.reductions.reduce import reduced, require_elements
from oarlock.ops.reductions.scaling import largest, real_parts, sum_of_squares
from oarlock.ops.shape.manipulation import Axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.factorizations import singular_values
from oarlock.primitives.matrices import identity_like, slogdet
from oarlock.primitives.movement import copy, permute, reshaped, swapped
from oarlock.primitives.reductions import kept_shape
from oarlock.tensor import Tensor, wrap

__all__ = ["cdist", "dist", "norm"]


def _measured(x: Tensor, dtype: DType | None) -> tuple[Value, DType]:
    """`x` in the dtype that its norm is computed in, and the dtype of the result."""
    value = value_of(x)
    dtype = dtypes.to_inexact(value.dtype) if dtype is None else dtypes.as_dtype(dtype)
    if dtypes.kind_rank(dtype) < dtypes.kind_rank(dtypes.to_inexact(value.dtype)):
        raise TypeError(f"cannot compute the norm of {value.dtype} values in {dtype}")
    return converted(value, dtypes.working(dtype)), dtypes.to_real(dtype)


def _squares(x: Value) -> Value:
    """`abs(x) ** 2`, without the kink that `abs` has at 0."""
    return ew.add_all(*[ew.mul(part, part) for part in real_parts(x)])


def _power(x: Value, exponent: float) -> Value:
    """`x ** exponent` for x >= 0, with a slope of 0 where it would be infinite."""
    if exponent >= 1:
        return ew.pow_(x, exponent)
    zero = ew.eq(x, 0)
    safe = ew.select(zero, 1, x)
    power = ew.sqrt(safe) if exponent == 0.5 else ew.pow_(safe, exponent)
    return ew.select(zero, 0 if exponent > 0 else math.inf, power)


def _extreme(x: Value, ord: float, axis: Axes | None, keepdims: bool) -> Value:
    """The largest of some magnitudes, which is 0 for none, or the smallest if `ord` < 0."""
    if ord < 0:
        require_elements(x.shape, axis)
        return reduced(x, "min", axis, keepdims)
    most = reduced(x, "max", axis, keepdims)
    return ew.select(ew.lt(most, 0), 0, most)


def p_norm(x: Value, ord: float, axis: Axes | None, keepdims: bool = False) -> Value:
    ord = float(ord) if isinstance(ord, Symbolic) else ord  # it picks the formula
    if not isinstance(ord, Real) or math.isnan(ord):
        raise ValueError(f"the order of a vector norm is a number, not {ord!r}")
    if ord == 2:
        return sum_of_squares(*real_parts(x), axis=axis, keepdims=keepdims, root=True)
    if ord == 0:
        count = reduced(converted(ew.ne(x, 0), dtypes.int64), "add", axis, keepdims)
        return converted(count, dtypes.to_real(x.dtype))
    if ord == 1:
        return reduced(magnitude(x), "add", axis, keepdims)
    if math.isinf(ord):
        return _extreme(magnitude(x), ord, axis, keepdims)
    # High powers overflow early. The result does not depend on the unit, so that is a constant.
    unit = reduced(magnitude(detached(x)), "max" if ord > 0 else "min", axis, True)
    unit = ew.select(ew.and_(ew.lt(0, unit), ew.lt(unit, math.inf)), unit, 1)
    if ord > 0 and ord % 2 == 0:
        terms = _power(_squares(ew.div(x, converted(unit, x.dtype))), ord / 2)
    else:
        terms = _power(ew.div(magnitude(x), unit), ord)
    root = _power(reduced(terms, "add", axis, keepdims), 1 / ord)
    return ew.mul(root, reshaped(unit, root.shape))


@operator("linalg.vector_norm")
def vector_norm(
    x: Tensor,
    /,
    ord: float = 2,
    axis: Axes | None = None,
    keepdims: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts non-zeros, and ±inf picks an extreme.

    >>> ol.linalg.vector_norm(ol.tensor([[3.0, 4.0], [0.0, 0.0]]), axis=1).tolist()
    [5.0, 0.0]
    """
    value, dtype = _measured(x, dtype)
    return wrap(converted(p_norm(value, ord, axis, keepdims), dtype))


@operator("linalg.matrix_norm")
def matrix_norm(
    x: Tensor,
    /,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdims: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The norm "fro" or "nuc", or the extreme column sum (±1), row sum (±inf) or gain (±2)."""
    value, dtype = _measured(x, dtype)
    axes = normalize_axes(dim, len(value.shape))
    if len(axes) != 2:
        raise ValueError(f"a matrix has two axes, not {axes}")
    a = permute(value, axes=(*(i for i in range(len(value.shape)) if i not in axes), *axes))
    if ord == "fro":
        out = p_norm(value, 2, axes)
    elif ord == "nuc":
        out = reduced(singular_values(a), "add", -1)
    elif ord in (2, -2):
        out = _extreme(singular_values(a), float(ord), -1, False)
    elif ord in (1, -1, math.inf, -math.inf):
        out = _extreme(p_norm(a, 1, -2 if ord in (1, -1) else -1), float(ord), -1, False)
    else:
        raise ValueError(f"the order of a matrix norm is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    out = converted(out, dtype)
    return wrap(reshaped(out, kept_shape(value.shape, axes)) if keepdims else out)


@operator("linalg.norm")
def linalg_norm(
    x: Tensor,
    /,
    ord: float | str | None = None,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` along one axis and `matrix_norm` along two. By default, the root of squares."""
    axes = normalize_axes(dim, len(value_of(x).shape))
    if len(axes) not in (1, 2) and (dim is not None or ord is not None):
        raise ValueError(f"a norm is taken along one or two axes, not {len(axes)}")
    if len(axes) == 2 and ord is not None:
        return matrix_norm(x, ord, axes, keepdim, dtype=dtype)
    return vector_norm(x, 2 if ord is None else ord, axes, keepdim, dtype=dtype)  # type: ignore[arg-type]


@operator(method=True)
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`linalg.vector_norm`, however many axes there are. "fro" is order 2; "nuc" needs a matrix."""
    if p == "nuc":
        axes = normalize_axes(dim, len(value_of(input).shape))
        return matrix_norm(input, p, axes, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)  # type: ignore[arg-type]


@operator("linalg.cond")
def cond(x: Tensor, /, p: float | str | None = None) -> Tensor:
    """The condition number in a `matrix_norm`, by default that of order 2.

    Outside orders ±2 the matrix must be square, and a singular one gives infinity.
    """
    value, dtype = _measured(x, None)
    if p is None or p in (2, -2):
        values = singular_values(value)
        low, high = (_extreme(values, ord, -1, False) for ord in (-1, 1))
        return wrap(converted(ew.div(low, high) if p == -2 else ew.div(high, low), dtype))
    singular = ew.eq(slogdet(detached(value))[0], 0)
    regular = ew.select(reshaped(singular, (*singular.shape, 1, 1)), identity_like(value), value)
    product = ew.mul(*(matrix_norm(wrap(a), p).value for a in (regular, inverted(regular))))
    return wrap(converted(ew.select(reshaped(singular, product.shape), math.inf, product), dtype))


def _points(x1: Tensor, x2: Tensor) -> tuple[Value, Value, DType]:
    a, b = promoted(x1, x2)
    if a.dtype not in dtypes.INEXACT:
        raise TypeError(f"not defined for {a.dtype}; convert the points to a floating dtype")
    wide = dtypes.working(a.dtype)
    return converted(a, wide), converted(b, wide), dtypes.to_real(a.dtype)


@operator(method=True)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    a, b, dtype = _points(input, other)
    return wrap(converted(p_norm(ew.sub(a, b), p, None), dtype))


_BY_PRODUCT = "use_mm_for_euclid_dist"
_COMPUTE_MODES = (f"{_BY_PRODUCT}_if_necessary", _BY_PRODUCT, f"donot_{_BY_PRODUCT}")


def _distances_by_product(a: Value, b: Value) -> Value:
    scale = ew.rescaling(ew.maximum(largest(a, (-2, -1)), largest(b, (-2, -1))))
    a, b = ew.mul(a, scale), ew.mul(b, scale)
    left, right = (reduced(_squares(x), "add", -1, True) for x in (a, b))
    squares = ew.sub(ew.add(left, swapped(right)), ew.mul(matrix_product(a, swapped(b)), 2))
    return ew.div(_power(ew.select(ew.lt(squares, 0), 0, squares), 0.5), scale)


@operator()
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Tensor:
    """The distances [..., m, n] between points [..., m, d] and points [..., n, d].

    They come from differences, of which an eager call holds all m * n * d. With
    `compute_mode="use_mm_for_euclid_dist"` and `p=2` they come from a matrix product, which is
    faster for a large d, and loses half the digits of a short distance.

    >>> ol.cdist(ol.tensor([[0.0, 0.0], [3.0, 4.0]]), ol.zeros((1, 2))).tolist()
    [[0.0], [5.0]]
    """
    a, b, dtype = _points(x1, x2)
    if min(len(a.shape), len(b.shape)) < 2 or not agree(a.shape[-1], b.shape[-1]):
        raise ValueError("expected two matrices of points with equally many columns")
    if compute_mode not in _COMPUTE_MODES:
        raise ValueError(f"compute_mode must be one of {_COMPUTE_MODES}, not {compute_mode!r}")
    if p < 0:
        raise ValueError(f"p must not be negative, but is {p}")
    if p == 2 and compute_mode == _BY_PRODUCT and a.dtype not in dtypes.COMPLEX:
        return wrap(converted(_distances_by_product(a, b), dtype))
    # Points have few coordinates, so it is the n points that go along the fastest axis.
    a, b = reshaped(a, (*a.shape, 1)), copy(swapped(b))
    b = reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    gaps = ew.sub(a, b)
    out = p_norm(gaps, p, -2)
    if p == 0:  # unlike a norm, PyTorch's distance does not count a NaN as one more non-zero
        out = ew.select(reduced(ew.ne(gaps, gaps), "max", -2), math.nan, out)
    return wrap(converted(out, dtype))
