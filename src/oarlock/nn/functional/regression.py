"""Losses that compare numbers with numbers."""

from __future__ import annotations

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel, shapes_agree
from oarlock.nn.functional.formulas import floating
from oarlock.ops.operands import value_of
from oarlock.ops.operator import operator
from oarlock.ops.reductions import reduced
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor


@operator("nn.functional.mse_loss")
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences of two tensors of one shape: their "mean", "sum" or "none"."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    if not shapes_agree(value_of(input).shape, value_of(target).shape):
        raise ValueError("the shapes differ; broadcast the target yourself if that is meant")

    def formula(x: Value, y: Value) -> Value:
        difference = ew.sub(x, y)
        squares = ew.mul(difference, difference)
        if reduction == "none":
            return squares
        total = reduced(squares, "add", None)
        return total if reduction == "sum" else ew.div(total, numel(squares.shape))

    return floating(formula, input, target)
