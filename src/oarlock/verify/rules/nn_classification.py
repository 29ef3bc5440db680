"""Losses over classes and over sequences of them."""

from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, between, finite, indices, positive
from oarlock.verify.rules.nn_arguments import in_nn, plus
from oarlock.verify.rules.nn_losses import total


def _distribution(draw: Draw) -> Any:
    weights = np.abs(finite(draw)) + 0.1
    return weights / weights.sum(draw.a.axis, keepdims=True)


def _labels(scores: str, axis: int | None = None) -> Any:
    """Classes of the argument `scores`, a few of them ignored, or else distributions over them."""

    def constraint(draw: Draw) -> Any:
        a = draw.a
        if getattr(a, "soft_label", False) and draw.values.dtype.kind == "f":
            return _distribution(draw)
        labels = indices(getattr(a, scores).shape[a.axis if axis is None else axis])(draw)
        if "ignore_index" not in vars(a) or vars(a).get("label_smoothing"):
            return labels
        if a.ignore_index == -100 and draw.values.size < 16:  # a mean of no labels is NaN
            return labels
        return np.where(draw.rng.random(draw.shape) < 0.2, a.ignore_index, labels)

    return constraint


def _picked(xp: Any, logs: Any, label: Any, weight: Any, ignore_index: int) -> Any:
    """Losses and their weights, for classes along the last axis."""
    require(label.shape == logs.shape[:-1], "there is one label for each row")
    require(logs.shape[-1] or not label.numel(), "a label needs a class")
    flat = label.flatten().long()
    rows = logs.reshape(flat.shape[0], logs.shape[-1])
    losses = xp.nn.functional.nll_loss(rows, flat, ignore_index=ignore_index, reduction="none")
    counted = label != ignore_index
    shares = counted.to(logs.dtype)
    shares = shares if weight is None else weight[label.long() * counted] * shares
    return losses.reshape(label.shape) * shares, shares


@rule(
    in_nn("cross_entropy"),
    inputs={
        "input": lambda d: d.values if d.a.use_softmax else _distribution(d),
        "label": _labels("input"),
        "weight": positive,
    },
    constant=("label", "weight"),
    aliases={"target": "label"},
)
def cross_entropy(
    xp: Any,
    input: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Any:
    require(input.ndim > 0 and input.ndim - label.ndim in (0, 1), "the ranks do not fit")
    scores = input.movedim(axis, -1).to(xp.promote_types(input.dtype, xp.float32))
    classes, keeps_axis = scores.shape[-1], label.ndim == input.ndim
    require(weight is None or weight.shape == (classes,), "each class has one weight")
    logs = xp.log_softmax(scores, -1) if use_softmax else xp.log(scores)
    label = label.movedim(axis, -1) if keeps_axis else label.unsqueeze(-1)
    if soft_label or label_smoothing > 0:
        if label_smoothing > 0 and not keeps_axis:
            label, keeps_axis = label == xp.arange(classes), True
        require(label.shape == logs.shape, "a soft label is like the input")
        label = label.to(logs.dtype) * (1 - label_smoothing) + label_smoothing / max(classes, 1)
        losses = -(label * logs).sum(-1)
        shares = xp.ones_like(losses) if weight is None else (label * weight).sum(-1)
        losses = losses * shares
    else:
        losses, shares = _picked(xp, logs, label.squeeze(-1), weight, ignore_index)
    # Without weights, Paddle's mean counts the ignored rows unless their label is not negative.
    if reduction == "mean" and input.numel() and (weight is not None or ignore_index >= 0):
        count = shares.sum()
        return (losses.sum() / xp.where(count == 0, 1, count)).to(input.dtype)
    return total(losses.unsqueeze(axis) if keeps_axis else losses, reduction).to(input.dtype)


@rule(
    in_nn("softmax_with_cross_entropy"),
    inputs={"label": _labels("logits")},
    constant=("label",),
    canonical=lambda xp, out, a: [out[0], out[1].detach()] if a.return_softmax else out,
)
def softmax_with_cross_entropy(
    xp: Any,
    logits: Any,
    label: Any,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    label = label if label.ndim == logits.ndim else label.unsqueeze(axis)
    losses = cross_entropy(xp, logits, label, None, ignore_index, "none", soft_label, axis)
    return [losses, xp.softmax(logits, axis)] if return_softmax else losses


@rule(
    in_nn("nll_loss"),
    inputs={"label": _labels("input", 1), "weight": positive},
    constant=("weight",),
    aliases={"target": "label"},
)
def nll_loss(
    xp: Any,
    input: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    require(input.ndim >= 2 and input.shape[1] > 0, "the input is [batch, classes, ...]")
    if label.shape == (input.shape[0], 1) and input.ndim == 2:
        label = label.squeeze(1)
    loss = xp.nn.functional.nll_loss
    return loss(input, label, weight, ignore_index=ignore_index, reduction=reduction)


def _cosines(draw: Draw) -> Any:
    """Small enough not to saturate the softmax, whose derivatives would be all rounding error."""
    bound = min(0.9, 4 / abs(draw.a.scale))
    return between(-bound, bound)(draw)


@rule(
    in_nn("margin_cross_entropy"),
    inputs={"logits": _cosines, "label": _labels("logits", -1)},
    canonical=lambda xp, out, a: [out[0], out[1].detach()] if a.return_softmax else out,
)
def margin_cross_entropy(
    xp: Any,
    logits: Any,
    label: Any,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    require(logits.ndim == 2 and logits.shape[1] > 0, "the logits are [batch, classes]")
    label = label.reshape(logits.shape[0], 1)
    cosines = logits.to(xp.promote_types(logits.dtype, xp.float32))
    harder = xp.cos(margin1 * xp.acos(cosines) + margin2) - margin3
    scores = scale * xp.where(label == xp.arange(logits.shape[1]), harder, cosines)
    loss = total(cross_entropy(xp, scores, label, reduction="none"), reduction).to(logits.dtype)
    return [loss, xp.softmax(scores, -1).to(logits.dtype)] if return_softmax else loss


@rule(in_nn("dice_loss"), inputs={"input": between(0, 1), "label": _labels("input", -1)})
def dice_loss(xp: Any, input: Any, label: Any, epsilon: float = 1e-5) -> Any:
    require(input.ndim >= 2 and label.shape == (*input.shape[:-1], 1), "a label for each row")
    hits = (label == xp.arange(input.shape[-1])).to(input.dtype)
    overlap, sizes = (t.flatten(1).sum(1) for t in (input * hits, input + hits))
    return (1 - 2 * overlap / (sizes + epsilon)).mean()


@rule(
    in_nn("npair_loss"),
    inputs={"labels": lambda d: d.rng.integers(0, 3, d.shape)},
    constant=("labels",),
)
def npair_loss(xp: Any, anchor: Any, positive: Any, labels: Any, l2_reg: float = 0.002) -> Any:
    require(anchor.numel() and positive.numel(), "the embeddings may not be empty")
    alike = (labels.reshape(-1, 1) == labels.flatten()).to(anchor.dtype)
    alike = alike / alike.sum(1, keepdim=True)
    losses = cross_entropy(xp, anchor @ positive.T, alike, soft_label=True)
    return losses + l2_reg / 4 * sum(t.square().sum(1).mean() for t in (anchor, positive))


@rule(
    in_nn("hsigmoid_loss"),
    inputs={
        "label": indices(lambda a: a.num_classes),
        "path_table": indices(lambda a: len(a.weight)),
        "path_code": between(0, 1),
    },
)
def hsigmoid_loss(
    xp: Any,
    input: Any,
    label: Any,
    num_classes: int,
    weight: Any,
    bias: Any = None,
    path_table: Any = None,
    path_code: Any = None,
    is_sparse: bool = False,
) -> Any:
    require(num_classes >= 2, "a tree has at least two leaves")
    if path_table is None:  # the classes are the leaves of a heap
        depths = xp.arange((num_classes - 1).bit_length())
        ancestors = (label.reshape(input.shape[0], 1) + num_classes) >> depths
        path_table, path_code = (ancestors >> 1) - 1, ancestors & 1
    scores = plus(input @ weight.T, None if bias is None else bias.flatten())
    scores = xp.where(path_table >= 0, scores.gather(1, path_table.clamp(min=0)), 0).clamp(-40, 40)
    # Paddle's sum runs over the whole row, so each step beyond a short path adds log 2.
    return (xp.nn.functional.softplus(scores) - path_code * scores).sum(1, keepdim=True)


@rule(in_nn("adaptive_log_softmax_with_loss"), inputs={"label": indices(lambda a: a.cutoffs[-1])})
def adaptive_log_softmax_with_loss(
    xp: Any,
    input: Any,
    label: Any,
    head_weight: Any,
    tail_weights: Any,
    cutoffs: Any,
    head_bias: Any = None,
) -> Any:
    require(label.ndim < 2 and label.shape == input.shape[:-1], "a label for each row")
    head, common = xp.log_softmax(plus(input @ head_weight, head_bias), -1), cutoffs[0]
    parts = [head[..., :common]]
    for cluster, (narrow, wide) in enumerate(tail_weights, common):
        parts.append(head[..., cluster, None] + xp.log_softmax(input @ narrow @ wide, -1))
    logs = xp.cat(parts, -1).gather(-1, label.unsqueeze(-1)).squeeze(-1)
    return [logs, -logs.mean()]


def _symbols(scores: str) -> Any:
    """Any class but the blank."""

    def constraint(draw: Draw) -> Any:
        drawn = indices(getattr(draw.a, scores).shape[-1] - 1)(draw)
        return drawn + (drawn >= draw.a.blank)

    return constraint


@rule(
    in_nn("ctc_loss"),
    inputs={
        "labels": _symbols("log_probs"),
        "input_lengths": between(
            lambda a: max(len(a.log_probs) - 1, 1), lambda a: len(a.log_probs)
        ),
        # Short enough to be aligned even if every symbol repeats.
        "label_lengths": between(1, lambda a: min(a.labels.shape[-1], len(a.log_probs) // 2)),
    },
    surrogate=lambda a: a.norm_by_times,
)
def ctc_loss(
    xp: Any,
    log_probs: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Any:
    """Despite its name, the first argument holds logits."""
    require(log_probs.ndim == 3 and log_probs.numel() and labels.numel(), "nothing to align")
    if norm_by_times:  # which scales the gradient alone
        scaled = log_probs / input_lengths.unsqueeze(-1)
        log_probs = log_probs.detach() + (scaled - scaled.detach())
    operands = xp.log_softmax(log_probs, -1), labels.long(), input_lengths, label_lengths
    return xp.nn.functional.ctc_loss(*operands, blank, reduction, zero_infinity)


def _lengths(draw: Draw, longest: int) -> Any:
    """The first sequence fills the batch, and the others may be padded."""
    return np.append(longest, draw.rng.integers(min(1, longest), longest + 1, draw.values.size - 1))


@rule(
    in_nn("rnnt_loss"),
    inputs={
        "label": _symbols("input"),
        "input_lengths": lambda d: _lengths(d, d.a.input.shape[1]),
        "label_lengths": lambda d: _lengths(d, d.a.label.shape[1]),
    },
    surrogate=lambda a: a.fastemit_lambda,
)
def rnnt_loss(
    xp: Any,
    input: Any,
    label: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Any:
    """The input holds logarithms of probabilities, as Paddle's CPU kernel takes it."""
    batch, times, places, _ = input.shape
    require(label.shape == (batch, places - 1), "there is a label between each two places")
    emits = input[:, :, :-1].gather(3, label.long()[:, None, :, None].expand(-1, times, -1, 1))
    emits = (emits + fastemit_lambda * (emits - emits.detach())).squeeze(3)
    waits, reached = input[..., blank], {(0, 0): input.new_zeros(batch)}
    for t, u in list(np.ndindex(times, places))[1:]:
        ways = [reached[t - 1, u] + waits[:, t - 1, u]] if t else []
        ways += [reached[t, u - 1] + emits[:, t, u - 1]] if u else []
        reached[t, u] = xp.logsumexp(xp.stack(ways), 0)
    ends = xp.stack(list(reached.values()), 1) + waits.flatten(1)
    last = ((input_lengths - 1) * places + label_lengths).long().unsqueeze(1)
    return total(-ends.gather(1, last).squeeze(1), reduction)
