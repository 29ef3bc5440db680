"""Moments, order statistics and histograms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, ascending, between, distinct, finite, positive
from oarlock.verify.rules.elementwise import only, spellings
from oarlock.verify.rules.promotion import inexact, kind
from oarlock.verify.rules.reductions import merged, reduced


def _spread(name: str) -> Callable[..., Any]:
    def function(
        xp: Any,
        x: Any,
        axis: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
    ) -> Any:
        correction = correction if unbiased is None else int(unbiased)
        return reduced(getattr(xp, name), x, axis, keepdim, correction=correction)

    return function


def untied(draw: Draw) -> Any:
    """Which of several equal elements an order statistic picks is not defined."""
    if draw.edge == "at_branches" and draw.values.dtype.kind == "f":
        is_odd = sum(np.indices(draw.shape, sparse=True)) % 2 == 1  # a row of NaN has no index
        return np.where(np.isnan(draw.values) & is_odd, np.nan, distinct(draw).reshape(draw.shape))
    return draw.values if draw.edge == "nan" else distinct(draw)


def _middle(prefix: str) -> Callable[..., Any]:
    def function(
        xp: Any, x: Any, axis: Any = None, keepdim: bool = False, mode: str = "avg"
    ) -> Any:
        require(mode in ("avg", "min"), f"unknown mode {mode}")
        require(axis not in ([], ()), "the list of axes is empty")
        rows, shape = merged(x, axis, keepdim)
        require(rows.shape[-1], "there is no median of nothing")
        if mode == "min":
            values, indices = getattr(xp, f"{prefix}median")(rows, -1)
            both = values.reshape(shape), indices.reshape(shape)
            return both if isinstance(axis, int) else both[0]
        wide = rows if x.dtype == xp.float64 else rows.float()
        middle = _quantiles(xp, prefix, wide, [0.5], "midpoint").reshape(shape)
        return middle.to(x.dtype) if prefix else middle

    return function


def _quantiles(xp: Any, prefix: str, rows: Any, levels: Any, interpolation: str) -> Any:
    if rows.shape[-1] and not rows.numel():  # no rows, which PyTorch refuses
        return xp.stack([rows[..., 0]] * len(levels))
    q = xp.tensor(levels, dtype=rows.dtype)
    return getattr(xp, f"{prefix}quantile")(rows, q, -1, interpolation=interpolation)


def _quantile(prefix: str) -> Callable[..., Any]:
    def function(
        xp: Any,
        x: Any,
        q: Any,
        axis: Any = None,
        keepdim: bool = False,
        interpolation: str = "linear",
    ) -> Any:
        levels = list(q) if isinstance(q, list | tuple) else [q]
        require(levels and all(0 <= level <= 1 for level in levels), "q must be within [0, 1]")
        rows, shape = merged(x, axis, keepdim)
        result = _quantiles(xp, prefix, rows, levels, interpolation)
        return result.reshape([len(levels), *shape] if len(levels) > 1 else shape)

    return function


for _name in ("var", "std"):
    rule(spellings(_name, in_place=False))(_spread(_name))
for _prefix, _skipped in (("", []), ("nan", [math.nan])):
    rule(spellings(f"{_prefix}median", in_place=False), inputs={"x": untied}, branches=_skipped)(
        _middle(_prefix)
    )
    rule(
        spellings(f"{_prefix}quantile", in_place=False),
        inputs={"x": untied, "q": between(0, 1)},
        static=("q",),
        branches=_skipped,
    )(_quantile(_prefix))


@rule(
    "linalg.cov Tensor.cov",
    inputs={"fweights": lambda d: positive(d) // 1 + 1, "aweights": positive},
    constant=("fweights", "aweights"),
)
def cov(
    xp: Any,
    x: Any,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    return xp.cov(
        x.mT if not rowvar and x.ndim == 2 and x.shape[0] != 1 else x,
        correction=int(ddof),
        fweights=None if fweights is None else fweights.long(),
        aweights=None if aweights is None else aweights.to(x.real.dtype),
    )


@rule("linalg.corrcoef Tensor.corrcoef")
def corrcoef(xp: Any, x: Any, rowvar: bool = True) -> Any:
    return xp.corrcoef(x.mT if not rowvar and x.ndim == 2 and x.shape[0] != 1 else x)


@rule("bincount Tensor.bincount", inputs={"x": between(0, 9)}, static=("minlength",), grad=False)
def bincount(xp: Any, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if weights is None:
        return xp.bincount(x, minlength=only(minlength))
    require(weights.shape == x.shape, "there must be a weight for each element")
    weights = weights if weights.dtype == xp.float32 else weights.double()
    return xp.bincount(x, weights, minlength=only(minlength)).to(weights.dtype)


def _edges(xp: Any, x: Any, bins: int, low: Any, high: Any) -> Any:
    steps = xp.arange(bins + 1, dtype=xp.float64) / bins
    return (low * (1 - steps) + high * steps).to(x.dtype)


def _bin_edges(xp: Any, x: Any, bins: int, low: Any, high: Any) -> Any:
    require(low <= high, "min must not exceed max")
    if low == high == 0 and x.numel():
        low, high = x.amin(), x.amax()
    margin = (low == high) * 0.5
    return _edges(xp, x, bins, low - margin, high + margin)


def _counts(xp: Any, points: Any, edges: list[Any], weights: Any, density: bool) -> Any:
    """The histogram of a matrix of points. Only the last bin of an axis holds its upper edge."""
    counts = xp.ones_like(points[:, 0]) if weights is None else weights.flatten().to(points.dtype)
    volumes = xp.ones((), dtype=points.dtype)
    cells, total = xp.zeros(points.shape[0], dtype=xp.int64), 1
    for column, marks in zip(points.unbind(1), edges, strict=True):
        bins = marks.shape[0] - 1
        place = xp.searchsorted(marks, column.contiguous(), right=True) - 1
        counts = counts * ((marks[0] <= column) & (column <= marks[-1]))
        cells, total = cells * bins + xp.clamp(place, 0, bins - 1), total * bins
        volumes = volumes[..., None] * xp.diff(marks)
    result = xp.zeros(total, dtype=counts.dtype).index_add(0, cells, counts).reshape(volumes.shape)
    return result / result.sum() / volumes if density else result


@rule("histogram_bin_edges Tensor.histogram_bin_edges", inputs={"x": finite}, grad=False)
def histogram_bin_edges(xp: Any, x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    return _bin_edges(xp, inexact(x), bins, min, max).float()


@rule("histogram Tensor.histogram", inputs={"x": finite, "weight": positive}, grad=False)
def histogram(
    xp: Any,
    x: Any,
    bins: int = 100,
    min: Any = 0,
    max: Any = 0,
    weight: Any = None,
    density: bool = False,
) -> Any:
    points = (x if kind(x) > 1 else x.double()).reshape(x.numel(), 1)
    counts = _counts(xp, points, [_bin_edges(xp, points, bins, min, max)], weight, density)
    return counts.float() if density or weight is not None else counts.long()


def _within_ranges(draw: Draw) -> Any:
    ranges = draw.a.ranges
    return finite(draw) if ranges is None else between(min(ranges), min(ranges[1::2]))(draw)


@rule(
    "histogramdd Tensor.histogramdd",
    inputs={"x": _within_ranges, "bins": ascending, "weights": positive},
    grad=False,
)
def histogramdd(
    xp: Any, x: Any, bins: Any = 10, ranges: Any = None, density: bool = False, weights: Any = None
) -> Any:
    require(x.ndim > 1, "x must hold points along its last axis")
    require(weights is None or weights.shape == x.shape[:-1], "each point must have a weight")
    points = x.flatten(0, -2)
    edges = [bins] * x.shape[-1] if isinstance(bins, int) else list(bins)
    for axis, count in enumerate(edges):
        if isinstance(count, int):
            column = points[:, axis]
            span = ranges[2 * axis : 2 * axis + 2] if ranges else (column.amin(), column.amax())
            edges[axis] = _edges(xp, x, count, *span)
    return _counts(xp, points, edges, weights, density), edges
