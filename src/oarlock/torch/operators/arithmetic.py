"""Arithmetic, and the elementary and special functions of each element."""

import math
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ops.dispatch.operands import result_dtype
from oarlock.ops.dispatch.validation import checked
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor, wrap
from oarlock.torch.operators.operands import cast, is_exactly, where, widened
from oarlock.torch.operators.table import ANY, FLOATING, elementwise, lowering

# These have PyTorch's names and meaning.
for _name in """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac
    hypot log log10 log1p log2 logaddexp logaddexp2 rad2deg rsqrt sigmoid sin sinc sinh sqrt tan
    tanh trunc abs round copysign.Tensor copysign.Scalar xlogy.Tensor
    xlogy.Scalar_Self xlogy.Scalar_Other addcmul addcdiv
""".split():  # noqa: SIM905
    elementwise(_name)(getattr(ol, _name.partition(".")[0]))

elementwise("add.Tensor add.Scalar", ANY)(ol.add)
elementwise("neg", ANY)(ol.negative)
elementwise("reciprocal")(ol.reciprocal)


@lowering("sub.Tensor sub.Scalar", ANY)
def subtract(out: DType, x: Any, y: Any, alpha: Any = 1) -> Any:
    if any(result_dtype(operand) == dtypes.bool_ for operand in (x, y)):
        return NotImplemented
    x, y = widened(cast(x, out)), widened(cast(y, out))
    return x - (y if is_exactly(alpha, 1) else y * widened(alpha, out))


@lowering("rsub.Tensor rsub.Scalar", ANY)
def rsub(out: DType, x: Tensor, y: Any, alpha: Any = 1) -> Any:
    return subtract(out, y, x, alpha)


def _is_single(x: Any) -> bool:
    return not isinstance(x, Tensor) or same(numel(x.shape), 1)


def _factors(out: DType, x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Only here does a single number escape being rounded to a half type first."""
    return widened(cast(x, out)), widened(y if _is_single(y) else cast(y, out), out)


@lowering("mul.Tensor mul.Scalar", ANY)
def multiply(out: DType, x: Any, y: Any) -> Tensor:
    return ol.multiply(*_factors(out, x, y))


@elementwise("lerp.Scalar lerp.Tensor", FLOATING)
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    is_near = ol.abs(weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


def _divisor(y: Tensor) -> Tensor:
    if y.dtype not in dtypes.INTEGER:
        return y
    return wrap(checked(y.value, ew.ne(y.value, 0), "an integer cannot be divided by 0"))


@lowering("floor_divide floor_divide.Scalar")
def floor_divide(out: DType, x: Any, y: Any) -> Any:
    if out == dtypes.bool_:
        return NotImplemented
    x, y = _factors(out, x, y)
    return wrap(ew.floor_divide(x.value, _divisor(y).value))


@lowering("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(out: DType, x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return floor_divide(out, x, y)
    # A quotient of two half tensors is rounded before it is truncated.
    operands = _factors(out, x, y) if _is_single(y) else (cast(x, out), cast(y, out))
    return ol.divide(*operands, rounding_mode=rounding_mode)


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


@elementwise("logit_backward", FLOATING)
def logit_backward(g: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    low, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return where((x < low) | (x > 1 - low), outside, g / ol.abs(x * (1 - x)))
