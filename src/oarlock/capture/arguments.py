"""Finds a call's arguments, and the axes of them that are declared dynamic."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.capture.state import Found, State

Declared = Mapping[str, tuple[int, ...]]  # the dynamic axes of the tensors under each parameter


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """A module's parameters are those of its `forward`."""
    if getattr(function, "__name__", None) == "_call_impl":
        function = function.__self__
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return {}


def declared_axes(function: Any, dynamic: Any) -> Declared:
    """Check the `dynamic` of `compile`, and give each name a tuple of axes."""
    if not isinstance(dynamic, Mapping | None):
        raise TypeError(f"compile: dynamic maps argument names to axes, not {dynamic!r}")
    parameters = parameters_of(function)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    declared = {}
    for name, axes in (dynamic or {}).items():
        if name not in parameters and not takes_any:
            raise ValueError(
                f"compile: dynamic names {name!r}, but the arguments are {list(parameters)}"
            )
        declared[name] = tuple(axes) if isinstance(axes, tuple | list) else (axes,)
        if not all(type(axis) is int for axis in declared[name]):
            raise TypeError(f"compile: the dynamic axes of {name} must be integers, not {axes!r}")
    return declared


def entered(
    state: State, declared: Declared, function: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments as the function gets them, which the guards find in `args` and `kwargs`."""
    guards = state.guards
    parameters = parameters_of(function).values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = {p.kind: p.name for p in parameters}
    more_args = rest.get(inspect.Parameter.VAR_POSITIONAL, "args")
    more_kwargs = rest.get(inspect.Parameter.VAR_KEYWORD, "")
    same_keys = f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs"
    claim = f"there are {len(args)} positional arguments, and the keywords {list(kwargs)}"
    guards.require(f"len(args) == {len(args)} and {same_keys}", claim)

    def enter(x: Any, source: str, label: str, parameter: str) -> Any:
        return state.reach(x, source, label, Found(None, "", label, False, parameter, True), True)

    positional = [
        enter(x, f"args[{i}]", names[i], names[i])
        if i < len(names)
        else enter(x, f"args[{i}]", f"{more_args}[{i - len(names)}]", more_args)
        for i, x in enumerate(args)
    ]
    keywords = {}
    for key, x in kwargs.items():
        is_named = key in declared or any(p.name == key for p in parameters)
        source = f"kwargs[{guards.constant(key)}]"
        keywords[key] = enter(x, source, key, key if is_named else more_kwargs)
    name = getattr(function, "__name__", "self")
    state.reach(
        function, "function", f"self.{name}" if inspect.ismethod(function) else name, None, False
    )
    return positional, keywords


def symbolic_axes(declared: Declared, found: Found, shape: Sequence[int]) -> list[bool]:
    """Which axes of a tensor that was found are declared dynamic."""
    axes, rank = declared.get(found.argument or "", ()), len(shape)
    if found.is_data and not all(-rank <= axis < rank for axis in axes):
        raise ValueError(
            f"compile: the axes {axes} of {found.label} are dynamic, but it is {shape}"
        )
    return [i in axes or i - rank in axes for i in range(rank)]
