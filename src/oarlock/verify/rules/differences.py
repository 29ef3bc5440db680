"""Known differences: where PyTorch is the wrong side, or neither side is, at extreme values."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _where(test: Callable[[Any], Any], names: str, reason: str) -> Callable[[Any], str | None]:
    """`reason`, for the calls in which `test` holds for an element of one of those arguments."""

    def known(a: Any) -> str | None:
        given = (getattr(a, name, None) for name in names.split())
        return reason if any(np.any(test(x)) for x in given if x is not None) else None

    return known


def _is_least(x: Any) -> Any:
    x = np.asarray(x)
    return x.dtype.kind == "i" and x == np.iinfo(x.dtype).min


SIGN_OF_NAN = _where(np.isnan, "x", "PyTorch's sign of NaN is 0, and the Array API's is NaN")
DROPPED_NAN = _where(np.isnan, "x input", "PyTorch makes a number of a NaN")
LIMIT = _where(np.isinf, "x logit", "PyTorch gives NaN at an infinity, where there is a limit")
FLOOR = _where(
    np.isinf, "x y", "with an infinity, PyTorch's // is not the Array API's floor(x / y)"
)
NEGATIVE_DIVISOR = _where(_is_least, "x y", "PyTorch's gcd with the least integer may be negative")
ROUNDED_INTEGER = _where(_is_least, "x", "a float32 sum with extreme integers depends on its order")
MASKED = _where(
    lambda x: ~np.isfinite(x),
    "x query key",
    "PyTorch masks by arithmetic, which lets a NaN through",
)
SCALE = _where(np.isinf, "weight", "PyTorch scales x and the mean apart, and subtracts infinities")
END_POINT = _where(np.isinf, "y", "PyTorch sums the samples, and subtracts half an infinite end")
CENTRE = _where(np.isinf, "theta", "PyTorch's grid misses 0 by rounding, which an infinity shows")


def unread_factors(a: Any) -> str | None:
    is_finite = np.isfinite(a.x).all() and np.isfinite(a.y).all()
    return None if a.alpha or is_finite else "BLAS does not read the factors when alpha is 0"
