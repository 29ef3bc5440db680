"""A recorded call, and its spelling as a line."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

_STANDARD = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
)
DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in _STANDARD.split()},
    **{n: np.dtype(getattr(ml_dtypes, n)) for n in ("bfloat16", "float8_e4m3fn", "float8_e5m2")},
}
CUSTOM_OP = "paddle._C_ops._run_custom_op"
_CALLED = re.compile(r"""\s*(paddle\.[\w.]{1,200})(?:\s*\(\s*["']([\w.]{1,200})["'])?""", re.ASCII)


def name_in(line: str) -> str:
    """The API that a line calls. A custom operator's name follows it, after a slash."""
    if not (match := _CALLED.match(line)):
        return ""
    return f"{CUSTOM_OP}/{match[2]}" if match[1] == CUSTOM_OP and match[2] else match[1]


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def coarsest(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    return max(dtypes, key=lambda dtype: float(limits(dtype).eps))


def widened(array: Any) -> Any:
    """`array` as float64, or as complex128 if it is complex."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """A tensor without values. Two that look alike are still two tensors."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Symbol:
    """`Dtype(int64)`, `VarType(float32)`, `type(numpy.int64)` or `Place(cpu)`."""

    kind: str
    text: str

    @property
    def name(self) -> str:
        """What a rule gets: the name of the dtype or of the place."""
        name = self.text.removeprefix("numpy.")
        builtin = {"bool_": "bool", "int": "int64", "float": "float64", "complex": "complex128"}
        return builtin.get(name, name)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each leaf of its lists, tuples, dicts and slices."""
    if isinstance(value, list):
        return [mapped(function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def specs_in(value: Any) -> list[TensorSpec]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, TensorSpec)]


@dataclass(frozen=True)
class Case:
    api: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[TensorSpec]:
        return specs_in((self.args, self.kwargs))

    def map(self, function: Callable[[Any], Any]) -> "Case":
        return replace(self, args=mapped(function, self.args), kwargs=mapped(function, self.kwargs))

    def __str__(self) -> str:
        named = (f"{key}={_spelled(value)}" for key, value in self.kwargs.items())
        return f"{self.api}({''.join(f'{a}, ' for a in (*map(_spelled, self.args), *named))})"


def _spelled(value: Any) -> str:
    match value:
        case TensorSpec(shape, dtype, strides):
            layout = "" if strides is None else f",is_contiguous=False,strides={list(strides)}"
            return f'Tensor({list(shape)},"{dtype}"{layout})'
        case Symbol(kind, text):
            return f"{kind}({text})"
        case list() | tuple():
            items = "".join(f"{_spelled(item)}," for item in value)
            return f"list[{items}]" if isinstance(value, list) else f"tuple({items})"
        case slice():
            return f"slice({','.join(map(_spelled, (value.start, value.stop, value.step)))})"
        case complex():
            return f"complex({_spelled(value.real)},{_spelled(value.imag)})"
        case float():
            return repr(value).replace("inf", "math.inf")
        case str():
            return json.dumps(value, ensure_ascii=False)
    return repr(value)
