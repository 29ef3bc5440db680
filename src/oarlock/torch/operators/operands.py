"""PyTorch's rules for dtypes, numbers and axes, where they are not the Array API's."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Symbolic, SymInt
from oarlock.ops.dispatch.operands import Operand, scalar_rank
from oarlock.ops.interop.datatypes import finfo
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap
from oarlock.torch.dtypes import OURS

where: Callable[[Tensor, Any, Any], Tensor] = ol.where  # with three arguments, never a tuple


def cast(x: Any, dtype: DType) -> Tensor:
    """A tensor or a number as a tensor of `dtype`. Integers wrap round, as they do in C."""
    if isinstance(x, Tensor):
        return x if x.dtype == dtype else wrap(converted(x.value, dtype))
    if not isinstance(x, Symbolic):
        return wrap(
            copy(number(x, dtype) if dtype in dtypes.INEXACT else np.array(x).astype(dtype)[()])
        )
    own = dtypes.int64 if isinstance(x, SymInt) else dtypes.float64
    return wrap(converted(number(x, dtype if dtype in dtypes.INEXACT else own), dtype))


def widened(x: Any, dtype: DType | None = None) -> Tensor:
    """`x` in the dtype in which a result of `dtype`, or of its own, is computed."""
    return cast(x, dtypes.working(x.dtype if dtype is None else dtype))


def _own_dtype(x: Operand) -> DType:
    if isinstance(x, Tensor):
        return x.dtype
    default = OURS[torch.get_default_dtype()]
    return (dtypes.bool_, dtypes.int64, default, dtypes.to_complex(default))[scalar_rank(x) or 0]


def common_dtype(*operands: Operand) -> DType:
    """A 0-d tensor counts only if it is of a higher kind than those with axes, as a number does."""
    tiers: list[list[DType]] = [[], [], []]
    for x in operands:
        tiers[2 if not isinstance(x, Tensor) else 0 if x.ndim else 1].append(_own_dtype(x))
    found, *rest = (reduce(dtypes.promote, tier) for tier in tiers if tier)
    for dtype in rest:
        if dtypes.kind_rank(dtype) > dtypes.kind_rank(found):
            found = dtypes.to_complex(found) if found in dtypes.FLOATING else dtype
    return found


def is_exactly(x: Any, value: float) -> bool:
    """Whether a number is `value` in every call, which a symbolic one is never taken to be."""
    return isinstance(x, int | float) and x == value


def have_one_dtype(*tensors: Tensor | None) -> bool:
    """Where they must and don't, PyTorch is left to raise its error: not every meta kernel does."""
    return len({x.dtype for x in tensors if x is not None}) == 1


def axes_of(x: Tensor, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes of a reduction. None at all mean every one, and a 0-d tensor takes any `dim`."""
    dims = [dim] if isinstance(dim, int) else dim
    return tuple(sorted(i % x.ndim for i in dims)) if dims and x.ndim else tuple(range(x.ndim))


def fits(value: Any, dtype: DType) -> bool:
    """Whether a number that fills a tensor is in its dtype's range. PyTorch refuses most others."""
    if isinstance(value, complex):
        return dtype in dtypes.COMPLEX
    if isinstance(value, Tensor | Symbolic) or dtype == dtypes.bool_:
        return True
    if dtype in dtypes.INTEGER:
        return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
    return not finfo(dtype).max < abs(value) < math.inf


def is_empty(x: Tensor) -> bool:
    """Whether `x` has no elements in any call."""
    return same(numel(x.shape), 0)
