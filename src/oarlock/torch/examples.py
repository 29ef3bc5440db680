"""Asks PyTorch's meta kernels about a call, at the sizes of the traced one.

They raise its errors, and give its results' dtypes and the order of their axes in memory.
"""

import functools
from typing import Any, NamedTuple

import torch

from oarlock.torch import strides as layouts
from oarlock.torch.arguments import leaves, mapped
from oarlock.torch.symbols import hint, ours
from oarlock.torch.tensors import Traced


class Example(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def order(self) -> tuple[int, ...] | None:
        """None if it is contiguous."""
        is_plain = layouts.is_contiguous(self.shape, self.strides)
        return None if is_plain else layouts.order_of(self.strides)


def example_of(x: torch.Tensor) -> Example:
    if isinstance(x, Traced):
        view = x._view
        return Example(tuple(map(hint, view.tensor.shape)), tuple(map(hint, view.strides)), x.dtype)
    return Example(tuple(x.shape), x.stride(), x.dtype)


class _Call:
    """Equal for calls that a meta kernel cannot tell apart."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.arguments = mapped(_concrete, (args, kwargs))
        self._key = repr(self.arguments)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and other._key == self._key


def _concrete(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return example_of(x)
    return None if isinstance(x, torch.Generator) else hint(ours(x))


def _on(device: str, op: Any, call: _Call) -> Any:
    def made(x: Any) -> Any:
        if not isinstance(x, Example):
            return torch.device(device) if isinstance(x, torch.device) else x
        count = 1 + sum((n - 1) * step for n, step in zip(x.shape, x.strides) if n)
        return torch.zeros(count, dtype=x.dtype, device=device).as_strided(x.shape, x.strides)

    args, kwargs = mapped(made, call.arguments)
    if any(x.name == "device" and x.kwarg_only for x in op._schema.arguments):
        kwargs["device"] = torch.device(device)
    return op(*args, **kwargs)


@functools.lru_cache(maxsize=4096)
def _results(op: Any, call: _Call, default_dtype: torch.dtype) -> Any:
    try:
        result = _on("meta", op, call)
    except NotImplementedError:
        return NotImplemented
    except Exception as error:
        if "meta tensor" in str(error).lower():  # it needs values
            return NotImplemented
        if op.namespace != "aten":
            raise
    else:
        return mapped(lambda x: example_of(x) if isinstance(x, torch.Tensor) else x, result)
    # The CPU's kernel often raises another type of error, and sometimes none.
    state = torch.default_generator.get_state()
    _on("cpu", op, call)
    torch.default_generator.set_state(state)
    return NotImplemented


def results_of(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The results with an `Example` for each tensor, or NotImplemented if data decides them."""
    if op is torch.ops.aten.as_strided.default:  # which may reach beyond an example
        return NotImplemented
    if op.name().startswith("aten::_embedding_bag") and "backward" not in op.name():
        return NotImplemented  # its meta kernel gives other sizes than the CPU's
    return _results(op, _Call(args, kwargs), torch.get_default_dtype())


def examples_in(results: Any) -> list[Any]:
    """In order, with None for an absent tensor."""
    if isinstance(results, Example) or not isinstance(results, tuple | list):
        return [results]
    return [x for part in results for x in examples_in(part)]


def tensors_in(nest: Any) -> list[Any]:
    return [x for x in leaves(nest) if isinstance(x, torch.Tensor)]
