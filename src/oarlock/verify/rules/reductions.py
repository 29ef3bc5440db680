"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import Draw, ascending
from oarlock.verify.rules import differences
from oarlock.verify.rules.elementwise import only, spellings
from oarlock.verify.rules.promotion import inexact, kind


def _other_axes(draw: Draw) -> Any:
    """Axes of `x` that differ from each other, and from those that are given as numbers."""
    rank, given = max(draw.a.x.ndim, 1), draw.a.axis
    listed = given if isinstance(given, list | tuple) else []
    taken = {each % rank for each in listed if isinstance(each, int)}
    free = [each for each in range(rank) if each not in taken][::-1]
    return np.resize(np.roll(free, -draw.position), draw.shape)


_AXIS: dict[str, Any] = {"static": ("axis",), "inputs": {"axis": _other_axes}}


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    """The axes that Paddle reduces: all, if none is named. A 0-d tensor counts as a vector."""
    rank = max(x.ndim, 1)
    named = [] if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    axes = [only(each) for each in named] or list(range(rank))
    require(all(-rank <= each < rank for each in axes), f"no axis {axis} in rank {x.ndim}")
    return tuple(each % rank for each in axes)


def reduced(function: Any, x: Any, axis: Any, keepdim: bool, **options: Any) -> Any:
    """A reduction that takes several axes."""
    keepdim = bool(keepdim and x.ndim)
    return function(x if x.ndim else x[None], dim=axes_of(x, axis), keepdim=keepdim, **options)


def merged(x: Any, axis: Any, keepdim: bool) -> tuple[Any, list[int]]:
    """`x` with the axes to reduce made one last axis, and the shape of the reduction's result."""
    axes, sizes = sorted(axes_of(x, axis)), x.shape
    if not x.ndim:
        return x[None], []
    kept = [each for each in range(x.ndim) if each not in axes]
    length = math.prod([sizes[each] for each in axes])  # Dynamo cannot trace it on a generator
    rows = x.permute(*kept, *axes).reshape(*[sizes[each] for each in kept], length)
    ones = [1 if each in axes else size for each, size in enumerate(sizes)]
    return rows, ones if keepdim else list(rows.shape[:-1])


def _plain(name: str, prepare: Callable[[Any], Any]) -> Callable[..., Any]:
    def function(xp: Any, x: Any, axis: Any = None, keepdim: bool = False) -> Any:
        return reduced(getattr(xp, name), prepare(x), axis, keepdim)

    return function


for _names, _name, _prepare in [
    ("max amax", "amax", lambda x: x),
    ("min amin", "amin", lambda x: x),
    ("all", "all", lambda x: x != 0 if kind(x) else x),
    ("any", "any", lambda x: x != 0 if kind(x) else x),
    ("logsumexp", "logsumexp", inexact),
]:
    rule(spellings(_names, in_place=False), **_AXIS)(_plain(_name, _prepare))
rule("nanmean Tensor.nanmean", branches=[math.nan], **_AXIS)(_plain("nanmean", inexact))


def _summands(xp: Any, x: Any, dtype: Any) -> Any:
    return x.to(dtype_of(xp, dtype, x.dtype if kind(x) > 1 else "int64"))


@rule("sum Tensor.sum", **_AXIS)
def sum_(xp: Any, x: Any, axis: Any = None, dtype: Any = None, keepdim: Any = False) -> Any:
    if isinstance(dtype, bool):  # PyTorch's order, which Paddle takes too
        dtype, keepdim = keepdim or None, dtype
    x = _summands(xp, x, dtype)
    return reduced(xp.sum, x, axis, keepdim).to(x.dtype)


@rule("nansum Tensor.nansum", branches=[math.nan], **_AXIS)
def nansum(xp: Any, x: Any, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Any:
    if kind(x) < 2 or kind(_summands(xp, x, dtype)) < 2:
        return sum_(xp, xp.where(xp.isnan(x), 0, x), axis, dtype, keepdim)
    return reduced(xp.nansum, _summands(xp, x, dtype), axis, keepdim)


@rule("mean Tensor.mean", **_AXIS)
def mean(xp: Any, x: Any, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    x = x.to(dtype_of(xp, dtype, x.dtype))
    return reduced(xp.mean, x if kind(x) > 1 else x.double(), axis, keepdim).to(x.dtype)


@rule("prod Tensor.prod", **_AXIS)
def prod(xp: Any, x: Any, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    rows, shape = merged(x.to(dtype_of(xp, dtype, x.dtype)), axis, keepdim)
    return xp.prod(rows, dim=-1).to(rows.dtype).reshape(shape)


@rule("count_nonzero Tensor.count_nonzero", branches=[0])
def count_nonzero(xp: Any, x: Any, axis: Any = None, keepdim: bool = False) -> Any:
    rows, shape = merged(x, axis, keepdim)
    return xp.count_nonzero(rows, dim=-1).reshape(shape)


@rule("reduce_as Tensor.reduce_as", constant=("target",))
def reduce_as(xp: Any, x: Any, target: Any) -> Any:
    require(xp.broadcast_shapes(x.shape, target.shape) == x.shape, "target must broadcast to x")
    sizes = [1] * (x.ndim - target.ndim) + list(target.shape)
    axes = [axis for axis, size in enumerate(sizes) if size == 1]
    return (sum_(xp, x, axes) if axes else _summands(xp, x, None).clone()).reshape(target.shape)


@rule("trace Tensor.trace")
def trace(xp: Any, x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return x.diagonal(offset, axis1, axis2).sum(-1).to(x.dtype)


def _scanned(function: Any, x: Any, axis: Any) -> Any:
    """A scan along an axis, or else of the flattened tensor."""
    if axis is None:
        return function(x.reshape(x.numel()), 0)
    return function(x, axis) if x.ndim else function(x[None], axis)[0]


@rule(spellings("cumsum"), **_AXIS)
def cumsum(xp: Any, x: Any, axis: Any = None, dtype: Any = None) -> Any:
    x = _summands(xp, x, dtype)
    return _scanned(xp.cumsum, x, None if axis is None else int(only(axis))).to(x.dtype)


@rule(spellings("cumprod"))
def cumprod(xp: Any, x: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    x = x.to(dtype_of(xp, dtype, x.dtype))
    return _scanned(xp.cumprod, x, dim).to(x.dtype)


@rule("logcumsumexp Tensor.logcumsumexp")
def logcumsumexp(xp: Any, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    # Rounding last leaves the float64 run, which arbitrates, in float64.
    dtype = dtype_of(xp, dtype, x.dtype)
    return _scanned(xp.logcumsumexp, x.to(xp.promote_types(x.dtype, dtype)), axis).to(dtype)


def _running(name: str) -> Callable[..., Any]:
    def function(xp: Any, x: Any, axis: int | None = None, dtype: Any = "int64") -> Any:
        values, indices = getattr(xp, name)(x.flatten() if axis is None else x, axis or 0)
        return values, indices.to(dtype_of(xp, dtype))

    return function


for _name in ("cummax", "cummin"):
    rule(spellings(_name, in_place=False))(_running(_name))


@rule("diff Tensor.diff")
def diff(
    xp: Any, x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    require(n >= 1, "n must be positive")
    return xp.diff(x, n=n, dim=axis, prepend=prepend, append=append)


def _integral(name: str) -> Callable[..., Any]:
    def function(xp: Any, y: Any, x: Any = None, dx: Any = None, axis: int = -1) -> Any:
        require(x is None or dx is None, "give x or dx, not both")
        if x is not None:
            along = x.shape[axis] if x.ndim == y.ndim else x.numel()
            require(along == y.shape[axis] or x.ndim not in (1, y.ndim), "a sample has one point")
            return getattr(xp, name)(y, x, dim=axis)
        step = 1.0 if dx is None else dx.to(y.dtype) if xp.is_tensor(dx) else dx
        return getattr(xp, name)(y, dim=axis) * step

    return function


_SAMPLES: dict[str, Any] = {
    "inputs": {"x": ascending},
    "constant": ("dx",),
    "known": differences.END_POINT,
}
for _name in ("trapezoid", "cumulative_trapezoid"):
    rule(spellings(_name, in_place=False), **_SAMPLES)(_integral(_name))
