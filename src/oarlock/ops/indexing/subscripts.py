"""`x[key]` and `x[key] = value`, by NumPy's rules.

Integers, slices, None and the ellipsis make a view. Index arrays and masks then address
consecutive axes of that view, with one `gather` or `index_put`.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.gpu.arrays import ARRAYS
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context
from oarlock.ir.shapes import (
    Shape,
    agree,
    as_size,
    estimate,
    numel,
    replaced,
    same,
    same_shape,
    shapes_agree,
)
from oarlock.ir.symbolic import Size, SymInt
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import permute_view, reshape_view
from oarlock.ops.shape.positions import as_int64, coordinates, flattened, index_array, written_value
from oarlock.ops.shape.slicing import element, sliced
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import iota, number
from oarlock.primitives.indexing import gather, gathered_shape, index_put
from oarlock.primitives.movement import broadcasted, reshaped
from oarlock.primitives.searching import as_run_time_size
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.tensor import current
from oarlock.tensor.views import PickedFrom, picked
from oarlock.tensor.writes import assign, put

__all__: list[str] = []


def _within_rank(values: Value, rank: int) -> Value:
    """`values` without the leading 1s that give it more than `rank` axes."""
    extra = len(values.shape) - rank
    if extra > 0 and not shapes_agree(values.shape[:extra], [1] * extra):
        raise ValueError(f"values of shape {values.shape} do not fit {rank} indexed dimensions")
    return reshaped(values, values.shape[extra:]) if extra > 0 else values


def _stretched(indices: list[Value]) -> list[Value]:
    """The indices with last axes of one length, if some lengths are a compiled program's to find.

    Such a length is otherwise taken to equal the others, but a mask with one true element
    broadcasts.
    """
    lengths = [x.shape[-1] for x in indices if x.shape and not same(x.shape[-1], 1)]
    if not any(isinstance(n, SymInt) and n.hint is None for n in lengths) or all(
        same(n, lengths[0]) for n in lengths
    ):
        return indices
    common: Size | None = next((n for n in lengths if isinstance(n, int)), None)
    if common is None:
        counts = [number(n, dtypes.int64) for n in lengths]
        common = as_run_time_size(reduce(lambda a, b: ew.select(ew.eq(a, 1), b, a), counts))

    def stretched(index: Value) -> Value:
        length = index.shape[-1] if index.shape else 1
        if same(length, 1) or same(length, common):
            return index
        if not agree((length - 1) * (length - common), 0):
            raise IndexError(f"indices of lengths {length} and {common} do not broadcast")
        return gather(index, ew.minimum(iota(size=common), length - 1), axis=len(index.shape) - 1)

    return list(map(stretched, indices))


class Selection(NamedTuple):
    """The elements of `target` that index arrays and masks address, from `axis` on."""

    target: Tensor
    axis: int
    arrays: Sequence[Value]

    def _indices(self) -> list[Value]:
        indices = [
            index
            for array in self.arrays
            for index in (coordinates(array) if array.dtype == dtypes.bool_ else [array])
        ]
        return _stretched(indices) if len(self.arrays) > 1 else indices

    def read(self) -> Tensor:
        return wrap(gather(self.target.value, *self._indices(), axis=self.axis))

    def is_one_place(self) -> bool:
        """Whether the arrays are all 0-d integers."""
        return not any(array.shape for array in self.arrays)

    def view(self) -> Tensor:
        """What is at that one place."""
        x, axis = self.target, self.axis
        if context.trace is not None or not all(isinstance(i, ARRAYS) for i in self.arrays):
            return picked(x, self.arrays, axis)
        for along, index in enumerate(self.arrays, axis):
            x = element(x, along, int(index))
        return reshape_view(x, (*x.shape[:axis], *x.shape[axis + len(self.arrays) :]))

    def holds(self, x: Any) -> bool:
        """Whether `x` is the `view` of this place, as it is at the end of `y[i] += 1`."""
        link = x._link if isinstance(x, Tensor) else None
        return (
            type(link) is PickedFrom
            and link.base is current(self.target)
            and (link.axis, *map(id, link.indices)) == (self.axis, *map(id, self.arrays))
        )

    def _blended(self, values: Value, accumulate: bool) -> Value | None:
        """The updated target, if one mask writes the same everywhere, which needs no count."""
        mask, old = self.arrays[0], self.target.value
        if len(self.arrays) > 1 or mask.dtype != dtypes.bool_ or same(numel(mask.shape), 0):
            return None
        after = len(old.shape) - self.axis - len(mask.shape)
        values = _within_rank(values, self.axis + 1 + after)
        if (position := len(values.shape) - after - 1) >= 0:
            if not same(values.shape[position], 1):
                return None
            values = reshaped(values, replaced(values.shape, position, *[1] * len(mask.shape)))
        new = ew.add(old, broadcasted(values, old.shape)) if accumulate else values
        new = broadcasted(new, old.shape) if new.shape else new
        return ew.select(reshaped(mask, (*mask.shape, *[1] * after)), new, old)

    def _operands(self, values: Value) -> list[Value]:
        indices = self._indices()
        rank = len(gathered_shape(self.target.shape, indices, self.axis))
        return [_within_rank(values, rank), *indices]

    def updated(self, values: Value, accumulate: bool = False) -> Value:
        """A copy of the target, with `values` written or added."""
        if (new := self._blended(values, accumulate)) is not None:
            return new
        operands = self._operands(values)
        return index_put(self.target.value, *operands, axis=self.axis, accumulate=accumulate)

    def update(self, values: Value, accumulate: bool = False) -> None:
        """Write or add `values` in place."""
        if estimate(numel(values.shape)) > estimate(numel(self.target.shape)):
            # A copy of the target then costs little, and lets a generated kernel do the work.
            assign(self.target, self.updated(values, accumulate))
        elif (new := self._blended(values, accumulate)) is not None:
            assign(self.target, new)
        else:
            put(self.target, *self._operands(values), axis=self.axis, accumulate=accumulate)


class _Array(NamedTuple):
    """An index array or a mask in a key."""

    value: Value

    @property
    def rank(self) -> int:
        """How many axes it addresses."""
        return len(self.value.shape) if self.value.dtype == dtypes.bool_ else 1


def _parsed(item: Any) -> Any:
    if item is None or item is ... or type(item) in (int, slice, SymInt):
        return item
    if isinstance(item, Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
        array = index_array(item)
        return _Array(array if array.dtype == dtypes.bool_ else as_int64(array))
    if not hasattr(item, "__index__"):
        raise IndexError(
            "an index is an integer, a slice, None, an ellipsis, or an integer or bool tensor, "
            f"not {type(item).__name__}"
        )
    return as_size(item)


def _check_mask(mask: Value, shape: Shape) -> None:
    # As in NumPy and the standard, a mask's axis of size 0 matches any other, and selects nothing.
    if not all(same(size, 0) or agree(size, other) for size, other in zip(mask.shape, shape)):
        raise IndexError(f"a mask of shape {mask.shape} does not match the indexed axes {shape}")


def locate(x: Tensor, key: Any) -> Selection:
    """What `key` selects. With no arrays, that is all of the target, which may be `x` itself."""
    items = [_parsed(item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    named = sum(i.rank if type(i) is _Array else i is not None and i is not ... for i in items)
    if named > x.ndim:
        raise IndexError(f"{named} indices are too many for {x.ndim} dimensions")

    axis, unnamed = 0, x.ndim - named
    shape: list[Size] = []  # of the view, as far as the key has been read
    arrays: list[Value] = []
    addressed: list[int] = []  # the axes of the view that the arrays address
    for item in items:
        if item is None:
            shape.append(1)
        elif item is ...:
            shape += x.shape[axis : axis + unnamed]
            axis += unnamed
        elif type(item) is slice:
            x = sliced(x, axis, item)
            shape.append(x.shape[axis])
            axis += 1
        elif type(item) is _Array:
            sizes = x.shape[axis : axis + item.rank]
            if item.value.dtype == dtypes.bool_:
                _check_mask(item.value, sizes)
            # A 0-d mask addresses a new axis of size 1.
            arrays.append(item.value if sizes else flattened(item.value))
            addressed += range(len(shape), len(shape) + (item.rank or 1))
            shape += sizes or (1,)
            axis += item.rank
        else:
            x = element(x, axis, item)
            axis += 1
    shape += x.shape[axis:]
    if not same_shape(shape, x.shape):
        x = reshape_view(x, shape)
    if not arrays:
        return Selection(x, 0, ())

    # Beside arrays, integers count as arrays. If anything parts them, their axes come first.
    places = [i for i, item in enumerate(items) if isinstance(item, _Array | int | SymInt)]
    if places[-1] - places[0] < len(places):
        return Selection(x, addressed[0], arrays)
    others = [i for i in range(len(shape)) if i not in addressed]
    return Selection(permute_view(x, addressed + others), 0, arrays)


@operator()
def getitem(x: Tensor, key: Any, /) -> Tensor:
    """`x[key]`: a view, unless the key holds lists, masks, or index tensors that have axes.

    >>> ol.arange(6).reshape(2, 3)[::-1, [0, -1]].tolist()
    [[3, 5], [0, 2]]
    """
    selection = locate(x, key)
    if selection.arrays:
        return selection.view() if selection.is_one_place() else selection.read()
    return reshape_view(x, x.shape) if selection.target is x else selection.target


@operator()
def setitem(x: Tensor, key: Any, value: Any, /) -> None:
    """`x[key] = value`, cast to the dtype of `x`. Of writes to one element, the last wins."""
    selection, values = locate(x, key), written_value(value, x.dtype)
    if not selection.arrays:
        assign(selection.target, _within_rank(values, selection.target.ndim))
    elif not selection.holds(value):
        selection.update(values)
