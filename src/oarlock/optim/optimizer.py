"""What every optimizer shares: parameter groups, state and checkpoints."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any

from oarlock.autodiff.gradients import detach, is_leaf
from oarlock.autograd.grad_mode import no_grad
from oarlock.optim.groups import Group
from oarlock.tensor import Tensor

Options = dict[str, Any]
State = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]


class Optimizer:
    """Updates `params`: tensors, pairs of a name and a tensor, or dicts of "params" and options
    that override `defaults`. A subclass defines `step`.

    Options are read at every step, so a compiled step is traced once however they are scheduled.
    """

    def __init__(self, params: Params, defaults: Options) -> None:
        items = _ordered(params)
        if not items:
            raise ValueError("the optimizer got an empty list of parameters")
        self.defaults = defaults
        self._state: dict[Tensor, State] = defaultdict(dict)
        self._groups: list[Group] = []
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    @property
    def state(self) -> dict[Tensor, State]:
        """What the optimizer remembers of each parameter. Clearing it starts afresh."""
        return self._state

    @state.setter
    def state(self, state: Mapping[Tensor, State]) -> None:
        items = list(state.items())
        self._state.clear()
        self._state.update(items)

    @property
    def param_groups(self) -> list[Group]:
        """Each group's "params" and options, which may be changed between steps."""
        return self._groups

    def _checked(self, options: Options) -> Options:
        """The options as they are kept. Those that make no sense are refused."""
        return options

    def _numbers(self, options: Options, *names: str) -> Options:
        """The options, with those that are named as floats of at least 0."""
        for name in names:
            if not (isinstance(options[name], Real) and options[name] >= 0):
                raise ValueError(
                    f"{type(self).__name__}: {name} must be a number of at least 0, "
                    f"not {options[name]!r}"
                )
        return options | {name: float(options[name]) for name in names}

    @classmethod
    def _provide(cls, state: dict[Tensor, State], group: Group) -> None:
        """Make whatever state the group's options need, and its parameters still lack."""
        for x in group.data["params"]:
            state.setdefault(x, {})

    def _saved(self, state: State) -> State:
        """One parameter's state in PyTorch's layout."""
        return dict(state)

    def _restored(self, options: Options, param: Tensor, saved: State) -> State:
        """The inverse of `_saved`. It raises `ValueError` if `saved` doesn't fit."""
        return _mapped(lambda x: x.to(param.device), saved)  # type: ignore[no-any-return]

    def _follow_parameters(self) -> None:
        """Move the state of any parameter that has gone to another device."""

    def _prepare(self, group: Group, param: Tensor) -> None:
        """Make the state that a step of this parameter would otherwise begin by making."""

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group must be a dict with the key "params"')
        given = param_group["params"]
        options = {**self.defaults, **param_group}
        params = [given] if isinstance(given, Tensor) else _ordered(given)
        if params and all(isinstance(x, tuple) and len(x) == 2 for x in params):
            options["param_names"], params = map(list, zip(*params))
        for x in params:
            if not isinstance(x, Tensor):
                raise TypeError(f"can only optimize tensors, not {type(x).__name__}")
            if not (is_leaf(x) or options.get("differentiable")):
                raise ValueError("cannot optimize a computed tensor; detach() it first")
        if len(set(params).difference(self._params())) < len(params):
            raise ValueError("a parameter is given to the optimizer more than once")
        provide = partial(self._provide, self._state)
        group = Group(self._checked(options | {"params": params}), provide)
        provide(group)
        self._groups.append(group)

    def _params(self) -> list[Tensor]:
        return [x for group in self._groups for x in group.data["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for x in group["params"]:
                x.grad = None if set_to_none or x.grad is None else detach(x.grad).zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns `closure()`, which runs first."""
        raise NotImplementedError(f"{type(self).__name__} defines no step")

    def state_dict(self) -> dict[str, Any]:
        """The options, and the state (not copied), with parameters named by their positions."""
        numbers = {x: number for number, x in enumerate(self._params())}
        states = {number: self._saved(self.state[x]) for x, number in numbers.items()}
        return {
            "state": {number: state for number, state in states.items() if state},
            "param_groups": [
                {**group, "params": [numbers[x] for x in group["params"]]} for group in self._groups
            ],
        }

    @no_grad
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` returned. After an error, nothing has changed."""
        saved = state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in gs] for gs in (saved, self._groups))
        if theirs != ours:
            raise ValueError(f"cannot load groups of {theirs} parameters into groups of {ours}")
        options = [
            self._checked({**group, **loaded, "params": group["params"]})
            for group, loaded in zip(self._groups, saved)
        ]
        states = {}
        for new, loaded in zip(options, saved):
            for x, number in zip(new["params"], loaded["params"]):
                state = _mapped(lambda t: detach(t).clone(), state_dict["state"].get(number, {}))
                try:
                    states[x] = self._restored(new, x, state)
                except ValueError as error:
                    raise ValueError(
                        f"{type(self).__name__}: the state of parameter {number} {error}"
                    ) from None
        for group, new in zip(self._groups, options):
            group.data.clear()
            group.data.update(new)
        for x, state in states.items():
            _overwrite(self.state[x], state)

    def __repr__(self) -> str:
        groups = [{**group.data, "params": len(group["params"])} for group in self._groups]
        return f"{type(self).__name__}({groups})"


def _ordered(params: Any) -> list[Any]:
    if isinstance(params, Tensor | set | Mapping):
        raise TypeError(f"params must be an ordered iterable, not a {type(params).__name__}")
    if callable(params) and not isinstance(params, Iterable):
        raise TypeError(f"params cannot be a {type(params).__name__}; pass model.parameters()")
    return list(params)


def _mapped(function: Callable[[Tensor], Tensor], thing: Any) -> Any:
    if isinstance(thing, Mapping):
        return {key: _mapped(function, x) for key, x in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(_mapped(function, x) for x in thing)
    return function(thing) if isinstance(thing, Tensor) else thing


def _overwrite(state: State, new: State) -> None:
    """Keep the tensors that can be kept, since others may hold them."""
    for name in state.keys() - new.keys():
        del state[name]
    for name, value in new.items():
        old = state.get(name)
        if (
            isinstance(old, Tensor)
            and isinstance(value, Tensor)
            and (old.shape, old.dtype, old.device) == (value.shape, value.dtype, value.device)
        ):
            old.copy_(value)
        else:
            state[name] = value
