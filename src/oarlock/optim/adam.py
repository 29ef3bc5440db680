"""Adam (Kingma and Ba, ICLR 2015), and AdamW (Loshchilov and Hutter, ICLR 2019)."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from oarlock.optim.elementwise import Elementwise, Rule
from oarlock.optim.groups import Group
from oarlock.optim.optimizer import Options, Params
from oarlock.tensor import Tensor

_TINY = 1e-300


class Adam(Elementwise):
    """Steps by the mean of recent gradients over their root mean square.

    >>> x = ol.tensor([1.0], requires_grad=True)
    >>> optimizer = ol.optim.Adam([x], lr=0.25)
    >>> ol.sum(x * x).backward()
    >>> optimizer.step()
    >>> round(x.item(), 4)
    0.75
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _checked(self, options: Options) -> Options:
        given = options["betas"]
        betas = [] if isinstance(given, Real) else list(given)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            name = type(self).__name__
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), not {given!r}")
        options = self._numbers(options, "lr", "eps", "weight_decay")
        return options | {"betas": tuple(map(float, betas))}

    @staticmethod
    def _slots(options: Mapping[str, Any]) -> dict[str, bool]:
        always = dict.fromkeys(("step", "exp_avg", "exp_avg_sq"), True)
        return always | {"max_exp_avg_sq": options["amsgrad"]}

    def _rule(self, group: Group) -> Rule:
        lr, (beta1, beta2), eps = group["lr"], group["betas"], group["eps"]
        decay, decoupled = group["weight_decay"], group["decoupled_weight_decay"]
        amsgrad = group["amsgrad"]
        # A beta of 0 needs no branch, since 1 - _TINY**step is 1 too.
        log_beta1, log_beta2 = (math.log(max(beta, _TINY)) for beta in (beta1, beta2))

        def rule(x: Tensor, g: Tensor, state: dict[str, Tensor]) -> Tensor:
            state["step"] = step = state["step"] + 1
            # 1 - beta**step, which in float32 would lose half its digits to cancellation.
            correction1, correction2 = (-(step * log).expm1() for log in (log_beta1, log_beta2))
            rate, root = lr / correction1, correction2.sqrt()
            if decoupled:
                x = x * (1 - lr * decay)
            elif decay:
                g = g + decay * x
            state["exp_avg"] = mean = state["exp_avg"] + (1 - beta1) * (g - state["exp_avg"])
            state["exp_avg_sq"] = square = beta2 * state["exp_avg_sq"] + (1 - beta2) * g * g
            if amsgrad:
                state["max_exp_avg_sq"] = square = state["max_exp_avg_sq"].maximum(square)
            return x - rate * (mean / (square.sqrt() / root + eps))  # type: ignore[no-any-return]

        return rule


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters, and stays out of the averages."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **flags: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, **flags, decoupled_weight_decay=True
        )

    def _checked(self, options: Options) -> Options:
        return super()._checked(options) | {"decoupled_weight_decay": True}
