"""A few numbers that tell whether two arrays on different ranks are the same, within rounding.

A checksum would not do: replicated work may round differently on ranks whose machines differ.
Each axis is contracted with fixed random weights, so the order of the elements counts, their layout
in memory does not, and a broadcast axis costs nothing.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

_PERIOD = 4093  # of the weights
_LONGEST_FLOAT32_SUM = 4096
_HUGE = 1e15  # such as a mask's fill, beside which no other element would count


class Fingerprint(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    exact: int = 0  # of integers, or of the floats that are huge or not finite
    projection: float = 0.0  # of the other floats; it moves by about the norm of a change
    norm: float = 0.0

    def matches(self, other: "Fingerprint", is_mixed: bool = False) -> bool:
        """Whether the arrays agree in two thirds of their digits, and of float32's for half types.

        Between unlike machines, a float64 may have been computed in float32, and a half type may
        have been rounded the other way.
        """
        if self[:3] != other[:3] or self.dtype not in dtypes.INEXACT:
            return self == other
        own, single = (float(ml_dtypes.finfo(x).eps) for x in (self.dtype, dtypes.float32))  # type: ignore[no-untyped-call]
        tolerance = max(own, single ** (2 / 3)) if is_mixed else min(own, single) ** (2 / 3)
        gap = max(abs(self.projection - other.projection), abs(self.norm - other.norm))
        return bool(gap <= tolerance * self.norm)


def fingerprint(array: Any) -> Fingerprint:
    x = np.asarray(array)
    dtype, shape = x.dtype, x.shape
    if not x.size:
        return Fingerprint(dtype, shape)
    x = np.atleast_1d(x[(*(slice(None if step else 1) for step in x.strides), ...)])
    sizes = shape or (1,)
    if dtype not in dtypes.INEXACT:
        return Fingerprint(dtype, shape, int(_projected(x, sizes, np.uint64)))
    if dtype in dtypes.COMPLEX:
        x, sizes = np.stack([x.real, x.imag]), (2, *sizes)
    is_short = sizes[-1] <= _LONGEST_FLOAT32_SUM
    x, exact = x.astype(dtypes.working(x.dtype) if is_short else np.float64, copy=False), 0
    with np.errstate(all="ignore"):
        if not (norm := _norm(x)) < _HUGE:
            is_odd = ~(abs(x) < _HUGE)
            marks = np.nan_to_num(np.sign(x) * np.log2(abs(x)), nan=1, posinf=2, neginf=3)
            exact = int(_projected(np.where(is_odd, marks, 0).astype(np.int64), sizes, np.uint64))
            norm = _norm(x := np.where(is_odd, 0, x))
        projection = float(_projected(x, sizes, x.dtype.type))
    return Fingerprint(dtype, shape, exact, projection, norm * (math.prod(sizes) / x.size) ** 0.5)


def _norm(x: Any) -> float:
    return math.sqrt(np.einsum("...i,...i->...", x, x).sum(dtype=np.float64))


def _projected(x: Any, sizes: tuple[int, ...], kind: Any) -> Any:
    for axis in reversed(range(len(sizes))):
        weights = _weights(axis, kind)[: sizes[axis]]
        if sizes[axis] > _PERIOD:
            weights = np.resize(weights, sizes[axis])
        if x.shape[-1] < sizes[axis]:
            weights = weights.sum(keepdims=True)
        x = np.einsum("...i,i->...", x, weights, dtype=kind, casting="unsafe")
        kind = np.float64 if kind is np.float32 else kind
    return x


@cache
def _weights(axis: int, kind: Any) -> Any:
    """None is near zero, or even, so that every element counts."""
    bits = np.random.PCG64(axis).random_raw(_PERIOD)
    if kind is np.uint64:
        return bits | np.uint64(1)
    centred = bits / 2.0**63 - 1
    return (centred + np.copysign(0.5, centred)).astype(np.float32).astype(kind)
