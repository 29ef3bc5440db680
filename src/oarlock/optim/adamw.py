"""Adam with decoupled weight decay (Loshchilov and Hutter, ICLR 2019)."""

import math
from collections.abc import Iterable
from numbers import Real

from oarlock.compiler.state import live_number
from oarlock.ir import dtypes
from oarlock.ops.creation import zeros
from oarlock.optim.optimizer import Group, Optimizer, State
from oarlock.primitives.conversion import imag, real
from oarlock.tensor import Tensor
from oarlock.tensor.views import view


class AdamW(Optimizer):
    """Adam with decoupled weight decay, with the same defaults and numbers as PyTorch's.

    >>> x = ol.tensor([1.0], requires_grad=True)
    >>> optimizer = ol.optim.AdamW([x], lr=0.25, weight_decay=0)
    >>> ol.sum(x * x).backward()
    >>> optimizer.step()
    >>> round(x.item(), 4)
    0.75
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "amsgrad": amsgrad, "maximize": maximize})

    def _check(self, group: Group) -> None:
        for name in ("lr", "eps", "weight_decay"):
            if not (isinstance(group[name], Real) and group[name] >= 0):
                raise ValueError(f"AdamW: {name} must be a number of at least 0, not {group[name]}")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"AdamW: betas must be two numbers in [0, 1), not {group['betas']}")

    def _initial_state(self, group: Group, param: Tensor) -> State:
        names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"])]
        dtype = dtypes.working(param.dtype)
        return {"step": zeros(()), **{name: zeros(param.shape, dtype=dtype) for name in names}}

    def _update(self, group: Group, params: list[Tensor]) -> None:
        lr = live_number("lr", lambda: group["lr"])
        eps = live_number("eps", lambda: group["eps"])
        decay = live_number("weight_decay", lambda: group["weight_decay"])
        sign = live_number("maximize", lambda: -1.0 if group["maximize"] else 1.0)
        beta1 = live_number("betas[0]", lambda: group["betas"][0])
        beta2 = live_number("betas[1]", lambda: group["betas"][1])
        log_beta1 = live_number("log(betas[0])", lambda: _log(group["betas"][0]))
        log_beta2 = live_number("log(betas[1])", lambda: _log(group["betas"][1]))

        for param in params:
            state = self.state[param]
            if state["exp_avg"].dtype != dtypes.working(param.dtype):
                raise RuntimeError(
                    f"AdamW: a parameter became {param.dtype} after the optimizer was made; "
                    "convert the model first"
                )
            dtype = dtypes.to_real(state["exp_avg"].dtype)
            step = state["step"].add_(1).to(dtype)
            # 1 - beta**step, which in float32 would lose half its digits to cancellation.
            correction1, correction2 = (-(step * log).expm1() for log in (log_beta1, log_beta2))
            averages = [x for name, x in state.items() if name != "step"]
            tensors = [param, param.grad, *averages]
            for x, gradient, mean, square, *peak in zip(*map(_real_parts, tensors)):
                g = sign * gradient.to(dtype)
                mean.copy_(mean + (1 - beta1) * (g - mean))
                square.copy_(beta2 * square + (1 - beta2) * g * g)
                variance = peak[0].copy_(peak[0].maximum(square)) if peak else square
                spread = variance.sqrt() / correction2.sqrt() + eps
                x.copy_(x.to(dtype) * (1 - lr * decay) - lr / correction1 * (mean / spread))


def _log(beta: float) -> float:
    return math.log(beta) if beta else -math.inf


def _real_parts(x: Tensor | None) -> list[Tensor]:
    assert x is not None
    return [view(x, real), view(x, imag)] if x.dtype in dtypes.COMPLEX else [x]
