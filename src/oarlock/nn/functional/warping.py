"""Samples images at arbitrary points."""

from collections.abc import Sequence
from itertools import product

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, at_least, numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.nn.functional.formulas import floating
from oarlock.nn.functional.resampling import cubic
from oarlock.nn.functional.sliding import channels_first, channels_last, floating_value
from oarlock.ops.dispatch.operator import operator
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number, positions
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import narrow, reshaped
from oarlock.tensor import Tensor


def _confined(x: Value, length: Value, padding_mode: str, align_corners: bool) -> Value:
    """Coordinates brought back into the image, unless what lies outside is zero."""
    if padding_mode == "zeros":
        return x
    last = ew.sub(length, 1)
    if padding_mode == "reflection":
        edge, span = (0, ew.maximum(last, 1)) if align_corners else (-0.5, length)
        period, x = ew.mul(span, 2), ew.sub(x, edge)
        x = ew.sub(x, ew.mul(ew.floor(ew.div(x, period)), period))
        x = ew.add(ew.select(ew.lt(span, x), ew.sub(period, x), x), edge)
    return ew.select(ew.le(x, 0), 0, ew.select(ew.le(last, x), last, x))


def _taps(
    unit: Value, size: Size, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Value, Value, Value]]:
    """Along one axis: each tap's index, its weight, and whether it lies in the image."""
    length = number(size, unit.dtype)
    x = ew.mul(ew.add(unit, 1), ew.sub(length, int(align_corners)))
    x = ew.div(ew.sub(x, int(not align_corners)), 2)
    if mode == "bicubic":
        around = [ew.add(ew.floor(x), offset) for offset in (-1, 0, 1, 2)]
        places = [_confined(place, length, padding_mode, align_corners) for place in around]
        weights = [cubic(-0.75)(ew.abs_(ew.sub(x, place))) for place in around]
    else:
        x = _confined(x, length, padding_mode, align_corners)
        low = ew.floor(x)
        places, share = [low, ew.add(low, 1)], ew.sub(x, low)
        weights = [ew.sub(1, share), share]
        if mode == "nearest":
            places, weights = [ew.rint(x)], [number(1, x.dtype)]
    inside = [ew.and_(ew.le(0, place), ew.lt(place, length)) for place in places]
    indices = [converted(ew.select(*pair, 0), dtypes.int64) for pair in zip(inside, places)]
    return list(zip(indices, weights, inside))


@operator("nn.functional.grid_sample")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of `input` [N, C, *space] at the points `grid` [N, *result, 2 or 3].

    A point is (x, y) or (x, y, z), the last axis first, and the image spans -1 to 1. `mode` is
    "bilinear", "nearest" or "bicubic"; `padding_mode` is "zeros", "border" or "reflection".
    """
    shape, points = floating_value(input).shape, floating_value(grid).shape
    rank = len(shape) - 2
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"mode is 'bilinear', 'nearest' or 'bicubic', not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode is 'zeros', 'border' or 'reflection', not {padding_mode!r}")
    if rank not in (2, 3) or len(points) != rank + 2:
        raise ValueError("the input and the grid must both have 4 axes, or both 5")
    if not (agree(shape[0], points[0]) and agree(points[-1], rank)):
        raise ValueError(f"the grid must have shape ({shape[0]}, ..., {rank})")
    batch, channels, *space = shape

    def formula(x: Value, grid: Value) -> Value:
        rows = reshaped(channels_last(x, rank), (batch * numel(space), channels))
        axes = [
            _taps(narrow(grid, rank + 1, i, 1), size, mode, padding_mode, bool(align_corners))
            for i, size in zip(reversed(range(rank)), space)
        ]
        terms = []
        for corner in product(*axes):
            row, weight, inside = positions(batch, 0, rank + 2), 1, True
            for size, (index, share, is_inside) in zip(space, corner):
                row = ew.add(ew.mul(row, number(size, dtypes.int64)), index)
                weight, inside = ew.mul(share, weight), ew.and_(is_inside, inside)
            values = gather(rows, reshaped(row, points[:-1]), axis=0)
            terms.append(ew.mul(ew.select(inside, values, 0), weight))
        return channels_first(ew.add_all(*terms), input).value

    return floating(formula, input, grid)


@operator("nn.functional.affine_grid")
def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool | None = None) -> Tensor:
    """The grid by which `grid_sample` applies the maps `theta`, [N, 2, 3] or [N, 3, 4].

    `size` is the shape of that result, [N, C, *space].
    """
    rank, corners = len(size) - 2, int(bool(align_corners))
    if rank not in (2, 3) or not all(at_least(n, 0) for n in size):
        raise ValueError(f"size is 4 or 5 sizes, not {size}")
    if not shapes_agree(floating_value(theta).shape, shape := (size[0], rank, rank + 1)):
        raise ValueError(f"theta must have shape {shape}")

    def formula(maps: Value) -> Value:
        *columns, points = (
            reshaped(narrow(maps, 2, i, 1), (size[0], *[1] * rank, rank)) for i in range(rank + 1)
        )
        for axis, column in zip(range(rank, 0, -1), columns):
            n = size[axis + 1]
            doubled = ew.sub(ew.mul(positions(n, axis, rank + 2), 2), number(n - 1, dtypes.int64))
            span = ew.maximum(number(n - corners, maps.dtype), 1)
            points = ew.add(points, ew.mul(column, ew.div(converted(doubled, maps.dtype), span)))
        return points

    return floating(formula, theta)
