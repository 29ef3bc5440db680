"""Stochastic gradient descent, with momentum."""

from collections.abc import Mapping
from typing import Any

from oarlock.ops.shape.creation import ones
from oarlock.optim.elementwise import Elementwise, Rule, if_nonzero
from oarlock.optim.groups import Group
from oarlock.optim.optimizer import Options, Params, State
from oarlock.tensor import Tensor


class SGD(Elementwise):
    """Steps along the gradient, or with `momentum` along a decaying sum of gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs momentum, and no dampening")
        super().__init__(params, defaults)

    def _checked(self, options: Options) -> Options:
        return self._numbers(options, "lr", "momentum", "dampening", "weight_decay")

    @staticmethod
    def _slots(options: Mapping[str, Any]) -> dict[str, bool]:
        # The first gradient is not dampened. PyTorch knows it by having no buffer yet.
        return dict.fromkeys(("step", "momentum_buffer"), bool(options["momentum"]))

    def _saved(self, state: State) -> State:
        return {name: x for name, x in super()._saved(state).items() if name != "step"}

    def _restored(self, options: Options, param: Tensor, saved: State) -> State:
        saved = {name: x for name, x in saved.items() if x is not None}
        return super()._restored(options, param, saved and {"step": ones(()), **saved})

    def _rule(self, group: Group) -> Rule:
        lr, momentum, dampening = group["lr"], group["momentum"], group["dampening"]
        decay, nesterov = group["weight_decay"], group["nesterov"]

        def rule(x: Tensor, g: Tensor, state: dict[str, Tensor]) -> Tensor:
            if decay:
                g = g + decay * x
            if state:
                step, old = state["step"], state["momentum_buffer"]
                new = (momentum * old + (1 - dampening) * g).where(step > 0, g)
                state["step"] = if_nonzero(momentum, step + 1, step)
                state["momentum_buffer"] = if_nonzero(momentum, new, old)
                g = if_nonzero(momentum, g + momentum * new if nesterov else new, g)
            return x - g * lr  # type: ignore[no-any-return]

        return rule
