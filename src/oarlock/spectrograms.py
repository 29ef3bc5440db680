"""The short-time Fourier transform and its inverse."""

from oarlock import fft
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree
from oarlock.ops.conversion import clone
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked
from oarlock.ops.indexing.updates import index_add
from oarlock.ops.shape.creation import arange, ones, zeros
from oarlock.ops.shape.padding import pad
from oarlock.tensor import Tensor, wrap

__all__ = ["istft", "stft"]


def _framing(
    n_fft: int, hop: int | None, length: int | None, window: Tensor | None, dtype: DType
) -> tuple[int, Tensor]:
    """The step between frames, and the window in the middle of a frame."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft:
        raise ValueError(f"frames of {n_fft} cannot have a hop of {hop} and a window of {length}")
    if window is None:
        window = ones(length, dtype=dtypes.to_real(dtypes.to_inexact(dtype)))
    if len(value_of(window).shape) != 1 or not agree(window.shape[0], length):
        raise ValueError(f"the window must be a vector of length {length}")
    before = (n_fft - length) // 2
    return hop, pad(window, (before, n_fft - length - before))


@operator(method=True)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Tensor:
    """The spectra of windowed frames of the last axis, with shape [..., frequencies, frames].

    With `center`, the signal is first padded by half a frame at each end.
    """
    if not return_complex:
        raise ValueError("the result is always complex; take its view_as_real")
    hop, window = _framing(n_fft, hop_length, win_length, window, value_of(input).dtype)
    signal = pad(input[None], (n_fft // 2, n_fft // 2), pad_mode)[0] if center else input
    frames = signal.unfold(-1, n_fft, hop) * window
    is_half = not frames.is_complex() if onesided is None else onesided
    spectra = (fft.rfft if is_half else fft.fft)(frames, norm="ortho" if normalized else None)
    return clone(spectra.mT)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """The sum of frames that each begin `hop` after the last."""
    *batch, count, width = frames.shape
    places = arange(count)[:, None] * hop + arange(width)
    total = zeros((*batch, (count - 1) * hop + width), dtype=frames.dtype)
    return index_add(total, -1, places.flatten(), frames.flatten(-2))


@operator(method=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`. The windows must cover every point."""
    if len(value_of(input).shape) < 2 or not input.is_complex():
        raise TypeError("expected complex spectra, with shape [..., frequencies, frames]")
    hop, window = _framing(n_fft, hop_length, win_length, window, input.dtype)
    is_half = not agree(input.shape[-2], n_fft) if onesided is None else onesided
    if not agree(input.shape[-2], n_fft // 2 + 1 if is_half else n_fft):
        raise ValueError(f"{input.shape[-2]} frequencies do not fit frames of {n_fft}")
    if is_half and return_complex:
        raise ValueError("half a spectrum stands for a real signal")
    norm = "ortho" if normalized else None
    frames = (fft.ifft if return_complex else fft.irfft)(input.mT, n_fft, norm=norm)
    weights = (window * window).expand(frames.shape[-2:])
    start = n_fft // 2 if center else 0
    kept = slice(start, -start or None if length is None else start + length)
    cover = _overlapped(weights, hop)[kept]
    is_covered = ~(cover.abs() < 1e-11)
    cover = wrap(checked(cover.value, is_covered.value, "the windows leave a point uncovered"))
    signal = _overlapped(frames * window, hop)[..., kept] / cover
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))
