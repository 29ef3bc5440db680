"""Whether two sets of values agree: in structure, shape and dtype, and within rounding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.verify import chunks
from oarlock.verify.case import coarsest, is_inexact, limits, widened
from oarlock.verify.frameworks import Uninitialized

_FLOAT32_EPS = float(np.finfo(np.float32).eps)
# Paddle keeps many constants, such as a scale or an epsilon, as float32 in its float64 kernels.
_RELATIVE = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-5, "complex64": 1e-5}
_LONGEST_SUM = 1 << 20  # the size of a huge tensor says little of how long its sums are
_OTHER_TOLERANCE = 0.01  # PaddleAPITest's default for atol and for rtol
_MOST_POSITIONS = 1 << 24
_NUMBER = bool | int | float | complex | np.generic


@dataclass(frozen=True)
class Tolerance:
    terms: int
    """A bound on the length of the call's sums."""
    scalars: np.dtype[Any]
    """The precision of the Python floats that it returns."""
    lowered: np.dtype[Any] | None = None
    """A half type that the target may return where the reference has float32."""
    is_autocast: bool = False
    """Whether the target may compute its float32 values in that type too."""
    atol: float | None = None
    rtol: float | None = None

    @property
    def is_chosen(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def computed(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The precision in which the target may compute a value of `dtype`."""
        if self.lowered is None or not self.is_autocast or dtype.name in ("float64", "complex128"):
            return dtype
        return coarsest(dtype, self.lowered)

    def relative(self, dtype: np.dtype[Any]) -> float:
        dtype = self.computed(dtype)
        eps = float(limits(dtype).eps)
        # Half types are summed in float32, and the errors of a sum add up like a random walk.
        growth = min(eps, _FLOAT32_EPS) * math.sqrt(min(self.terms, _LONGEST_SUM))
        return _RELATIVE.get(dtype.name, 2 * eps) + growth

    def allowed(self, expected: Any, median: float, dtype: np.dtype[Any]) -> Any:
        """How far a value may be from `expected`, in a tensor of that median size."""
        size = np.abs(expected)
        if self.is_chosen:
            atol, rtol = (_OTHER_TOLERANCE if x is None else x for x in (self.atol, self.rtol))
            return atol + rtol * size
        tiniest = float(limits(dtype).smallest_subnormal)
        if dtype.itemsize == 1:  # nothing is computed in float8, so it is one rounding away
            return float(limits(dtype).eps) * size + tiniest
        return self.relative(dtype) * (size + median) + tiniest


@dataclass(frozen=True)
class Dispute:
    """The elements in which two values differ."""

    count: int
    positions: Any
    """Their flat positions, or only the first ones if there are many millions."""

    def __bool__(self) -> bool:
        return self.count > 0


def picked(value: Any, positions: Any) -> Any:
    """The elements at flat `positions`, widened."""
    return widened(chunks.flat(value)[positions])


def typical(value: Any) -> float:
    """The median size of the finite elements, or of an even sample of them."""
    sizes = np.abs(picked(value, chunks.sample(np.size(value))))
    sizes = np.sort(sizes[np.isfinite(sizes)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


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


def dispute(actual: Any, expected: Any, tolerance: Tolerance) -> Dispute:
    """The elements that differ, for values of the same form."""
    dtype, median = precision(actual, tolerance), None
    count, found = 0, [np.zeros(0, np.intp)]
    pairs = () if actual is expected else zip(chunks.pieces(actual), chunks.pieces(expected))
    for number, (ours, theirs) in enumerate(pairs):
        if chunks.identical(ours, theirs):
            continue
        if is_inexact(ours.dtype):
            median, theirs = typical(expected) if median is None else median, widened(theirs)
            wrong = beyond(widened(ours), theirs, tolerance.allowed(theirs, median, dtype))
        else:
            wrong = ours != theirs
        if count < _MOST_POSITIONS:
            found.append(np.flatnonzero(wrong) + number * chunks.CHUNK)
        count += int(np.count_nonzero(wrong))
    return Dispute(count, np.concatenate(found))


def are_complex_infinities(actual: Any, expected: Any, wrong: Dispute) -> bool:
    """Whether the `wrong` elements are complex, and finite on neither side."""
    return (
        np.iscomplexobj(actual)
        and wrong.count == wrong.positions.size
        and not any(np.isfinite(picked(x, wrong.positions)).any() for x in (actual, expected))
    )


def worst_first(actual: Any, expected: Any, wrong: Dispute) -> Any:
    """The flat positions of the wrong elements."""
    positions = wrong.positions[: chunks.CHUNK]
    errors = np.abs(picked(actual, positions) - picked(expected, positions))
    return positions[np.argsort(-np.nan_to_num(errors, nan=np.inf), kind="stable")]


def value_difference(name: str, actual: Any, expected: Any, wrong: Dispute) -> str:
    worst = worst_first(actual, expected, wrong)[0]
    at = [int(i) for i in np.unravel_index(worst, np.shape(actual))]
    ours, theirs = (chunks.flat(value)[worst] for value in (actual, expected))
    count = f"{wrong.count} of {np.size(actual)} elements differ"
    return f"{name}: {count}; at {at} it is {ours!s}, expected {theirs!s}"


def first_change(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """How two runs of one call differ, if they do in any bit."""
    if detail := form_difference(second, first, None):
        return detail
    for name, value in first.items():
        if is_numeric(value) and not chunks.identical(np.asarray(value), np.asarray(second[name])):
            return f"{name} has other bits"
    return None
