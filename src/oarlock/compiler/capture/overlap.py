"""Finds the inputs whose memory a write to another input changes."""

from array import array as typed_list
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel
from oarlock.primitives.elementwise import select
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import reshaped
from oarlock.tensor.outside import Border

Relations: TypeAlias = dict[tuple[int, int], Any]
FOREIGN = 0
_FEW = 4  # arrays, which are sooner compared with each other one than their spans are found


class Spans:
    """The ranges of addresses that some arrays lie in, to spare comparing every pair."""

    def __init__(self, arrays: Iterable[Any] = ()) -> None:
        self._bounds = typed_list("q")
        for array in arrays:
            self.add(array)

    def add(self, array: Any) -> None:
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
        first = array.ctypes.data + sum(x for x in reaches if x < 0)
        self._bounds.extend((first, first + sum(map(abs, reaches)) + array.itemsize))

    def near(self, position: int) -> list[int]:
        """The positions of all that may overlap that one, itself among them."""
        starts, ends = np.frombuffer(self._bounds, np.int64).reshape(-1, 2).T
        return list(np.flatnonzero((starts < ends[position]) & (starts[position] < ends)).tolist())


def relation(a: Any, b: Any) -> Any:
    """How two arrays overlap: None if they don't, and () if they are the same elements."""
    if not np.may_share_memory(a, b) or not np.shares_memory(a, b):
        return None
    offset = b.ctypes.data - a.ctypes.data
    layouts = (a.shape, a.strides), (b.shape, b.strides)
    return () if offset == 0 and layouts[0] == layouts[1] else (offset, layouts)


def owner(array: Any) -> int:
    """The id of the array that owns the memory, or FOREIGN if another library does."""
    if type(array) is DeviceArray:
        return FOREIGN if array.is_foreign else id(array.base)
    while (base := array.base) is not None:
        array = base.obj if type(base) is memoryview else base
        if type(array) is not np.ndarray and not isinstance(array, Border):
            return FOREIGN
    return id(array) if array.flags.owndata else FOREIGN


def relations(arrays: Sequence[Any], written: Collection[int], among: Sequence[int]) -> Relations:
    """The `relation` of each overlapping pair that has one array `written`, and one `among`."""
    found, spans = {}, Spans(arrays) if len(among) > _FEW else None
    for i in among:
        for j in spans.near(i) if spans else range(len(arrays)) if i in written else written:
            if (
                i != j
                and (i in written or j in written)
                and np.may_share_memory(arrays[i], arrays[j])
            ):
                first, second = sorted((i, j))
                found[first, second] = relation(arrays[first], arrays[second])
    return {pair: how for pair, how in found.items() if how is not None}


def _addresses(array: Any) -> Any:
    grids = np.indices(array.shape, sparse=True)
    return np.asarray(sum(map(np.multiply, grids, array.strides), array.ctypes.data))


def after_write(target: Any, old: Value, source: Any, new: Value) -> Value:
    """What `target`, which held `old`, holds once the overlapping `source` holds `new`."""
    if relation(source, target) == ():
        return new
    written, wanted = _addresses(source).ravel(), _addresses(target)
    order = np.argsort(written)
    nearest = order[np.searchsorted(written, wanted, sorter=order).clip(max=len(order) - 1)]
    moved = gather(reshaped(new, (numel(new.shape),)), np.asarray(nearest, np.int64), axis=0)
    return select(np.asarray(written[nearest] == wanted), moved, old)
