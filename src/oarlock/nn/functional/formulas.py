"""Turning a formula over primitives into the result of a functional."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ops.conversion import clone
from oarlock.ops.elementwise import composite
from oarlock.ops.operands import result_dtype
from oarlock.ops.operator import store
from oarlock.tensor import Tensor


def applied(function: Callable[[Tensor], Tensor], x: Tensor, inplace: bool) -> Tensor:
    # The derivative may need the values that the write destroys.
    return store(x, function(clone(x))) if inplace else function(x)


def floating(formula: Callable[..., Value], *operands: Tensor | float) -> Tensor:
    if (dtype := result_dtype(*operands)) in dtypes.COMPLEX:
        raise TypeError(f"not defined for {dtype}")
    return composite(formula, *operands, inexact=True)
