"""Kernels that are called without a Python wrapper: those of `_C_ops`, and custom operators."""

from typing import Any

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.constraints import Draw, between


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


def _operands(name: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if name.removeprefix("paddlefleet_") != "fused_swiglu_probs_bwd":
        raise Unsupported(f"no rule for the custom operator {name}")
    return operands


def _by_differentiation(torch: Any, name: str, *operands: Any) -> Any:
    """The results as PyTorch's own derivative of the forward pass, so that no formula is shared."""
    o1, do2_s, probs, inplace = _operands(name, operands)
    require(o1.shape == (*do2_s.shape[:-1], 2 * do2_s.shape[-1]), "do2_s is like a half of o1")
    wide = torch.promote_types(o1.dtype, torch.float32)
    x, p = (t.detach().to(wide).clone().requires_grad_() for t in (o1, probs))
    with torch.enable_grad():
        a, b = x.tensor_split(2, -1)
        o2_s = torch.nn.functional.silu(a) * b * p.reshape(*o1.shape[:-1], 1)
        do1, probs_grad = torch.autograd.grad(o2_s, (x, p), do2_s.to(wide))
    if inplace:
        return [o1.copy_(do1), probs_grad.flatten(), do2_s.copy_(o2_s)]
    return [do1.to(o1.dtype), probs_grad.flatten(), o2_s.to(do2_s.dtype)]


def _swiglu_operand(draw: Draw) -> Any:
    return between(0, 1)(draw) if draw.position == 2 else draw.values


@rule(
    "_C_ops._run_custom_op",
    inputs={"operands": _swiglu_operand},
    no_grad=True,
    writes=True,
    reference=_by_differentiation,
)
def run_custom_op(xp: Any, name: str, *operands: Any) -> Any:
    return xp.nn.functional.fused_swiglu_probs_bwd(*_operands(name, operands))
