"""RMSprop (Tieleman and Hinton, 2012), and its centered form (Graves, 2013)."""

from collections.abc import Mapping
from typing import Any

from oarlock.optim.elementwise import Elementwise, Rule, if_nonzero
from oarlock.optim.groups import Group
from oarlock.optim.optimizer import Options, Params
from oarlock.tensor import Tensor


class RMSprop(Elementwise):
    """Divides the gradient by its recent root mean square, or if `centered` by its deviation."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _checked(self, options: Options) -> Options:
        return self._numbers(options, "lr", "momentum", "alpha", "eps", "weight_decay")

    @staticmethod
    def _slots(options: Mapping[str, Any]) -> dict[str, bool]:
        optional = {"momentum_buffer": bool(options["momentum"]), "grad_avg": options["centered"]}
        return {"step": True, "square_avg": True, **optional}

    def _rule(self, group: Group) -> Rule:
        lr, alpha, eps, momentum = group["lr"], group["alpha"], group["eps"], group["momentum"]
        decay, centered = group["weight_decay"], group["centered"]

        def rule(x: Tensor, g: Tensor, state: dict[str, Tensor]) -> Tensor:
            if decay:
                g = g + decay * x
            state["step"] = state["step"] + 1
            state["square_avg"] = square = alpha * state["square_avg"] + (1 - alpha) * g * g
            if centered:
                state["grad_avg"] = mean = state["grad_avg"] + (1 - alpha) * (g - state["grad_avg"])
                square = square - mean * mean
            direction = g / (square.sqrt() + eps)
            if (old := state.get("momentum_buffer")) is not None:
                new = momentum * old + direction
                state["momentum_buffer"] = if_nonzero(momentum, new, old)
                direction = if_nonzero(momentum, new, direction)
            return x - direction * lr  # type: ignore[no-any-return]

        return rule
