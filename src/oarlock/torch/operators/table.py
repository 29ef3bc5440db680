"""The two tables, and the decorators that fill them.

An overload is named as in `native_functions.yaml`: "add.Tensor", or "neg" for the default one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch
from torch._ops import OpOverload

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, fits, widened

Rule: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)
Kinds: TypeAlias = frozenset[DType]

ANY: Kinds = dtypes.ALL
REAL: Kinds = ANY - dtypes.COMPLEX
FLOATING: Kinds = dtypes.FLOATING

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
    return x.dtype in dtypes.COMPLEX if isinstance(x, Tensor) else isinstance(x, complex)


def _first(out: Any) -> Any:
    return next((x for x in out if x is not None), None) if isinstance(out, tuple) else out


def _lowered(rule: Rule, serves: Kinds, out: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _first(out) not in serves or (serves is not ANY and _is_complex((args, *kwargs.values()))):
        return NotImplemented
    try:
        result = rule(out, *args, **kwargs)
    except (TypeError, ValueError) as error:
        if hasattr(error, "reason"):  # one of our operators refuses; PyTorch has the last word
            return NotImplemented
        raise
    if result is NotImplemented:
        return result
    if not isinstance(result, list | tuple):
        return cast(result, out)
    return tuple(None if x is None or to is None else cast(x, to) for x, to in zip(result, out))


def lowering(names: str, serves: Kinds = REAL) -> Callable[[Function], Function]:
    """Register `rule(out, *args, **kwargs)`, whose results are then rounded to `out`.

    It is called if it `serves` the dtype of the first result.
    """

    def decorate(rule: Function) -> Function:
        for op in overloads(names):
            LOWERINGS[op] = partial(_lowered, rule, serves)
        return rule

    return decorate


def _on_working_operands(
    formula: Rule, types: dict[str, str], out: Any, /, *args: Any, **kwargs: Any
) -> Any:
    dtype, given = _first(out), dict(zip(types, args)) | kwargs
    for name, x in given.items():
        if x is not None and "Tensor" in types[name]:
            given[name] = widened(cast(x, dtype))
        elif x is not None and "number" in types[name]:
            if dtype in dtypes.INTEGER and not fits(x, dtype):
                return NotImplemented
            given[name] = widened(x, dtype)
    options = {name: given.pop(name) for name in kwargs}
    return formula(*given.values(), **options)


def elementwise(names: str, serves: Kinds = REAL) -> Callable[[Function], Function]:
    """Register a formula that gets each `Tensor` and `Scalar` as a tensor of the result's dtype.

    That is float32 for the half types, so that they are rounded once.
    """

    def decorate(formula: Function) -> Function:
        for op in overloads(names):
            types = {argument.name: str(argument.type) for argument in op._schema.arguments}
            LOWERINGS[op] = partial(_lowered, partial(_on_working_operands, formula, types), serves)
        return formula

    return decorate


def decomposition(names: str) -> Callable[[Function], Function]:
    """Register a function of PyTorch's tensors."""

    def decorate(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        return function

    return decorate
