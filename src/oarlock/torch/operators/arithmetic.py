"""Arithmetic, and the elementary and special functions of each element."""

import math
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ops.validation import checked
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor, wrap
from oarlock.torch.operators.operands import cast, is_exactly, where, widened
from oarlock.torch.operators.table import elementwise, lowering

# These have PyTorch's names and meaning.
for _name in """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac
    hypot log log10 log1p log2 logaddexp logaddexp2 rad2deg rsqrt sigmoid sin sinc sinh sqrt tan
    tanh trunc abs round copysign.Tensor copysign.Scalar xlogy.Tensor
    xlogy.Scalar_Self xlogy.Scalar_Other addcmul addcdiv
""".split():  # noqa: SIM905
    elementwise(_name)(getattr(ol, _name.partition(".")[0]))

elementwise("add.Tensor add.Scalar", takes_complex=True)(ol.add)
elementwise("sub.Tensor sub.Scalar", takes_complex=True)(ol.subtract)
elementwise("mul.Tensor mul.Scalar", takes_complex=True)(ol.multiply)
elementwise("neg", takes_complex=True)(ol.negative)
elementwise("div.Tensor div.Scalar")(ol.divide)
elementwise("reciprocal")(ol.reciprocal)


@elementwise("rsub.Tensor rsub.Scalar", takes_complex=True)
def rsub(x: Tensor, other: Tensor, alpha: Any = None) -> Tensor:
    return ol.subtract(other, x, alpha=alpha)


@elementwise("lerp.Scalar lerp.Tensor")
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    is_near = ol.abs(weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


def _divisor(y: Tensor) -> Tensor:
    if y.dtype not in dtypes.INTEGER:
        return y
    return wrap(checked(y.value, ew.ne(y.value, 0), "an integer cannot be divided by 0"))


@elementwise("floor_divide floor_divide.Scalar")
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return wrap(ew.floor_divide(x.value, _divisor(y).value))


@lowering("div.Tensor_mode div.Scalar_mode")
def rounded_divide(out: DType, x: Any, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(widened(x, out), widened(y, out))
    # A quotient of two half tensors is rounded before it is truncated.
    prepared = cast if isinstance(y, Tensor) and y.ndim else widened
    return ol.divide(prepared(x, out), prepared(y, out), rounding_mode=rounding_mode)


@lowering("fmod.Tensor fmod.Scalar")
def fmod(out: DType, x: Tensor, y: Any) -> Tensor:
    return ol.fmod(cast(x, out), cast(y, out))


@lowering("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(out: DType, x: Any, y: Any) -> Tensor:
    """A remainder of 0 has the dividend's sign."""
    x = cast(x, out)
    rest = ol.remainder(x, _divisor(cast(y, out)))
    return rest if out in dtypes.INTEGER else where(rest == 0, ol.copysign(rest, x), rest)


@elementwise("sign sgn")
def sign(x: Tensor) -> Tensor:
    """It is 0 for NaN."""
    return x if x.dtype == dtypes.bool_ else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@lowering("pow.Tensor_Scalar")
def constant_power(out: DType, x: Tensor, exponent: Any) -> Any:
    x = widened(x, out)
    if out == dtypes.bool_:
        return NotImplemented
    if is_exactly(exponent, 0):
        return ol.ones_like(x)
    if is_exactly(exponent, 0.5):
        return ol.sqrt(x)
    if is_exactly(exponent, -0.5):
        return ol.rsqrt(x)
    return ol.pow(x, exponent)


@elementwise("pow.Tensor_Tensor pow.Scalar")
def power(x: Tensor, exponent: Tensor) -> Any:
    return NotImplemented if x.dtype == dtypes.bool_ else wrap(ew.pow_(x.value, exponent.value))


@lowering("nan_to_num")
def nan_to_num(
    out: DType, x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> Tensor:
    return ol.nan_to_num(x, 0.0 if nan is None else nan, posinf, neginf)


@elementwise("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return where(x == 1, math.inf, ol.log(x / (1 - x)))


@elementwise("logit_backward")
def logit_backward(g: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    low, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return where((x < low) | (x > 1 - low), outside, g / ol.abs(x * (1 - x)))
