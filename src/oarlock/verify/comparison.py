"""Whether two sets of values agree: in structure, shape and dtype, and within rounding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.verify.case import coarsest, is_inexact, limits, widened
from oarlock.verify.frameworks import Uninitialized

_FLOAT32_EPS = float(np.finfo(np.float32).eps)
# Paddle keeps many constants, such as a scale or an epsilon, as float32 in its float64 kernels.
_RELATIVE = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-5, "complex64": 1e-5}
_NUMBER = bool | int | float | complex | np.generic


@dataclass(frozen=True)
class Tolerance:
    terms: int
    """A bound on the length of the call's sums."""
    scalars: np.dtype[Any]
    """The precision of the Python floats that it returns."""
    lowered: np.dtype[Any] | None = None
    """A half type that the target may compute in and return, where the reference has float32."""
    atol: float | None = None
    rtol: float | None = None

    def relative(self, dtype: np.dtype[Any]) -> float:
        if self.lowered is not None and dtype.name not in ("float64", "complex128"):
            dtype = coarsest(dtype, self.lowered)
        eps = float(limits(dtype).eps)
        # Half types are summed in float32, and the errors of a sum add up like a random walk.
        return _RELATIVE.get(dtype.name, 2 * eps) + min(eps, _FLOAT32_EPS) * math.sqrt(self.terms)

    def allowed(self, expected: Any, dtype: np.dtype[Any]) -> Any:
        size = np.abs(expected)
        if self.atol is not None or self.rtol is not None:
            rtol = self.relative(dtype) if self.rtol is None else self.rtol
            return (self.atol or 0) + rtol * size
        tiniest = float(limits(dtype).smallest_subnormal)
        return self.relative(dtype) * (size + typical(size)) + tiniest


def typical(sizes: Any) -> float:
    """The median of the finite `sizes`, or of an even sample of them."""
    sample = np.ravel(sizes)[:: np.size(sizes) // 4096 | 1]
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[(sample.size - 1) // 2]) if sample.size else 0.0


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)}"
    return repr(value)[:80]


def _same_form(actual: Any, expected: Any, lowered: np.dtype[Any] | None) -> bool:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        dtypes = {actual.dtype, expected.dtype}
        same = len(dtypes) == 1 or dtypes == {np.dtype(np.float32), lowered}
        return same and actual.shape == expected.shape
    if isinstance(actual, _NUMBER) and isinstance(expected, _NUMBER):
        return np.asarray(actual).dtype.kind == np.asarray(expected).dtype.kind
    if any(isinstance(value, np.ndarray | Uninitialized) for value in (actual, expected)):
        return False
    return bool(actual == expected)


def form_difference(
    actual: dict[str, Any], expected: dict[str, Any], lowered: np.dtype[Any] | None
) -> str | None:
    """The first difference in structure, shape or dtype."""
    if actual.keys() != expected.keys():
        ours, theirs = (
            ", ".join([name for name in values if name.startswith("result")][:8])
            for values in (actual, expected)
        )
        return f"structure: {ours}, expected {theirs}"
    for name, value in actual.items():
        if not _same_form(value, expected[name], lowered):
            return f"{name}: {_described(value)}, expected {_described(expected[name])}"
    return None


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | _NUMBER)


def beyond(actual: Any, expected: Any, allowed: Any) -> Any:
    """Where two wide arrays are further apart than `allowed`. NaN and infinity must match."""
    close = np.isfinite(expected) & np.isfinite(actual) & (np.abs(actual - expected) <= allowed)
    return ~(close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def precision(value: Any, tolerance: Tolerance) -> np.dtype[Any]:
    return value.dtype if isinstance(value, np.ndarray) else tolerance.scalars


def wrong_elements(actual: Any, expected: Any, tolerance: Tolerance) -> Any:
    """A mask of the elements that differ, for values of the same form."""
    dtype = precision(actual, tolerance)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if not is_inexact(actual.dtype):
        return actual != expected
    if actual.tobytes() == expected.tobytes():
        return np.False_
    expected = widened(expected)
    return beyond(widened(actual), expected, tolerance.allowed(expected, dtype))


def are_complex_infinities(actual: Any, expected: Any, wrong: Any) -> bool:
    """Whether the `wrong` elements are complex, and finite on neither side."""
    return np.iscomplexobj(actual) and not any(
        np.any(np.isfinite(values) & wrong) for values in (actual, expected)
    )


def worst_first(actual: Any, expected: Any, wrong: Any) -> Any:
    """The flat positions of the wrong elements."""
    positions = np.flatnonzero(wrong)
    ours, theirs = (widened(np.ravel(value)[positions]) for value in (actual, expected))
    return positions[np.argsort(-np.nan_to_num(np.abs(ours - theirs), nan=np.inf), kind="stable")]


def value_difference(name: str, actual: Any, expected: Any, wrong: Any) -> str:
    positions = worst_first(actual, expected, wrong)
    at = [int(i) for i in np.unravel_index(positions[0], np.shape(actual))]
    ours, theirs = (np.ravel(value)[positions[0]] for value in (actual, expected))
    count = f"{len(positions)} of {np.size(actual)} elements differ"
    return f"{name}: {count}; at {at} it is {ours!s}, expected {theirs!s}"
