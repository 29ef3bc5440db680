"""Losses on classes. `cross_entropy` ends in the negative log-likelihood."""

from typing import Any

import numpy as np

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, replaced
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.indexing import labels
from oarlock.torch.operators.operands import cast, have_one_dtype, is_empty, where, widened
from oarlock.torch.operators.table import FLOATING, lowering

_NONE, _MEAN = 0, 1  # of ATen's reductions; the third is the sum


def _targets(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: Size
) -> tuple[int, Tensor, Tensor, Tensor]:
    """The axis of classes, and along it each example's class, whether it counts, and its share."""
    axis = min(x.ndim - 1, 1)
    target = cast(target, dtypes.int64).reshape(replaced(x.shape, axis, 1))
    counts = target != ignored
    classes = labels(where(counts, target, 0))
    if weight is None:
        return axis, classes, counts, cast(counts, dtypes.working(x.dtype))
    return axis, classes, counts, where(counts, ol.take(widened(weight), classes), 0)


@lowering("nll_loss_forward nll_loss2d_forward", FLOATING)
def nll_loss(
    out: Any, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Size
) -> Any:
    """The loss, and the sum of the shares."""
    is_labels = target.dtype in (dtypes.int64, dtypes.uint8)
    if is_empty(x) or not (is_labels and have_one_dtype(x, weight)):
        return NotImplemented
    axis, classes, counts, shares = _targets(x, target, weight, ignored)
    losses = where(counts, -ol.take_along_axis(widened(x), classes, axis=axis) * shares, 0)
    if reduction == _NONE and x.ndim > 1:
        return losses.squeeze(axis), ol.zeros(())
    total = ol.sum(shares)
    return ol.sum(losses) / total if reduction == _MEAN else ol.sum(losses), total


@lowering("nll_loss_backward nll_loss2d_backward", FLOATING)
def nll_loss_backward(
    out: DType,
    g: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: Size,
    total: Tensor,
) -> Any:
    """A comparison and not a scatter, so that it fuses with the backward pass of `log_softmax`."""
    if is_empty(x):
        return NotImplemented
    axis, classes, counts, shares = _targets(x, target, weight, ignored)
    g = widened(g).reshape(classes.shape if reduction == _NONE else ())
    slopes = where(counts, -(g / widened(total) if reduction == _MEAN else g) * shares, 0)
    every = ol.arange(x.shape[axis]).reshape(replaced([1] * x.ndim, axis, x.shape[axis]))
    return where(every == ol.take(every, classes), slopes, 0)


@lowering("binary_cross_entropy_backward", FLOATING)
def binary_cross_entropy_backward(
    out: DType,
    g: Tensor,
    x: Tensor,
    y: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    g, x, y = widened(g), widened(x), widened(y).reshape(x.shape)
    slopes: Tensor = g * (x - y) / ol.maximum((1 - x) * x, float(np.float32(1e-12)))
    slopes = slopes if weight is None else slopes * widened(weight)
    return slopes / numel(x.shape) if reduction == _MEAN else slopes
