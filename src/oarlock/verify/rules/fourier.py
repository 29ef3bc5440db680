"""`paddle.fft` and `paddle.signal`."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import between, finite
from oarlock.verify.rules import differences


def _transform(names: str, axes: Callable[[Any], Any], function: Any, **options: Any) -> None:
    """PyTorch refuses an empty batch, so the reference transforms one signal and then drops it.

    `axes` gives the axes that are transformed, from the call's arguments by name.
    """

    def reference(torch: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        if x.numel():
            return function(torch, x, *args, **kwargs)
        bound = inspect.signature(function).bind(torch, x, *args, **kwargs)
        bound.apply_defaults()
        signal = {axis % x.ndim for axis in axes(SimpleNamespace(**bound.arguments))}
        empty = [axis for axis, size in enumerate(x.shape) if not size and axis not in signal]
        for axis in empty:
            x = x.sum(axis, keepdim=True)
        result = function(torch, x, *args, **kwargs)
        for axis in empty:
            result = result.narrow(axis, 0, 0)
        return result

    # Whether an infinity becomes NaN depends on the algorithm.
    inputs = {"x": finite} | options.pop("inputs", {})
    known = differences.ROUNDED_INTEGER
    rule(names, reference=reference, inputs=inputs, known=known, **options)(function)


def _signal_axes(a: Any) -> Any:
    return range(-len(a.s or a.x.shape), 0) if a.axes is None else a.axes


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
        return getattr(xp.fft, name)(x, s=s, dim=default if axes is None else axes, norm=norm)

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
    _transform(f"fft.{_name}", lambda a: [a.axis], _along_one(_name))
    for _path, _default in [(f"{_name}2", (-2, -1)), (f"{_name}n", None)]:
        _function = _along_many(_path, _default)
        _transform(f"fft.{_path}", _signal_axes, _function, aliases={"dim": "axes"})
for _name in ("fftshift", "ifftshift"):
    rule(f"fft.{_name}", aliases={"dim": "axes"})(_shift(_name))
for _name in ("fftfreq", "rfftfreq"):
    rule(f"fft.{_name}")(_frequencies(_name))


def _window(xp: Any, window: Any, length: int, x: Any) -> Any:
    return xp.ones(length, dtype=x.real.dtype) if window is None else window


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


_transform("signal.stft Tensor.stft", lambda a: [-1], stft, inputs={"window": finite})
_transform(
    "signal.istft Tensor.istft", lambda a: [-2, -1], istft, inputs={"window": between(0.1, 2)}
)
