"""Sorting and `nonzero` on a GPU, made of binary searches."""

import math
from typing import Any

from oarlock.backends.gpu import single
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota, positions
from oarlock.primitives.elementwise import add
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import broadcasted, concat, copy, full, narrow, reshaped
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import searchsorted


def _run(function: Any, *arrays: DeviceArray, **params: Any) -> list[Any]:
    results = single.run(arrays[0].driver, function, arrays, params)
    assert results is not None
    return results


def _merged(left: Value, right: Value, *orders: Value) -> tuple[Value, Value]:
    """Each pair of sorted rows as one. An element moves up by the count that it passes."""
    pairs, width = left.shape
    passed = searchsorted(right, left, right=False), searchsorted(left, right, right=True)
    places = concat(*(add(count, iota(size=width)) for count in passed), axis=1)
    rows, blank = positions(pairs, 0, 2), full(places.shape, 0, dtypes.int64)
    sources = index_put(blank, iota(size=2 * width), rows, places, axis=0, accumulate=True)
    keys, order = (
        gather(concat(*halves, axis=1), rows, sources, axis=0) for halves in ((left, right), orders)
    )
    return keys, order


def argsort(x: DeviceArray) -> Any:
    """A merge sort, of rows that are padded to a power of two with what sorts last."""
    *batch, length = x.shape
    padded, width = 1 << max(length - 1, 0).bit_length(), 1
    last = math.nan if x.dtype in dtypes.FLOATING else dtypes.extreme(x.dtype, highest=True)
    keys = concat(x, full((*batch, padded - length), last, x.dtype), axis=len(batch))
    order = copy(broadcasted(iota(size=padded), keys.shape))
    while width < padded and x.size:
        pairs = [reshaped(y, (y.size // (2 * width), 2 * width)) for y in (keys, order)]
        keys, order = _run(_merged, *(narrow(y, 1, i, width) for y in pairs for i in (0, width)))
        width *= 2
    return copy(narrow(reshaped(order, (*batch, padded)), len(batch), 0, length))


def _positions(mask: Value, *, size: Any) -> Value:
    *batch, _ = mask.shape
    counts = scan(converted(mask, dtypes.int64), op="add", axis=len(batch), reverse=False)
    return searchsorted(counts, broadcasted(iota(size=size), (*batch, size)), right=True)


def nonzero(mask: DeviceArray, *, size: int) -> Any:
    return _run(_positions, mask, size=size)[0]
