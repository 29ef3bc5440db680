"""Losses between a prediction and a label of the same kind, and losses with a margin."""

from typing import Any

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.constraints import Draw, between, indices, positive
from oarlock.verify.rules import differences
from oarlock.verify.rules.nn_arguments import in_nn

_CHANCE, _SHARE = between(0.02, 0.98), between(0, 1)
_TARGET = {"target": "label"}


def total(losses: Any, reduction: str | None) -> Any:
    require(reduction in ("mean", "sum", "none", None), f"{reduction!r} is not a reduction")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _signs(draw: Draw) -> Any:
    return draw.rng.choice([-1, 1], draw.shape)


def _alike(xp: Any, x: Any, y: Any) -> Any:
    dtype = xp.promote_types(x.dtype, y.dtype)
    return xp.broadcast_tensors(x.to(dtype), y.to(dtype))


def _times(losses: Any, weight: Any) -> Any:
    return losses if weight is None else losses * weight


@rule(in_nn("mse_loss"), aliases=_TARGET)
def mse_loss(xp: Any, input: Any, label: Any, reduction: str = "mean") -> Any:
    return xp.nn.functional.mse_loss(*_alike(xp, input, label), reduction=reduction)


@rule(in_nn("square_error_cost"))
def square_error_cost(xp: Any, input: Any, label: Any) -> Any:
    return mse_loss(xp, input, label, "none")


@rule(in_nn("l1_loss"), aliases=_TARGET)
def l1_loss(xp: Any, input: Any, label: Any, reduction: str = "mean") -> Any:
    return xp.nn.functional.l1_loss(*_alike(xp, input, label), reduction=reduction)


@rule(in_nn("smooth_l1_loss"), aliases=_TARGET, branches=lambda a: [2 * a.delta] * (a.delta > 1))
def smooth_l1_loss(
    xp: Any,
    input: Any,
    label: Any,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
) -> Any:
    require(input.shape == label.shape, "the shapes differ")
    loss = xp.nn.functional.huber_loss(*_alike(xp, input, label), reduction, delta)
    return loss if is_huber else loss / delta


@rule(in_nn("log_loss"), inputs={"input": _CHANCE, "label": _SHARE}, constant=("label",))
def log_loss(xp: Any, input: Any, label: Any, epsilon: float = 1e-4) -> Any:
    require(input.shape == label.shape and input.shape[1:] == (1,), "both are columns")
    return -label * xp.log(input + epsilon) - (1 - label) * xp.log(1 - input + epsilon)


@rule(
    in_nn("binary_cross_entropy"),
    inputs={"input": _CHANCE, "label": _SHARE},
    constant=("label",),
    aliases=_TARGET,
)
def binary_cross_entropy(
    xp: Any, input: Any, label: Any, weight: Any = None, reduction: str = "mean"
) -> Any:
    losses = xp.nn.functional.binary_cross_entropy(input, label, reduction="none")
    return total(_times(losses, weight), reduction)


@rule(
    in_nn("binary_cross_entropy_with_logits"),
    inputs={"label": _SHARE, "pos_weight": positive},
    constant=("label", "pos_weight"),
    aliases={"input": "logit", **_TARGET},
    known=differences.LIMIT,
)
def binary_cross_entropy_with_logits(
    xp: Any,
    logit: Any,
    label: Any,
    weight: Any = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Any:
    loss = xp.nn.functional.binary_cross_entropy_with_logits
    losses = loss(logit, label, reduction="none", pos_weight=pos_weight)
    return total(_times(losses, weight), reduction)


@rule(
    in_nn("sigmoid_focal_loss"),
    inputs={"label": _SHARE, "normalizer": positive},
    constant=("label",),
    known=differences.LIMIT,
)
def sigmoid_focal_loss(
    xp: Any,
    logit: Any,
    label: Any,
    normalizer: Any = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Any:
    losses = xp.nn.functional.binary_cross_entropy_with_logits(logit, label, reduction="none")
    missed = label * xp.sigmoid(-logit) + (1 - label) * xp.sigmoid(logit)
    losses = losses * (alpha * label + (1 - alpha) * (1 - label)) * missed**gamma
    return total(losses if normalizer is None else losses / normalizer, reduction)


@rule(in_nn("kl_div"), inputs={"label": _CHANCE}, constant=("label",), aliases=_TARGET)
def kl_div(
    xp: Any, input: Any, label: Any, reduction: str = "mean", log_target: bool = False
) -> Any:
    require(input.shape == label.shape, "the shapes differ")
    pair = _alike(xp, input, label)
    losses = xp.nn.functional.kl_div(*pair, reduction="none", log_target=log_target)
    if reduction == "batchmean":
        return losses.sum() / input.shape[0] if input.ndim else losses
    return total(losses, reduction)


def _rate(draw: Draw) -> Any:
    return draw.values if draw.a.log_input else positive(draw)


@rule(in_nn("poisson_nll_loss"), inputs={"input": _rate, "label": positive})
def poisson_nll_loss(
    xp: Any,
    input: Any,
    label: Any,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Any:
    require(input.shape == label.shape and epsilon > 0, "the shapes agree, and epsilon is positive")
    loss = xp.nn.functional.poisson_nll_loss
    # Not promoted first: Paddle, like PyTorch, takes the exponential in the input's dtype.
    return loss(input, label, log_input, full, eps=epsilon, reduction=reduction)


@rule(in_nn("gaussian_nll_loss"), inputs={"variance": positive})
def gaussian_nll_loss(
    xp: Any,
    input: Any,
    label: Any,
    variance: Any,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
) -> Any:
    if variance.shape == input.shape[:-1] != input.shape:
        variance = variance.unsqueeze(-1)
    require(variance.shape in (input.shape, (*input.shape[:-1], 1)), "bad shape of the variance")
    operands = xp.broadcast_tensors(input, label, variance)
    return xp.nn.functional.gaussian_nll_loss(*operands, full, epsilon, reduction)


@rule(in_nn("soft_margin_loss"), inputs={"label": _signs}, constant=("label",))
def soft_margin_loss(xp: Any, input: Any, label: Any, reduction: str = "mean") -> Any:
    require(input.shape == label.shape, "the shapes differ")
    return xp.nn.functional.soft_margin_loss(input, label.to(input.dtype), reduction=reduction)


@rule(in_nn("multi_label_soft_margin_loss"), inputs={"label": _SHARE})
def multi_label_soft_margin_loss(
    xp: Any, input: Any, label: Any, weight: Any = None, reduction: str = "mean"
) -> Any:
    require(input.shape == label.shape, "the shapes differ")
    loss = xp.nn.functional.multilabel_soft_margin_loss
    return loss(input, label.to(input.dtype), weight, reduction=reduction)


@rule(in_nn("hinge_embedding_loss"), inputs={"label": _signs}, constant=("label",))
def hinge_embedding_loss(
    xp: Any, input: Any, label: Any, margin: float = 1.0, reduction: str = "mean"
) -> Any:
    pair = xp.broadcast_tensors(input, label.to(input.dtype))
    return xp.nn.functional.hinge_embedding_loss(*pair, margin, reduction=reduction)


@rule(in_nn("margin_ranking_loss"), inputs={"label": _signs})
def margin_ranking_loss(
    xp: Any, input: Any, other: Any, label: Any, margin: float = 0.0, reduction: str = "mean"
) -> Any:
    operands = xp.broadcast_tensors(input, other, label)
    return xp.nn.functional.margin_ranking_loss(*operands, margin, reduction=reduction)


@rule(in_nn("cosine_embedding_loss"), inputs={"label": _signs}, constant=("label",))
def cosine_embedding_loss(
    xp: Any, input1: Any, input2: Any, label: Any, margin: float = 0, reduction: str = "mean"
) -> Any:
    require(input1.shape == input2.shape and label.ndim == 1, "the rows pair up with labels")
    rows = xp.atleast_2d(input1), xp.atleast_2d(input2)
    loss = xp.nn.functional.cosine_embedding_loss
    return loss(*rows, label.to(input1.dtype), margin, reduction=reduction)


@rule(in_nn("triplet_margin_loss"))
def triplet_margin_loss(
    xp: Any,
    input: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    require(input.shape == positive.shape == negative.shape, "the shapes differ")
    loss = xp.nn.functional.triplet_margin_loss
    return loss(input, positive, negative, margin, p, epsilon, swap, reduction=reduction)


@rule(in_nn("triplet_margin_with_distance_loss"))
def triplet_margin_with_distance_loss(
    xp: Any,
    input: Any,
    positive: Any,
    negative: Any,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    if distance_function is not None:
        raise Unsupported("a case cannot hold a function")
    return triplet_margin_loss(xp, input, positive, negative, margin, 2, 1e-6, swap, reduction)


@rule(
    in_nn("multi_margin_loss"),
    inputs={"label": indices(lambda a: a.input.shape[-1])},
    known=differences.DROPPED_NAN,
)
def multi_margin_loss(
    xp: Any,
    input: Any,
    label: Any,
    p: int = 1,
    margin: float = 1.0,
    weight: Any = None,
    reduction: str = "mean",
) -> Any:
    label = label.flatten().long()
    losses = xp.nn.functional.multi_margin_loss(input, label, p, margin, reduction="none")
    return total(losses if weight is None else losses * weight[label], reduction)
