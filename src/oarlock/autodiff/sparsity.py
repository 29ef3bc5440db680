"""Jacobians of which each element depends on few of the input's rows, such as its particles.

The input is `groups` rows of `width` numbers. A dense Jacobian has a first axis for all of them. A
sparse one is a sum of `Slope`s, whose first axis is just one row, and whose `owners` say which row
that is for each element. So `x[:, None] - x` has two, of 3 directions each, at any particle count.

Owners are worked out from shapes alone, with NumPy, as the function runs or is traced.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir.dispatch import Params, Value
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import broadcasted, concat, copy, moved, pad, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.scans import linear_scan, scan
from oarlock.primitives.softmax import softmax
from oarlock.primitives.squares import squares

NOBODY = -1  # owns elements whose derivatives are zero


class Slope(NamedTuple):
    """`owners` broadcasts to the value's shape and has its rank, or is None if this is dense."""

    values: Value
    owners: Any


def of_input(x: Value) -> Slope:
    is_sparse = bool(x.shape) and all(isinstance(size, int) and size for size in x.shape)
    own = x.shape[is_sparse:]
    count = numel(own)
    ones = converted(ew.eq(positions(count, 0, 2), positions(count, 1, 2)), x.dtype)
    if not is_sparse:
        return Slope(reshaped(ones, (count, *own)), None)
    values = broadcasted(reshaped(ones, (count, 1, *own)), (count, *x.shape))
    return Slope(values, np.arange(x.shape[0]).reshape(-1, *[1] * len(own)))


def dense(slopes: Sequence[Slope], groups: Size) -> Value:
    """Their sum, with a first axis for all the input's elements. None if there are none."""

    def spread(values: Value, owners: Any) -> Value:
        if owners is None:
            return values
        is_own = ew.eq(positions(groups, 0, len(values.shape) + 1), owners)
        return _by_element(broadcasted(ew.select(is_own, values, 0), (groups, *values.shape)))

    return ew.add_all(*(spread(*slope) for slope in slopes))


def _by_element(values: Value) -> Value:
    return reshaped(values, (numel(values.shape[:2]), *values.shape[2:]))


def compressed(owners: Any) -> Any:
    """With length 1 along every axis that they need not vary along."""
    for axis in range(owners.ndim):
        most = owners.max(axis, keepdims=True)
        if ((owners == most) | (owners == NOBODY)).all():
            owners = most
    return np.asarray(owners)


def merged(a: Any, b: Any) -> Any:
    """Owners that serve for both, or None."""
    is_compatible = ((a == b) | (a == NOBODY) | (b == NOBODY)).all()
    return compressed(np.maximum(a, b)) if is_compatible else None


def owners_after(
    primitive: Primitive, i: int, owners: Any, operands: Sequence[Value], out: Value, params: Params
) -> Any:
    """The result's, given those of operand i. None if an element mixes what several own."""
    if owners is None or type(out) is tuple:
        return None
    if isinstance(primitive, ew.Elementwise):
        return owners.reshape((1,) * (len(out.shape) - owners.ndim) + owners.shape)
    if primitive is matmul:
        return owners if owners.shape[-1 - i] == 1 else None
    if primitive in (reduce, squares, scan, linear_scan, softmax):
        axes = params["axes"] if "axes" in params else (params["axis"],)
        if any(owners.shape[axis] > 1 for axis in axes):
            return None
        return owners.squeeze(axes) if "axes" in params else owners
    is_move = primitive.is_view or primitive in (copy, pad, concat)
    sizes = (size for x in (*operands, out) for size in x.shape)
    is_fixed = all(isinstance(size, int) and size for size in sizes)
    if not (is_move and is_fixed and all(isinstance(x, int | tuple) for x in params.values())):
        return None
    # Counted from 1, so that the zeros which a move fills in are nobody's.
    tables = (np.broadcast_to(owners + 1 if k == i else 0, x.shape) for k, x in enumerate(operands))
    return compressed(primitive.reference(*tables, **params) - 1)


def summed(slope: Slope, axes: Sequence[int], groups: Size) -> Slope:
    """That of a sum along `axes`. Over the very axis of the owners, nothing has to be added."""
    values, owners = slope
    varying = [] if owners is None else [axis for axis, n in enumerate(owners.shape) if n > 1]

    def total(values: Value, axes: Sequence[int]) -> Value:
        return reduce(values, op="add", axes=tuple(axis + 1 for axis in axes)) if axes else values

    if owners is None or set(varying).isdisjoint(axes):
        return Slope(total(values, axes), None if owners is None else owners.squeeze(tuple(axes)))
    first = int(owners.flat[0])
    if len(varying) > 1 or first == NOBODY or (np.diff(owners.reshape(-1)) != 1).any():
        return Slope(total(dense([slope], groups), axes), None)
    (axis,) = varying
    rest = [other - (other > axis) + 1 for other in axes if other != axis]
    values = total(moved(values, axis + 1, 0), rest)
    if owners.size != groups:
        values = pad(values, axis=0, start=first, size=groups, step=1)
    return Slope(_by_element(values), None)
