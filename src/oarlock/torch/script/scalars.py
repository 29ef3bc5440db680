"""TorchScript's arithmetic on symbolic numbers.

A rule covers the cases where Python's operator means what TorchScript's does, and returns
NotImplemented for the rest (`1 / 0` is infinite, `sqrt(-1)` is NaN). Those, like all arithmetic
on plain numbers, are left to PyTorch's own operator.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.torch.script.values import BOOLS, FLOATS, INTS


def to_int(a: Any) -> Any:
    return int(bool(a)) if isinstance(a, BOOLS) else torch.sym_int(a)


def to_float(a: Any) -> Any:
    return float(bool(a)) if isinstance(a, BOOLS) else torch.sym_float(a)


def _are_ints(a: Any, b: Any) -> bool:
    return isinstance(a, INTS) and isinstance(b, INTS)


def _promoted(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def rule(a: Any, b: Any) -> Any:
        if not (isinstance(a, INTS + FLOATS) and isinstance(b, INTS + FLOATS)):
            return NotImplemented
        return function(a, b) if _are_ints(a, b) else function(to_float(a), to_float(b))

    return rule


def _of_ints(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(a, b) if _are_ints(a, b) else NotImplemented


def _logical(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(a, b) if isinstance(a, BOOLS) else NotImplemented


def _divide(a: Any, b: Any) -> Any:
    return to_float(a) / to_float(b) if b != 0 else NotImplemented


def _floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return NotImplemented
    return a // b if _are_ints(a, b) else to_float(math.floor(a / b))


def _remainder(a: Any, b: Any) -> Any:
    return a % b if b != 0 else NotImplemented


def truncating_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return NotImplemented
    return a // b if bool(a >= 0) == bool(b > 0) else -(-a // b)


def _power(a: Any, b: Any) -> Any:
    # Even the power of two integers is a float.
    is_real = (isinstance(b, int | float) and b >= 0 and b % 1 == 0) or a > 0
    return to_float(a) ** to_float(b) if is_real else NotImplemented


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    return torch.sym_max(0, -((start - stop) // step)) if step != 0 else NotImplemented


RULES: dict[str, Callable[..., Any]] = {
    "aten::add": _promoted(operator.add),
    "aten::sub": _promoted(operator.sub),
    "aten::mul": _promoted(operator.mul),
    "aten::div": _promoted(_divide),
    "aten::floordiv": _promoted(_floor_divide),
    "aten::remainder": _of_ints(_remainder),
    "aten::__round_to_zero_floordiv": _of_ints(truncating_divide),
    "aten::pow": _promoted(_power),
    "aten::sqrt": lambda a: torch.sym_sqrt(to_float(a)) if a >= 0 else NotImplemented,
    "aten::neg": operator.neg,
    "aten::floor": math.floor,
    "aten::ceil": math.ceil,
    "prim::abs": abs,
    "prim::min": _of_ints(torch.sym_min),
    "prim::max": _of_ints(torch.sym_max),
    "aten::eq": _promoted(operator.eq),
    "aten::ne": _promoted(operator.ne),
    "aten::lt": _promoted(operator.lt),
    "aten::le": _promoted(operator.le),
    "aten::gt": _promoted(operator.gt),
    "aten::ge": _promoted(operator.ge),
    "aten::__and__": _logical(operator.and_),
    "aten::__or__": _logical(operator.or_),
    "aten::__not__": torch.sym_not,
    "aten::__lshift__": lambda a, b: a * 2**b if b in range(32) else NotImplemented,
    "aten::__rshift__": lambda a, b: a // 2**b if b in range(32) else NotImplemented,
    "aten::Int": to_int,
    "aten::Float": to_float,
    "aten::Bool": lambda a: a != 0,
    "aten::__range_length": _range_length,
    "aten::__derive_index": lambda index, start, step: start + index * step,
}
