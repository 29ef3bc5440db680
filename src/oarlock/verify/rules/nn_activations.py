"""Activations."""

from typing import Any

from oarlock.verify import dtype_of, renames, require, rule
from oarlock.verify.rules.nn_arguments import by_channel, first_maximum, in_nn

renames(
    "x",
    {
        in_nn("relu relu_"): "relu",
        in_nn("tanh tanh_"): "tanh",
        in_nn("sigmoid"): "sigmoid",
        in_nn("log_sigmoid logsigmoid"): "nn.functional.logsigmoid",
        in_nn("swish"): "nn.functional.silu",
        **{in_nn(name): in_nn(name) for name in ["mish", "softsign", "tanhshrink"]},
    },
)
renames("x", {in_nn("hardswish"): in_nn("hardswish")}, branches=(-3, 3))
renames("x", {in_nn("relu6"): in_nn("relu6")}, branches=(0, 6))


def _either_side(a: Any) -> tuple[float, ...]:
    return -a.threshold, a.threshold


def _saturation(a: Any) -> tuple[float, ...]:
    return (-a.offset / a.slope, (1 - a.offset) / a.slope) if a.slope else ()


def _scaled_elu(torch: Any, x: Any, alpha: float = 1.0) -> Any:
    """The derivatives of PyTorch's own celu round `alpha` to float32."""
    require(alpha != 0, "alpha divides")
    return torch.where(x > 0, x, alpha * torch.expm1(torch.where(x > 0, 0, x) / alpha))


@rule(in_nn("celu"), reference=_scaled_elu)
def celu(xp: Any, x: Any, alpha: float = 1.0) -> Any:
    return xp.nn.functional.celu(x, alpha)


@rule(in_nn("elu elu_"))
def elu(xp: Any, x: Any, alpha: float = 1.0) -> Any:
    return xp.nn.functional.elu(x, alpha)


@rule(in_nn("selu"))
def selu(
    xp: Any, x: Any, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Any:
    require(scale > 1 and alpha >= 0, "scale exceeds 1, and alpha is not negative")
    return scale * xp.nn.functional.elu(x, alpha)


@rule(in_nn("gelu"))
def gelu(xp: Any, x: Any, approximate: bool | str = False) -> Any:
    if not isinstance(approximate, str):
        approximate = "tanh" if approximate else "none"
    return xp.nn.functional.gelu(x, approximate=approximate)


@rule(in_nn("silu"))
def silu(xp: Any, x: Any, inplace: bool = False) -> Any:
    return xp.nn.functional.silu(x, inplace)


@rule(in_nn("leaky_relu leaky_relu_"))
def leaky_relu(xp: Any, x: Any, negative_slope: float = 0.01) -> Any:
    return xp.nn.functional.leaky_relu(x, negative_slope)


@rule(in_nn("prelu"))
def prelu(xp: Any, x: Any, weight: Any, data_format: str = "NCHW") -> Any:
    layout = data_format if weight.numel() > 1 else None
    return by_channel(lambda x: xp.nn.functional.prelu(x, weight), x, layout)


@rule(in_nn("rrelu"), compare=lambda a: "distribution" if a.training else "values")
def rrelu(
    xp: Any, x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True
) -> Any:
    require(0 <= lower <= upper <= 1, "the slopes are in order, from 0 to 1")
    return xp.nn.functional.rrelu(x, lower, upper, training)


@rule(in_nn("hardshrink"), branches=_either_side)
def hardshrink(xp: Any, x: Any, threshold: float = 0.5) -> Any:
    return xp.nn.functional.hardshrink(x, threshold)


@rule(in_nn("softshrink"), aliases={"lambd": "threshold"}, branches=_either_side)
def softshrink(xp: Any, x: Any, threshold: float = 0.5) -> Any:
    return xp.nn.functional.softshrink(x, threshold)


@rule(in_nn("hardtanh hardtanh_"), branches=lambda a: (a.min, a.max))
def hardtanh(xp: Any, x: Any, min: float = -1.0, max: float = 1.0) -> Any:
    if min > max:
        return xp.clamp(x, min, max)
    return xp.nn.functional.hardtanh(x, min, max)


@rule(in_nn("hardsigmoid"), branches=_saturation)
def hardsigmoid(xp: Any, x: Any, slope: float = 0.1666667, offset: float = 0.5) -> Any:
    if (slope, offset) == (0.1666667, 0.5) and x.dtype != xp.float64:
        return xp.nn.functional.hardsigmoid(x)
    wide = x.to(xp.promote_types(x.dtype, xp.float32))
    return xp.nn.functional.hardtanh(wide * slope + offset, 0.0, 1.0).to(x.dtype)


@rule(in_nn("softplus"), branches=lambda a: [a.threshold / a.beta] if a.beta else [])
def softplus(xp: Any, x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return xp.nn.functional.softplus(x, beta, threshold)


@rule(in_nn("thresholded_relu thresholded_relu_"), branches=lambda a: [a.threshold])
def thresholded_relu(xp: Any, x: Any, threshold: float = 1.0, value: float = 0.0) -> Any:
    return xp.nn.functional.threshold(x, threshold, value)


@rule(in_nn("softmax softmax_"))
def softmax(xp: Any, x: Any, axis: int = -1, dtype: Any = None) -> Any:
    return xp.softmax(x.to(dtype_of(xp, dtype, x.dtype)), axis)


@rule(in_nn("log_softmax"))
def log_softmax(xp: Any, x: Any, axis: int = -1, dtype: Any = None) -> Any:
    return xp.log_softmax(x.to(dtype_of(xp, dtype, x.dtype)), axis)


@rule(in_nn("gumbel_softmax"), compare="distribution")
def gumbel_softmax(
    xp: Any, x: Any, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Any:
    require(temperature > 0, "the temperature is positive")
    drawn = xp.nn.functional.gumbel_softmax(x, tau=temperature, hard=hard, dim=axis)
    return drawn.detach().round() + (drawn - drawn.detach()) if hard else drawn


@rule(in_nn("glu"))
def glu(xp: Any, x: Any, axis: int = -1) -> Any:
    return xp.nn.functional.glu(x, axis)


def _gated_silu(torch: Any, x: Any, y: Any = None) -> Any:
    if y is None:
        require(x.shape[-1] % 2 == 0, "the last axis has two halves")
        x, y = x.tensor_split(2, -1)
    return torch.nn.functional.silu(x) * y


@rule("nn.functional.swiglu incubate.nn.functional.swiglu _C_ops.swiglu", reference=_gated_silu)
def swiglu(xp: Any, x: Any, y: Any = None) -> Any:
    return xp.nn.functional.swiglu(x, y)


@rule(in_nn("maxout"))
def maxout(xp: Any, x: Any, groups: int, axis: int = 1) -> Any:
    require(x.ndim == 4 and axis in (1, 3, -1), "the channels of an image are grouped")
    require(groups > 1 and x.shape[axis] % groups == 0, "groups divide the channels")
    axis %= 4
    return first_maximum(x.unflatten(axis, (x.shape[axis] // groups, groups)), axis + 1)
