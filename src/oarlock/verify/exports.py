"""Calling a Paddle API that has no rule: only the operators that Paddle exports."""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any, NoReturn

from oarlock.verify.case import CUSTOM_OP, Case, TensorSpec
from oarlock.verify.registry import Rule, Unsupported
from oarlock.verify.values import Draw, Elementwise

# A line is data. Paddle's other namespaces download, compile, start processes and write files.
_NAMESPACES = re.compile(
    r"paddle(\.(fft|geometric|linalg|metric|signal|special|audio\.functional|nn\.quant|vision\.ops"
    r"|compat|incubate|sparse|((compat|incubate|sparse)\.)?nn\.functional))?"
)
_KERNELS = ("paddle._C_ops", "paddle._legacy_C_ops")
# These reach files, or change the process for the cases that follow.
_EFFECTS = re.compile(
    r"(^|_)(save|load|file|print|hooks?)(_|$)|^(set|enable|disable|use)_(?!value|$)|^share_memory"
)
_OPERATORS = re.compile(
    r"__([ri]?(add|sub|mul|matmul|truediv|floordiv|div|mod|pow|and|or|xor|lshift|rshift)"
    r"|eq|ne|lt|le|gt|ge|neg|pos|abs|invert|getitem|setitem|len|bool|int|float|complex|index)__"
)


def _is_exported(case: Case) -> bool:
    space, _, name = case.api.rpartition(".")
    if _EFFECTS.search(name):
        return False
    if space == "paddle.Tensor":
        is_public = not name.startswith("_") or bool(_OPERATORS.fullmatch(name))
        has_self = any(isinstance(x, TensorSpec) for x in case.args[:1])
        return is_public and has_self and hasattr(importlib.import_module("paddle").Tensor, name)
    if space not in _KERNELS and not _NAMESPACES.fullmatch(space):
        return False
    try:
        module = importlib.import_module(space)
    except ImportError:
        return False
    found = getattr(module, name, None)
    if space in _KERNELS:
        return inspect.isbuiltin(found) and (case.api == CUSTOM_OP or not name.startswith("_"))
    return name in module.__all__ and callable(found) and not inspect.isclass(found)


def _unknown(*args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported("there is no rule")


@Elementwise
def _harmless(draw: Draw) -> Any:
    """An integer may be an index, and 0 is the only one that is always valid."""
    return draw.values * 0 if draw.values.dtype.kind in "iu" else draw.values


def bare_rule(case: Case) -> Rule:
    """A rule that says only that the API may be called."""
    if not _is_exported(case):
        raise Unsupported(f"{case.api} has no rule, and is not an operator that Paddle exports")
    signature = inspect.signature(_unknown)
    inputs = dict.fromkeys(signature.parameters, _harmless)
    return Rule(case.api, Path(__file__), _unknown, signature, inputs)
