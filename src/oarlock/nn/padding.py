"""Layers that widen the last axes. `padding` is one width, or pairs from the last axis back."""

from __future__ import annotations

from typing import ClassVar

from oarlock.nn import functional
from oarlock.nn.module import Module
from oarlock.ops.shape.manipulation import Sizes, listed
from oarlock.tensor import Tensor


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        widths, count = listed(padding), 2 * self._rank
        if len(widths) not in (1, count):
            raise ValueError(
                f"{type(self).__name__}: padding is 1 or {count} widths, not {padding}"
            )
        self.padding = widths * (count // len(widths))

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return f"{self.padding}"


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Mirrors the last axis about the edge elements."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Mirrors the last two axes about the edge elements."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Mirrors the last three axes about the edge elements."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Repeats the edge elements of the last axis."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Repeats the edge elements of the last two axes."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Repeats the edge elements of the last three axes."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Wraps the last axis around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Wraps the last two axes around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Wraps the last three axes around."""

    _rank, _mode = 3, "circular"
