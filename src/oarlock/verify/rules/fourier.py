"""`paddle.fft` and `paddle.signal`."""

from collections.abc import Callable
from typing import Any

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import positive


def _along_one(name: str) -> Callable[..., Any]:
    def function(
        xp: Any, x: Any, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Any:
        return getattr(xp.fft, name)(x, n=n, dim=axis, norm=norm)

    return function


def _along_many(name: str, default: tuple[int, int] | None) -> Callable[..., Any]:
    def function(
        xp: Any, x: Any, s: Any = None, axes: Any = default, norm: str = "backward"
    ) -> Any:
        if default:
            require(all(each is None or len(each) == 2 for each in (s, axes)), "expected two axes")
        return getattr(xp.fft, name)(x, s=s, dim=axes, norm=norm)

    return function


def _shift(name: str) -> Callable[..., Any]:
    def function(xp: Any, x: Any, axes: Any = None) -> Any:
        return getattr(xp.fft, name)(x, dim=axes)

    return function


def _frequencies(name: str) -> Callable[..., Any]:
    def function(xp: Any, n: int, d: float = 1.0, dtype: Any = None) -> Any:
        require(n * d != 0, "neither n nor d may be 0")
        return getattr(xp.fft, name)(n, d, dtype=dtype_of(xp, dtype))

    return function


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    rule(f"fft.{_name}")(_along_one(_name))
    rule(f"fft.{_name}2", aliases={"dim": "axes"})(_along_many(f"{_name}2", (-2, -1)))
    rule(f"fft.{_name}n", aliases={"dim": "axes"})(_along_many(f"{_name}n", None))
for _name in ("fftshift", "ifftshift"):
    rule(f"fft.{_name}", aliases={"dim": "axes"})(_shift(_name))
for _name in ("fftfreq", "rfftfreq"):
    rule(f"fft.{_name}")(_frequencies(_name))


def _window(xp: Any, window: Any, length: int, x: Any) -> Any:
    return xp.ones(length, dtype=x.real.dtype) if window is None else window


@rule("signal.stft Tensor.stft")
def stft(
    xp: Any,
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Any:
    window = _window(xp, window, win_length or n_fft, x)
    options = center, pad_mode, normalized, onesided
    return xp.stft(x, n_fft, hop_length, win_length, window, *options, return_complex=True)


@rule("signal.istft Tensor.istft", inputs={"window": positive})
def istft(
    xp: Any,
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    window = _window(xp, window, win_length or n_fft, x)
    options = center, normalized, onesided, length, return_complex
    return xp.istft(x, n_fft, hop_length, win_length, window, *options)
