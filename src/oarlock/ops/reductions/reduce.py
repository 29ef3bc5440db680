"""Operators that combine the elements along axes."""

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, at_least, normalize_axes, numel
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.scaling import real_parts, sum_of_squares
from oarlock.ops.shape.manipulation import Axes, tensor_of, torch_axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.movement import copy, reshaped
from oarlock.primitives.reductions import kept_shape, reduce
from oarlock.primitives.squares import known_within
from oarlock.tensor import Tensor, wrap

__all__ = [
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "std",
    "std_mean",
    "sum",
    "var",
    "var_mean",
]


def reduced(x: Value, op: str, axis: Axes | None, keepdims: bool = False) -> Value:
    """`reduce` with a user's `axis` and `keepdims`. The result is fresh."""
    axes = tuple(sorted(normalize_axes(axis, len(x.shape))))
    out = reduce(x, op=op, axes=axes) if axes else copy(x)
    return reshaped(out, kept_shape(x.shape, axes)) if keepdims else out


def accumulated(x: Value, dtype: DType | None) -> Value:
    """`x` in the dtype of its sum or product: the one asked for, or with small integers widened."""
    return converted(x, dtypes.widened(x.dtype) if dtype is None else dtypes.as_dtype(dtype))


def torch_accumulated(x: Value, dtype: DType | None) -> Value:
    """The same for an operator that only PyTorch has, where unsigned integers become int64 too."""
    return accumulated(x, dtypes.int64 if dtype is None and x.dtype in dtypes.UNSIGNED else dtype)


def require_elements(shape: Shape, axis: Axes | None) -> None:
    if not builtins.all(at_least(shape[i], 1) for i in normalize_axes(axis, len(shape))):
        raise ValueError("an axis of size 0 has no element to choose")


def truth(x: Value) -> Value:
    return converted(x, dtypes.bool_)


def _count(x: Value, axis: Axes | None) -> Any:
    return numel(x.shape[i] for i in normalize_axes(axis, len(x.shape)))


@operator(method=True)
def sum(
    x: Tensor, /, axis: Axes | None = None, keepdims: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum. Small integers widen to 64 bits, and half types accumulate in float32."""
    return wrap(reduced(accumulated(value_of(x), dtype), "add", axis, keepdims))


@operator(method=True)
def prod(
    x: Tensor, /, axis: Axes | None = None, keepdims: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product. Its derivatives are exact at zeros."""
    return wrap(reduced(accumulated(value_of(x), dtype), "mul", axis, keepdims))


def _torch_reduced_axes(x: Tensor, dim: Axes | None) -> tuple[int, ...]:
    """The axes of one of PyTorch's reductions, to which none at all means all."""
    return torch_axes(None if dim in ((), []) else dim, tensor_of(x).ndim)


def _without_nan(x: Value) -> Value:
    return ew.select(ew.eq(x, x), x, 0) if x.dtype in dtypes.INEXACT else x


@operator(method=True)
def nansum(
    x: Tensor, /, dim: Axes | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum of the elements that are not NaN."""
    value = torch_accumulated(_without_nan(value_of(x)), dtype)
    return wrap(reduced(value, "add", _torch_reduced_axes(x, dim), keepdim))


def _averaged(x: Tensor, dtype: DType | None) -> tuple[Value, DType]:
    """`x` in the dtype that its average is computed in, and the dtype of the result."""
    value = value_of(x)
    dtype = dtypes.to_inexact(value.dtype) if dtype is None else dtypes.as_dtype(dtype)
    if dtype not in dtypes.INEXACT:
        raise TypeError(f"an average is floating or complex, not {dtype}")
    if value.dtype in dtypes.INTEGER and dtype in dtypes.FLOATING:
        return converted(value, dtypes.float64), dtype  # float32 would merge neighbouring integers
    return converted(value, dtypes.working(dtype)), dtype


def _mean(x: Value, axis: Axes | None, keepdims: bool) -> Value:
    return ew.div(reduced(x, "add", axis, keepdims), _count(x, axis))


@operator(method=True)
def mean(
    x: Tensor, /, axis: Axes | None = None, keepdims: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The arithmetic mean, which is NaN for no elements."""
    value, dtype = _averaged(x, dtype)
    return wrap(converted(_mean(value, axis, keepdims), dtype))


@operator(method=True)
def nanmean(
    x: Tensor, /, dim: Axes | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean of the elements that are not NaN."""
    value, dtype = _averaged(x, dtype)
    dim = _torch_reduced_axes(x, dim)
    count = reduced(converted(ew.eq(value, value), dtypes.int64), "add", dim, keepdim)
    total = reduced(_without_nan(value), "add", dim, keepdim)
    return wrap(converted(ew.div(total, converted(count, total.dtype)), dtype))


_WHICH_CORRECTION = (
    "PyTorch divides by n - 1 here and the Array API by n; write correction=1 or correction=0"
)


def _axes_and_correction(
    dim: Axes | bool | None, unbiased: bool | None, correction: float | None
) -> tuple[Axes | None, float | None]:
    """PyTorch's arguments, where a flag in the place of the axes is `unbiased`."""
    if isinstance(dim, bool):
        if unbiased is not None:
            raise TypeError("unbiased is given twice")
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError("give correction or unbiased, not both")
    return dim, correction if unbiased is None else int(unbiased)


def _centred(x: Value, axis: Axes | None) -> Value:
    """`x` less its mean, which may be finite where its sum is not."""
    mean, shrink = _mean(x, axis, True), 2.0**-32
    if not known_within(ew.abs_(detached(mean)), 0, math.inf):
        shrunk = ew.div(_mean(ew.mul(x, shrink), axis, True), shrink)
        mean = ew.select(ew.lt(ew.abs_(mean), math.inf), mean, shrunk)
    return ew.sub(x, mean)


def _spread(
    x: Tensor,
    axis: Axes | None,
    correction: float,
    keepdims: bool,
    *,
    root: bool,
    no_freedom: float = math.nan,
) -> Tensor:
    """`no_freedom`, NaN or 0, is the divisor where n - `correction` is not positive."""
    value, dtype = _averaged(x, None)
    offsets = [_centred(part, axis) for part in real_parts(value)]
    freedom = _count(value, axis) - correction
    out = sum_of_squares(*offsets, axis=axis, keepdims=keepdims, divisor=freedom, root=root)
    if math.isnan(no_freedom):
        is_free = ew.lt(0, number(freedom, out.dtype))
        out = ew.mul(out, ew.select(is_free, number(1, out.dtype), no_freedom))
    return wrap(converted(out, dtypes.to_real(dtype)))


def _spread_operators(name: str, doc: str, *, root: bool) -> Callable[..., Tensor]:
    """Register a function, and a method that differs from it by having no default correction."""

    def function(
        x: Tensor,
        /,
        dim: Axes | bool | None = None,
        unbiased: bool | None = None,
        keepdims: bool = False,
        *,
        axis: Axes | None = None,
        correction: float | None = None,
    ) -> Tensor:
        dim, correction = _axes_and_correction(dim, unbiased, correction)
        if dim is not None:
            if axis is not None:
                raise TypeError("dim and axis name one argument twice")
            if correction is None:
                raise TypeError(_WHICH_CORRECTION)
            axis = _torch_reduced_axes(x, dim)
        return _spread(x, axis, 0 if correction is None else correction, keepdims, root=root)

    def method(
        x: Tensor,
        /,
        dim: Axes | bool | None = None,
        unbiased: bool | None = None,
        keepdims: bool = False,
        *,
        axis: Axes | None = None,
        correction: float | None = None,
    ) -> Tensor:
        dim, correction = _axes_and_correction(dim, unbiased, correction)
        if correction is None:
            raise TypeError(_WHICH_CORRECTION)
        return function(x, dim, None, keepdims, axis=axis, correction=correction)

    function.__name__ = function.__qualname__ = method.__name__ = method.__qualname__ = name
    function.__doc__ = f"{doc} With `axis=` or no axis, `correction` defaults to 0."
    method.__doc__ = f"{doc} `correction` must be given."
    operator(f"Tensor.{name}", method=True)(method)
    return operator()(function)


var = _spread_operators("var", "The variance, with the divisor n - `correction`.", root=False)
std = _spread_operators("std", "The square root of `var`.", root=True)


def _spread_and_mean(name: str, *, root: bool) -> Callable[..., tuple[Tensor, Tensor]]:
    def function(
        x: Tensor,
        /,
        dim: Axes | bool | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        dim, correction = _axes_and_correction(dim, unbiased, correction)
        axes, correction = _torch_reduced_axes(x, dim), 1 if correction is None else correction
        spread = _spread(x, axes, correction, keepdim, root=root, no_freedom=0)
        return spread, mean(x, axes, keepdim)

    function.__name__ = function.__qualname__ = f"{name}_mean"
    function.__doc__ = f"`{name}` and `mean`. As in PyTorch, `correction` defaults to 1."
    return operator()(function)


var_mean = _spread_and_mean("var", root=False)
std_mean = _spread_and_mean("std", root=True)


def _extreme(x: Tensor, op: str, axis: Axes | None, keepdims: bool, dim: Any = None) -> Tensor:
    if isinstance(dim, Tensor):
        raise TypeError(f"to compare two tensors, write ol.{op}imum(x, y)")
    if dim is not None:
        raise TypeError(
            f"in PyTorch this returns values and indices; write {op}(axis={dim}) for the values "
            f"and arg{op}(axis={dim}) for the indices"
        )
    value = value_of(x)
    require_elements(value.shape, axis)
    return wrap(reduced(value, op, axis, keepdims))


@operator(method=True)
def max(
    x: Tensor, /, dim: None = None, keepdims: bool = False, *, axis: Axes | None = None
) -> Tensor:
    """The largest values along `axis=`; PyTorch's `dim` is refused. Ties share the gradient."""
    return _extreme(x, "max", axis, keepdims, dim)


@operator(method=True)
def min(
    x: Tensor, /, dim: None = None, keepdims: bool = False, *, axis: Axes | None = None
) -> Tensor:
    """The smallest values along `axis=`; PyTorch's `dim` is refused. Ties share the gradient."""
    return _extreme(x, "min", axis, keepdims, dim)


@operator(method=True)
def amax(x: Tensor, /, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The largest values along the given axes, or along all if none are given."""
    return _extreme(x, "max", _torch_reduced_axes(x, dim), keepdim)


@operator(method=True)
def amin(x: Tensor, /, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The smallest values along the given axes, or along all if none are given."""
    return _extreme(x, "min", _torch_reduced_axes(x, dim), keepdim)


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@operator(method=True)
def aminmax(x: Tensor, /, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """The smallest and the largest values along an axis, or of all."""
    return MinAndMax(
        *[_extreme(x, op, _torch_reduced_axes(x, dim), keepdim) for op in ("min", "max")]
    )


@operator(method=True)
def all(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return wrap(reduced(truth(value_of(x)), "min", axis, keepdims))


@operator(method=True)
def any(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return wrap(reduced(truth(value_of(x)), "max", axis, keepdims))


@operator(method=True)
def count_nonzero(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are non-zero."""
    return wrap(reduced(converted(truth(value_of(x)), dtypes.int64), "add", axis, keepdims))
