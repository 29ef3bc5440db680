"""Operators of `vision.ops` on boxes and on the regions of an image."""

import math
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, between, positive
from oarlock.verify.rules.nn_arguments import first_maximum, per_axis, space_of
from oarlock.verify.rules.nn_convolutions import convolution


def boxes_within(draw: Draw, width: float, height: float) -> Any:
    """Rows of left, top, right and bottom, within an image."""
    corners = np.sort(draw.rng.random((*draw.shape[:-1], 2, 2)), -2)
    return (corners * [width, height]).reshape(draw.shape)


def _regions(draw: Draw) -> Any:
    return boxes_within(draw, *(n / draw.a.spatial_scale for n in draw.a.x.shape[:1:-1]))


def _counts(boxes: str) -> Any:
    """How many of the boxes each image has."""

    def constraint(draw: Draw) -> Any:
        images = draw.values.size
        return draw.rng.multinomial(len(getattr(draw.a, boxes)), [1 / images] * images)

    return constraint


def _owners(xp: Any, boxes: Any, counts: Any) -> Any:
    """The image of each box."""
    require(boxes.ndim == 2 and boxes.shape[1] == 4, "a box is a row of 4")
    return (xp.arange(boxes.shape[0])[:, None] >= counts.cumsum(0)).sum(1)


def _bin_weights(xp: Any, start: Any, extent: Any, bins: int, size: int, ratio: int) -> Any:
    """[box, bin, pixel]: each pixel's share in the mean of a bin's samples, along one axis."""
    step = (extent / bins)[:, None, None]
    count = xp.full_like(step, ratio) if ratio > 0 else step.ceil().clamp(min=1)
    samples = xp.arange(ratio if ratio > 0 else size // bins + 2)  # no box exceeds the image
    places = start[:, None, None] + step * (xp.arange(bins)[:, None] + (samples + 0.5) / count)
    counted = (samples < count) & (places >= -1) & (places <= size)
    nearness = 1 - (places.clamp(0, size - 1).unsqueeze(-1) - xp.arange(size)).abs()
    return (nearness.clamp(min=0) * counted.unsqueeze(-1)).sum(2) / count


_REGIONS: dict[str, Any] = {
    "inputs": {"boxes": _regions, "boxes_num": _counts("boxes")},
    "constant": ("boxes",),
}


@rule("vision.ops.roi_align", **_REGIONS)
def roi_align(
    xp: Any,
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Any:
    owners, corners = _owners(xp, boxes, boxes_num), boxes * spatial_scale - 0.5 * aligned
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if aligned else extents.clamp(min=1)
    rows, columns = (
        _bin_weights(xp, corners[:, i], extents[:, i], bins, size, sampling_ratio).unsqueeze(1)
        for i, bins, size in zip((1, 0), per_axis(output_size, 2), space_of(x, 2))
    )
    return rows @ x[owners] @ columns.mT


def _in_bins(xp: Any, start: Any, extent: Any, bins: int, size: int) -> Any:
    """[box, bin, pixel]: whether a pixel touches a bin, along one axis."""
    edges = start[:, None, None] + (extent / bins)[:, None, None] * xp.arange(bins + 1)[:, None]
    return (edges[:, :-1].floor() <= xp.arange(size)) & (xp.arange(size) < edges[:, 1:].ceil())


@rule("vision.ops.roi_pool", **_REGIONS)
def roi_pool(
    xp: Any, x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0
) -> Any:
    y, corners = x[_owners(xp, boxes, boxes_num)], (boxes * spatial_scale + 0.5).floor()
    extents = (corners[:, 2:] - corners[:, :2] + 1).clamp(min=1)
    for i, bins, size in zip((0, 1), per_axis(output_size, 2)[::-1], space_of(x, 2)[::-1]):
        inside = _in_bins(xp, corners[:, i], extents[:, i], bins, size)[:, None, None]
        y = first_maximum(xp.where(inside, y.unsqueeze(3), -math.inf), 4).mT
    return xp.where(y == -math.inf, 0, y)


@rule("vision.ops.psroi_pool", **_REGIONS)
def psroi_pool(
    xp: Any, x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0
) -> Any:
    (height, width), corners = per_axis(output_size, 2), (boxes + 0.5).floor() * spatial_scale
    extents = (corners[:, 2:] - corners[:, :2] + spatial_scale).clamp(min=0.1)
    rows, columns = (
        _in_bins(xp, corners[:, i], extents[:, i], bins, size).to(x.dtype)
        for i, bins, size in zip((1, 0), (height, width), space_of(x, 2))
    )
    rows, columns = (t / t.sum(2, keepdim=True).clamp(min=1) for t in (rows, columns))
    maps = x.unflatten(1, (x.shape[1] // (height * width), height, width))
    return xp.einsum("bcijhw,bih,bjw->bcij", maps[_owners(xp, boxes, boxes_num)], rows, columns)


@rule("vision.ops.deform_conv2d", inputs={"mask": between(0, 1)})
def deform_conv2d(
    xp: Any,
    x: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Any = None,
) -> Any:
    space, kernel, sizes = (space_of(t, 2) for t in (x, weight, offset))
    (batch, channels), taps = x.shape[:2], math.prod(kernel)
    sets = batch * deformable_groups
    require(offset.shape[:2] == (batch, 2 * deformable_groups * taps), "an offset for each tap")
    shifts, units = offset.reshape(sets, *kernel, 2, *sizes), []
    geometry = (per_axis(given, 2) for given in (stride, padding, dilation))
    for i, (n, k, m, s, p, d) in enumerate(zip(space, kernel, sizes, *geometry)):
        require(m == (n + 2 * p - d * (k - 1) - 1) // s + 1, "an offset for each window")
        tap, window = (
            xp.arange(k).reshape(k, *[1] * (3 - i)),
            xp.arange(m).reshape(m, *[1] * (1 - i)),
        )
        places = shifts[:, :, :, i] + (tap * d + window * s - p)
        units.append(((2 * places + 1) / n - 1).reshape(sets, taps, math.prod(sizes)))
    images = x.reshape(sets, channels // deformable_groups, *space)
    columns = xp.nn.functional.grid_sample(images, xp.stack(units[::-1], -1), align_corners=False)
    if mask is not None:
        columns = columns * mask.reshape(sets, 1, taps, math.prod(sizes))
    columns = columns.reshape(batch, channels * taps, *sizes)
    filters = weight.flatten(1)[..., None, None]
    return convolution(2, xp, columns, filters, bias, groups=groups)


@rule(
    "vision.ops.distribute_fpn_proposals",
    inputs={"fpn_rois": lambda d: boxes_within(d, 1000, 1000), "rois_num": _counts("fpn_rois")},
    grad=False,
)
def distribute_fpn_proposals(
    xp: Any,
    fpn_rois: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Any = None,
) -> Any:
    require(0 < min_level < max_level and rois_num is not None, "give levels and rois_num")
    owned = _owners(xp, fpn_rois, rois_num) == xp.arange(rois_num.shape[0])[:, None]
    scales = (fpn_rois[:, 2:] - fpn_rois[:, :2] + int(pixel_offset)).prod(1).sqrt()
    levels = (
        (xp.log2(scales / refer_scale + 1e-6) + refer_level).floor().clamp(min_level, max_level)
    )
    members = [levels == level for level in range(min_level, max_level + 1)]
    return [
        [fpn_rois[chosen] for chosen in members],
        xp.argsort(xp.argsort(levels, stable=True)).int()[:, None],
        [(owned & chosen).sum(1).int() for chosen in members],
    ]


def _centres_and_sizes(boxes: Any, normalized: bool) -> Any:
    sizes = boxes[..., 2:] - boxes[..., :2] + int(not normalized)
    return boxes[..., :2] + sizes / 2, sizes


@rule(
    "vision.ops.box_coder",
    inputs={
        "prior_box": lambda d: boxes_within(d, 1, 1),
        "prior_box_var": positive,
        "target_box": lambda d: boxes_within(d, 1, 1),
    },
    grad=False,
)
def box_coder(
    xp: Any,
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Any:
    spread = xp.as_tensor([1.0] * 4 if prior_box_var is None else prior_box_var).to(prior_box.dtype)
    if code_type == "encode_center_size":
        centres, sizes = _centres_and_sizes(prior_box, box_normalized)
        targets = target_box[:, None]
        moves = ((targets[..., :2] + targets[..., 2:]) / 2 - centres) / sizes
        growth = _centres_and_sizes(targets, box_normalized)[1] / sizes
        return xp.cat([moves, growth.abs().log()], -1) / spread
    require(code_type == "decode_center_size" and target_box.ndim == 3, "codes are [N, M, 4]")
    centres, sizes = _centres_and_sizes(prior_box.unsqueeze(axis), box_normalized)
    codes = target_box * spread.unsqueeze(axis if spread.ndim == 2 else 0)
    centres, halves = centres + codes[..., :2] * sizes, codes[..., 2:].exp() * sizes / 2
    return xp.cat([centres - halves, centres + halves - int(not box_normalized)], -1)
