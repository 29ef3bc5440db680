"""Turns what users pass into operands for primitives, promoted to one dtype."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Symbolic, SymFloat, SymInt, terms_of
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor

Scalar: TypeAlias = bool | int | float | complex | SymInt | SymFloat
Operand: TypeAlias = Tensor | Scalar

_KINDS: tuple[Any, ...] = (bool, (int, SymInt), (float, SymFloat), complex)


def scalar_rank(x: Any) -> int | None:
    """The `kind_rank` of a Python, NumPy or symbolic scalar; None for anything else."""
    if isinstance(x, np.generic):
        return dtypes.kind_rank(x.dtype) if x.dtype in dtypes.ALL else None
    for rank, kind in enumerate(_KINDS):
        if isinstance(x, kind):
            return rank
    return None


def value_of(x: Any) -> Value:
    """The value of an argument that must be a tensor. A NumPy array is copied in."""
    if isinstance(x, Tensor):
        return x.value
    if isinstance(x, np.ndarray):
        dtypes.as_dtype(x.dtype)
        lent = None if context.trace is None else context.trace.tensor_on(x)
        return copy(np.asarray(x) if lent is None else lent.value)
    raise TypeError(f"expected a tensor, not {type(x).__name__}; convert it with ol.asarray")


def result_dtype(*operands: Any) -> DType:
    """The common dtype of tensors and scalars. A scalar counts only by its kind."""
    ranks = [None if isinstance(x, Tensor) else scalar_rank(x) for x in operands]
    strong = [value_of(x).dtype for x, rank in zip(operands, ranks) if rank is None]
    strong.sort(key=dtypes.kind_rank, reverse=True)  # int64 and uint64 can both join a float
    dtype = reduce(dtypes.promote, strong) if strong else dtypes.bool_
    return dtypes.promote_scalar(dtype, max((rank or 0 for rank in ranks), default=0))


def lies_in(x: Any, low: float, high: float | None = None) -> bool:
    """Whether a number is in [low, high], as it must be. What data decides is checked later."""
    if isinstance(x, Symbolic):
        return x.scope.expect(x, ">=", low) and (high is None or x.scope.expect(x, "<=", high))
    return bool(low <= x and (high is None or x <= high))


def _check_fits(x: Symbolic, dtype: DType) -> None:
    """What NumPy asks of a Python number. The program is valid only while it holds."""
    limits = np.iinfo(dtype)
    if dtype == dtypes.int64 and isinstance(x, SymInt) and _is_like_a_size(x):
        return
    if not (x.scope.expect(x, ">", limits.min - 1) and x.scope.expect(x, "<", limits.max + 1)):
        shown = x.scope.describe(x) + ("" if x.hint is None else f" = {x.hint}")
        raise OverflowError(f"{shown} is out of bounds for {dtype}")


def _is_like_a_size(x: SymInt) -> bool:
    """Whether `x` is a small multiple of sizes, which memory keeps far inside int64."""
    return all(len(atoms) <= 1 and abs(factor) < 2**20 for atoms, factor in terms_of(x).items())


def as_operand(x: Any, dtype: DType) -> Value:
    """A tensor or a scalar as an operand of the given dtype. It may share the tensor's memory."""
    if isinstance(x, Tensor) or scalar_rank(x) is None:
        return converted(value_of(x), dtype)
    if isinstance(x, Symbolic) and dtype in dtypes.INTEGER:
        _check_fits(x, dtype)
    return number(x.item() if isinstance(x, np.generic) else x, dtype)


def promoted(*operands: Any, to: Callable[[DType], DType] | None = None) -> list[Value]:
    """Tensors and scalars as operands of their common dtype, or of what `to` makes of it."""
    dtype = result_dtype(*operands)
    if to is not None:
        dtype = to(dtype)
    return [as_operand(x, dtype) for x in operands]
