"""Tensors made from sizes and numbers, and copies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size, SymFloat, SymInt
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, fits
from oarlock.torch.operators.table import ANY, lowering


@lowering("clone _to_copy", ANY)
def clone(out: DType, x: Any, dtype: DType | None = None) -> Tensor:
    return cast(x, out)


@lowering("copy", ANY)
def copy(out: DType, x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return ol.broadcast_to(cast(source, out), x.shape)


@lowering("full", ANY)
def full(out: DType, size: Sequence[Size], value: Any, dtype: DType | None = None) -> Any:
    return ol.full(size, cast(value, out)) if fits(value, out) else NotImplemented


@lowering("full_like fill.Scalar fill.Tensor", ANY)
def full_like(out: DType, x: Tensor, value: Any, dtype: DType | None = None) -> Any:
    return full(out, x.shape, value)


@lowering("new_full", ANY)
def new_full(
    out: DType, x: Tensor, size: Sequence[Size], value: Any, dtype: DType | None = None
) -> Any:
    return full(out, size, value)


@lowering("scalar_tensor", ANY)
def scalar_tensor(out: DType, value: Any, dtype: DType | None = None) -> Any:
    return full(out, (), value)


def _constant(value: int, place: int, out: DType, *args: Any, **options: Any) -> Any:
    """`args[place]` is the shape, or a tensor that has it."""
    size = args[place]
    return full(out, size.shape if isinstance(size, Tensor) else size, value)


for _value, _place, _names in (
    (0, 0, "zeros zeros_like zero _efficientzerotensor"),
    (0, 0, "empty.memory_format empty_like empty_strided empty_permuted"),
    (0, 1, "new_zeros new_empty new_empty_strided"),
    (1, 0, "ones ones_like"),
    (1, 1, "new_ones"),
):
    lowering(_names, ANY)(partial(_constant, _value, _place))


@lowering("arange arange.start arange.start_step")
def arange(out: DType, *bounds: Any, dtype: DType | None = None) -> Any:
    is_whole = all(isinstance(n, int | SymInt) for n in bounds)
    if any(isinstance(n, SymFloat) for n in bounds) or (out in dtypes.INTEGER and not is_whole):
        return NotImplemented
    return ol.arange(*bounds, dtype=dtypes.int64 if is_whole else dtypes.float64)


@lowering("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def linspace(out: DType, start: Any, end: Any, steps: Size, dtype: DType | None = None) -> Any:
    if out not in dtypes.FLOATING:
        return NotImplemented
    return ol.linspace(cast(start, out), cast(end, out), steps)


@lowering("eye eye.m", ANY)
def eye(out: DType, *sizes: Size, dtype: DType | None = None) -> Tensor:
    return ol.eye(*sizes, dtype=out)


@lowering("tril", ANY)
def tril(out: DType, x: Tensor, diagonal: Size = 0) -> Tensor:
    return ol.tril(x, diagonal)


@lowering("triu", ANY)
def triu(out: DType, x: Tensor, diagonal: Size = 0) -> Tensor:
    return ol.triu(x, diagonal)
