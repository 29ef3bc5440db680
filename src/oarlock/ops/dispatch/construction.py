"""What the operators that make a new tensor share: its dtype, its device and `requires_grad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.autodiff.batching import Batched
from oarlock.autodiff.gradients import requires_grad_
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, Wrapped, context
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import same_shape
from oarlock.ops.dispatch.devices import check_holds, on, usable
from oarlock.ops.dispatch.operands import Operand, as_operand, result_dtype
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import broadcast, copy, transferred
from oarlock.sharding.values import following, sharding_of
from oarlock.tensor import Tensor, wrap


def dtype_or(dtype: Any, default: DType) -> DType:
    return default if dtype is None else dtypes.as_dtype(dtype)


def created(value: Value, device: str | None, requires_grad: bool) -> Tensor:
    """A tensor that owns the fresh `value`, with the options that every constructor takes."""
    if device is not None or context.device != "cpu":
        value = transferred(value, usable(context.device if device is None else device))
    return requires_grad_(wrap(value)) if requires_grad else wrap(value)


def batched_like(value: Value, example: Value) -> Value:
    """`value` in fresh memory, once for each example that `example` stands for under vmap.

    If it has the shape of a sharded `example`, it has its shards too.
    """
    if (sharding := sharding_of(example)) is not None and same_shape(value.shape, example.shape):
        value = following(value, sharding)
    batches: list[Batched] = []
    while isinstance(example, Wrapped):
        if isinstance(example, Batched):
            batches.insert(0, example)
        example = example.inner
    if not batches:
        return copy(value)
    everywhere = broadcast(np.True_, shape=tuple(batch.inner.shape[0] for batch in batches))
    for batch in batches:
        everywhere = batch.around(everywhere)
    return ew.select(everywhere, value, value)


def created_like(value: Value, example: Value, device: str | None, requires_grad: bool) -> Tensor:
    """A tensor with a copy of `value`, by default on the device of `example`."""
    place, is_inside = usable(example.device if device is None else device), context.device != "cpu"
    if not is_inside:
        check_holds(place, value.dtype)
    if isinstance(value, Wrapped):
        value = transferred(value, place)
    with on(place):
        return created(batched_like(value, example), place, requires_grad)


def check_cast(source: DType, dtype: DType) -> None:
    if source in dtypes.COMPLEX and dtype not in dtypes.COMPLEX and dtype != dtypes.bool_:
        raise TypeError(f"converting to {dtype} would drop the imaginary part; take ol.real first")


def cast(x: Value, dtype: DType) -> Value:
    """`converted`, for a conversion that the user asked for: it never drops an imaginary part."""
    check_cast(x.dtype, dtype)
    return converted(x, dtype)


def filling(fill_value: Operand, dtype: DType) -> Value:
    """A scalar or a 0-d tensor as a 0-d value of `dtype`."""
    check_cast(result_dtype(fill_value), dtype)
    value = as_operand(fill_value, dtype)
    if value.shape:
        raise ValueError(f"the fill value must be a number or 0-d, not of shape {value.shape}")
    return value
