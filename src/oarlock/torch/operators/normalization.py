"""Layer, group and batch norms. Each hands its backward operator a mean and 1 / deviation."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.shapes import numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, is_empty, where, widened
from oarlock.torch.operators.table import FLOATING, aten, decomposition, lowering

Axes: TypeAlias = tuple[int, ...]
Parameter: TypeAlias = Tensor | None


def _is_served(x: Tensor, *parameters: Parameter) -> bool:
    """Only an input of a half type may have parameters of another dtype, which is float32."""
    given = {p.dtype for p in parameters if p is not None}
    return not is_empty(x) and given in (set(), {x.dtype}, {dtypes.working(x.dtype)})


def _moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    mean = ol.mean(x, axes, True)
    return mean, ol.mean(ol.square(x - mean), axes, True)


def _affine(x: Tensor, weight: Parameter, bias: Parameter = None) -> Tensor:
    x = x if weight is None else x * widened(weight)
    return x if bias is None else x + widened(bias)


def _input_gradient(g: Tensor, standard: Tensor, rstd: Tensor, axes: Axes) -> Tensor:
    """`g` without its parts along the two directions that standardizing removes."""
    return (g - ol.mean(g, axes, True) - standard * ol.mean(g * standard, axes, True)) * rstd


def _gradients(
    wanted: Sequence[bool], of_input: Tensor, g: Tensor, standard: Tensor, shared: Axes
) -> list[Tensor | None]:
    """Those of the input, the weight and the bias, which the `shared` axes have in common."""
    found = of_input, ol.sum(g * standard, shared), ol.sum(g, shared)
    return [x if is_wanted else None for x, is_wanted in zip(found, wanted)]


@lowering("native_layer_norm", FLOATING)
def layer_norm(
    out: Any, x: Tensor, shape: Sequence[Size], weight: Parameter, bias: Parameter, eps: float
) -> Any:
    if not (_is_served(x, weight, bias) and shapes_agree(x.shape[-len(shape) :], shape)):
        return NotImplemented
    x = widened(x)
    mean, variance = _moments(x, tuple(range(-len(shape), 0)))
    rstd = ol.rsqrt(variance + eps)
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


@lowering("native_layer_norm_backward", FLOATING)
def layer_norm_backward(
    out: Any,
    g: Tensor,
    x: Tensor,
    shape: Sequence[Size],
    mean: Tensor,
    rstd: Tensor,
    weight: Parameter,
    bias: Parameter,
    wanted: Sequence[bool],
) -> Any:
    if is_empty(x):
        return NotImplemented
    g, x, mean, rstd = map(widened, (g, x, mean, rstd))
    standard = (x - mean) * rstd
    of_input = _input_gradient(_affine(g, weight), standard, rstd, tuple(range(-len(shape), 0)))
    return _gradients(wanted, of_input, g, standard, tuple(range(x.ndim - len(shape))))


def _per_group(vector: Parameter, groups: int) -> Parameter:
    return None if vector is None else vector.reshape(groups, vector.shape[0] // groups, 1)


@lowering("native_group_norm", FLOATING)
def group_norm(
    out: Any,
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> Any:
    if not _is_served(x, weight, bias):
        return NotImplemented
    parts = widened(x).reshape(batch, groups, channels // groups, area)
    mean, variance = _moments(parts, (2, 3))
    rstd = ol.rsqrt(variance + eps)
    y = _affine((parts - mean) * rstd, _per_group(weight, groups), _per_group(bias, groups))
    return y.reshape(x.shape), mean.reshape(batch, groups), rstd.reshape(batch, groups)


@lowering("native_group_norm_backward", FLOATING)
def group_norm_backward(
    out: Any,
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Parameter,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    if is_empty(x):
        return NotImplemented
    g, parts = (widened(y).reshape(batch, groups, channels // groups, area) for y in (g, x))
    mean, rstd = (widened(y).reshape(batch, groups, 1, 1) for y in (mean, rstd))
    standard = (parts - mean) * rstd
    of_input = _input_gradient(_affine(g, _per_group(weight, groups)), standard, rstd, (2, 3))
    found = _gradients(wanted, of_input, g, standard, (0, 3))
    shapes = x.shape, (channels,), (channels,)
    return [None if y is None else y.reshape(shape) for y, shape in zip(found, shapes)]


def _channels_last(x: Tensor) -> Tensor:
    """The layout of our convolutions, so that the moves between them and a batch norm cancel."""
    return ol.movedim(widened(x), 1, -1)


@lowering("_native_batch_norm_legit_functional", FLOATING)
def batch_norm(
    out: Any,
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """The result, the batch's statistics, and the running ones after it."""
    running = running_mean, running_var
    if not _is_served(x, weight, bias, *running) or (running_mean is None and not training):
        return NotImplemented
    x = _channels_last(x)
    if training:
        mean, variance = (y.flatten() for y in _moments(x, tuple(range(x.ndim - 1))))
    else:
        mean, variance = map(widened, running)
    rstd = ol.rsqrt(variance + eps)
    if training:  # a constant channel with no `eps` becomes 0
        rstd = where((variance == 0) & (cast(eps, x.dtype) == 0), 0, rstd)
    y = _affine(x - mean, _affine(rstd, weight), bias).movedim(-1, 1)
    if not training:
        return y, ol.zeros(0), ol.zeros(0), *running
    if running_mean is None:
        return y, mean, rstd
    count = numel(x.shape[:-1])
    observed = mean, variance * count / (count - 1)
    moved = (widened(old) * (1 - momentum) + new * momentum for old, new in zip(running, observed))
    return y, mean, rstd, *moved


@lowering("_native_batch_norm_legit.no_stats", FLOATING)
def untracked_batch_norm(
    out: Any, x: Tensor, weight: Parameter, bias: Parameter, *options: Any
) -> Any:
    return batch_norm(out, x, weight, bias, None, None, *options)


@decomposition("native_batch_norm _native_batch_norm_legit")
def tracked_batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rates: float
) -> Any:
    """`native_batch_norm` writes the running statistics, although its schema does not say so."""
    if mean is None and variance is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *rates)
    if mean is None or variance is None:
        raise ValueError("running_mean and running_var must either both be None or neither be None")
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional.default(
        x, weight, bias, mean, variance, training, *rates
    )
    if training:
        mean.copy_(new_mean)
        variance.copy_(new_variance)
    return tuple(results)


@decomposition("_native_batch_norm_legit_no_training")
def evaluated_batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rates: float
) -> Any:
    return tracked_batch_norm(x, weight, bias, mean, variance, False, *rates)


@decomposition("batch_norm_backward")
def reserving_batch_norm_backward(*args: Any) -> Any:
    """The last argument is working memory for cuDNN."""
    return aten.native_batch_norm_backward.default(*args[:-1])


@lowering("native_batch_norm_backward", FLOATING)
def batch_norm_backward(
    out: Any,
    g: Tensor,
    x: Tensor,
    weight: Parameter,
    running_mean: Parameter,
    running_var: Parameter,
    saved_mean: Parameter,
    saved_rstd: Parameter,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Any:
    if is_empty(x):
        return NotImplemented
    g, x, axes = _channels_last(g), _channels_last(x), tuple(range(x.ndim - 1))
    if training:
        mean, rstd = widened(saved_mean), widened(saved_rstd)
    else:
        mean, rstd = widened(running_mean), ol.rsqrt(widened(running_var) + eps)
    standard, scale = (x - mean) * rstd, _affine(rstd, weight)
    of_input = _input_gradient(g, standard, scale, axes) if training else g * scale
    return _gradients(wanted, of_input.movedim(-1, 1), g, standard, axes)
