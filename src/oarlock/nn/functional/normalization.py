"""Standardizes a tensor over some of its axes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, at_least, numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.nn.functional.formulas import average, floating, per_channel
from oarlock.nn.functional.sliding import padded
from oarlock.ops.dispatch.operands import as_operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.scaling import known_moderate, largest
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.movement import narrow, reshaped
from oarlock.primitives.squares import is_at_hand
from oarlock.tensor import Tensor
from oarlock.tensor.writes import assign


def _scaled(centred: Value, variance: Value, eps: Value) -> Value:
    return ew.mul(centred, ew.div(1, ew.sqrt(ew.add(variance, eps))))


def _over_root_mean_square(x: Value, axes: tuple[int, ...], eps: float) -> tuple[Value, Value]:
    """`x / sqrt(power + eps)` and the mean square `power`."""
    if is_at_hand(detached(x)):
        power = average(ew.mul(x, x), axes, True)
        if known_moderate(ew.add(detached(power), eps), 2):
            return _scaled(x, power, eps), power
    scale = ew.rescaling(ew.maximum(largest(x, axes), ew.sqrt(ew.abs_(number(eps, x.dtype)))))
    x = ew.mul(x, scale)
    power = average(ew.mul(x, x), axes, True)
    return _scaled(x, power, ew.mul(ew.mul(scale, eps), scale)), ew.div(ew.div(power, scale), scale)


def _standardized(x: Value, axes: tuple[int, ...], eps: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1, and the mean and variance that it had."""
    mean = average(x, axes, True)
    y, variance = _over_root_mean_square(ew.sub(x, mean), axes, eps)
    return y, mean, variance


def _affine(x: Value, weight: Value, bias: Value) -> Value:
    return ew.add_all(x if weight is None else ew.mul(x, weight), bias)


def _channel_affine(x: Value, weight: Value, bias: Value) -> Value:
    return _affine(x, per_channel(weight, x, "the weight"), per_channel(bias, x, "the bias"))


def _last_axes(normalized_shape: Sequence[Size], x: Value, *affine: Value) -> tuple[int, ...]:
    shape = tuple(normalized_shape)
    if not shape or not shapes_agree(x.shape[-len(shape) :], shape):
        raise ValueError(f"the input's shape must end in {shape}, of one or more axes")
    if not all(part is None or shapes_agree(part.shape, shape) for part in affine):
        raise ValueError(f"the weight and the bias must have shape {shape}")
    return tuple(range(-len(shape), 0))


def _spatial_axes(x: Value) -> tuple[int, ...]:
    if len(x.shape) < 2:
        raise ValueError("the input must have axes of examples and of channels")
    return tuple(range(2, len(x.shape)))


@operator("nn.functional.layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""

    def formula(x: Value, w: Value, b: Value) -> Value:
        return _affine(_standardized(x, _last_axes(normalized_shape, x, w, b), eps)[0], w, b)

    return floating(formula, input, weight, bias)


@operator("nn.functional.rms_norm")
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Give the last axes a mean square of 1, and scale. `eps` defaults to the machine epsilon."""

    def formula(x: Value, w: Value) -> Value:
        axes = _last_axes(normalized_shape, x, w)
        floor = float(np.finfo(x.dtype).eps) if eps is None else eps
        return _affine(_over_root_mean_square(x, axes, floor)[0], w, None)

    return floating(formula, input, weight)


@operator("nn.functional.group_norm")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each group of channels in each example of [N, C, ...]; scale and shift."""

    def formula(x: Value, w: Value, b: Value) -> Value:
        positions = numel(x.shape[axis] for axis in _spatial_axes(x))
        examples, channels = x.shape[:2]
        if num_groups < 1 or not agree(channels // num_groups * num_groups, channels):
            raise ValueError(f"{channels} channels do not make {num_groups} equal groups")
        groups = reshaped(x, (examples, num_groups, channels // num_groups, positions))
        return _channel_affine(reshaped(_standardized(groups, (2, 3), eps)[0], x.shape), w, b)

    return floating(formula, input, weight, bias)


def _track(running: Tensor, observed: Value, momentum: Tensor | float, count: Size) -> None:
    """Move a running statistic towards the mean of `observed`, unless that is of no elements."""
    new = average(detached(observed), (0, *_spatial_axes(observed)))
    old = converted(detached(running.value), new.dtype)
    rate = detached(as_operand(momentum, new.dtype))
    moved = ew.add(ew.mul(old, ew.sub(1, rate)), ew.mul(new, rate))
    empty = ew.eq(number(count, new.dtype), 0)
    assign(running, converted(ew.select(empty, old, moved), running.dtype))


def _channel_norm(
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    measure: bool,
    momentum: Tensor | float,
    eps: float,
    batch_axes: tuple[int, ...],
) -> Tensor:
    means, variances = running
    if (means is None) != (variances is None) or (means is None and not measure):
        raise ValueError("give running_mean and running_var together, and always in evaluation")

    def formula(x: Value, w: Value, b: Value) -> Value:
        axes = (*batch_axes, *_spatial_axes(x))
        known = [
            per_channel(converted(value_of(statistic), x.dtype), x, "a running statistic")
            for statistic in running
            if statistic is not None
        ]
        if not measure:
            return _channel_affine(_scaled(ew.sub(x, known[0]), known[1], eps), w, b)
        count = numel(x.shape[axis] for axis in axes)
        if not at_least((count - 1) ** 2, 1):
            raise ValueError("one value for each channel has no variance to train with")
        y, mean, variance = _standardized(x, axes, eps)
        y = _channel_affine(y, w, b)
        if means is not None and variances is not None:
            _track(means, mean, momentum, numel(x.shape))
            _track(variances, ew.div(ew.mul(variance, count), count - 1), momentum, numel(x.shape))
        return y

    return floating(formula, input, *affine)


@operator("nn.functional.batch_norm")
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Tensor | float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of [N, C, ...] by the running statistics; scale and shift.

    Training uses the batch's own, and moves the running ones a share `momentum` of the way to its
    mean and unbiased variance, in place.
    """
    running = running_mean, running_var
    return _channel_norm(input, running, (weight, bias), training, momentum, eps, (0,))


@operator("nn.functional.instance_norm")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: Tensor | float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each example alone. The running statistics follow the examples' mean."""
    running = running_mean, running_var
    return _channel_norm(input, running, (weight, bias), use_input_stats, momentum, eps, ())


@operator("nn.functional.local_response_norm")
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` near channels."""

    def formula(x: Value) -> Value:
        if len(x.shape) < 3 or size < 1:
            raise ValueError("the input needs at least 3 axes, and size must be positive")
        wide = padded(x, [(size // 2, (size - 1) // 2)])
        near = [narrow(wide, 1, i, x.shape[1]) for i in range(size)]
        sizes = [ew.abs_(detached(part)) for part in near]
        scale = ew.rescaling(reduce(ew.maximum, sizes, ew.sqrt(ew.abs_(number(k, x.dtype)))))
        total = ew.add_all(*(ew.mul(y, y) for y in (ew.mul(part, scale) for part in near)))
        base = ew.add(ew.mul(total, alpha / size), ew.mul(ew.mul(scale, k), scale))
        return ew.mul(ew.mul(ew.mul(x, scale), ew.pow_(base, -beta)), ew.pow_(scale, 2 * beta - 1))

    return floating(formula, input)
