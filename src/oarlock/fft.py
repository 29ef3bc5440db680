"""Discrete Fourier transforms.

`n` or `s` gives the length of the signal, which is cut or padded with zeros to fit. `norm` says
which direction divides by that length: "backward", "forward", or "ortho" for its root in both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import as_size, at_least, normalize_axes, numel, same
from oarlock.ir.symbolic import Size, size_min
from oarlock.ops.dispatch.construction import created, dtype_or
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import Axes
from oarlock.ops.shape.reordering import roll
from oarlock.primitives import elementwise as ew
from oarlock.primitives import fourier
from oarlock.primitives.conversion import conj, converted
from oarlock.primitives.creation import iota
from oarlock.primitives.movement import copy, narrow, pad
from oarlock.tensor import Tensor, wrap

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Lengths: TypeAlias = "Sequence[Size] | None"
_Norm = str | None


def _resized(x: Value, axis: int, size: Size) -> Value:
    if same(x.shape[axis], size):
        return x
    kept = narrow(x, axis, 0, size_min(x.shape[axis], size))
    return (
        kept if same(kept.shape[axis], size) else pad(kept, axis=axis, start=0, size=size, step=1)
    )


def _lengths(x: Value, s: Sequence[Size | None] | None, axes: Axes | None, half: bool) -> Any:
    """The signal's length along each transformed axis. The last may hold `half` a spectrum."""
    if axes is None and s is not None:
        axes = tuple(range(-len(s), 0))
    axes = normalize_axes(axes, len(x.shape))
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{len(s)} lengths do not fit {len(axes)} axes")
    lengths = {}
    for axis, n in zip(axes, s or [None] * len(axes)):
        if n is None or same(as_size(n), -1):
            n = 2 * (x.shape[axis] - 1) if half and axis == axes[-1] else x.shape[axis]
        if not at_least(as_size(n), 1):
            raise ValueError(f"a signal needs at least one point, not {n}")
        lengths[axis] = as_size(n)
    return lengths


def _transform(
    x: Tensor,
    s: Sequence[Size | None] | None,
    axes: Axes | None,
    norm: _Norm,
    *,
    inverse: bool,
    real: str | None = None,
) -> Tensor:
    """`real` is "input" or "output" if that is real. The other is then half a spectrum."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    value = value_of(x)
    dtype = dtypes.to_inexact(value.dtype)
    if real == "input" and dtype in dtypes.COMPLEX:
        raise TypeError("expected a real signal")
    lengths = _lengths(value, s, axes, real == "output")
    if real and not lengths:
        raise ValueError("a real transform needs at least one axis")
    whole = dtypes.to_complex(dtype)
    value = converted(value, dtypes.to_real(whole) if real == "input" else whole)
    others = dict(lengths)
    last, n = others.popitem() if real else (0, 0)
    for axis, length in others.items():
        value = _resized(value, axis, length)
    if real == "input":
        value = fourier.rfft(_resized(value, last, n), axis=last)
        value = conj(value) if inverse else value
    elif real == "output":
        value = _resized(value, last, n // 2 + 1)
    if others or not real:
        value = fourier.fft(value, axes=tuple(others), inverse=inverse)
    if real == "output":
        value = fourier.irfft(value if inverse else conj(value), axis=last, size=n)
    if norm == "ortho" or inverse != (norm == "forward"):
        value = ew.mul(value, numel(lengths.values()) ** (-0.5 if norm == "ortho" else -1.0))
    return wrap(converted(value, dtypes.to_real(dtype)) if real == "output" else value)


def _one(n: Size | None, axis: int) -> tuple[list[Size | None], tuple[int]]:
    if n is not None and same(as_size(n), -1):
        raise ValueError("a signal needs at least one point, not -1")
    return [n], (axis,)


def _either(axes: Axes | None, dim: Axes | None) -> Axes | None:
    if axes is not None and dim is not None:
        raise TypeError("axes and dim name one argument twice")
    return dim if axes is None else axes


@operator("fft.fft")
def fft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The transform along one axis.

    >>> ol.fft.fft(ol.tensor([1.0, 2.0])).tolist()
    [(3+0j), (-1+0j)]
    """
    return _transform(x, *_one(n, axis), norm, inverse=False)


@operator("fft.ifft")
def ifft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _transform(x, *_one(n, axis), norm, inverse=True)


@operator("fft.rfft")
def rfft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The first `n // 2 + 1` terms of a real signal's `fft`. The rest are their conjugates."""
    return _transform(x, *_one(n, axis), norm, inverse=False, real="input")


@operator("fft.irfft")
def irfft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `rfft`. Without `n`, the signal's length is taken to be even.

    >>> ol.fft.irfft(ol.fft.rfft(ol.tensor([1.0, 2.0, 3.0, 4.0]))).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return _transform(x, *_one(n, axis), norm, inverse=True, real="output")


@operator("fft.hfft")
def hfft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The real transform of a Hermitian signal, given its first `n // 2 + 1` points."""
    return _transform(x, *_one(n, axis), norm, inverse=False, real="output")


@operator("fft.ihfft")
def ihfft(x: Tensor, /, n: Size | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _transform(x, *_one(n, axis), norm, inverse=True, real="input")


@operator("fft.fftn")
def fftn(
    x: Tensor,
    /,
    s: _Lengths = None,
    axes: Axes | None = None,
    norm: _Norm = "backward",
    *,
    dim: Axes | None = None,
) -> Tensor:
    """The transform along several axes: by default all, or the last `len(s)`."""
    return _transform(x, s, _either(axes, dim), norm, inverse=False)


@operator("fft.ifftn")
def ifftn(
    x: Tensor,
    /,
    s: _Lengths = None,
    axes: Axes | None = None,
    norm: _Norm = "backward",
    *,
    dim: Axes | None = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return _transform(x, s, _either(axes, dim), norm, inverse=True)


@operator("fft.rfftn")
def rfftn(
    x: Tensor,
    /,
    s: _Lengths = None,
    axes: Axes | None = None,
    norm: _Norm = "backward",
    *,
    dim: Axes | None = None,
) -> Tensor:
    """`fftn` of a real signal, with the last of the axes halved as by `rfft`."""
    return _transform(x, s, _either(axes, dim), norm, inverse=False, real="input")


@operator("fft.irfftn")
def irfftn(
    x: Tensor,
    /,
    s: _Lengths = None,
    axes: Axes | None = None,
    norm: _Norm = "backward",
    *,
    dim: Axes | None = None,
) -> Tensor:
    """The inverse of `rfftn`. Without `s`, the last length is taken to be even."""
    return _transform(x, s, _either(axes, dim), norm, inverse=True, real="output")


@operator("fft.fft2")
def fft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`fftn`, by default along the last two axes."""
    return fftn(x, s, dim, norm)


@operator("fft.ifft2")
def ifft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`ifftn`, by default along the last two axes."""
    return ifftn(x, s, dim, norm)


@operator("fft.rfft2")
def rfft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return rfftn(x, s, dim, norm)


@operator("fft.irfft2")
def irfft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`irfftn`, by default along the last two axes."""
    return irfftn(x, s, dim, norm)


@operator("fft.hfftn")
def hfftn(
    x: Tensor, /, s: _Lengths = None, dim: Axes | None = None, norm: _Norm = "backward"
) -> Tensor:
    """`hfft` along the last of several axes, and `fft` along the others."""
    return _transform(x, s, dim, norm, inverse=False, real="output")


@operator("fft.hfft2")
def hfft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`hfftn`, by default along the last two axes."""
    return hfftn(x, s, dim, norm)


@operator("fft.ihfftn")
def ihfftn(
    x: Tensor, /, s: _Lengths = None, dim: Axes | None = None, norm: _Norm = "backward"
) -> Tensor:
    """`ihfft` along the last of several axes, and `ifft` along the others."""
    return _transform(x, s, dim, norm, inverse=True, real="input")


@operator("fft.ihfft2")
def ihfft2(
    x: Tensor, /, s: _Lengths = None, dim: Axes = (-2, -1), norm: _Norm = "backward"
) -> Tensor:
    """`ihfftn`, by default along the last two axes."""
    return ihfftn(x, s, dim, norm)


def _frequencies(cycles: Value, n: Size, d: float, dtype: DType | None) -> Value:
    dtype = dtype_or(dtype, dtypes.default())
    if dtype not in dtypes.FLOATING:
        raise TypeError(f"frequencies are floating, not {dtype}")
    return converted(ew.div(converted(cycles, dtypes.float64), n * d), dtype)


def _length(n: Size) -> Size:
    if not at_least(as_size(n), 0):
        raise ValueError(f"a signal cannot have {n} points")
    return as_size(n)


@operator("fft.fftfreq")
def fftfreq(
    n: Size,
    /,
    d: float = 1.0,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each term of `fft`, for `n` points that are `d` apart.

    >>> ol.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    n = _length(n)
    k = iota(size=n)
    cycles = ew.select(ew.lt(ew.add(k, k), n), k, ew.sub(k, n))
    return created(_frequencies(cycles, n, d, dtype), device, requires_grad)


@operator("fft.rfftfreq")
def rfftfreq(
    n: Size,
    /,
    d: float = 1.0,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each term of `rfft`, for `n` points that are `d` apart."""
    n = _length(n)
    return created(_frequencies(iota(size=n // 2 + 1), n, d, dtype), device, requires_grad)


def _shifted(x: Tensor, axes: Axes | None, direction: int) -> Tensor:
    value = value_of(x)
    axes = normalize_axes(axes, len(value.shape))
    if not axes:
        return wrap(copy(value))
    return roll(x, tuple(direction * (value.shape[axis] // 2) for axis in axes), axis=axes)


@operator("fft.fftshift")
def fftshift(x: Tensor, /, axes: Axes | None = None, *, dim: Axes | None = None) -> Tensor:
    """A spectrum rolled so that its frequencies ascend, with 0 in the middle."""
    return _shifted(x, _either(axes, dim), 1)


@operator("fft.ifftshift")
def ifftshift(x: Tensor, /, axes: Axes | None = None, *, dim: Axes | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, _either(axes, dim), -1)
