"""Replaces the tensors in a call's arguments with stand-ins, and guards the rest."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.compiler import nests
from oarlock.compiler.snapshots import unchanged
from oarlock.compiler.trace import Container, Trace
from oarlock.ir.shapes import Shape
from oarlock.ops.conversion import asarray
from oarlock.tensor import Tensor

Declared = Mapping[str, tuple[int, ...]]


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """A module's parameters are those of its `forward`."""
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


class Arguments:
    def __init__(self, trace: Trace, function: Callable[..., Any], declared: Declared) -> None:
        self._trace, self._function, self._declared = trace, function, declared

    def enter(self, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        guards, declared = self._trace.guards, self._declared
        parameters = parameters_of(self._function).values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        rest = {p.kind: p.name for p in parameters}
        more_args = rest.get(inspect.Parameter.VAR_POSITIONAL, "args")
        more_kwargs = rest.get(inspect.Parameter.VAR_KEYWORD, "")
        same_keys = f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs"
        claim = f"there are {len(args)} positional arguments, and the keywords {list(kwargs)}"
        guards.require(f"len(args) == {len(args)} and {same_keys}", claim)
        positional = []
        for i, x in enumerate(args):
            name = names[i] if i < len(names) else more_args
            label = name if i < len(names) else f"{name}[{i - len(names)}]"
            positional.append(self._enter(x, f"args[{i}]", label, declared.get(name, ())))
        keywords = {}
        for key, x in kwargs.items():
            is_named = any(p.name == key for p in parameters)
            axes = declared.get(key, () if is_named else declared.get(more_kwargs, ()))
            keywords[key] = self._enter(x, f"kwargs[{guards.constant(key)}]", key, axes)
        return positional, keywords

    def _enter(self, x: Any, source: str, label: str, axes: tuple[int, ...]) -> Any:
        trace, guards = self._trace, self._trace.guards
        name = guards.let(source)
        if isinstance(x, np.ndarray):
            guards.require(f"isinstance({name}, ndarray)", f"{label} is a NumPy array")
            x, name = asarray(x), guards.let(f"{guards.constant(asarray)}({name})")
        if isinstance(x, Tensor):
            return trace.argument(x, name, label, lambda: self._shape(x._value.shape, label, axes))
        items = nests.items(x)
        if items is None:
            guards.require(unchanged(guards, name, x), f"{label} is {_shown(x)}")
            trace.snapshots.watch_named(x, self._function, label)
            if callable(x):
                trace.snapshots.watch_function(x)
            return x
        keys = [key for key, _ in items]
        claim = f"{label} is a {type(x).__name__} with {len(keys)} items"
        guards.require(f"type({name}) is {guards.constant(type(x))}", claim)
        if isinstance(x, tuple | list):
            guards.require(f"len({name}) == {len(keys)}", claim)
            sources = [f"{name}[{i}]" for i in keys]
        else:
            as_dict = f"dict({guards.constant(nests.items)}({name}))"
            found = name if isinstance(x, dict) else guards.let(as_dict)
            guards.require(f"list({found}) == {guards.constant(keys)}", f"{label} has keys {keys}")
            sources = [f"{found}[{guards.constant(key)}]" for key in keys]
        new = [
            self._enter(item, source, label + nests.spell_key(x, key), axes)
            for (key, item), source in zip(items, sources)
        ]
        copy = nests.rebuilt(x, keys, new)
        if not isinstance(x, tuple):
            trace.containers.append(Container(name, copy, list(zip(keys, new))))
        return copy

    def _shape(self, shape: Any, label: str, axes: tuple[int, ...]) -> Shape:
        rank = len(shape)
        if not all(-rank <= axis < rank for axis in axes):
            raise ValueError(f"compile: the axes {axes} of {label} are dynamic, but it is {shape}")
        return tuple(
            self._trace.size(f"{label}.shape[{i}]", size, i in axes or i - rank in axes)
            for i, size in enumerate(shape)
        )


def _shown(x: object) -> str:
    is_plain = x is None or isinstance(x, int | float | complex | str | np.generic | np.dtype)
    return reprlib.repr(x) if is_plain else f"the same {type(x).__name__}"
