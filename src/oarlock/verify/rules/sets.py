"""Distinct values, membership, and counts of values in bins."""

import math
from typing import Any

import numpy as np

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import Draw, ascending, between, finite, positive
from oarlock.verify.rules.sizes import single


def _repeating(draw: Draw) -> Any:
    """Few enough values that some of them meet."""
    return draw.values if draw.values.dtype.kind in "biu" else np.round(finite(draw) * 2) / 2 + 0.0


def _asked(values: Any, dtype: Any, *extras: tuple[bool, Any]) -> Any:
    chosen = [extra.to(dtype) for is_wanted, extra in extras if is_wanted]
    return (values, *chosen) if chosen else values


@rule("unique Tensor.unique", inputs={"x": _repeating}, grad=False)
def unique(
    xp: Any,
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    dtype: Any = "int64",
    sorted: bool = True,
) -> Any:
    if x.numel() == 0:
        values, first = x.clone(), xp.zeros(0, dtype=xp.int64)
        inverse = counts = first
    else:
        values, inverse, counts = xp.unique(x, True, True, True, axis)
        inverse = inverse.reshape(-1)
        places = xp.arange(inverse.shape[0])
        first = xp.scatter_reduce(counts, 0, inverse, places, "amin", include_self=False)
    extras = (return_index, first), (return_inverse, inverse), (return_counts, counts)
    return _asked(values, dtype_of(xp, dtype), *extras)


@rule("unique_consecutive Tensor.unique_consecutive", inputs={"x": _repeating}, grad=False)
def unique_consecutive(
    xp: Any,
    x: Any,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    dtype: Any = "int64",
) -> Any:
    if x.numel() == 0:
        values = x.reshape(0) if axis is None else x.clone()
        inverse = counts = xp.zeros(0, dtype=xp.int64)
    else:
        values, inverse, counts = xp.unique_consecutive(x, True, True, axis)
    extras = (return_inverse, inverse.reshape(-1)), (return_counts, counts)
    return _asked(values, dtype_of(xp, dtype), *extras)


def _members(name: str) -> Any:
    def constraint(draw: Draw) -> Any:
        if not draw.a.assume_unique:
            return _repeating(draw)
        return draw.rng.permutation(draw.values.size) * (2 if name == "x" else 1)

    return constraint


@rule("isin Tensor.isin", inputs={name: _members(name) for name in ("x", "test_x")}, grad=False)
def isin(xp: Any, x: Any, test_x: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return xp.isin(x, test_x, invert=invert)


@rule("bincount Tensor.bincount", static=("minlength",), inputs={"x": between(0, 9)}, grad=False)
def bincount(xp: Any, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    counts = xp.bincount(x, weights, single(minlength))
    if weights is None:
        return counts
    return counts.to(weights.dtype if weights.is_floating_point() else xp.int64)


def _range(xp: Any, x: Any, low: float, high: float, margin: float) -> tuple[Any, Any]:
    """The limits, or else those of `x`. A range of one point is widened by `margin`."""
    require(low <= high, "max must not be below min")
    if low == high == 0 and x.numel():
        first, last = xp.amin(x).double(), xp.amax(x).double()
    else:
        first, last = (xp.tensor(limit, dtype=xp.float64) for limit in (low, high))
    widening = (first == last).double() * margin
    return first - widening, last + widening


def _edges(xp: Any, first: Any, last: Any, bins: int) -> Any:
    require(bins > 0, "there must be a bin")
    return xp.lerp(first, last, xp.linspace(0, 1, bins + 1, dtype=xp.float64))


@rule("histogram_bin_edges Tensor.histogram_bin_edges", inputs={"x": finite}, grad=False)
def histogram_bin_edges(xp: Any, x: Any, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    return _edges(xp, *_range(xp, x, min, max, 0.5), bins).float()


@rule("histogram Tensor.histogram", inputs={"x": finite, "weight": positive}, grad=False)
def histogram(
    xp: Any,
    x: Any,
    bins: int = 100,
    min: float = 0,
    max: float = 0,
    weight: Any = None,
    density: bool = False,
) -> Any:
    require(bins > 0, "there must be a bin")
    require(weight is None or weight.shape == x.shape, "each element needs one weight")
    first, last = _range(xp, x, 0, 0, 1) if min == max else _range(xp, x, min, max, 1)
    x = x.reshape(-1).double()
    place = xp.clamp(((x - first) * bins / (last - first)).long(), 0, bins - 1)
    inside = ((first <= x) & (x <= last)).double()
    mass = inside if weight is None else inside * weight.reshape(-1)
    counts = xp.index_add(x.new_zeros(bins), 0, place, mass)
    if density and x.numel():
        counts = counts / counts.sum() * bins / (last - first)
    return counts.float() if density or weight is not None else counts.long()


def _samples(draw: Draw) -> Any:
    if draw.a.ranges is None:
        return finite(draw)
    low, high = np.reshape(draw.a.ranges, (-1, 2)).T
    return low + (finite(draw) + 1.8) / 3.6 * (high - low)


@rule(
    "histogramdd Tensor.histogramdd",
    inputs={"x": _samples, "bins": ascending, "weights": positive},
    grad=False,
)
def histogramdd(
    xp: Any, x: Any, bins: Any = 10, ranges: Any = None, density: bool = False, weights: Any = None
) -> Any:
    require(x.ndim >= 2, "x needs an axis of points and one of coordinates")
    require(weights is None or weights.shape == x.shape[:-1], "each point needs one weight")
    columns = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).unbind(1)
    bins = [bins] * len(columns) if isinstance(bins, int) else bins
    require(ranges is None or len(ranges) == 2 * len(columns), "each coordinate needs a range")
    mass = xp.ones_like(columns[0]) if weights is None else weights.reshape(-1)
    cell, volumes, all_edges = xp.zeros_like(mass, dtype=xp.int64), x.new_ones(()), []
    for axis, (column, edges) in enumerate(zip(columns, bins, strict=True)):
        if isinstance(edges, int):
            limits = (0, 0) if ranges is None else ranges[2 * axis : 2 * axis + 2]
            edges = _edges(xp, *_range(xp, column, limits[0], limits[1], 0.5), edges).to(x.dtype)
        mass = mass * ((edges[0] <= column) & (column <= edges[-1]))
        place = xp.searchsorted(edges[1:-1], column.contiguous(), right=True)
        cell, volumes = cell * (edges.shape[0] - 1) + place, volumes[..., None] * xp.diff(edges)
        all_edges.append(edges)
    counts = xp.index_add(x.new_zeros(volumes.numel()), 0, cell, mass).reshape(volumes.shape)
    return counts / counts.sum() / volumes if density else counts, all_edges
