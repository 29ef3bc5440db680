"""The `_foreach_` operators, which optimizers and clipping call: one operator for each tensor."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from oarlock.torch.operators.table import DECOMPOSITIONS, Rule, aten, decomposition

_NAMES = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1
    floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt
    sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
# Unlike `maximum` and `minimum`, these take numbers too.
_SINGLE = {"maximum": "clamp_min", "minimum": "clamp_max"}


def _each(function: Rule, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    if not count or any(len(column) != count for column in columns):
        raise RuntimeError("Tensor lists must have the same number of tensors, and at least one")
    return [function(*row, **kwargs) for row in zip(*columns)]


def _each_in_place(function: Rule, *args: Any, **kwargs: Any) -> None:
    _each(function, *args, **kwargs)


def _with_value(function: Rule, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


def _register(name: str, function: Rule, apply: Rule) -> None:
    packet = getattr(aten, f"_foreach_{name}")
    if name.startswith("addc"):
        function = partial(_with_value, function)
    for overload in packet.overloads():
        # `addcmul.Tensor` takes its factors packed in one tensor.
        if not (overload.endswith("out") or (name.startswith("addc") and overload == "Tensor")):
            DECOMPOSITIONS[getattr(packet, overload)] = partial(apply, function)


for _name in _NAMES.split():
    _single = _SINGLE.get(_name, _name)
    _register(_name, getattr(torch, _single), _each)
    _register(f"{_name}_", getattr(torch.Tensor, f"{_single}_"), _each_in_place)
_register("max", torch.max, _each)
_register("zero_", torch.Tensor.zero_, _each_in_place)
_register("copy_", torch.Tensor.copy_, _each_in_place)


@decomposition("_foreach_norm.Scalar")
def norms(
    tensors: Sequence[torch.Tensor], ord: Any = 2, dtype: torch.dtype | None = None
) -> list[torch.Tensor]:
    return [torch.linalg.vector_norm(x, ord, dtype=dtype) for x in tensors]
