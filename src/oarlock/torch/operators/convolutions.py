"""Convolutions, and the other operators that slide a window over all of an image."""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.nn import functional
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import have_one_dtype, is_empty, widened
from oarlock.torch.operators.table import lowering
from oarlock.torch.operators.transposes import transposed


def _convolved(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Any:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": int(groups)}
    if is_transposed:
        function = getattr(functional, f"conv_transpose{weight.ndim - 2}d")
        return function(x, weight, bias, output_padding=output_padding, **options)
    return getattr(functional, f"conv{weight.ndim - 2}d")(x, weight, bias, **options)


@lowering("convolution _convolution")
def convolution(out: DType, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if not have_one_dtype(x, weight, bias) or is_empty(x) or is_empty(weight):
        return NotImplemented
    return _convolved(x, weight, bias, *options[:6])  # the rest choose among libraries


@lowering("convolution_backward")
def convolution_backward(
    out: Any, g: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *options: Any
) -> Any:
    *geometry, wanted = options
    if is_empty(x) or is_empty(weight):
        return NotImplemented
    x, weight = widened(x), widened(weight)

    def of_input(x: Tensor) -> Any:
        return _convolved(x, weight, None, *geometry)

    def of_weight(weight: Tensor) -> Any:
        return _convolved(x, weight, None, *geometry)

    return (
        transposed(of_input, x.shape, g) if wanted[0] else None,
        transposed(of_weight, weight.shape, g) if wanted[1] else None,
        ol.sum(g, (0, *range(2, g.ndim))) if wanted[2] else None,
    )


@lowering("im2col")
def im2col(out: DType, x: Tensor, *geometry: Any) -> Tensor:
    return functional.unfold(x, *geometry)


@lowering("col2im")
def col2im(out: DType, x: Tensor, *geometry: Any) -> Tensor:
    return functional.fold(x, *geometry)


@lowering("unfold_backward")
def unfold_backward(out: DType, g: Tensor, sizes: Sequence[Size], *window: int) -> Any:
    if not sizes or out not in dtypes.FLOATING:
        return NotImplemented
    return transposed(lambda x: x.unfold(*window), sizes, g)
