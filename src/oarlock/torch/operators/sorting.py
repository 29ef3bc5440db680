"""Stable sorting, and repetition. PyTorch keeps the sorts whose order among ties is its own."""

from typing import Any

import oarlock as ol
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.table import lowering


@lowering("sort.stable")
def sort(
    out: Any, x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False
) -> Any:
    if not stable:
        return NotImplemented
    order = ol.argsort(x, dim, descending)
    return ol.gather(x, dim, order), order


@lowering("repeat_interleave.Tensor")
def repeat_interleave(out: DType, repeats: Tensor, *, output_size: Size | None = None) -> Tensor:
    return ol.repeat_interleave(repeats, output_size=output_size)
