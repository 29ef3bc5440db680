"""Functions of each element of one tensor."""

import math
from typing import Any

from oarlock.verify import renames, require, rule
from oarlock.verify.constraints import Draw, between, finite, nonzero, positive
from oarlock.verify.rules import differences
from oarlock.verify.rules.promotion import inexact, kind
from oarlock.verify.values import Elementwise


def spellings(names: str, *, in_place: bool = True) -> str:
    """Each name as a function and as a method, and both of those in place."""
    endings = ("", "_") if in_place else ("",)
    return " ".join(f"{n}{end} Tensor.{n}{end}" for n in names.split() for end in endings)


def namesakes(names: str, *, in_place: bool = True) -> dict[str, str]:
    """The rows for APIs that have the same name in `xp`."""
    return {spellings(name, in_place=in_place): name for name in names.split()}


def _off_the_poles(draw: Draw) -> Any:
    """At least 0.1 from the gamma function's poles."""
    if draw.values.dtype.kind != "f":
        return positive(draw)
    values = finite(draw)
    return values // 1 + 0.1 + values % 1 * 0.8


renames("x", namesakes("abs atan cos cosh erf exp expm1 neg sigmoid sin sinc sinh square tanh"))
renames("x", namesakes("asinh"))
renames("x", namesakes("angle deg2rad rad2deg", in_place=False))
renames("x", namesakes("isfinite isinf isnan isneginf isposinf isreal signbit", in_place=False))
renames("x", {"Tensor.__abs__": "abs", "negative Tensor.negative Tensor.__neg__": "neg"})
renames("x", {"positive Tensor.__pos__": "positive"})


@rule("sign Tensor.sign sgn Tensor.sgn", known=differences.SIGN_OF_NAN, branches=[0])
def sign(xp: Any, x: Any) -> Any:
    return x.sgn() if x.is_complex() else x.sign()


renames("x", namesakes("i0"), known=differences.LIMIT)
renames("x", namesakes("log log2 log10 log1p rsqrt sqrt"), inputs={"x": positive})
renames("x", namesakes("acos asin atanh erfinv"), inputs={"x": between(-0.95, 0.95)})
renames("x", namesakes("acosh"), inputs={"x": between(1.1, 4)})
renames("x", namesakes("tan"), inputs={"x": between(-1.4, 1.4)})
renames("x", namesakes("reciprocal"), inputs={"x": nonzero})
renames("x", namesakes("digamma lgamma"), inputs={"x": _off_the_poles})
renames("x", {spellings("gammaln"): "lgamma"}, inputs={"x": _off_the_poles})
renames("x", namesakes("ceil floor trunc"))
renames("x", {"as_complex Tensor.as_complex view_as_complex": "view_as_complex"})
renames("x", {"as_real Tensor.as_real view_as_real": "view_as_real"})
renames("x", namesakes("conj real imag", in_place=False))
renames("real imag", {"complex": "complex"})
renames("abs angle", {"polar": "polar"}, inputs={"abs": positive})


def stored(result: Any, out: Any) -> Any:
    return result if out is None else out.copy_(result)


@rule(
    spellings("bitwise_not bitwise_invert", in_place=False)
    + " Tensor.__invert__ _C_ops.bitwise_not",
    writes=True,
)
def bitwise_not(xp: Any, x: Any, out: Any = None) -> Any:
    return stored(xp.bitwise_not(x), out)


@rule("logical_not Tensor.logical_not", writes=True)
def logical_not(xp: Any, x: Any, name: Any = None, *, out: Any = None) -> Any:
    return stored(xp.logical_not(x), out)


renames(
    "x",
    {
        "bitwise_not_ Tensor.bitwise_not_ bitwise_invert_ Tensor.bitwise_invert_": "bitwise_not",
        "logical_not_ Tensor.logical_not_": "logical_not",
    },
)


def _bessel(name: str, **options: Any) -> None:
    @rule(
        f"{name} Tensor.{name}",
        reference=lambda torch, x: getattr(torch.special, name)(x),
        **options,
    )
    def function(xp: Any, x: Any) -> Any:
        return getattr(xp, name)(x)


_bessel("i0e")
_bessel("i1e")
_bessel("i1", known=differences.LIMIT)


@rule(spellings("frac"))
def frac(xp: Any, x: Any) -> Any:
    return xp.frac(x) if kind(x) > 1 else xp.zeros_like(x)


@rule(spellings("round"), branches=lambda a: () if a.decimals else (-0.5, 0.5, 1.5, 2.5))
def round_(xp: Any, x: Any, decimals: int = 0) -> Any:
    if kind(x) == 3:
        return xp.complex(round_(xp, x.real, decimals), round_(xp, x.imag, decimals))
    return xp.round(x, decimals=decimals) if kind(x) == 2 else x.clone()


@Elementwise
def _odds(draw: Draw) -> Any:
    return between(0.02, 0.98)(draw) if draw.scale == 1 else abs(draw.values)


@rule(spellings("logit"), inputs={"x": _odds})
def logit(xp: Any, x: Any, eps: float | None = None) -> Any:
    return xp.logit(x, eps or None)


@rule(spellings("polygamma"), inputs={"x": positive}, known=differences.LIMIT)
def polygamma(xp: Any, x: Any, n: int) -> Any:
    return xp.polygamma(n, x)


@rule(spellings("multigammaln"), inputs={"x": between(lambda a: a.p / 2, lambda a: a.p / 2 + 4)})
def multigammaln(xp: Any, x: Any, p: int) -> Any:
    return xp.mvlgamma(x, p)


@rule("frexp Tensor.frexp")
def frexp(xp: Any, x: Any) -> Any:
    mantissa, exponent = xp.frexp(x)
    return mantissa, exponent.to(x.dtype)


@rule("stanh Tensor.stanh")
def stanh(xp: Any, x: Any, scale_a: float = 0.67, scale_b: float = 1.7159) -> Any:
    return scale_b * xp.tanh(scale_a * x)


@rule(spellings("nan_to_num"), branches=(math.nan, math.inf, -math.inf))
def nan_to_num(xp: Any, x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return xp.nan_to_num(x, nan, posinf, neginf)


def only(value: Any) -> Any:
    """The number in a static argument that may have been a tensor of one element."""
    return only(value[0]) if isinstance(value, list) and len(value) == 1 else value


@rule("scale Tensor.scale Tensor.scale_ _C_ops.scale _C_ops.scale_", static=("scale",))
def scale(
    xp: Any,
    x: Any,
    scale: Any = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Any:
    factor = only(scale)
    if kind(x) < 2:
        factor, bias = int(factor), int(bias)
    result = (x * factor + bias if bias_after_scale else (x + bias) * factor).to(x.dtype)
    if act == "softmax":
        return xp.softmax(result, -1)
    require(act in (None, "relu", "sigmoid", "tanh"), f"unknown activation {act}")
    return result if act is None else getattr(xp, act)(result)


@rule("increment", writes=True, no_grad=True)
def increment(xp: Any, x: Any, value: float = 1.0) -> Any:
    require(x.numel() == 1, "x must have one element")
    return x.add_(value if kind(x) > 1 else int(value))


def _ceiling(a: Any) -> Any:
    return 0.5 if a.min is None or hasattr(a.min, "shape") else max(0.5, a.min + 1)


def _floor(a: Any) -> Any:
    return 0 if a.max is None or hasattr(a.max, "shape") else min(0, a.max - 1)


@rule(
    "clip clamp Tensor.clip Tensor.clamp Tensor.clip_ Tensor.clamp_ _C_ops.clip",
    inputs={
        "min": between(lambda a: _floor(a) - 1, _floor),
        "max": between(_ceiling, lambda a: _ceiling(a) + 1),
    },
    static=("min", "max"),
    branches=lambda a: (a.min, a.max),
)
def clip(xp: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    low, high = only(min), only(max)
    if low is None and high is None:
        return x.clone()
    require(low is None or high is None or low <= high, "min must not exceed max")
    if any(isinstance(bound, float) for bound in (low, high)):
        x = inexact(x)
    return xp.clamp(x, low, high)
