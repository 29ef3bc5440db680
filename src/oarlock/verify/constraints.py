"""Constraints, by which a rule says which values of an input are valid.

A constraint is any function from a `Draw` to values. Those here keep the draw's edge (its zeros,
ties and infinities) wherever that is valid. A bound may be a function of the call's arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.verify.registry import setting
from oarlock.verify.values import Draw, Elementwise

__all__ = [
    "Draw",
    "ascending",
    "axis_of",
    "between",
    "distinct",
    "finite",
    "fixed",
    "indices",
    "invertible",
    "nonzero",
    "positive",
    "positive_definite",
    "probabilities",
    "symmetric",
]
Constraint = Callable[[Draw], Any]


@Elementwise
def finite(draw: Draw) -> Any:
    return np.nan_to_num(draw.values, nan=0.5, posinf=2, neginf=-2)


def between(low: Any, high: Any) -> Constraint:
    """From `low` to `high`, both included. An integer tensor gets the integers in that range."""

    def constraint(draw: Draw) -> Any:
        first, last = setting(low, draw.a), setting(high, draw.a)
        if draw.values.dtype.kind in "biu":
            least = int(np.ceil(first if draw.values.dtype.kind == "i" else max(first, 0)))
            return draw.rng.integers(least, max(least, int(np.floor(last))) + 1, draw.shape)
        values = finite(draw)
        scaled = first + (values.real + 2) / 4 * (last - first)
        if values.dtype.kind == "c":
            return scaled + 1j * values.imag
        return np.where((values == 0) & (first <= 0 <= last), 0, scaled)

    return Elementwise(constraint)


@Elementwise
def positive(draw: Draw) -> Any:
    """At least 0.1 of the draw's scale, or 1 for integers. Complex values are left as they are."""
    values = draw.values
    if values.dtype.kind in "biu":
        return np.maximum(np.abs(values), 1)
    return values if values.dtype.kind == "c" else np.abs(values) + 0.1 * draw.scale


@Elementwise
def nonzero(draw: Draw) -> Any:
    """A divisor: at least 0.1 from zero. The integer -1 is left out, since min // -1 traps."""
    values = draw.values
    if values.dtype.kind in "biu":
        return np.where((values == 0) | (values == -1), 1, values)
    return values + np.where(values.real < 0, -0.1, 0.1)


def fixed(values: Any) -> Constraint:
    """Exactly these values."""
    return lambda draw: setting(values, draw.a)


def indices(size: Any, *, unique: bool = False, negative: bool = False) -> Constraint:
    """Positions along an axis of length `size`. A bool tensor is a mask, and is left as it is."""

    def constraint(draw: Draw) -> Any:
        if draw.values.dtype.kind == "b":
            return draw.values
        length = max(int(setting(size, draw.a)), 1)
        if unique:
            chosen = draw.rng.choice(length, min(length, draw.values.size), replace=False)
            return np.resize(chosen, draw.shape)
        if draw.edge == "duplicates":
            pool = draw.rng.integers(0, length, max(1, draw.values.size // 3))
            return draw.rng.choice(pool, draw.shape)
        return draw.rng.integers(-length if negative else 0, length, draw.shape)

    return constraint if unique else Elementwise(constraint)


def axis_of(name: str) -> Constraint:
    """Distinct axes of the argument `name`, whether in one tensor or in a list of them."""

    def constraint(draw: Draw) -> Any:
        owner = getattr(draw.a, name)
        rank = np.ndim(owner[0] if isinstance(owner, list | tuple) else owner)
        return (np.arange(draw.values.size) + draw.position + rank // 2) % max(rank, 1)

    return constraint


def distinct(draw: Draw) -> Any:
    """No ties, as far as the dtype has room: for results that ties leave undefined."""
    order = draw.rng.permutation(draw.values.size)
    return order if draw.values.dtype.kind in "biu" else (order + 0.3) * 4 / order.size - 2


def ascending(draw: Draw) -> Any:
    """Sorted along the last axis."""
    return np.sort(np.atleast_1d(finite(draw)))


def probabilities(draw: Draw) -> Any:
    """Positive, and summing to 1 along the last axis."""
    weights = np.abs(np.atleast_1d(finite(draw))) + 0.1
    return weights / weights.sum(-1, keepdims=True)


def _is_square(draw: Draw) -> bool:
    return len(draw.shape) >= 2 and draw.shape[-1] == draw.shape[-2]


def symmetric(draw: Draw) -> Any:
    """Symmetric, or Hermitian."""
    values = finite(draw)
    return (values + values.mT.conj()) / 2 if _is_square(draw) else values


def positive_definite(draw: Draw) -> Any:
    values = finite(draw)
    if not _is_square(draw):
        return values
    return values @ values.mT.conj() / draw.shape[-1] + np.eye(draw.shape[-1])


def invertible(draw: Draw) -> Any:
    """Of full rank and well conditioned, as are its triangles. It need not be square."""
    values = finite(draw)
    if values.ndim < 2:
        return values
    rows, columns = draw.shape[-2:]
    return values / max(rows, columns) ** 0.5 / 2 + 2 * np.eye(rows, columns)
