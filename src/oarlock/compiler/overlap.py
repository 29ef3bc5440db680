"""Finds the inputs whose memory a write to another input changes."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel
from oarlock.primitives.elementwise import select
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import reshaped

Relations: TypeAlias = dict[tuple[int, int], Any]


def relation(a: Any, b: Any) -> Any:
    """How two arrays overlap: None if they don't, and () if they are the same elements."""
    if not np.may_share_memory(a, b) or not np.shares_memory(a, b):
        return None
    offset = b.ctypes.data - a.ctypes.data
    layouts = (a.shape, a.strides), (b.shape, b.strides)
    return () if offset == 0 and layouts[0] == layouts[1] else (offset, layouts)


def _owner(array: Any) -> int:
    """The id of the array that owns the memory, or 0 if that belongs to another library."""
    base = array.base
    return id(base) if type(base) is np.ndarray and base.base is None else 0


def relations(arrays: Sequence[Any], written: Collection[int]) -> Relations:
    """The `relation` of each overlapping pair of which at least one is written."""
    owners = [id(a) if a.base is None else _owner(a) for a in arrays]
    distinct = set(owners)
    found: Relations = {}
    if len(distinct) == len(owners) and 0 not in distinct:
        return found
    reaching: list[tuple[int, int]] = []
    for (start, end), j in sorted((byte_bounds(a), j) for j, a in enumerate(arrays)):
        reaching = [(stop, i) for stop, i in reaching if stop > start]
        for _, i in reaching:
            pair = min(i, j), max(i, j)
            if i in written or j in written:
                found[pair] = relation(arrays[pair[0]], arrays[pair[1]])
        reaching.append((end, j))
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
