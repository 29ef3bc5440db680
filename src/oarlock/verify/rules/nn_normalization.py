"""Normalization, and distances between rows."""

import math
from typing import Any

from oarlock.verify import require, rule
from oarlock.verify.constraints import positive
from oarlock.verify.rules import differences
from oarlock.verify.rules.nn_arguments import by_channel, in_nn, widened

_EPS = {"eps": "epsilon"}


@rule(in_nn("normalize"), aliases=_EPS)
def normalize(xp: Any, x: Any, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Any:
    return xp.nn.functional.normalize(x, p, axis, epsilon)


@rule(in_nn("cosine_similarity"))
def cosine_similarity(xp: Any, x1: Any, x2: Any, axis: int = 1, eps: float = 1e-8) -> Any:
    """Paddle holds the product of the norms above `eps`, and PyTorch each of them."""
    if not eps:
        return xp.nn.functional.cosine_similarity(x1, x2, axis, eps)
    a, b = xp.broadcast_tensors(*widened(xp, x1, x2))
    is_small = (a * a).sum(axis, keepdim=True) * (b * b).sum(axis, keepdim=True) < eps * eps
    # PyTorch's second derivative is NaN at 0, even in a branch that is not taken.
    safe = (xp.where(is_small, 1, x) for x in (x1, x2))
    cosine = xp.nn.functional.cosine_similarity(*safe, axis, eps)
    return xp.where(is_small.squeeze(axis), ((a * b).sum(axis) / eps).to(cosine.dtype), cosine)


@rule(in_nn("pairwise_distance"), aliases={"x1": "x", "x2": "y", **_EPS})
def pairwise_distance(
    xp: Any, x: Any, y: Any, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Any:
    return xp.nn.functional.pairwise_distance(x, y, p, epsilon, keepdim)


@rule(in_nn("layer_norm"), aliases=_EPS)
def layer_norm(
    xp: Any,
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
) -> Any:
    shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
    wide, *affine = widened(xp, x, weight, bias)
    weight, bias = (None if t is None else t.reshape(shape) for t in affine)
    return xp.nn.functional.layer_norm(wide, shape, weight, bias, epsilon).to(x.dtype)


@rule(in_nn("group_norm"), aliases=_EPS, known=differences.SCALE)
def group_norm(
    xp: Any,
    x: Any,
    num_groups: int,
    epsilon: Any = 1e-5,
    weight: Any = None,
    bias: Any = None,
    data_format: str = "NCHW",
) -> Any:
    if not isinstance(epsilon, float):  # Paddle also takes PyTorch's order
        weight, bias, epsilon = epsilon, weight, 1e-5 if bias is None else bias
    wide, weight, bias = widened(xp, x, weight, bias)
    norm = xp.nn.functional.group_norm
    y = by_channel(lambda x: norm(x, num_groups, weight, bias, epsilon), wide, data_format)
    return y.to(x.dtype)


@rule(in_nn("instance_norm"), constant=("running_mean", "running_var"), known=differences.SCALE)
def instance_norm(
    xp: Any,
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Any:
    """Paddle uses neither the running statistics nor the data format."""
    require(2 <= x.ndim <= 5, "x has from 2 to 5 axes")
    wide, weight, bias = widened(xp, x, weight, bias)
    require(all(t is None or t.shape == x.shape[1:2] for t in (weight, bias)), "one per channel")
    if not x.numel():  # which PyTorch refuses
        return x.clone()
    if math.prod(x.shape[2:]) == 1:  # PyTorch refuses one value; a pair has the same statistics
        pairs = wide.reshape(*x.shape[:2], 1).tile((1, 1, 2))
        y = xp.nn.functional.instance_norm(pairs, weight=weight, bias=bias, eps=eps)
        return y[..., 0].reshape(x.shape).to(x.dtype)
    return xp.nn.functional.instance_norm(wide, weight=weight, bias=bias, eps=eps).to(x.dtype)


@rule(
    in_nn("batch_norm"),
    inputs={"running_var": positive},
    constant=("running_mean", "running_var"),
    writes=True,
    known=differences.SCALE,
)
def batch_norm(
    xp: Any,
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Any:
    learns = training if use_global_stats is None else not use_global_stats
    wide, mean, var, weight, bias = widened(xp, x, running_mean, running_var, weight, bias)

    def normalized(x: Any) -> Any:
        parameters = (t for t in (mean, var, weight, bias) if t is not None)
        require(all(t.shape == x.shape[1:2] for t in parameters), "one of each for a channel")
        if not learns:
            return xp.nn.functional.batch_norm(x, mean, var, weight, bias, False, 0.0, epsilon)
        if x.numel():
            others = [0, *range(2, x.ndim)]
            seen = x.detach().mean(others), x.detach().var(others, correction=0)
            for running, batch in zip((running_mean, running_var), seen):
                running.copy_(momentum * running + (1 - momentum) * batch)
        batch = xp.cat([x, x]) if x.numel() == x.shape[1] else x  # PyTorch refuses one value
        y = xp.nn.functional.batch_norm(batch, None, None, weight, bias, True, 0.0, epsilon)
        return y[: x.shape[0]]

    return by_channel(normalized, wide, data_format).to(x.dtype)


@rule(in_nn("local_response_norm"))
def local_response_norm(
    xp: Any,
    x: Any,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
) -> Any:
    require(x.ndim >= 3 and all(x.shape[1:]), "x has channels and space")
    norm = xp.nn.functional.local_response_norm
    return by_channel(lambda x: norm(x, size, alpha, beta, k), x, data_format)
