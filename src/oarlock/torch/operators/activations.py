"""Activations, and the operators that PyTorch's autograd calls for their derivatives."""

import math
from typing import Any

import numpy as np

import oarlock as ol
from oarlock.ir.dtypes import DType
from oarlock.nn import functional
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import axes_of, where, widened
from oarlock.torch.operators.table import FLOATING, elementwise, lowering

for _name in ("relu", "silu", "gelu", "mish", "hardsigmoid", "hardswish", "glu"):
    elementwise(_name)(getattr(functional, _name))


@elementwise("tanh_backward", FLOATING)
def tanh_backward(g: Tensor, y: Tensor) -> Tensor:
    return g * (1 - y * y)


@elementwise("sigmoid_backward", FLOATING)
def sigmoid_backward(g: Tensor, y: Tensor) -> Tensor:
    return g * (y * (1 - y))


@elementwise("silu_backward", FLOATING)
def silu_backward(g: Tensor, x: Tensor) -> Tensor:
    gate = ol.sigmoid(x)
    return g * (gate * (1 + x * (1 - gate)))


@elementwise("gelu_backward", FLOATING)
def gelu_backward(g: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "none":
        density = ol.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return g * (ol.erfc(x * -math.sqrt(0.5)) * 0.5 + x * density)
    rate, square = math.sqrt(8 / math.pi), x * x
    gate = ol.sigmoid(x * (square * 0.044715 + 1) * rate)
    return g * (gate + x * (gate * (1 - gate)) * ((square * (3 * 0.044715) + 1) * rate))


@elementwise("threshold")
def threshold(x: Tensor, limit: Tensor, value: Tensor) -> Tensor:
    return where(x <= limit, value, x)


@elementwise("threshold_backward")
def threshold_backward(g: Tensor, x: Tensor, limit: Tensor) -> Tensor:
    return where(x <= limit, 0, g)


@elementwise("leaky_relu", FLOATING)
def leaky_relu(x: Tensor, slope: Any = 0.01) -> Tensor:
    return where(x > 0, x, x * slope)


@elementwise("elu", FLOATING)
def elu(x: Tensor, alpha: Any = 1, scale: Any = 1, rate: Any = 1) -> Tensor:
    return where(x > 0, x * scale, ol.expm1(x * rate) * (alpha * scale))


@lowering("celu", FLOATING)
def celu(out: DType, x: Tensor, alpha: Any = 1) -> Any:
    return NotImplemented if alpha == 0 else elu(widened(x), alpha, 1, 1 / alpha)


@elementwise("hardtanh")
def hardtanh(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    return ol.minimum(ol.maximum(x, low), high)


@elementwise("hardsigmoid_backward", FLOATING)
def hardsigmoid_backward(g: Tensor, x: Tensor) -> Tensor:
    """PyTorch's slope is a float32 in every dtype."""
    return where((x > -3) & (x < 3), g * float(np.float32(1 / 6)), 0)


@elementwise("hardshrink", FLOATING)
def hardshrink(x: Tensor, limit: Any = 0.5) -> Tensor:
    return where(ol.abs(x) <= limit, 0, x)


@lowering("softshrink", FLOATING)
def softshrink(out: DType, x: Tensor, limit: Any = 0.5) -> Any:
    return NotImplemented if limit < 0 else functional.softshrink(x, limit)


@elementwise("hardshrink_backward softshrink_backward", FLOATING)
def shrink_backward(g: Tensor, x: Tensor, limit: Tensor) -> Tensor:
    return where(ol.abs(x) <= limit, 0, g)


@elementwise("log_sigmoid_forward", FLOATING)
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is for the backward operator."""
    small = ol.exp(-ol.abs(x))
    return ol.minimum(x, 0) - ol.log1p(small), small


@elementwise("softplus", FLOATING)
def softplus(x: Tensor, beta: Any = 1, limit: Any = 20) -> Tensor:
    return where(x * beta > limit, x, ol.log1p(ol.exp(x * beta)) / beta)


@elementwise("softplus_backward", FLOATING)
def softplus_backward(g: Tensor, x: Tensor, beta: Tensor, limit: Tensor) -> Tensor:
    return where(x * beta > limit, g, g * ol.sigmoid(x * beta))


@lowering("_softmax", FLOATING)
def softmax(out: DType, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return ol.softmax(x, dim, out)


@lowering("_safe_softmax", FLOATING)
def safe_softmax(out: DType, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """It is 0 where all scores are -inf."""
    unseen = ol.all(x == -math.inf, axes_of(x, dim), keepdims=True)
    return where(unseen, 0, ol.softmax(x, dim, out))


@lowering("_log_softmax", FLOATING)
def log_softmax(out: DType, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return ol.log_softmax(x, dim, out)


@lowering("_softmax_backward_data", FLOATING)
def softmax_backward(out: DType, g: Tensor, y: Tensor, dim: int, dtype: DType) -> Tensor:
    g, y = widened(g), widened(y)
    return y * (g - ol.sum(g * y, axes_of(y, dim), keepdims=True))


@lowering("_log_softmax_backward_data", FLOATING)
def log_softmax_backward(out: DType, g: Tensor, y: Tensor, dim: int, dtype: DType) -> Tensor:
    g, y = widened(g), widened(y)
    return g - ol.exp(y) * ol.sum(g, axes_of(y, dim), keepdims=True)
