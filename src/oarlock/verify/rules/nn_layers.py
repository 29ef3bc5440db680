"""Linear maps, embeddings, padding, and functions of labels and sequences."""

from typing import Any

import numpy as np

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import Draw, between, indices
from oarlock.verify.rules.nn_arguments import by_channel, in_nn, number, padded, plus


@rule(in_nn("linear"))
def linear(xp: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return xp.nn.functional.linear(x, weight.T, bias)
    return plus(x @ weight, bias)


@rule(in_nn("bilinear"))
def bilinear(xp: Any, x1: Any, x2: Any, weight: Any, bias: Any = None) -> Any:
    require(x1.ndim == x2.ndim == 2 and weight.ndim == 3, "the inputs are matrices")
    require(bias is None or bias.shape == (1, weight.shape[0]), "the bias is a row")
    return xp.nn.functional.bilinear(x1, x2, weight, None if bias is None else bias[0])


def _words(draw: Draw) -> Any:
    """Rows of the weight, of which a few are the padding if there is one."""
    rows = indices(count := len(draw.a.weight))(draw)
    if draw.a.padding_idx is None or not count:
        return rows
    return np.where(draw.rng.random(draw.shape) < 0.25, draw.a.padding_idx % count, rows)


@rule(
    in_nn("embedding"),
    inputs={"x": _words},
    grad=lambda a: not a.sparse,
    surrogate=lambda a: a.scale_grad_by_freq or a.max_norm,
)
def embedding(
    xp: Any,
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Any:
    require(weight.ndim == 2, "the weight is a matrix")
    options = padding_idx, max_norm or None, norm_type, scale_grad_by_freq
    if weight.is_complex():  # PyTorch's has no complex derivative
        parts = (
            xp.nn.functional.embedding(x.long(), t, *options) for t in (weight.real, weight.imag)
        )
        rows = xp.complex(*parts)
    else:
        rows = xp.nn.functional.embedding(x.long(), weight, *options)
    if padding_idx is None:
        return rows
    return rows.masked_fill((x == padding_idx % weight.shape[0]).unsqueeze(-1), 0)


def _classes(draw: Draw) -> Any:
    count = int(np.ravel(draw.a.num_classes)[0])
    return indices(9 if count == -1 else count)(draw)


@rule(in_nn("one_hot"), static=("num_classes",), inputs={"x": _classes})
def one_hot(xp: Any, x: Any, num_classes: Any = -1) -> Any:
    return xp.nn.functional.one_hot(x.long(), number(num_classes)).to(xp.float32)


@rule(in_nn("label_smooth"), constant=("prior_dist",))
def label_smooth(xp: Any, label: Any, prior_dist: Any = None, epsilon: float = 0.1) -> Any:
    require(0 <= epsilon <= 1, "epsilon is from 0 to 1")
    prior = 1 / max(label.shape[-1], 1) if prior_dist is None else prior_dist.flatten()
    return (1 - epsilon) * label + epsilon * prior


@rule(in_nn("pad"), static=("pad", "value"), inputs={"pad": between(0, 1)})
def pad(
    xp: Any,
    x: Any,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Any:
    widths, value = [number(width) for width in pad], number(value)
    require(len(widths) % 2 == 0, "widths come in pairs")
    margins = list(zip(widths[::2], widths[1::2]))
    if not margins:
        return x.clone()
    if mode == "constant" and len(margins) != x.ndim - 2:
        from_left = len(margins) == x.ndim and pad_from_left_axis
        return padded(xp, x, margins if from_left else margins[::-1], value)
    require(x.ndim in (3, 4, 5) and len(margins) >= x.ndim - 2, "each axis of space has a pair")
    require(data_format is None or len(data_format) == x.ndim, "the format is of another rank")
    space = margins[: x.ndim - 2][::-1]

    def extended(x: Any) -> Any:
        if mode != "circular" or all(max(pair) <= n for pair, n in zip(space, x.shape[2:])):
            return padded(xp, x, space, value, mode)
        for axis, (before, after) in enumerate(space, 2):  # PyTorch's wraps round only once
            require(x.shape[axis] > 0, "an empty axis cannot be repeated")
            x = x.index_select(axis, xp.arange(-before, x.shape[axis] + after) % x.shape[axis])
        return x

    return by_channel(extended, x, data_format)


@rule(in_nn("zeropad2d"), static=("padding",))
def zeropad2d(xp: Any, x: Any, padding: Any, data_format: str = "NCHW") -> Any:
    return pad(xp, x, padding, data_format=data_format)


def _lengths(draw: Draw) -> Any:
    return np.floor(between(0, 9)(draw))


@rule(in_nn("sequence_mask"), static=("maxlen",), inputs={"x": _lengths}, grad=False)
def sequence_mask(xp: Any, x: Any, maxlen: Any = None, dtype: Any = "int64") -> Any:
    if maxlen is None or number(maxlen) < 0:
        # The longest length is a size that depends on the values, as that of one_hot does.
        maxlen = xp.nn.functional.one_hot(x.long()).shape[-1] - 1 if x.numel() else 0
    return (xp.arange(number(maxlen)) < x.unsqueeze(-1)).to(dtype_of(xp, dtype))


@rule(in_nn("gather_tree"), inputs={"parents": indices(lambda a: a.ids.shape[-1])})
def gather_tree(xp: Any, ids: Any, parents: Any) -> Any:
    require(ids.ndim == 3 and ids.shape == parents.shape, "both are [time, batch, beam]")
    beams, steps = xp.arange(ids.shape[2]).expand(ids.shape[1:]), [ids[:0]]
    for time in reversed(range(ids.shape[0])):
        steps.append(ids[time].gather(1, beams)[None])
        beams = parents[time].gather(1, beams).long()
    return xp.cat(steps[::-1])


@rule("nn.utils.parameters_to_vector", no_grad=True)
def parameters_to_vector(xp: Any, parameters: Any) -> Any:
    return xp.cat([parameter.flatten() for parameter in parameters])


@rule("nn.utils.vector_to_parameters", no_grad=True, writes=True)
def vector_to_parameters(xp: Any, vec: Any, parameters: Any) -> None:
    require(vec.ndim == 1, "vec is a vector")
    for parameter, piece in zip(parameters, vec.split([p.numel() for p in parameters])):
        parameter.copy_(piece.reshape(parameter.shape))
