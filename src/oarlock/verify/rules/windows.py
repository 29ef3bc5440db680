"""The windows of `paddle.audio`, as functions of a position that runs from -1 to 1."""

import math
from typing import Any

import numpy as np

from oarlock.verify import dtype_of, require, rule

_COSINE_SUMS = {
    "hann": (0.5, 0.5),
    "hamming": (0.54, 0.46),
    "blackman": (0.42, 0.5, 0.08),
    "nuttall": (0.3635819, 0.4891775, 0.1365995, 0.0106411),
}


def _cosine_sum(xp: Any, t: Any, weights: Any) -> Any:
    return sum(weight * xp.cos(k * math.pi * t) for k, weight in enumerate(weights))


def _taylor(xp: Any, t: Any, nbar: int = 4, sll: float = 30, norm: bool = True) -> Any:
    level = (math.acosh(10 ** (sll / 20)) / math.pi) ** 2
    terms = np.arange(1, nbar)
    zeros = nbar**2 * (level + (terms - 0.5) ** 2) / (level + (nbar - 0.5) ** 2)
    weights = [1.0]
    for m in range(1, nbar):
        others = np.prod(1 - m**2 / terms[terms != m] ** 2)
        weights.append(float((-1) ** (m + 1) * np.prod(1 - m**2 / zeros) / others))
    return _cosine_sum(xp, t, weights) / (sum(weights) if norm else 1)


def _tukey(xp: Any, t: Any, alpha: float = 0.5) -> Any:
    if alpha <= 0:
        return xp.ones_like(t)
    return _cosine_sum(xp, xp.clamp(1 - (1 - abs(t)) / min(alpha, 1), 0), _COSINE_SUMS["hann"])


def _symmetric(xp: Any, size: int, name: str, *parameters: Any) -> Any:
    half = (size - 1) / 2
    n = xp.arange(size, dtype=xp.float64) - half
    t = abs(n) / half
    if name in _COSINE_SUMS:
        return _cosine_sum(xp, t, _COSINE_SUMS[name])
    windows: dict[str, Any] = {
        "bartlett": lambda: 1 - t,
        "triang": lambda: 1 - 2 * abs(n) / (size + size % 2),
        "cosine": lambda: xp.cos(math.pi * n / size),
        "bohman": lambda: (1 - t) * xp.cos(math.pi * t) + xp.sin(math.pi * t) / math.pi,
        "gaussian": lambda std: xp.exp(-((n / std) ** 2) / 2),
        "general_gaussian": lambda p, sig: xp.exp(-(abs(n / sig) ** (2 * p)) / 2),
        "general_cosine": lambda weights: _cosine_sum(xp, t, weights),
        "general_hamming": lambda alpha: _cosine_sum(xp, t, (alpha, 1 - alpha)),
        "exponential": lambda center=None, tau=1.0: xp.exp(
            -abs(n if center is None else n + half - center) / tau
        ),
        "kaiser": lambda beta: xp.i0(beta * xp.sqrt(1 - t * t)) / float(np.i0(beta)),
        "tukey": lambda *options: _tukey(xp, t, *options),
        "taylor": lambda *options: _taylor(xp, 2 * n / size, *options),
    }
    require(name in windows, f"there is no window {name}")
    return windows[name](*parameters)


@rule("audio.functional.get_window")
def get_window(
    xp: Any, window: Any, win_length: int, fftbins: bool = True, dtype: Any = "float64"
) -> Any:
    if win_length <= 1:
        return xp.ones(win_length, dtype=dtype_of(xp, dtype))
    name, *parameters = [window] if isinstance(window, str) else window
    whole = _symmetric(xp, win_length + bool(fftbins), name, *parameters)
    return whole[:win_length].to(dtype_of(xp, dtype))
