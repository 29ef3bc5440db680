"""Dynamic loss scaling (Micikevicius et al., ICLR 2018), with all its state in tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import reduce
from numbers import Integral, Real
from operator import and_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oarlock.amp.skipping import undone_if
from oarlock.autograd.grad_mode import no_grad
from oarlock.compiler.capture.state import live_number, watch
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ops.dispatch.devices import check_device, on
from oarlock.ops.elementwise.selection import where
from oarlock.ops.shape.creation import full
from oarlock.optim.optimizer import Optimizer
from oarlock.tensor import Tensor

_LARGEST = float(np.finfo(np.float32).max)


class _Stage(IntEnum):
    READY = 0
    UNSCALED = 1
    STEPPED = 2


# The stages that each trace has set itself. Any other is known only when its program runs.
_traced: WeakKeyDictionary[Any, dict[_Progress, _Stage]] = WeakKeyDictionary()


class _Progress:
    """How far one optimizer has come since the last `update`."""

    def __init__(self, device: str) -> None:
        # These outlive a trace that first needs them.
        with changed(trace=None, record=None), on(device):
            self.stage, self.overflowed = full((), _Stage.READY.value), full((), False)

    def known_stage(self) -> _Stage | None:
        if context.trace is None:
            return _Stage(int(self.stage))
        return _traced.get(context.trace, {}).get(self)

    def reach(self, stage: _Stage) -> None:
        self.stage.fill_(stage.value)
        if context.trace is not None:
            _traced.setdefault(context.trace, {})[self] = stage


class GradScaler:
    """Multiplies the loss so that small float16 gradients survive, and skips steps that overflow.

    The scale shrinks by `backoff_factor` at each overflow, and grows by `growth_factor` after
    `growth_interval` steps without one. With `enabled=False`, `step` is the optimizer's own and the
    other methods do nothing. Its state is on `device`, which is best that of the parameters.

    >>> x = ol.tensor([1.0], requires_grad=True)
    >>> optimizer, scaler = ol.optim.AdamW([x]), ol.amp.GradScaler(init_scale=8.0)
    >>> scaler.scale(ol.sum(x * ol.inf)).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> x.item(), scaler.get_scale()
    (1.0, 4.0)
    """

    def __init__(
        self,
        device: str = "cpu",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        check_device(device)
        if context.trace is not None:
            raise RuntimeError("GradScaler: make it outside the compiled function")
        self._enabled = bool(enabled)
        self._device = device if enabled and device is not None else "cpu"
        with on(self._device):
            self._scale = full((), _between("init_scale", init_scale, 0, _LARGEST))
            self._growth_tracker = full((), 0)
        self._progress: dict[Optimizer, _Progress] = {}
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)

    def scale(self, outputs: Any) -> Any:
        """A tensor times the scale, or each tensor of an iterable."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            # A copy, because `update` may come before a backward pass that reads it.
            return outputs * self._scale.to(outputs.device, copy=True)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise TypeError(f"GradScaler: can only scale tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    @no_grad
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, as for clipping. `step` then won't."""
        if not self._enabled:
            return
        progress = self._progress_of(optimizer)
        if (stage := progress.known_stage()) not in (None, _Stage.READY):
            earlier = "unscale_" if stage is _Stage.UNSCALED else "step"
            raise RuntimeError(f"GradScaler: call update() between {earlier}() and unscale_()")
        gradients = [x.grad for x in _parameters(optimizer) if x.grad is not None]
        if not gradients:
            raise RuntimeError("GradScaler: no parameter has a gradient; call backward() first")
        if any(g.dtype == dtypes.float16 for g in gradients):
            raise ValueError(
                "GradScaler: float16 gradients would underflow when they are unscaled; keep the "
                "parameters in float32, and let autocast lower them"
            )
        is_done = progress.stage == _Stage.UNSCALED.value  # before this program was called
        factor = where(is_done, 1.0, 1 / self._scale)
        finite = reduce(and_, (g.mul_(factor.to(g.device)).isfinite().all() for g in gradients))
        progress.overflowed.copy_(where(is_done, progress.overflowed, ~finite))
        progress.reach(_Stage.UNSCALED)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and call `optimizer.step` unless one is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if any(map(callable, (*args[:1], kwargs.get("closure")))):
            raise RuntimeError("GradScaler: a closure's gradients cannot be unscaled")
        progress = self._progress_of(optimizer)
        if (stage := progress.known_stage()) is _Stage.STEPPED:
            raise RuntimeError("GradScaler: call update() between two steps of one optimizer")
        if stage is not _Stage.UNSCALED:
            self.unscale_(optimizer)
        if context.trace is None:
            result = None if progress.overflowed else optimizer.step(*args, **kwargs)
        else:  # a program has no branches, so it takes the step and keeps the old values or the new
            with undone_if(progress.overflowed, optimizer):
                result = optimizer.step(*args, **kwargs)
        progress.reach(_Stage.STEPPED)
        return result

    @no_grad
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration: adjust the scale to what its steps found, or set it to `new_scale`."""
        if not self._enabled:
            return
        float(live_number("the count of optimizers", self._progress.__len__))  # a guard
        if new_scale is None:
            with on(self._device):  # where any device may compute in float64
                self._adjust()
        elif isinstance(new_scale, Tensor):
            self._scale.copy_(new_scale.reshape(()))
        else:
            self._scale.fill_(_between("new_scale", new_scale, 0, _LARGEST))
        for progress in self._progress.values():
            progress.overflowed.fill_(False)
            progress.reach(_Stage.READY)

    def _adjust(self) -> None:
        if all(progress.known_stage() is _Stage.READY for progress in self._progress.values()):
            raise RuntimeError("GradScaler: call step() or unscale_() before each update()")
        overflowed = full((), False)
        for progress in self._progress.values():
            overflowed = overflowed | progress.overflowed
        scale, streak = self._scale.double(), self._growth_tracker + 1
        grown = (scale * live_number("growth_factor", self.get_growth_factor)).float()
        shrunk = (scale * live_number("backoff_factor", self.get_backoff_factor)).float()
        is_due = streak.double() >= live_number("growth_interval", self.get_growth_interval)
        kept = where(is_due & grown.isfinite(), grown, self._scale)
        self._scale.copy_(where(overflowed, shrunk, kept))
        self._growth_tracker.copy_(where(overflowed | is_due, 0, streak))

    def _progress_of(self, optimizer: Optimizer) -> _Progress:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"GradScaler: expected an optimizer, not {type(optimizer).__name__}")
        watch(optimizer)
        if optimizer not in self._progress:
            self._progress[optimizer] = _Progress(self._device)
        return self._progress[optimizer]

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale.item() if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = _between("growth_factor", new_factor, 1, math.inf)

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = _between("backoff_factor", new_factor, 0, 1)

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        if not (isinstance(new_interval, Integral) and new_interval >= 1):
            raise ValueError(
                f"GradScaler: growth_interval must be a positive integer, not {new_interval!r}"
            )
        self._growth_interval: int = int(new_interval)

    def state_dict(self) -> dict[str, Any]:
        """The scale, the options and the steps since it last changed, as Python numbers."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._growth_tracker),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on what `state_dict` returned. After an error, nothing has changed."""
        if not self._enabled:
            return
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise ValueError(f"GradScaler: the state lacks {missing}; a disabled scaler saves none")
        options = "scale", "growth_factor", "backoff_factor", "growth_interval"
        loaded = GradScaler("cpu", *(state_dict[name] for name in options))
        self._growth_tracker.fill_(int(state_dict["_growth_tracker"]))
        self._scale.copy_(loaded._scale)
        self._growth_factor, self._backoff_factor = loaded._growth_factor, loaded._backoff_factor
        self._growth_interval = loaded._growth_interval


def _between(name: str, number: Any, low: float, high: float) -> float:
    if not (isinstance(number, Real) and low < float(number) < high):
        raise ValueError(f"GradScaler: {name} must lie between {low} and {high}, not {number!r}")
    return float(number)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [x for group in optimizer.param_groups for x in group["params"]]
