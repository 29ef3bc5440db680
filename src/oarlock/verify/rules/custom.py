"""Kernels that are called without a Python wrapper: products, norms and their backward passes."""

from typing import Any

from oarlock.verify import require, rule
from oarlock.verify.rules.nn_arguments import in_nn, plus, widened


@rule("_C_ops.matmul")
def matmul(xp: Any, x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    return xp.matmul(x, y)


@rule("_C_ops.matmul_grad", grad=False)
def matmul_grad(
    xp: Any, x: Any, y: Any, gradient: Any, transpose_x: bool, transpose_y: bool
) -> Any:
    _, backward = xp.func.vjp(lambda x, y: matmul(xp, x, y, transpose_x, transpose_y), x, y)
    return backward(gradient)


@rule(
    "_C_ops.fused_linear_param_grad_add",
    grad=False,
    writes=True,
    canonical=lambda xp, results, a: list(results[: 1 + a.has_bias]),
)
def linear_param_grad_add(
    xp: Any, x: Any, dout: Any, dweight: Any, dbias: Any, multi_precision: bool, has_bias: bool
) -> Any:
    """The gradients of a linear layer's weight and bias, added in place to those that are given."""
    require(x.shape[:-1] == dout.shape[:-1], "each row of x has one of dout")
    rows, flows = (t.unsqueeze(0).flatten(0, -2) for t in widened(xp, x, dout))
    dtype = rows.dtype if multi_precision else x.dtype

    def added(term: Any, total: Any) -> Any:
        return term.to(dtype) if total is None else total.copy_(plus(term, total))

    return added(rows.T @ flows, dweight), added(flows.sum(0), dbias) if has_bias else None


def _rms_normed(xp: Any, x: Any, scale: Any, rank: int, epsilon: float) -> Any:
    """The result, and the reciprocal of each row's root mean square, which has no gradient."""
    rows, weight = widened(xp, x.flatten(-rank), scale)
    inverse = xp.rsqrt((rows * rows).mean(-1) + epsilon)
    y = rows * inverse.unsqueeze(-1)
    return (y if weight is None else y * weight.flatten()).reshape(x.shape), inverse.detach()


def _with_flat_statistic(xp: Any, results: Any, a: Any) -> Any:
    """The statistic is a workspace for the backward pass, so its shape does not count."""
    y, inverse = results
    return y, inverse.detach().flatten()


@rule("_C_ops.rms_norm", canonical=_with_flat_statistic)
def rms_norm_kernel(xp: Any, x: Any, scale: Any, normalized_shape: Any, epsilon: float) -> Any:
    shape = tuple(normalized_shape)
    require(shape and tuple(x.shape[-len(shape) :]) == shape, "x ends in normalized_shape")
    require(scale is None or tuple(scale.shape) == shape, "the scale has normalized_shape")
    y, inverse = _rms_normed(xp, x, scale, len(shape), epsilon)
    return y.to(x.dtype), inverse


@rule(
    in_nn("rms_norm"),
    canonical=lambda xp, out, a: out if isinstance(out, xp.Tensor) else out[0],
)
def rms_norm(
    xp: Any, input: Any, normalized_shape: Any, weight: Any = None, eps: float = 1e-5
) -> Any:
    return rms_norm_kernel(xp, input, weight, normalized_shape, eps)


@rule(
    "_C_ops.fused_rms_norm_ext incubate.nn.functional.fused_rms_norm_ext",
    canonical=_with_flat_statistic,
)
def fused_rms_norm_ext(xp: Any, x: Any, scale: Any, epsilon: float = 1e-5) -> Any:
    require(scale.shape == x.shape[-1:], "the scale is like a row of x")
    y, inverse = _rms_normed(xp, x, scale, 1, epsilon)
    return y.to(scale.dtype), inverse
