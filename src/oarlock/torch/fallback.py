"""An operator that we lack, or one that draws random numbers, as a step that PyTorch runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.primitive import Primitive, Spec
from oarlock.ir.shapes import Shape
from oarlock.ir.symbolic import Symbolic
from oarlock.primitives.movement import permute
from oarlock.torch import strides as layouts
from oarlock.torch.arguments import leaves, mapped
from oarlock.torch.arrays import array_of, tensor_of
from oarlock.torch.examples import example_of, tensors_in
from oarlock.torch.placement import device_named
from oarlock.torch.symbols import ours, theirs
from oarlock.torch.tensors import Traced

_TENSOR, _NUMBER = object(), object()


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that the operator's schema says it writes to."""
    given = dict(zip((x.name for x in op._schema.arguments), args)) | kwargs
    written = (x for x in op._schema.arguments if x.alias_info and x.alias_info.is_write)
    return tensors_in([given.get(x.name) for x in written])


def draws(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def _flat(result: Any) -> list[Any]:
    return [] if result is None else list(leaves(result))


class Fallback(Primitive):
    """One call, with gaps for its tensors and symbols. Its value is the list of all that it makes:
    the results, and then the new values of the arguments that it writes to.

    An operand beyond its tensors is the draw before it, which keeps the draws in PyTorch's order.
    """

    def __init__(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.name, self.op = f"PyTorch's {op.name()}", op
        self.numbers: list[Symbolic] = []
        tensors = tensors_in((args, kwargs))
        written = written_by(op, args, kwargs)
        self.generators = [x for x in leaves((args, kwargs)) if isinstance(x, torch.Generator)]
        self._written = [next(i for i, x in enumerate(tensors) if x is y) for y in written]
        # A draw fills memory in order, and so depends on the layout.
        self._orders = [example_of(x).order if draws(op) else None for x in tensors]
        self.operands = [
            x._view.tensor.value if order is None else permute(x._view.tensor.value, axes=order)
            for x, order in zip(tensors, self._orders)
        ]
        self._template = mapped(self._gap, (args, kwargs))
        self.description = op, repr(self._template), self._orders

    def _gap(self, x: Any) -> Any:
        if isinstance(x := ours(x), Symbolic):
            self.numbers.append(x)
            return _NUMBER
        return _TENSOR if isinstance(x, torch.Tensor) else x

    def device(self, operands: Any, params: Any) -> str:
        return "cpu"  # of the list, wherever its tensors are

    def infer(self, *operands: Value, numbers: Any) -> Spec:
        return Spec((), np.dtype(object))

    def reference(self, *arrays: Any, numbers: Any) -> Any:
        tensors = []
        for i, (array, order) in enumerate(zip(arrays, self._orders)):
            is_lent = array.flags.writeable and array.flags.c_contiguous and i not in self._written
            x = tensor_of(array if is_lent else np.copy(array, order="C"))
            tensors.append(x if order is None else x.permute(np.argsort(order).tolist()))
        fills = {id(_TENSOR): iter(tensors), id(_NUMBER): iter(numbers)}
        args, kwargs = mapped(lambda x: next(fills[id(x)]) if id(x) in fills else x, self._template)
        with torch.no_grad(), torch._C._DisableAutocast():
            result = self.op(*args, **kwargs)
        box = np.empty((), object)
        box[()] = result, [*_flat(result), *(tensors[i] for i in self._written)]
        return box


class _Result(Primitive):
    def device(self, operands: Any, params: Any) -> str:
        return params["device"]  # type: ignore[no-any-return]

    def infer(self, call: Value, *, index: int, shape: Shape, dtype: Any, device: str) -> Spec:
        return Spec(shape, dtype)

    def reference(self, box: Any, *, index: int, shape: Shape, dtype: Any, device: str) -> Any:
        made = box[()][1][index]
        array = array_of(torch.as_tensor(made, dtype=_exact(made), device=device_named(device)))
        if (array.shape, array.dtype) != (shape, dtype):
            raise ValueError(f"PyTorch gave {array.dtype}{array.shape}, not {dtype}{shape}")
        return array


def _exact(made: Any) -> Any:
    return torch.float64 if isinstance(made, float) else None


class _Size(Primitive):
    def device(self, operands: Any, params: Any) -> str:
        return "cpu"

    def infer(self, call: Value, *, index: int | None, axis: int) -> Spec:
        return Spec((), dtypes.int64)

    def reference(self, box: Any, *, index: int | None, axis: int) -> Any:
        return np.array(0 if index is None else box[()][1][index].shape[axis], np.int64)


def _unregistered(kind: type[Primitive], name: str) -> Any:
    """No derivative, batch or shard ever reaches it."""
    primitive = object.__new__(kind)
    primitive.name = name
    return primitive


result_of = _unregistered(_Result, "its result")
size_of = _unregistered(_Size, "its result's size")


def symbolic_shapes(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any] | None:
    """The shapes of the results, if the meta kernel can work with symbols. It may fix some."""

    def on_meta(x: Any) -> Any:
        if isinstance(x, Traced):
            shape = x._view.tensor.shape
            sizes: Sequence[Any] = [[theirs(n) for n in y] for y in (shape, layouts.dense(shape))]
            return torch.empty_strided(*sizes, dtype=x.dtype, device="meta")
        return None if isinstance(x, torch.Generator) else x

    args, kwargs = mapped(on_meta, (args, kwargs))
    if any(x.name == "device" and x.kwarg_only for x in op._schema.arguments):
        kwargs["device"] = torch.device("meta")
    with suppress(Exception):
        results = _flat(op(*args, **kwargs))
        return [tuple(map(ours, x.shape)) if isinstance(x, torch.Tensor) else None for x in results]
    return None
