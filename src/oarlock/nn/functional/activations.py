"""Nonlinear functions of each element."""

from __future__ import annotations

import math

from oarlock.ir.dispatch import Value
from oarlock.nn.functional.formulas import applied, floating
from oarlock.ops import comparison
from oarlock.ops.operator import operator
from oarlock.primitives import elementwise as ew
from oarlock.primitives.special import erfc
from oarlock.tensor import Tensor


@operator("nn.functional.relu")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. The slope at 0 is 0."""
    return applied(comparison.relu, input, inplace)


@operator("nn.functional.silu")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`, with finite derivatives at any finite input."""
    return applied(lambda x: floating(lambda x: ew.mul(x, ew.sigmoid(x)), x), input, inplace)


@operator("nn.functional.softplus")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""

    def formula(x: Value) -> Value:
        scaled = ew.mul(x, beta)
        return ew.select(ew.lt(threshold, scaled), x, ew.div(ew.logaddexp(scaled, 0), beta))

    return floating(formula, input)


@operator("nn.functional.gelu")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, or that function's "tanh" estimate."""

    def exact(x: Value) -> Value:
        return ew.mul(x, ew.mul(erfc(ew.mul(x, -math.sqrt(0.5))), 0.5))

    def estimate(x: Value) -> Value:
        cubic = ew.mul(x, ew.add(ew.mul(ew.mul(x, x), 0.044715), 1))
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the left tail.
        return ew.mul(x, ew.sigmoid(ew.mul(cubic, math.sqrt(8 / math.pi))))

    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return floating(exact if approximate == "none" else estimate, input)
