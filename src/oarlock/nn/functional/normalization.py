"""Standardizing a tensor over some of its axes."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.nn.functional.formulas import floating
from oarlock.ops.operands import value_of
from oarlock.ops.operator import operator
from oarlock.ops.reductions import reduced
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor


@operator("nn.functional.layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""
    shape = tuple(normalized_shape)
    if not shape or not shapes_agree(value_of(input).shape[-len(shape) :], shape):
        raise ValueError(f"the input's shape must end in {shape}, of one or more axes")
    if not all(x is None or shapes_agree(value_of(x).shape, shape) for x in (weight, bias)):
        raise ValueError(f"the weight and the bias must have shape {shape}")

    def mean(x: Value) -> Value:
        return ew.div(reduced(x, "add", tuple(range(-len(shape), 0)), True), numel(shape))

    def formula(x: Value, *affine: Value) -> Value:
        centred = ew.sub(x, mean(x))
        y = ew.mul(centred, ew.div(1, ew.sqrt(ew.add(mean(ew.mul(centred, centred)), eps))))
        y = y if weight is None else ew.mul(y, affine[0])
        return y if bias is None else ew.add(y, affine[-1])

    return floating(formula, *[x for x in (input, weight, bias) if x is not None])
