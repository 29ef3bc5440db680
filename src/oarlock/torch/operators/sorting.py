"""Sorting and searching. PyTorch keeps `topk` and its kin, whose order among ties is its own."""

from typing import Any

import oarlock as ol
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.table import lowering


@lowering("sort sort.stable")
def sort(
    out: Any, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    order = ol.argsort(x, dim, descending)
    return ol.gather(x, dim, order), order


@lowering("repeat_interleave.Tensor")
def repeat_interleave(out: DType, repeats: Tensor, *, output_size: Size | None = None) -> Tensor:
    return ol.repeat_interleave(repeats, output_size=output_size)
