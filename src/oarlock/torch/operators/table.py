"""The two tables, and the decorators that fill them.

An overload is named as in `native_functions.yaml`: "add.Tensor", or "neg" for the default one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload

from oarlock.ir import dtypes
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, widened

Rule: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)

LOWERINGS: dict[OpOverload, Rule] = {}
DECOMPOSITIONS: dict[OpOverload, Rule] = {}

aten: Any = torch.ops.aten


def overloads(names: str) -> Iterator[OpOverload]:
    for name in names.split():
        packet, _, overload = name.partition(".")
        yield getattr(getattr(aten, packet), overload or "default")


def _is_complex(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_is_complex, x))
    if isinstance(x, Tensor):
        return x.dtype in dtypes.COMPLEX
    return x in dtypes.COMPLEX if isinstance(x, np.dtype) else isinstance(x, complex)


def _lowered(rule: Rule, takes_complex: bool, out: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not takes_complex and _is_complex((out, args, *kwargs.values())):
        return NotImplemented
    result = rule(out, *args, **kwargs)
    if result is NotImplemented:
        return result
    if not isinstance(result, list | tuple):
        return cast(result, out)
    return tuple(None if x is None or to is None else cast(x, to) for x, to in zip(result, out))


def lowering(names: str, *, takes_complex: bool = False) -> Callable[[Function], Function]:
    """Register `rule(out, *args, **kwargs)`, whose results are then rounded to `out`."""

    def decorate(rule: Function) -> Function:
        for op in overloads(names):
            LOWERINGS[op] = partial(_lowered, rule, takes_complex)
        return rule

    return decorate


def _on_working_operands(
    formula: Rule, operands: dict[str, bool], out: Any, /, *args: Any, **kwargs: Any
) -> Any:
    dtype = next(x for x in out if x is not None) if isinstance(out, tuple) else out

    def prepared(name: str, x: Any) -> Any:
        return widened(x, dtype) if operands[name] and x is not None else x

    return formula(
        *map(prepared, operands, args), **{name: prepared(name, x) for name, x in kwargs.items()}
    )


def elementwise(names: str, *, takes_complex: bool = False) -> Callable[[Function], Function]:
    """Register a formula that gets each `Tensor` and `Scalar` as a tensor of the result's dtype.

    That is float32 for the half types, so that they are rounded once.
    """

    def decorate(formula: Function) -> Function:
        for op in overloads(names):
            operands = {
                argument.name: str(argument.type).removeprefix("Optional[").rstrip("]")
                in ("Tensor", "number")
                for argument in op._schema.arguments
            }
            rule = partial(_on_working_operands, formula, operands)
            LOWERINGS[op] = partial(_lowered, rule, takes_complex)
        return formula

    return decorate


def decomposition(names: str) -> Callable[[Function], Function]:
    """Register a function of PyTorch's tensors."""

    def decorate(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        return function

    return decorate
