"""Losses on scores or probabilities of classes."""

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import at_least, replaced, shapes_agree
from oarlock.nn.functional.formulas import (
    average,
    floating,
    per_channel,
    require_same_shape,
    total_loss,
    weighted,
)
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked
from oarlock.ops.elementwise.transcendental import xlogy
from oarlock.ops.indexing.gather import taken_along
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.reductions.softmax import log_softmax
from oarlock.ops.shape.positions import index_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number, positions
from oarlock.primitives.indexing import gather, unwrapped
from oarlock.primitives.movement import reshaped
from oarlock.tensor import Tensor, wrap


def _class_axis(x: Value) -> int:
    if not x.shape:
        raise ValueError("the input needs an axis of classes")
    return min(len(x.shape) - 1, 1)


def _labelled_loss(
    logs: Value, target: Tensor, weight: Value, ignore_index: int, reduction: str, smoothing: float
) -> Value:
    axis, labels = _class_axis(logs), index_of(target)
    if not shapes_agree(labels.shape, shape := replaced(logs.shape, axis)):
        raise ValueError(f"the labels must have shape {shape}")
    class_weights = per_channel(weight, logs, "the weight", axis)
    counted = ew.ne(labels, ignore_index)
    labels = unwrapped(ew.select(counted, labels, 0))
    column = reshaped(labels, replaced(logs.shape, axis, 1))
    shares = None if weight is None else gather(weight, labels, axis=0)
    gains = weighted(reshaped(taken_along(logs, column, axis), shape), shares)
    if smoothing:
        spread = average(weighted(logs, class_weights), axis)
        gains = ew.add(ew.mul(gains, 1 - smoothing), ew.mul(spread, smoothing))
    shares = converted(counted, logs.dtype) if weight is None else ew.select(counted, shares, 0)
    return total_loss(ew.select(counted, ew.neg(gains), 0), reduction, shares)


@operator("nn.functional.nll_loss")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probabilities [N, C, ...] of the labels [N, ...]. See `cross_entropy`."""
    return floating(
        lambda x, w: _labelled_loss(x, target, w, ignore_index, reduction, 0), input, weight
    )


@operator("nn.functional.cross_entropy")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of scores [N, C, ...] or [C], against labels or against probabilities of that shape.

    `weight` has one for each class. The mean over labels divides by the sum of their weights, and
    leaves out those equal to `ignore_index`. Any other label outside [0, C) is an IndexError.

    >>> round(F.cross_entropy(ol.zeros(2, 4), ol.tensor([3, -100])).exp().item(), 4)
    4.0
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie in [0, 1], not {label_smoothing}")
    soft = value_of(target).dtype in dtypes.INEXACT
    if soft and ignore_index >= 0:
        raise ValueError("ignore_index is for labels, not for probabilities")

    def formula(x: Value, w: Value, chances: Value) -> Value:
        axis = _class_axis(x)
        logs = log_softmax(wrap(x), axis).value
        if not soft:
            return _labelled_loss(logs, target, w, ignore_index, reduction, label_smoothing)
        if not shapes_agree(chances.shape, x.shape):
            raise ValueError("the target is integer labels, or probabilities of the input's shape")
        if reduction == "mean" and not at_least(x.shape[axis], 1):
            raise ValueError("there is no mean over no classes")
        if label_smoothing:
            even = ew.div(label_smoothing, number(x.shape[axis], x.dtype))
            chances = ew.add(ew.mul(chances, 1 - label_smoothing), even)
        gains = weighted(ew.mul(logs, chances), per_channel(w, x, "the weight", axis))
        return total_loss(ew.neg(reduced(gains, "add", axis)), reduction)

    return floating(formula, input, weight, target if soft else None)


def _bounded_log(x: Value, complement: bool) -> Value:
    """The logarithm of `x` or of `1 - x`: at least -100, and with a slope of at most 1e12."""

    def log(x: Value) -> Value:
        return ew.log1p(ew.neg(x)) if complement else ew.log(x)

    steep = ew.lt(ew.sub(1, x) if complement else x, 1e-12)
    rise = ew.mul(ew.sub(x, detached(x)), -1e12 if complement else 1e12)
    tangent = ew.add(ew.maximum(log(detached(x)), -100), rise)
    return ew.select(steep, tangent, log(ew.select(steep, 0.5, x)))


def _is_probability(x: Value) -> Value:
    return ew.and_(ew.le(0, x), ew.le(x, 1))


@operator("nn.functional.binary_cross_entropy")
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities, whose logarithms stop at -100. Outside [0, 1] it is an error."""

    def formula(x: Value, y: Value, w: Value) -> Value:
        require_same_shape(x, y)
        is_proper = ew.and_(_is_probability(x), _is_probability(y))
        x = checked(x, is_proper, "the input and the target must lie in [0, 1]")
        # A certainty that is right is a minimum, where PyTorch's slope is 0.
        is_certain = ew.and_(ew.eq(x, y), ew.or_(ew.eq(y, 0), ew.eq(y, 1)))
        x = ew.select(is_certain, detached(x), x)
        yes, no = _bounded_log(x, complement=False), _bounded_log(x, complement=True)
        return total_loss(weighted(ew.sub(ew.mul(ew.sub(y, 1), no), ew.mul(y, yes)), w), reduction)

    return floating(formula, input, target, weight)


def _logistic_losses(x: Value, y: Value, positive_weight: Value = None) -> Value:
    require_same_shape(x, y)
    missed = weighted(ew.mul(y, ew.logaddexp(ew.neg(x), 0)), positive_weight)
    return ew.add(missed, ew.mul(ew.sub(1, y), ew.logaddexp(x, 0)))


@operator("nn.functional.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(input), target)`, accurate at any finite input."""

    def formula(x: Value, y: Value, w: Value, positive: Value) -> Value:
        return total_loss(weighted(_logistic_losses(x, y, positive), w), reduction)

    return floating(formula, input, target, weight, pos_weight)


@operator("nn.functional.multilabel_soft_margin_loss")
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the last axis before the reduction."""

    def formula(x: Value, y: Value, w: Value) -> Value:
        return total_loss(average(weighted(_logistic_losses(x, y), w), -1), reduction)

    return floating(formula, input, target, weight)


@operator("nn.functional.kl_div")
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)`. The reduction "batchmean" is the divergence per row."""

    def formula(x: Value, y: Value) -> Value:
        require_same_shape(x, y)
        if log_target:
            losses = ew.mul(ew.exp(y), ew.sub(y, x))
        else:
            losses = ew.sub(xlogy(wrap(y), wrap(y)).value, ew.mul(y, x))
        if reduction == "batchmean":
            return ew.div(total_loss(losses, "sum"), x.shape[0] if x.shape else 1)
        return total_loss(losses, reduction)

    return floating(formula, input, target)


@operator("nn.functional.multi_margin_loss")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The sum of `max(margin - input[target] + input[i], 0) ** p / C` over the other classes."""

    def formula(x: Value, w: Value) -> Value:
        if p not in (1, 2) or len(x.shape) not in (1, 2):
            raise ValueError("p is 1 or 2, and the input is [N, C] or [C]")
        axis, labels = _class_axis(x), index_of(target)
        if not shapes_agree(labels.shape, x.shape[:-1]):
            raise ValueError(f"the labels must have shape {x.shape[:-1]}")
        column = reshaped(unwrapped(labels), (*labels.shape, 1))
        gaps = ew.add(ew.sub(margin, taken_along(x, column, axis)), x)
        gaps = ew.select(ew.eq(column, positions(x.shape[axis], axis, axis + 1)), 0, gaps)
        gaps = ew.select(ew.le(gaps, 0), 0, gaps if p == 1 else ew.mul(gaps, gaps))
        w = per_channel(w, x, "the weight", axis)
        shares = None if w is None else gather(w, labels, axis=0)
        return total_loss(weighted(average(gaps, axis), shares), reduction)

    return floating(formula, input, weight)
