"""Convolution layers. Weights and biases start uniform within ±1 / sqrt(fan-in)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock.autograd.grad_mode import no_grad
from oarlock.ir.shapes import at_least, numel
from oarlock.nn import functional
from oarlock.nn.functional.convolutions import margins_of
from oarlock.nn.functional.sliding import Window, per_axis
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import empty
from oarlock.ops.shape.manipulation import Sizes
from oarlock.tensor import Tensor


class _Kernels(Module):
    """What convolutions and their transposes share."""

    _rank: ClassVar[int]
    transposed: ClassVar[bool]
    padding: Sizes | str
    output_padding: Sizes

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, self._rank
        if groups < 1 or in_channels % groups or out_channels % groups:
            channels = f"{in_channels} and {out_channels} channels"
            raise ValueError(f"{name}: {channels} do not both divide into {groups} groups")
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode is {' or '.join(modes)}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = Window.of(
            rank, kernel_size, stride, dilation
        )
        margins_of(padding, self._window())
        self.padding = (
            padding if isinstance(padding, str) else per_axis(padding, rank, "padding", 0)
        )
        self.output_padding, self.padding_mode = (0,) * rank, padding_mode
        first, second = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = (first, second // groups, *self.kernel_size)
        self.weight = Parameter(empty(shape, dtype=dtype, device=device))
        self.bias = Parameter(empty(out_channels, dtype=dtype, device=device)) if bias else None
        self.reset_parameters()

    def _window(self) -> Window:
        return Window.of(self._rank, self.kernel_size, self.stride, self.dilation)

    @no_grad
    def reset_parameters(self) -> None:
        fan_in = numel(self.weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                parameter.uniform_(-bound, bound)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"kernel_size": None, "stride": None, "padding": zeros, "dilation": ones}
        usual |= {"output_padding": zeros}
        shown = [
            f"{name}={getattr(self, name)}" for name in usual if getattr(self, name) != usual[name]
        ]
        shown += [f"groups={self.groups}"] * (self.groups != 1) + ["bias=False"] * (
            self.bias is None
        )
        shown += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return ", ".join([f"{self.in_channels}, {self.out_channels}", *shown])


class _Convolution(_Kernels):
    transposed = False

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = [n for pair in reversed(margins_of(padding, self._window())) for n in pair]
            input, padding = functional.pad(input, widths, self.padding_mode), 0
        convolve = getattr(functional, f"conv{self._rank}d")
        return convolve(  # type: ignore[no-any-return]
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class _Transposed(_Kernels):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, per_axis(padding, self._rank, "padding", 0), dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_axis(output_padding, self._rank, "output_padding", 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._reaching(output_size, input)
        convolve = getattr(functional, f"conv_transpose{self._rank}d")
        return convolve(  # type: ignore[no-any-return]
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )

    def _reaching(self, output_size: Sequence[int], input: Tensor) -> Sizes:
        """The `output_padding` that gives `output_size`, which may include batch and channels."""
        rank, window = self._rank, self._window()
        covered, margins = window.covered(input.shape[-rank:]), margins_of(self.padding, window)
        least = [size - sum(widths) for size, widths in zip(covered, margins)]
        extra = [size - low for size, low in zip(output_size[-rank:], least)]
        if len(output_size) not in (rank, input.ndim) or not all(
            at_least(n, 0) and at_least(step - 1, n) for n, step in zip(extra, window.stride)
        ):
            raise ValueError(
                f"{type(self).__name__}: output_size {tuple(output_size)} is not from {least} to "
                f"less than a stride more, for an input of shape {input.shape}"
            )
        return extra


class Conv1d(_Convolution):
    """`functional.conv1d` on [batch, channel, length], padded by `padding_mode`."""

    _rank = 1


class Conv2d(_Convolution):
    """`functional.conv2d` on [batch, channel, height, width], padded by `padding_mode`."""

    _rank = 2


class Conv3d(_Convolution):
    """`functional.conv3d` on [batch, channel, depth, height, width], padded by `padding_mode`."""

    _rank = 3


class ConvTranspose1d(_Transposed):
    """`functional.conv_transpose1d`. A call may name the `output_size` that it wants."""

    _rank = 1


class ConvTranspose2d(_Transposed):
    """`functional.conv_transpose2d`. A call may name the `output_size` that it wants."""

    _rank = 2


class ConvTranspose3d(_Transposed):
    """`functional.conv_transpose3d`. A call may name the `output_size` that it wants."""

    _rank = 3
