"""Positions of elements, flat or along each axis, and the values that are written to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import (
    numel,
    same,
)
from oarlock.ir.symbolic import Size
from oarlock.ops.conversion import asarray
from oarlock.ops.dispatch.operands import as_operand, result_dtype, value_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import reshaped
from oarlock.primitives.searching import true_positions


def index_array(data: Any) -> Value:
    if not isinstance(data, list | tuple | range | bool | np.bool_):
        return value_of(data)
    value = asarray(data).value
    is_empty = any(same(size, 0) for size in value.shape)
    return converted(value, dtypes.int64) if is_empty else value


def as_int64(index: Value) -> Value:
    if index.dtype not in dtypes.INTEGER:
        raise IndexError(f"indices must be integers, not {index.dtype}")
    if index.dtype == dtypes.uint64:  # or the largest would wrap round to valid negative ones
        index = ew.minimum(index, np.iinfo(np.int64).max)
    return converted(index, dtypes.int64)


def index_of(index: Any) -> Value:
    """A tensor or a list of integers, as the index of a primitive."""
    return as_int64(index_array(index))


def flattened(x: Value) -> Value:
    return reshaped(x, (numel(x.shape),))


def unraveled(flat: Value, shape: Sequence[Size]) -> list[Value]:
    """For each axis of `shape`, the positions along it of elements numbered in row-major order."""
    found = []
    for size in reversed(shape[1:]):
        found.append(ew.remainder(flat, size))
        flat = ew.floor_divide(flat, size)
    return [flat, *reversed(found)]


def coordinates(mask: Value) -> list[Value]:
    """For each axis of a mask, the positions along it of the true elements, in row-major order."""
    return unraveled(true_positions(flattened(mask)), mask.shape)


def written_value(value: Any, dtype: DType) -> Value:
    """What is being written to a tensor, cast to that tensor's dtype."""
    if isinstance(value, list | tuple | range):
        value = asarray(value, dtype=dtype)
    if dtype not in dtypes.COMPLEX and result_dtype(value) in dtypes.COMPLEX:
        raise TypeError(f"cannot write complex values to a {dtype} tensor; take their real part")
    return as_operand(value, dtype)
