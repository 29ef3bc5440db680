"""The tensors among a function's example arguments and its results, each with its name."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.capture.arguments import Declared, parameters_of
from oarlock.capture.values import is_constant
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError

MAX_RANK = 16


def mapped(thing: Any, name: str, function: Callable[[str, Any], Any], made: list[Any]) -> Any:
    """A copy of nested containers, with `function` of each leaf. `made` gets the copies."""

    def item(key: Any, x: Any) -> Any:
        return mapped(x, f"{name}.{key}" if name else str(key), function, made)

    new: Any
    if isinstance(thing, dict):
        new = copy.copy(thing)
        for key, x in thing.items():
            new[key] = item(key, x)
    elif isinstance(thing, tuple) and hasattr(thing, "_fields"):
        new = type(thing)(*map(item, thing._fields, thing))
    elif isinstance(thing, tuple | list):
        new = (tuple if isinstance(thing, tuple) else list)(map(item, range(len(thing)), thing))
    elif dataclasses.is_dataclass(thing) and not callable(thing):
        new = copy.copy(thing)
        for field in dataclasses.fields(thing):
            object.__setattr__(new, field.name, item(field.name, getattr(thing, field.name)))
    else:
        return function(name, thing)
    made.append(new)
    return new


def require_exportable(name: str, dtype: DType, rank: int) -> None:
    if dtype in dtypes.COMPLEX or rank > MAX_RANK:
        raise TraceError(
            f"export: {name} is {dtype} with {rank} axes, and a library takes and gives real "
            f"tensors of up to {MAX_RANK}"
        )


class Argument(NamedTuple):
    name: str
    tensor: Any
    dynamic: set[int]  # its axes that are


class Example:
    """The arguments of one trace. Its tensors are new, so that no two inputs are one.

    `fresh` makes a contiguous copy of a tensor's first `sizes`, and gives None for anything else.
    """

    def __init__(
        self,
        function: Any,
        args: Sequence[Any] | Mapping[str, Any],
        declared: Declared,
        fresh: Callable[[Any, tuple[slice, ...]], Any],
        sizes: Mapping[int, Sequence[int]],
    ) -> None:
        self._declared, self._fresh, self._sizes = declared, fresh, sizes
        self.tensors: list[Argument] = []
        self.containers: list[Any] = []
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        parameters = parameters_of(function).values()
        rest = {x.kind.name: x.name for x in parameters}
        if isinstance(args, Mapping):
            named = {*declared, *(x.name for x in parameters)}
            for key, x in args.items():
                self.kwargs[key] = self._copy(
                    x, key, key if key in named else rest.get("VAR_KEYWORD")
                )
        elif isinstance(args, tuple | list):
            names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
            more = rest.get("VAR_POSITIONAL", "args")
            for i, x in enumerate(args):
                own = (names[i],) * 2 if i < len(names) else (f"{more}.{i - len(names)}", more)
                self.args.append(self._copy(x, *own))
        else:
            raise TypeError(
                "export: args is a tuple of example arguments, or a dict of them by name, "
                f"not a {type(args).__name__}"
            )

    def _copy(self, thing: Any, name: str, parameter: str | None) -> Any:
        def leaf(name: str, x: Any) -> Any:
            cut = tuple(map(slice, self._sizes.get(len(self.tensors), ())))
            if (tensor := self._fresh(x, cut)) is not None:
                axes, rank = self._declared.get(parameter or "", ()), len(tensor.shape)
                if not all(-rank <= axis < rank for axis in axes):
                    raise ValueError(
                        f"export: the axes {axes} of {name} are dynamic, but it is "
                        f"{tuple(tensor.shape)}"
                    )
                self.tensors.append(Argument(name, tensor, {axis % rank for axis in axes}))
                return tensor
            if is_constant(x) or callable(x) or isinstance(x, np.generic):
                return x
            # Its tensors would be taken for weights.
            raise TypeError(
                f"export: {name} is a {type(x).__name__}; pass tensors, or tuples, lists, dicts "
                "and dataclasses of them"
            )

        return mapped(thing, name, leaf, self.containers)
