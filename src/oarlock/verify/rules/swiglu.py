"""SwiGLU's fused kernels: `silu(gate) * value`, weighted by row, clamped, and backward."""

from typing import Any

from oarlock.verify import custom_op, require, rule
from oarlock.verify.constraints import between
from oarlock.verify.rules.nn_arguments import in_incubate, widened

PROBS: dict[str, Any] = {"inputs": {"probs": between(0, 1)}}
CLAMPED: dict[str, Any] = {**PROBS, "branches": lambda a: (-a.limit, a.limit)}


def gated(xp: Any, x: Any, probs: Any = None, limit: float | None = None) -> Any:
    """The forward pass, in at least float32. A limit bounds the gate from above only."""
    require(x.shape[-1] % 2 == 0, "the last axis has two halves")
    x, probs = widened(xp, x, probs)
    gate, value = x.tensor_split(2, -1)
    if limit is not None:
        gate, value = xp.clamp(gate, max=limit), xp.clamp(value, -limit, limit)
    y = xp.nn.functional.silu(gate) * value
    return y if probs is None else y * probs.reshape(*x.shape[:-1], 1)


def _backward(xp: Any, x: Any, probs: Any, dout: Any, limit: float | None = None) -> Any:
    """The gradients of `x` and of `probs`, and the result, by differentiating the forward pass."""
    require(x.shape == (*dout.shape[:-1], 2 * dout.shape[-1]), "the gradient is like a half of x")
    wide, weights, flow = widened(xp, x, probs, dout)
    y, pullback = xp.func.vjp(lambda x, p: gated(xp, x, p, limit), wide, weights)
    dx, dprobs = pullback(flow)
    return dx.to(x.dtype), dprobs.flatten().to(probs.dtype), y.to(dout.dtype)


@rule(
    "_C_ops.swiglu_grad",
    grad=False,
    canonical=lambda xp, results, a: list(results[: 1 if a.y is None else 2]),
)
def swiglu_grad(xp: Any, x: Any, y: Any, dout: Any) -> Any:
    both = x if y is None else xp.cat([x, y], -1)
    gradient = _backward(xp, both, x.new_ones(x.shape[:-1]), dout)[0]
    return [gradient] if y is None else gradient.tensor_split(2, -1)


@custom_op("fused_swiglu_bwd", grad=False)
def swiglu_bwd(xp: Any, dout: Any, x: Any) -> Any:
    return swiglu_grad(xp, x, None, dout)


def _by_differentiation(torch: Any, o1: Any, do2_s: Any, probs: Any, inplace: bool) -> Any:
    do1, dprobs, o2_s = _backward(torch, o1, probs, do2_s)
    return [o1.copy_(do1), dprobs, do2_s.copy_(o2_s)] if inplace else [do1, dprobs, o2_s]


@custom_op(
    "fused_swiglu_probs_bwd paddlefleet_fused_swiglu_probs_bwd",
    no_grad=True,
    writes=True,
    reference=_by_differentiation,
    **PROBS,
)
def swiglu_probs_bwd(xp: Any, o1: Any, do2_s: Any, probs: Any, inplace: bool) -> Any:
    return xp.nn.functional.fused_swiglu_probs_bwd(o1, do2_s, probs, inplace)


@rule(
    in_incubate("fused_swiglu_weighted_bwd") + " _C_ops.fused_swiglu_weighted_bwd",
    grad=False,
    aliases={"unzipped_probs": "probs"},
    canonical=lambda xp, results, a: [results[0], results[1].flatten(), results[2]],
    **PROBS,
)
def swiglu_weighted_bwd(xp: Any, o1: Any, do2_s: Any, probs: Any) -> Any:
    return _backward(xp, o1, probs, do2_s)


@custom_op("fused_swiglu_scale_clamp", **CLAMPED)
def swiglu_scale_clamp(xp: Any, x: Any, probs: Any, limit: float) -> Any:
    return gated(xp, x, probs, limit).to(x.dtype)


@custom_op("fused_swiglu_weighted_clamp_bwd", grad=False, **CLAMPED)
def swiglu_weighted_clamp_bwd(xp: Any, x: Any, probs: Any, dout: Any, limit: float) -> Any:
    require(x.ndim == 2, "x is a matrix")
    dx, _, y = _backward(xp, x, probs, dout, limit)
    # These kernels round the unweighted result to the dtype of x before they sum over it.
    rounded = gated(xp, x, None, limit).to(x.dtype)
    terms = widened(xp, rounded * dout.to(probs.dtype))[0]
    return [dx, terms.sum(-1, keepdim=True).to(probs.dtype), y]


@custom_op("fused_swiglu_scale_clamp_bwd", grad=False, **CLAMPED)
def swiglu_scale_clamp_bwd(xp: Any, x: Any, probs: Any, dout: Any, limit: float) -> Any:
    return swiglu_weighted_clamp_bwd(xp, x, probs, dout, limit)[:2]
