"""Finds a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).

The constants and safeguards are PyTorch's, so that both try the same points.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oarlock.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """The objective at `t` along the line."""

    t: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, t: float, max_trials: int, resolution: float
) -> Point:
    """The best point found by evaluating at `t` and at up to `max_trials` further steps.

    The search also ends when it has narrowed the step to `resolution`.
    """

    def is_too_far(point: Point) -> bool:  # a NaN is, too
        return not point.loss <= start.loss + _DECREASE * point.t * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    previous, point, trials = start, evaluate(t), 0
    while trials < max_trials:  # lengthen the step until it brackets a minimum
        if is_too_far(point) or (trials > 1 and point.loss >= previous.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        least, most = point.t + 0.01 * (point.t - previous.t), 10 * point.t
        previous, point = point, evaluate(_cubic_minimum(previous, point, least, most))
        trials += 1
    else:
        previous = start

    low, high = (point, previous) if point.loss < previous.loss else (previous, point)
    was_near_end = False
    for _ in range(trials, max_trials):
        left, right = sorted((low.t, high.t))
        if right - left < resolution:
            break
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_near_end = min(right - t, t - left) < margin
        if is_near_end and (was_near_end or not left < t < right):
            t, is_near_end = right - margin if right - t < t - left else left + margin, False
        was_near_end = is_near_end
        point = evaluate(t)
        if is_too_far(point) or point.loss >= low.loss:
            low, high = (point, low) if point.loss < low.loss else (low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points is lowest within bounds, or else the bounds' middle."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    with np.errstate(all="ignore"):
        d1 = a.slope + b.slope - 3 * np.divide(a.loss - b.loss, a.t - b.t)
        d2 = np.sqrt(d1**2 - a.slope * b.slope)
        t = float(b.t - (b.t - a.t) * ((b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)))
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)
