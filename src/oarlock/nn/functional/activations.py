"""Nonlinear functions of each element. At a kink, the slope is the one that PyTorch takes."""

import math
from collections.abc import Callable, Sequence

from oarlock.autodiff.tape import step_of
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Symbolic
from oarlock.nn.functional.formulas import applied, floating, per_channel, pointwise
from oarlock.ops.dispatch.operands import as_operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise import selection
from oarlock.ops.elementwise.lifting import inexact_operand
from oarlock.ops.random.distributions import uniform_values
from oarlock.ops.shape.manipulation import tensor_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import reshaped
from oarlock.primitives.special import erfc
from oarlock.tensor import Tensor, wrap

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _clamped(x: Value, low: float, high: float) -> Value:
    return ew.select(step_of(x, ew.le(x, low)), low, ew.select(ew.le(high, x), high, x))


def _choice(
    formula: Callable[..., Value], input: Tensor, numbers: Sequence[float], inplace: bool
) -> Tensor:
    """A formula that picks elements or numbers. For integers those are truncated, as in PyTorch."""
    if (dtype := value_of(input).dtype) not in dtypes.INTEGER:
        return pointwise(lambda x: formula(x, *numbers), input, inplace)
    whole = [as_operand(n, dtype) for n in numbers]
    return applied(lambda x: wrap(formula(value_of(x), *whole)), input, inplace)


def _of_any_real(formula: Callable[[Value], Value], input: Tensor) -> Tensor:
    """A formula for which integers become float32, as for `tanh`."""
    return floating(formula, wrap(inexact_operand(tensor_of(input))))


def _leaky(x: Value, slope: Value) -> Value:
    return ew.select(step_of(x, ew.lt(0, x)), x, ew.mul(x, slope))


def _exponential(x: Value, alpha: float, rate: float = 1) -> Value:
    """At 0, as in PyTorch, the slope is the left one and the curvature the right one."""
    negative, slope = ew.lt(x, 0), alpha * rate
    # The branch that is not taken must not overflow: its derivative would be 0 * inf.
    curve = ew.mul(ew.expm1(ew.mul(ew.select(negative, x, 0), rate)), alpha)
    is_smooth = not isinstance(slope, Symbolic) and slope == 1
    return ew.select(
        negative, curve, x if is_smooth else ew.select(ew.eq(x, 0), ew.mul(x, slope), x)
    )


def _ramp(x: Value) -> Value:
    return ew.div(ew.add(_clamped(x, -3, 3), 3), 6)


@operator("nn.functional.relu")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. The slope at 0 is 0."""
    return applied(selection.relu, input, inplace)


@operator("nn.functional.relu6")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, clamped to [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


@operator("nn.functional.hardtanh")
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, clamped to [min_val, max_val]. The slope at both ends is 0."""
    if min_val > max_val:
        raise ValueError(f"min_val={min_val} is greater than max_val={max_val}")
    return _choice(_clamped, input, (min_val, max_val), inplace)


@operator("nn.functional.threshold")
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where `input <= threshold`, and `input` elsewhere."""

    def formula(x: Value, limit: Value, filler: Value) -> Value:
        return ew.select(step_of(x, ew.le(x, limit)), filler, x)

    return _choice(formula, input, (threshold, value), inplace)


@operator("nn.functional.leaky_relu")
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return pointwise(lambda x: _leaky(x, negative_slope), input, inplace)


@operator("nn.functional.prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one for all, or one for each channel along axis 1."""

    def formula(x: Value, slopes: Value) -> Value:
        if numel(slopes.shape) == 1:
            return _leaky(x, reshaped(slopes, ()))
        if len(x.shape) < 2:
            raise ValueError("an input with no axis of channels takes one slope")
        return _leaky(x, per_channel(slopes, x, "the weight"))

    return floating(formula, input, weight)


@operator("nn.functional.rrelu")
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) in training, and else their mean."""
    if lower > upper:
        raise ValueError(f"lower={lower} is greater than upper={upper}")

    def formula(x: Value) -> Value:
        if training:
            return _leaky(x, uniform_values(x.shape, x.dtype, None, (lower, upper)))
        return _leaky(x, (lower + upper) / 2)

    return pointwise(formula, input, inplace)


@operator("nn.functional.elu")
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input)` elsewhere."""
    return pointwise(lambda x: _exponential(x, alpha), input, inplace)


@operator("nn.functional.celu")
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input / alpha)` elsewhere."""
    if alpha == 0:
        raise ValueError("alpha cannot be 0")
    return pointwise(lambda x: _exponential(x, alpha, 1 / alpha), input, inplace)


@operator("nn.functional.selu")
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The multiple of `elu` that keeps a standard normal input's mean and variance."""
    return pointwise(lambda x: ew.mul(_exponential(x, SELU_ALPHA), SELU_SCALE), input, inplace)


@operator("nn.functional.silu")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`, with finite derivatives at any finite input."""
    return pointwise(lambda x: ew.mul(x, ew.sigmoid(x)), input, inplace)


@operator("nn.functional.mish")
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return pointwise(lambda x: ew.mul(x, ew.tanh(ew.logaddexp(x, 0))), input, inplace)


@operator("nn.functional.softplus")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""

    def formula(x: Value) -> Value:
        scaled = ew.mul(x, beta)
        return ew.select(ew.lt(threshold, scaled), x, ew.div(ew.logaddexp(scaled, 0), beta))

    return floating(formula, input)


@operator("nn.functional.logsigmoid")
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, which stays finite where `sigmoid` rounds to 0."""
    return floating(lambda x: ew.neg(ew.logaddexp(ew.neg(x), 0)), input)


@operator("nn.functional.gelu")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, or that function's "tanh" estimate."""

    def exact(x: Value) -> Value:
        return ew.mul(x, ew.mul(erfc(ew.mul(x, -math.sqrt(0.5))), 0.5))

    def estimate(x: Value) -> Value:
        u = _clamped(x, -30, 30)  # where the gate is exactly 0 or 1, long before the cube overflows
        cubic = ew.mul(u, ew.add(ew.mul(ew.mul(u, u), 0.044715), 1))
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the left tail.
        return ew.mul(x, ew.sigmoid(ew.mul(cubic, math.sqrt(8 / math.pi))))

    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return floating(exact if approximate == "none" else estimate, input)


@operator("nn.functional.hardsigmoid")
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A ramp from 0 at -3 to 1 at 3."""
    return pointwise(_ramp, input, inplace)


@operator("nn.functional.hardswish")
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return pointwise(lambda x: ew.mul(x, _ramp(x)), input, inplace)


@operator("nn.functional.softsign")
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return _of_any_real(lambda x: ew.div(x, ew.add(ew.abs_(x), 1)), input)


@operator("nn.functional.hardshrink")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within ±`lambd`, and `input` elsewhere."""
    return floating(lambda x: ew.select(step_of(x, ew.le(ew.abs_(x), lambd)), 0, x), input)


@operator("nn.functional.softshrink")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise ValueError(f"lambd cannot be negative, and is {lambd}")
    return floating(
        lambda x: ew.select(
            step_of(x, ew.le(ew.abs_(x), lambd)), 0, ew.sub(x, ew.mul(ew.sign(x), lambd))
        ),
        input,
    )


@operator("nn.functional.tanhshrink")
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return _of_any_real(lambda x: ew.sub(x, ew.tanh(x)), input)
