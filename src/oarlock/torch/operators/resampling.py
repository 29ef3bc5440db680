"""Resizing images and extending them past their edges."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import oarlock as ol
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.nn import functional
from oarlock.tensor import Tensor
from oarlock.torch.operators.table import ANY, FLOATING, Rule, lowering
from oarlock.torch.operators.transposes import transposed


def _resizing(mode: str, old: Sequence[Size], new: Sequence[Size], *options: Any) -> Rule | None:
    """None for a scale that is not the ratio of the sizes, on which PyTorch's kernels disagree."""
    align_corners, *scales = (None, *options) if mode.startswith("nearest") else options
    for before, after, scale in zip(old[2:], new, scales):
        if scale is not None and not align_corners:
            numerator, denominator = float(scale).as_integer_ratio()
            if before * numerator != after * denominator:
                return None
    return partial(functional.interpolate, size=new, mode=mode, align_corners=align_corners)


def _upsample(mode: str, out: DType, x: Tensor, sizes: Sequence[Size], *options: Any) -> Any:
    resize = _resizing(mode, x.shape, sizes, *options)
    return resize(x) if resize else NotImplemented


def _upsample_backward(
    mode: str, out: DType, g: Tensor, new: Sequence[Size], old: Sequence[Size], *options: Any
) -> Any:
    resize = _resizing(mode, old, new, *options)
    return transposed(resize, old, g) if resize else NotImplemented


for _mode, _names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest-exact": " ".join(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    "linear": "upsample_linear1d",
    "bilinear": "upsample_bilinear2d",
    "trilinear": "upsample_trilinear3d",
    "bicubic": "upsample_bicubic2d",
}.items():
    for _name in _names.split():
        lowering(_name, FLOATING)(partial(_upsample, _mode))
        lowering(f"{_name}_backward")(partial(_upsample_backward, _mode))


def _pad(mode: str, out: DType, x: Tensor, widths: Sequence[Size]) -> Any:
    return NotImplemented if any(n < 0 for n in widths) else ol.pad(x, widths, mode)


def _pad_backward(mode: str, out: DType, g: Tensor, x: Tensor, widths: Sequence[Size]) -> Any:
    if any(n < 0 for n in widths):
        return NotImplemented
    return transposed(lambda x: ol.pad(x, widths, mode), x.shape, g)


for _mode, _name in {"reflect": "reflection", "replicate": "replication"}.items():
    for _rank in (1, 2, 3):
        lowering(f"{_name}_pad{_rank}d")(partial(_pad, _mode))
        lowering(f"{_name}_pad{_rank}d_backward")(partial(_pad_backward, _mode))


@lowering("pixel_shuffle", ANY)
def pixel_shuffle(out: DType, x: Tensor, factor: int) -> Tensor:
    return functional.pixel_shuffle(x, factor)


@lowering("pixel_unshuffle", ANY)
def pixel_unshuffle(out: DType, x: Tensor, factor: int) -> Tensor:
    return functional.pixel_unshuffle(x, factor)


@lowering("channel_shuffle", ANY)
def channel_shuffle(out: DType, x: Tensor, groups: int) -> Tensor:
    return functional.channel_shuffle(x, groups)
