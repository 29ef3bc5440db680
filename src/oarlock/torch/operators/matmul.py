"""Matrix products."""

from functools import partial
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, have_one_dtype, is_exactly, widened
from oarlock.torch.operators.table import ANY, Rule, lowering


def _product(function: Rule, out: DType, a: Tensor, b: Tensor, **options: Any) -> Any:
    if not have_one_dtype(a, b) or out == dtypes.bool_:
        return NotImplemented
    return function(a, b, **options)


def _scaled(x: Tensor, factor: Any) -> Tensor:
    return x if is_exactly(factor, 1) else x * cast(factor, x.dtype)


def _added_product(
    function: Rule, out: DType, x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    """With a `beta` of 0, a NaN in `x` is ignored. With such an `alpha`, BLAS may or may not."""
    if not have_one_dtype(x, a, b) or out == dtypes.bool_ or alpha == 0:
        return NotImplemented
    product = _scaled(function(widened(a), widened(b)), alpha)
    return product if beta == 0 else product + _scaled(widened(x), beta)


def _sum_of_products(a: Tensor, b: Tensor) -> Tensor:
    return ol.tensordot(a, b, ((0, 2), (0, 1)))


for _name in ("mm", "bmm", "mv", "dot", "vdot"):
    lowering(_name, ANY)(partial(_product, getattr(ol, _name)))
lowering("addmm addmv baddbmm")(partial(_added_product, ol.matmul))
lowering("addbmm")(partial(_added_product, _sum_of_products))
lowering("addr")(partial(_added_product, ol.outer))
lowering("linalg_cross")(partial(_product, ol.linalg.cross))
