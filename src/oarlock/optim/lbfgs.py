"""Limited-memory BFGS (Nocedal and Wright, section 7.2)."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from oarlock.autograd.grad_mode import enable_grad, no_grad
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.origin import TraceError, user_line
from oarlock.ops.conversion import tensor
from oarlock.ops.elementwise.complex import view_as_complex, view_as_real
from oarlock.ops.shape.creation import zeros_like
from oarlock.ops.shape.joining import concat
from oarlock.optim.curvature import Curvature, dot, host_arrays, largest
from oarlock.optim.line_search import Point, strong_wolfe
from oarlock.optim.optimizer import Optimizer, Options, Params, State
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import assign

_COUNTS = ("func_evals", "n_iter")
_LAST_STEP = ("d", "t", "prev_flat_grad", "prev_loss")
_HISTORY = ("old_stps", "old_dirs", "H_diag")


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step(closure)` makes up to `max_iter` iterations.

    The closure clears the gradients, computes the loss, calls `backward` and returns the loss. It
    may be compiled; `step` may not, because the losses decide how often it calls the closure.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self._groups:
            raise ValueError("LBFGS: there can be only one group of parameters")
        super().add_param_group(param_group)

    def _checked(self, options: Options) -> Options:
        if (search := options["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {search!r}")
        if not (isinstance(size := options["history_size"], Integral) and int(size) > 0):
            raise ValueError(f"LBFGS: history_size must be a positive integer, not {size!r}")
        if not options["params"]:
            raise ValueError("LBFGS: the group has no parameters")
        return self._numbers(options, "lr")

    def _saved(self, state: State) -> State:
        saved = dict(state)
        if (curvature := saved.pop("curvature", None)) is not None:
            saved.update(zip(_HISTORY, (*map(list, curvature.pairs()), curvature.scale)))
            saved["ro"] = (1 / curvature.products.diagonal()).tolist()
            # Computed again they would round differently. PyTorch carries them along unchanged,
            # so they are dated.
            saved["products"] = (state["n_iter"], tensor(curvature.products))
        return saved

    def _restored(self, options: Options, param: Tensor, saved: State) -> State:
        names = _COUNTS + _LAST_STEP + _HISTORY if saved.get("n_iter") else _COUNTS
        if saved and (missing := [name for name in names if name not in saved]):
            raise ValueError(f"lacks {missing}")
        state = super()._restored(options, param, {name: saved.get(name, 0) for name in names})
        if state["n_iter"]:
            if state["d"].shape != (shape := _flat(options["params"]).shape):
                raise ValueError(f"has directions of shape {state['d'].shape}, not {shape}")
            steps, changes, scale = map(state.pop, _HISTORY)
            state.update(t=float(state["t"]), curvature=Curvature(steps, changes, float(scale)))
            date, products = saved.get("products", (None, None))
            if date == state["n_iter"]:
                state["curvature"].products = products.numpy(force=True)
        return state if saved else {}

    def _follow_parameters(self) -> None:
        first = self._params()[0]
        if self.state[first].get("d", first).device != first.device:
            self.load_state_dict(self.state_dict())

    @no_grad
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimize what `closure` returns. Returns its first result."""
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradients")
        if context.trace is not None:
            raise TraceError(
                f"{user_line()}: LBFGS.step branches on the loss, so it cannot be compiled; "
                "compile its closure instead"
            )
        autocast = context.autocast  # is for the closure, and not for the products below

        def in_callers_mode() -> Any:
            with changed(autocast=autocast):
                return enable_grad(closure)()

        with changed(autocast=None):
            self._follow_parameters()
            return self._minimize(in_callers_mode)

    def _minimize(self, closure: Callable[[], Any]) -> Any:
        (group,) = self._groups
        params, tolerance = group["params"], group["tolerance_change"]
        state = self.state[params[0]]
        for name in _COUNTS:
            state.setdefault(name, 0)
        last_evaluation = state["func_evals"] + group["max_eval"]

        reached: float | None = None  # how far along the direction the parameters are

        def evaluate() -> tuple[Any, Tensor]:
            loss = closure()
            if loss is None:
                raise TypeError("LBFGS: the closure must return the loss")
            state["func_evals"] += 1
            return loss, _flat([zeros_like(x) if x.grad is None else x.grad for x in params])

        def move(t: float) -> None:
            nonlocal reached
            if t != reached:
                # 0 times a direction that is not finite would not lead back to the origin.
                _assign(params, origin + t * direction if t else origin)
                reached = t

        def at(t: float) -> Point:
            move(t)
            loss, gradient = evaluate()
            return Point(t, float(loss), dot(gradient, direction), gradient)

        first_loss, gradient = evaluate()
        loss = float(first_loss)
        for iteration in range(1, group["max_iter"] + 1):
            if largest(gradient) <= group["tolerance_grad"]:
                break
            t = group["lr"]
            if state["n_iter"]:
                s, y = state["t"] * state["d"], gradient - state["prev_flat_grad"]
                state["curvature"].learn(s, y, group["history_size"])
            else:
                state["curvature"] = Curvature([], [])
                t /= max(1.0, float(abs(gradient).sum()))
            direction = state["curvature"].solve(-gradient)
            state.update(d=direction, t=t, prev_flat_grad=gradient, prev_loss=loss)
            state["n_iter"] += 1
            origin, start = _flat(params), Point(0.0, loss, dot(gradient, direction), gradient)
            reached = None
            if start.slope > -tolerance:
                break
            reach = largest(direction)
            if group["line_search_fn"]:
                trials = last_evaluation - state["func_evals"]
                resolution = 1e-9 / reach if reach else 0.0
                t, loss, _, gradient = strong_wolfe(at, start, t, trials, resolution)
                move(t)
                state["t"] = t
            elif iteration < group["max_iter"]:
                _, loss, _, gradient = at(t)
            else:
                move(t)
            is_stuck = t * reach <= tolerance or abs(loss - start.loss) < tolerance
            if is_stuck or state["func_evals"] >= last_evaluation:
                break
        return first_loss


def _flat(tensors: list[Tensor]) -> Tensor:
    """A new real vector of all their elements."""
    if arrays := host_arrays(tensors):
        return wrap(np.concatenate(arrays, axis=None))
    reals = (view_as_real(x) if x.dtype in dtypes.COMPLEX else x for x in tensors)
    return concat([x.reshape(-1).to(dtypes.working(x.dtype)) for x in reals])


def _assign(params: list[Tensor], vector: Tensor) -> None:
    """The inverse of `_flat`."""
    end, arrays = 0, host_arrays([vector, *params])
    for x, array in zip(params, arrays[1:]):
        start, end = end, end + array.size
        assign(x, arrays[0][start:end].reshape(array.shape))
    for x in () if arrays else params:
        is_complex = x.dtype in dtypes.COMPLEX
        start, end = end, end + x.size * (1 + is_complex)
        part = vector[start:end]
        x.copy_(view_as_complex(part.reshape(*x.shape, 2)) if is_complex else part.reshape(x.shape))
