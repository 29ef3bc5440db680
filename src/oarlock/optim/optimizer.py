"""What every optimizer shares: parameter groups, state and checkpoints."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from oarlock.autodiff.gradients import detach, is_leaf
from oarlock.autograd.grad_mode import enable_grad, no_grad
from oarlock.compiler.state import live_number, watch
from oarlock.tensor import Tensor

Group = dict[str, Any]
State = dict[str, Tensor]


class Optimizer:
    """Updates `params`, which are tensors, or dicts of "params" and options that override
    `defaults`.

    All state is made as tensors when a group is added, and options are read at every step, so a
    compiled step is traced once however the learning rate changes.
    """

    def __init__(self, params: Iterable[Tensor] | Iterable[Group], defaults: Group) -> None:
        if isinstance(params, Tensor | set):
            raise TypeError(f"params must be an ordered iterable, not a {type(params).__name__}")
        items: list[Any] = list(params)
        if not items:
            raise ValueError("the optimizer got an empty list of parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = {}
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def _check(self, group: Group) -> None:
        """Refuse options that make no sense."""

    def _initial_state(self, group: Group, param: Tensor) -> State:
        return {}

    def _update(self, group: Group, params: list[Tensor]) -> None:
        """Take one step on those of a group's parameters that have gradients."""
        raise NotImplementedError(f"{type(self).__name__} defines no step")

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("params must be an ordered iterable, not a set")
        params = [given] if isinstance(given, Tensor) else list(given)
        for x in params:
            if not isinstance(x, Tensor):
                raise TypeError(f"can only optimize tensors, not {type(x).__name__}")
            if not is_leaf(x):
                raise ValueError("cannot optimize a computed tensor; detach() it first")
        if len(set(params) - self.state.keys()) < len(params):
            raise ValueError("a parameter is given to the optimizer more than once")
        group = {**self.defaults, **param_group, "params": params}
        self._check(group)
        self.state.update({x: self._initial_state(group, x) for x in params})
        self.param_groups.append(group)

    def _groups(self) -> list[Group]:
        # Watching the groups themselves would trace again for each new learning rate.
        watch(self.state)
        float(live_number("the number of parameter groups", lambda: len(self.param_groups)))
        for group in self.param_groups:
            watch(group["params"])
        return self.param_groups

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self._groups():
            for x in group["params"]:
                x.grad = None if set_to_none or x.grad is None else detach(x.grad).zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns `closure()`, which runs first."""
        loss = None if closure is None else enable_grad(closure)()
        with no_grad():
            for group in self._groups():
                self._update(group, [x for x in group["params"] if x.grad is not None])
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The options, and the state (not copied), with parameters named by their positions."""
        params = [x for group in self.param_groups for x in group["params"]]
        numbers = {x: number for number, x in enumerate(params)}
        return {
            "state": {number: dict(self.state[x]) for x, number in numbers.items()},
            "param_groups": [
                {**group, "params": [numbers[x] for x in group["params"]]}
                for group in self.param_groups
            ],
        }

    @no_grad
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` returned. After an error, nothing has changed."""
        saved = state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in gs] for gs in (saved, self.param_groups))
        if theirs != ours:
            raise ValueError(f"cannot load groups of {theirs} parameters into groups of {ours}")
        copies = []
        for group, loaded in zip(self.param_groups, saved):
            self._check({**group, **loaded})
            for x, number in zip(group["params"], loaded["params"]):
                # PyTorch saves no state for a parameter that has never been updated.
                source = state_dict["state"].get(number) or self._initial_state(group, x)
                found, wanted = (
                    {k: v.shape for k, v in s.items()} for s in (source, self.state[x])
                )
                if found != wanted:
                    raise ValueError(f"the state of parameter {number} is {found}, not {wanted}")
                copies += [(target, source[key]) for key, target in self.state[x].items()]
        for group, loaded in zip(self.param_groups, saved):
            group.update(loaded, params=group["params"])
        for target, value in copies:
            target.copy_(value)

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"
