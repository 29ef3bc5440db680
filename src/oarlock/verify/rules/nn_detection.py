"""Operators of `vision.ops` that make, decode and choose the boxes of a detector."""

import math
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import between, distinct, indices
from oarlock.verify.rules.nn_arguments import space_of
from oarlock.verify.rules.nn_regions import boxes_within


def _cells(xp: Any, x: Any) -> Any:
    """[height, width, 2]: the column and the row of each place in a feature map."""
    height, width = space_of(x, 2)
    pair = xp.broadcast_tensors(xp.arange(width), xp.arange(height)[:, None])
    return xp.stack(pair, -1).to(x.dtype)


def _listed(numbers: Any) -> list[float]:
    return list(numbers) if isinstance(numbers, list | tuple) else [numbers]


@rule("vision.ops.prior_box", grad=False)
def prior_box(
    xp: Any,
    input: Any,
    image: Any,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = 1.0,
    variance: Any = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> Any:
    ratios = [1.0]
    for ratio in _listed(aspect_ratios):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for i, side in enumerate(_listed(min_sizes)):
        shapes = [[side * ratio**0.5, side / ratio**0.5] for ratio in ratios]
        if max_sizes:
            place = 1 if min_max_aspect_ratios_order else len(shapes)
            shapes.insert(place, [math.sqrt(side * _listed(max_sizes)[i])] * 2)
        sizes += shapes
    whole = input.new_tensor(space_of(image, 2)[::-1])
    cell = whole / input.new_tensor(space_of(input, 2)[::-1])
    centres = (_cells(xp, input) + offset) * (input.new_tensor(steps) if all(steps) else cell)
    centres, halves = centres.unsqueeze(2), input.new_tensor(sizes) / 2
    boxes = xp.cat([(centres - halves) / whole, (centres + halves) / whole], -1)
    return [boxes.clamp(0, 1) if clip else boxes, input.new_tensor(variance).expand(boxes.shape)]


@rule("vision.ops.yolo_box", inputs={"img_size": between(16, 64)}, grad=False)
def yolo_box(
    xp: Any,
    x: Any,
    img_size: Any,
    anchors: Any,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> Any:
    count, grid = len(anchors) // 2, x.new_tensor(space_of(x, 2)[::-1])
    require(img_size.shape == (x.shape[0], 2), "each image has a height and a width")
    entries = x[:, count * iou_aware :].unflatten(1, (count, 5 + class_num)).movedim(2, -1)
    chances, whole = entries.sigmoid(), img_size.flip(1).to(x.dtype)[:, None, None, None]
    confidence = chances[..., 4:5]
    if iou_aware:
        overlap = x[:, :count, :, :, None].sigmoid()
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    centres = (_cells(xp, x) + (chances[..., :2] - 0.5) * scale_x_y + 0.5) / grid * whole
    priors = x.new_tensor(anchors).reshape(count, 1, 1, 2) / (downsample_ratio * grid)
    halves = entries[..., 2:4].exp() * priors * whole / 2
    near, far = centres - halves, centres + halves
    corners = [near.clamp(min=0), xp.minimum(far, whole - 1)] if clip_bbox else [near, far]
    results = xp.cat(corners, -1), confidence * chances[..., 5:]
    return [xp.where(confidence >= conf_thresh, t, 0).flatten(1, 3) for t in results]


@rule(
    "vision.ops.nms",
    inputs={
        "boxes": lambda d: boxes_within(d, 20, 20),
        "scores": distinct,
        "category_idxs": lambda d: np.take(d.a.categories, indices(len(d.a.categories))(d)),
    },
    grad=False,
)
def nms(
    xp: Any,
    boxes: Any,
    iou_threshold: float = 0.3,
    scores: Any = None,
    category_idxs: Any = None,
    categories: Any = None,
    top_k: int | None = None,
) -> Any:
    places = xp.arange(boxes.shape[0])
    order = places if scores is None else xp.argsort(-scores)
    near, far = boxes[order].tensor_split(2, 1)
    shared = (xp.minimum(far[:, None], far) - xp.maximum(near[:, None], near)).clamp(min=0).prod(2)
    areas = (far - near).prod(1)
    hides = (shared > iou_threshold * (areas[:, None] + areas - shared)) & (
        places[:, None] < places
    )
    by_category = scores is not None and category_idxs is not None
    if by_category:
        hides = hides & (category_idxs[order][:, None] == category_idxs[order])
    kept = places >= 0
    for i, row in enumerate(hides.unbind(0)):
        kept = kept & ~(row & kept[i])
    return order[kept][: top_k if by_category else None]
