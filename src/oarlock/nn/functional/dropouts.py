"""Zeroing elements or channels at random."""

from __future__ import annotations

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.nn.functional.formulas import applied
from oarlock.ops.elementwise import composite
from oarlock.ops.operands import value_of
from oarlock.ops.operator import operator
from oarlock.ops.random import rand_like
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.tensor import Tensor


@operator("nn.functional.dropout")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"p must lie in [0, 1], not {p}")
    if not training or p == 0:
        return input
    if (dtype := value_of(input).dtype) not in dtypes.FLOATING:
        raise TypeError(f"not defined for {dtype}")
    kept = ew.le(p, rand_like(input, dtype=dtypes.float32).value)

    def formula(x: Value) -> Value:
        return ew.mul(x, ew.mul(converted(kept, x.dtype), 1 / (1 - p) if p < 1 else 0))

    return applied(lambda x: composite(formula, x), input, inplace)
