"""Changes of unit that keep squares and higher powers within the range of their dtype."""

from typing import Any

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import normalize_axes
from oarlock.ops.shape.manipulation import Axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import imag, real
from oarlock.primitives.movement import reshaped
from oarlock.primitives.reductions import kept_shape, reduce
from oarlock.primitives.squares import known_within, squares


def real_parts(x: Value) -> tuple[Value, ...]:
    return (real(x), imag(x)) if x.dtype in dtypes.COMPLEX else (x,)


def sum_of_squares(
    *parts: Value, axis: Axes | None, keepdims: bool, divisor: Any = None, root: bool
) -> Value:
    """`squares` with a user's `axis` and `keepdims`."""
    axes = tuple(sorted(normalize_axes(axis, len(parts[0].shape))))
    out = squares(*parts, axes=axes, divisor=divisor, root=root)
    return reshaped(out, kept_shape(parts[0].shape, axes)) if keepdims else out


def largest(x: Value, axis: Axes | None) -> Value:
    """The largest magnitude of a real or imaginary part in each slice, as a constant."""
    first, *rest = map(ew.abs_, real_parts(detached(x)))
    sizes = ew.maximum(first, *rest) if rest else first
    axes = tuple(sorted(normalize_axes(axis, len(x.shape))))
    if not axes:
        return sizes
    return reshaped(reduce(sizes, op="max", axes=axes), kept_shape(x.shape, axes))


def known_moderate(x: Value, power: int = 1) -> bool:
    """Whether `x` is at hand, and that power of magnitudes which `rescaling` leaves alone."""
    limit = ew.moderate_limit(x.dtype) ** power
    return known_within(detached(x), 1 / limit, limit)
