"""Shapes and axes, for sizes that may be symbolic.

`a == b` on sizes guards the outcome, which costs a new trace when it changes. Where either answer
gives a right program, ask `same`, which assumes nothing. Where a mismatch is an error, ask `agree`
or `at_least`, which also serve sizes that data decides.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from oarlock.ir.symbolic import Size, SymInt, expression_of

Shape: TypeAlias = tuple[Size, ...]


def resolved(size: Size) -> Size:
    return size.scope.resolve(size) if isinstance(size, SymInt) else size


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are already known to be equal in every call."""
    if type(a) is int and type(b) is int:
        return a == b
    return a is b or bool(expression_of(resolved(a)) == expression_of(resolved(b)))


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def agree(a: Size, b: Size) -> bool:
    """Whether two sizes that must be equal are."""
    if isinstance(a, SymInt):
        return a.scope.expect(a, "==", b)
    return b.scope.expect(b, "==", a) if isinstance(b, SymInt) else a == b


def shapes_agree(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(agree, a, b))


def at_least(a: Size, b: Size) -> bool:
    """Whether `a`, which must be at least `b`, is."""
    gap = a - b
    return gap.scope.expect(gap, ">=", 0) if isinstance(gap, SymInt) else gap >= 0


def estimate(size: Size) -> int:
    """A likely value of `size`, for choices that affect speed alone."""
    return size.scope.estimate(size) if isinstance(size, SymInt) else size


def numel(shape: Iterable[Size]) -> Size:
    fixed = 1
    symbolic: Size = 1
    for size in shape:
        if isinstance(size, SymInt):
            symbolic = size if isinstance(symbolic, int) else symbolic * size
        else:
            fixed *= size
    return symbolic if fixed == 1 else symbolic * fixed


def as_size(size: Any) -> Size:
    """An integer argument, left symbolic if it is."""
    return size if isinstance(size, SymInt) else operator.index(size)


def _stretches(size: Size, other: Size) -> bool:
    """Whether `size` is a 1 that broadcasts to a different `other`."""
    if same(size, 1):
        return True
    size, other = resolved(size), resolved(other)
    if not isinstance(size, SymInt) or size.hint != 1:
        return False
    return (other.hint if isinstance(other, SymInt) else other) != 1 and bool(size == 1)


def broadcasts_to(shape: Sequence[Size], target: Sequence[Size]) -> bool:
    return len(shape) <= len(target) and all(
        _stretches(a, b) or agree(a, b) for a, b in zip(reversed(shape), reversed(target))
    )


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if same(size, 1):
                continue
            if _stretches(result[axis], size):
                result[axis] = size
            elif not (_stretches(size, result[axis]) or agree(size, result[axis])):
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> Shape:
    """`shape` with `sizes`, or nothing, in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class AxisError(ValueError, IndexError):
    """An axis that the tensor does not have."""


def normalize_axis(axis: Any, ndim: int) -> int:
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise AxisError(f"axis {index} is out of range for {ndim} dimensions")
    return index % ndim


def normalize_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as distinct non-negative axes in the order given."""
    if axes is None:
        return tuple(range(ndim))
    listed = axes if isinstance(axes, tuple | list) else (axes,)
    result = tuple(normalize_axis(axis, ndim) for axis in listed)
    if len(set(result)) < len(result):
        raise ValueError(f"axes {axes} name an axis twice")
    return result
