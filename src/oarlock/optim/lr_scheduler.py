"""Schedules, which set an optimizer's learning rates between its steps.

Their attributes are their state, under PyTorch's names, so either library loads the other's.
"""

import copy
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from operator import index
from types import FunctionType
from typing import Any, SupportsFloat

from oarlock.optim.optimizer import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """The base of all schedules. A subclass defines `get_lr`.

    `last_epoch` counts the calls of `step`.
    """

    _is_initial = False
    _last_lr: list[float]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch resumes a schedule, but a group has no "
                    "initial_lr; load the optimizer's state first"
                )
        self.base_lrs: list[float] = self._options("initial_lr")
        self.last_epoch = last_epoch
        self._start()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: {type(optimizer).__name__} is no optimizer")
        self.optimizer = optimizer

    def _require(self, condition: object, requirement: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {requirement}")

    def _count(self, name: str, value: Any) -> int:
        is_count = isinstance(value, Integral) and int(value) > 0
        self._require(is_count, f"{name} must be a positive integer, not {value!r}")
        return int(value)

    def _options(self, name: str) -> list[Any]:
        return [group[name] for group in self.optimizer.param_groups]

    def _per_group(self, name: str, given: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(given) if isinstance(given, list | tuple) else [given] * count
        self._require(len(values) == count, f"{name} has {len(values)} values for {count} groups")
        return values

    def _set(self, rates: list[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, self._per_group("the schedule", rates)):
            group["lr"] = float(lr)
        self._last_lr = self._options("lr")

    def _start(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _rewind(self) -> None:
        """Undo the count of `_start`."""
        self.last_epoch -= 1

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._set(self.get_lr())

    def get_lr(self) -> list[float]:
        """Each group's learning rate for `last_epoch`. It is for `step` to call."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr")

    def get_last_lr(self) -> list[float]:
        """The learning rates that the last `step` set."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Set the learning rates for the next epoch, or for `epoch`."""
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set(self.get_lr())
        else:
            self._jump(epoch)

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def _load(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _check(self, state: Mapping[str, Any]) -> None:
        missing = sorted(name for name in self._state() if name[0] != "_" and name not in state)
        self._require(not missing, f"the state lacks {missing}; is it another schedule's?")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, which doesn't include the optimizer's."""
        return copy.deepcopy(self._state())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned. After an error, nothing has changed."""
        self._check(state_dict)
        self._load(copy.deepcopy(dict(state_dict)))


class _Chainable(LRScheduler):
    """Derives each rate from the current one, so that it combines with other changes."""

    def _next(self, lr: float, base: float) -> float:
        raise NotImplementedError

    def _alone(self, base: float) -> float:
        """The rate at `last_epoch` if nothing else had changed it."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        rates = self._options("lr")
        # A group that was added later starts from the rate that it has.
        bases = self.base_lrs + rates[len(self.base_lrs) :]
        return list(map(self._next, rates, bases))

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._set(list(map(self._alone, self.base_lrs)))


class StepLR(_Chainable):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, lr: float, base: float) -> float:
        return lr * self.gamma if self.last_epoch and not self.last_epoch % self.step_size else lr

    def _alone(self, base: float) -> float:
        return base * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepLR(_Chainable):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        epochs = list(milestones)
        self._require(all(x == int(x) for x in epochs), f"milestones must be whole, not {epochs}")
        self.milestones: Mapping[int, int] = Counter(map(int, epochs))
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, lr: float, base: float) -> float:
        # Not a look-up, which in a compiled step would need a trace for each epoch.
        due = sum(n for epoch, n in self.milestones.items() if epoch == self.last_epoch)
        return lr * self.gamma**due

    def _alone(self, base: float) -> float:
        passed = sum(n for epoch, n in self.milestones.items() if epoch <= self.last_epoch)
        return base * self.gamma**passed


class ExponentialLR(_Chainable):
    """Multiplies the rate by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, lr: float, base: float) -> float:
        return lr if self._is_initial else lr * self.gamma

    def _alone(self, base: float) -> float:
        return base * self.gamma**self.last_epoch


class LinearLR(_Chainable):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in a line."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be in (0, 1], not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return (1 - done) * self.start_factor + done * self.end_factor

    def _next(self, lr: float, base: float) -> float:
        if self.last_epoch == 0:
            return lr * self.start_factor
        if self._is_initial or self.last_epoch > self.total_iters:
            return lr
        return lr * (self._factor(self.last_epoch) / self._factor(self.last_epoch - 1))

    def _alone(self, base: float) -> float:
        return base * self._factor(self.last_epoch)


class CosineAnnealingLR(_Chainable):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` epochs, and then raises it."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def _next(self, lr: float, base: float) -> float:
        if self._is_initial:
            return lr
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if not before:
            return lr + (base - self.eta_min) * now
        return self.eta_min + now / before * (lr - self.eta_min)

    def _alone(self, base: float) -> float:
        return self.eta_min + (base - self.eta_min) * self._height(self.last_epoch)


class LambdaLR(LRScheduler):
    """Sets the rate to its first value times `lr_lambda(epoch)`, or one function for each group.

    The attributes of a callable object are part of the state. A function is not.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * f(self.last_epoch) for f, base in zip(self.lr_lambdas, self.base_lrs)]

    def _state(self) -> dict[str, Any]:
        attributes = [
            None if isinstance(f, FunctionType) else getattr(f, "__dict__", None)
            for f in self.lr_lambdas
        ]
        return super()._state() | {"lr_lambdas": attributes}

    def _load(self, state: dict[str, Any]) -> None:
        for f, attributes in zip(self.lr_lambdas, state.pop("lr_lambdas")):
            if attributes:
                vars(f).update(attributes)
        super()._load(state)


class SequentialLR(LRScheduler):
    """Follows each of `schedulers` in turn, changing to the next at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._schedulers, self._milestones = list(schedulers), list(map(index, milestones))
        self._require(
            len(milestones) == len(schedulers) - 1 and self._milestones == sorted(milestones),
            f"needs one rising milestone between each two of {len(schedulers)} schedulers, "
            f"not {self._milestones}",
        )
        for part in schedulers:
            self._require(part.optimizer is optimizer, "a scheduler has another optimizer")
            self._require(not isinstance(part, ReduceLROnPlateau), "cannot hold ReduceLROnPlateau")
        self._set(self._options("initial_lr"))
        self.last_epoch = last_epoch + 1
        self._rewind()
        self._start()

    def _part(self, epoch: int) -> LRScheduler:
        return self._schedulers[bisect_right(self._milestones, epoch)]

    def _start(self) -> None:
        self.last_epoch += 1
        self._part(0)._start()
        self._last_lr = self._options("lr")

    def _rewind(self) -> None:
        super()._rewind()
        for part in self._schedulers:
            part._rewind()

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._part(epoch)._jump(epoch - max([0, *(x for x in self._milestones if x <= epoch)]))
        self._last_lr = self._options("lr")

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._jump(self.last_epoch)
        else:
            self._part(self.last_epoch).step()
            self._last_lr = self._options("lr")

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def _check(self, state: Mapping[str, Any]) -> None:
        super()._check(state)
        found, wanted = len(state.get("_schedulers", ())), len(self._schedulers)
        self._require(found == wanted, f"the state is of {found} schedulers, not {wanted}")
        for part, saved in zip(self._schedulers, state["_schedulers"]):
            part._check(saved)

    def _load(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self._schedulers, state.pop("_schedulers")):
            part.load_state_dict(saved)
        super()._load(state)


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it again, while momentum does the opposite.

    It is stepped after every batch (Smith and Topin, 2017).
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            self._require(epochs is not None, "give total_steps, or epochs and steps_per_epoch")
            total_steps = self._count("epochs", epochs)
            total_steps *= self._count("steps_per_epoch", steps_per_epoch)
        self.total_steps = self._count("total_steps", total_steps)
        self._require(0 <= pct_start <= 1, f"pct_start must be in [0, 1], not {pct_start}")
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum

        rise = float(pct_start * total_steps) - 1
        corners = [  # the step, and the options that hold its rate and its momentum
            (0, "initial_lr", "max_momentum"),
            (rise, "max_lr", "base_momentum"),
            *[(2 * rise, "initial_lr", "max_momentum")] * three_phase,
            (total_steps - 1, "min_lr", "max_momentum"),
        ]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1]}
            | {"start_momentum": a[2], "end_momentum": b[2]}
            for a, b in pairwise(corners)
        ]

        limits = {"max_lr": self._per_group("max_lr", max_lr)}
        if cycle_momentum:
            self.use_beta1 = "betas" in optimizer.defaults
            has_momentum = self.use_beta1 or "momentum" in optimizer.defaults
            self._require(has_momentum, "the optimizer has no momentum; set cycle_momentum=False")
            limits["max_momentum"] = self._per_group("max_momentum", max_momentum)
            limits["base_momentum"] = self._per_group("base_momentum", base_momentum)
        if last_epoch == -1:
            for i, group in enumerate(optimizer.param_groups):
                group.update({name: values[i] for name, values in limits.items()})
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _annealed(self, group: Mapping[str, Any], option: str) -> float:
        begin = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            begin = phase["end_step"]
        length = phase["end_step"] - begin
        done = (self.last_epoch - begin) / length if length else 1.0
        start, end = group[phase[f"start_{option}"]], group[phase[f"end_{option}"]]
        if self._anneal_func_type == "linear":
            return float(start + (end - start) * done)
        return float(end + (start - end) / 2 * (math.cos(math.pi * done) + 1))

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:  # in a trace, the message would fix the step
            self._require(False, f"step {self.last_epoch} is past total_steps={self.total_steps}")
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._annealed(group, "momentum")
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum
        return [self._annealed(group, "lr") for group in self.optimizer.param_groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` after more than `patience` epochs without improvement."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(0 <= factor < 1, f"factor must be in [0, 1), not {factor}")
        self._require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._options("lr")

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of an epoch's result, such as its validation loss."""
        metric, rates = float(metrics), self._options("lr")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            is_shared = self.default_min_lr is not None and len(self.min_lrs) != len(rates)
            floors = self.default_min_lr if is_shared else self.min_lrs
            self.min_lrs = self._per_group("min_lr", floors)
            lowered = (max(lr * self.factor, floor) for lr, floor in zip(rates, self.min_lrs))
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(rates)
