"""Averages of a model's weights over training: stochastic weight averaging, and moving averages."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.autograd.grad_mode import no_grad
from oarlock.nn.module import Module
from oarlock.nn.normalization import BatchNormBase
from oarlock.ops.conversion import tensor
from oarlock.ops.elementwise.selection import where
from oarlock.optim.lr_scheduler import LRScheduler
from oarlock.optim.optimizer import Optimizer
from oarlock.tensor import Tensor

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Tensor], Tensor]  # from the old one, a value and their count
Averages = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]  # the same, in place


def get_swa_avg_fn() -> Average:
    """Gives every value the same weight."""
    return lambda average, x, count: average + (x - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """Gives the old average the weight `decay`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay must be from 0 to 1, not {decay}")
    return lambda average, x, count: decay * average + (1 - decay) * x


def _in_place(function: Average) -> Averages:
    @no_grad
    def update(averages: Sequence[Tensor], xs: Sequence[Tensor], count: Tensor) -> None:
        for average, x in zip(averages, xs):
            average.copy_(function(average, x, count))

    return update


def get_swa_multi_avg_fn() -> Averages:
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averages:
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose parameters `update_parameters` keeps averaged.

    Buffers are averaged with `use_buffers`, and otherwise copied. An update may be compiled.

    >>> model = ol.nn.Linear(1, 1, bias=False)
    >>> averaged = ol.optim.swa_utils.AveragedModel(model)
    >>> for weight in 1.0, 2.0, 6.0:
    ...     _ = ol.nn.init.constant_(model.weight, weight)
    ...     averaged.update_parameters(model)
    >>> averaged.module.weight.item()
    3.0
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", tensor(0))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad
    def update_parameters(self, model: Module) -> None:
        pairs: list[Any] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        pairs += buffers if self.use_buffers else []
        averages, xs = [a for a, _ in pairs], [x.detach().to(a.device) for a, x in pairs]
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        update(averages, xs, self.n_averaged)
        is_first = self.n_averaged == 0  # not a branch, which a compiled step could not take
        for average, x in zip(averages, xs):
            average.copy_(where(is_first, x, average))
        for own, x in () if self.use_buffers else buffers:
            own.copy_(x)
        self.n_averaged.add_(1)


@no_grad
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Compute the running statistics of batch normalization anew, in one pass over the data.

    A batch is the model's input, or a list or tuple that starts with it.
    """
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, BatchNormBase)}
    if not momenta:
        return
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Goes from the current rates to `swa_lr` in `anneal_epochs`, by "cos" or "linear"."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, f"anneal_epochs must be 0 or more, not {anneal_epochs!r}")
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _share(self, step: int) -> float:
        """Of `swa_lr` in the rate."""
        t = min(max(step / max(self.anneal_epochs, 1), 0), 1)
        return t if self._anneal_strategy == "linear" else (1 - math.cos(math.pi * t)) / 2

    def get_lr(self) -> list[float]:
        step = max(self._step_count - 1, int(not self.anneal_epochs))
        before, now, rates = self._share(step - 1), self._share(step), []
        for lr, goal in zip(self._options("lr"), self._options("swa_lr")):
            first = goal if before == 1 else (lr - before * goal) / (1 - before)
            rates.append(goal * now + first * (1 - now))
        return rates
