"""Pooling layers."""

from __future__ import annotations

from oarlock.nn import functional
from oarlock.nn.configured import Configured
from oarlock.nn.functional.pooling import OutputSize
from oarlock.ops.shape.manipulation import Sizes


class _MaxPool(Configured):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
            return_indices=return_indices,
        )


class _AvgPool(Configured):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )


class _AdaptiveMaxPool(Configured):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class _AdaptiveAvgPool(Configured):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__(output_size=output_size)


class MaxPool1d(_MaxPool):
    """The largest of each window of [batch, channel, length]."""

    _function = functional.max_pool1d


class MaxPool2d(_MaxPool):
    """The largest of each window of [batch, channel, height, width]."""

    _function = functional.max_pool2d


class MaxPool3d(_MaxPool):
    """The largest of each window of [batch, channel, depth, height, width]."""

    _function = functional.max_pool3d


class AvgPool1d(_AvgPool):
    """The mean of each window of [batch, channel, length]."""

    _function = functional.avg_pool1d


class AvgPool2d(_AvgPool):
    """The mean of each window of [batch, channel, height, width]."""

    _function = functional.avg_pool2d


class AvgPool3d(_AvgPool):
    """The mean of each window of [batch, channel, depth, height, width]."""

    _function = functional.avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Max pooling of [batch, channel, length] to `output_size`."""

    _function = functional.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Max pooling of [batch, channel, height, width] to `output_size`."""

    _function = functional.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Max pooling of [batch, channel, depth, height, width] to `output_size`."""

    _function = functional.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average pooling of [batch, channel, length] to `output_size`."""

    _function = functional.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average pooling of [batch, channel, height, width] to `output_size`."""

    _function = functional.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average pooling of [batch, channel, depth, height, width] to `output_size`."""

    _function = functional.adaptive_avg_pool3d
