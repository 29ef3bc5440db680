"""What optimizers share that update each element from its own gradient and state."""

from collections.abc import Callable, Mapping
from typing import Any

from oarlock.autograd.grad_mode import enable_grad, set_grad_enabled
from oarlock.backends.gpu.devices import opened
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.conversion import asarray, astype
from oarlock.ops.shape.creation import zeros, zeros_like
from oarlock.optim.groups import Group
from oarlock.optim.optimizer import Optimizer, Options, State
from oarlock.primitives.conversion import imag, real
from oarlock.tensor import Tensor
from oarlock.tensor.views import view
from oarlock.tensor.writes import rebind
from oarlock.tracebacks import hide_frames

# From a parameter, its gradient and its state, all real, to the new parameter. It replaces the
# entries of the state that change, and writes to no tensor.
Rule = Callable[[Tensor, Tensor, dict[str, Tensor]], Tensor]


class Elementwise(Optimizer):
    """All state is tensors, made before the first step so that it is traced like any other."""

    @staticmethod
    def _slots(options: Mapping[str, Any]) -> dict[str, bool]:
        """The names of all state tensors, and whether these options need them."""
        raise NotImplementedError

    def _rule(self, group: Group) -> Rule:
        raise NotImplementedError

    @classmethod
    def _provide(cls, state: dict[Tensor, State], group: Group) -> None:
        for x in group.data["params"]:
            cls._fill(state.setdefault(x, {}), group.data, x)

    @classmethod
    def _fill(cls, state: State, options: Options, param: Tensor) -> State:
        for name, is_needed in cls._slots(options).items():
            if is_needed and name not in state:
                state[name] = _blank(name, param)
        return state

    @classmethod
    def _mend(cls, state: State, options: Options, param: Tensor) -> None:
        """Complete a state that was reset by hand: cleared, or given None or a number."""
        if len(state) > 1 and all(isinstance(x, Tensor) for x in state.values()):
            return
        for name, value in list(state.items()):
            if value is None:
                del state[name]
            elif not isinstance(value, Tensor):
                state[name] = _blank(name, param).fill_(value)
        if list(state) == ["step"]:
            state.clear()
        cls._fill(state, options, param)

    def _prepare(self, group: Group, param: Tensor) -> None:
        self._mend(self.state[param], group.data, param)

    def _saved(self, state: State) -> State:
        return dict(state) if state.get("step") else {}

    def _restored(self, options: Options, param: Tensor, saved: State) -> State:
        slots = self._slots(options)
        needed = [name for name in slots if slots[name]]
        if saved and not set(needed) <= saved.keys() <= slots.keys():
            raise ValueError(f"has {list(saved)}, not {needed}")
        state = {}
        for name, value in saved.items():
            state[name], value = _blank(name, param), asarray(value)
            if value.shape != state[name].shape:
                raise ValueError(f"has {name} of shape {value.shape}, not {state[name].shape}")
            state[name].copy_(value)
        return self._fill(state, options, param)

    def _follow_parameters(self) -> None:
        with changed(trace=None, record=None):  # once, and not at each call of a compiled step
            for param in self._params() if opened else ():
                device = param.value.device
                for x in self._state[param].values():
                    if isinstance(x, Tensor) and x.value.device != device:
                        rebind(x, x.to(device))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        try:
            loss = None if closure is None else enable_grad(closure)()
            self._follow_parameters()
            for group in self.param_groups:
                rule, maximize = self._rule(group), group["maximize"]
                with set_grad_enabled(differentiable := bool(group["differentiable"])):
                    for x in group["params"]:
                        if x.grad is not None:
                            self._prepare(group, x)
                            self._apply(rule, x, -x.grad if maximize else x.grad, differentiable)
            return loss
        except Exception:
            hide_frames()
            raise

    def _apply(self, rule: Rule, param: Tensor, grad: Tensor, differentiable: bool) -> None:
        state, dtype = self.state[param], dtypes.working(param.dtype)
        if any(x.dtype != dtype for name, x in state.items() if name != "step"):
            raise RuntimeError(
                f"{type(self).__name__}: a parameter became {param.dtype} after the optimizer was "
                "made; convert the model first"
            )

        def read(x: Tensor) -> Tensor:
            # A derivative may keep what the rule reads, which the writes below would change.
            return astype(x, dtypes.to_real(dtype), copy=differentiable)

        writes = []
        for part in (real, imag) if dtype in dtypes.COMPLEX else (None,):
            x, g, *parts = (
                view(t, part) if part and t.dtype in dtypes.COMPLEX else t
                for t in (param, grad, *state.values())
            )
            old = list(map(read, parts))
            new = dict(zip(state, old))
            writes.append((x, rule(read(x), read(g), new)))
            writes += [(t, now) for t, was, now in zip(parts, old, new.values()) if now is not was]
        for target, value in writes:
            target.copy_(value)


def _blank(name: str, param: Tensor) -> Tensor:
    if name == "step":
        return zeros((), device=param.device)
    return zeros_like(param, dtype=dtypes.working(param.dtype))


def if_nonzero(option: float | Symbolic, then: Tensor, otherwise: Tensor) -> Tensor:
    """A choice that costs no new trace when a schedule takes `option` through 0."""
    if isinstance(option, Symbolic):
        number = asarray(option, dtype=then.dtype, device=then.device)
        return then.where(number != 0, otherwise)
    return then if option else otherwise
