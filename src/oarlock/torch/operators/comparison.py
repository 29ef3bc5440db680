"""Comparisons, logic, and choices between elements."""

from functools import partial
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ops.dispatch.operands import Operand
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, common_dtype, fits, where
from oarlock.torch.operators.table import ANY, Rule, elementwise, lowering


def _compared(function: Rule, out: DType, *operands: Operand) -> Any:
    dtype = common_dtype(*operands)
    return function(*(cast(x, dtype) for x in operands))


def _of_truths(function: Rule, out: DType, *operands: Tensor) -> Any:
    return function(*(cast(x, dtypes.bool_) for x in operands))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowering(f"{_name}.Tensor {_name}.Scalar")(partial(_compared, getattr(ol, _name)))
for _name in ("isnan", "isinf", "isposinf", "isneginf", "signbit"):
    lowering(_name)(partial(_compared, getattr(ol, _name)))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    lowering(_name)(partial(_of_truths, getattr(ol, _name)))
for _name in ("and", "or", "xor", "left_shift", "right_shift"):
    _scalar = "Tensor_Scalar" if "shift" in _name else "Scalar"
    for _overload in ("Tensor", _scalar, "Scalar_Tensor"):
        elementwise(f"bitwise_{_name}.{_overload}")(getattr(ol, f"bitwise_{_name}"))
elementwise("__lshift__.Tensor __lshift__.Scalar")(ol.bitwise_left_shift)
elementwise("__rshift__.Tensor __rshift__.Scalar")(ol.bitwise_right_shift)
elementwise("bitwise_not")(ol.bitwise_not)
elementwise("maximum clamp_min clamp_min.Tensor")(ol.maximum)
elementwise("minimum clamp_max clamp_max.Tensor")(ol.minimum)
elementwise("fmax")(ol.fmax)
elementwise("fmin")(ol.fmin)


@elementwise("clamp clamp.Tensor")
def clamp(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else ol.maximum(x, min)
    return x if max is None else ol.minimum(x, max)


@elementwise("heaviside")
def heaviside(x: Tensor, values: Tensor) -> Tensor:
    return where(x == 0, values, cast(x > 0, x.dtype))


@lowering("where.self", ANY)
def choose(out: DType, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return where(cast(condition, dtypes.bool_), cast(x, out), cast(y, out))


@lowering("masked_fill.Scalar masked_fill.Tensor", ANY)
def masked_fill(out: DType, x: Tensor, mask: Tensor, value: Operand) -> Any:
    if mask.dtype != dtypes.bool_ or not fits(value, out):
        return NotImplemented
    return where(mask, cast(value, out), x)
