"""Memory that another library can write to, and which a backward pass must not take on trust.

A tape saves a copy of such memory. If memory is handed out only after it was saved, a checksum
made then tells the backward pass whether it has changed.
"""

from __future__ import annotations

import ctypes
import gc
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.versions import storage_id, tick
from oarlock.ir.dispatch import Value, Wrapped, raw, with_raw
from oarlock.ir.meta import meta_array

_SHARED_FROM = 1 << 12  # bytes; a copy of fewer is not worth looking for


class Border(np.ndarray):
    """Stands between our arrays and another library's, in the chain of their bases."""


class _Borrowed(Border):
    """What lies behind it is the other library's."""


def _through(kind: type[Border], array: Any) -> Any:
    """A view whose base is a `kind`. NumPy would skip that base if its own were a plain array."""
    return array.view(kind).view().view(np.ndarray)


def borrowed(array: Any) -> Any:
    """Our view of another library's array."""
    return _through(_Borrowed, array)


_loans: dict[int, dict[int, weakref.ref[Border]]] = {}  # by storage, those that are still held


def lent(array: Any, layout: Any = None) -> Any:
    """A view of `array` for another library. For one on a GPU, it is a view of its `layout`."""
    storage, view = storage_id(array), _through(Border, array if layout is None else layout)
    key, held = id(view.base), _loans.setdefault(storage, {})

    def end(_: object, loans: Any = _loans) -> None:  # globals may be gone at exit
        del held[key]
        if not held:
            loans.pop(storage, None)

    held[key] = weakref.ref(view.base, end)
    _loans[storage] = held
    if (ledger := _ledger()) is not None and storage in ledger.saved and array.size:
        ledger.exports.setdefault(storage, []).append(_export(array))
    return view


def _has_other_holders(border: Any) -> bool:
    """Whether anything but `border` leads to the memory behind it."""
    link = border.base
    while type(link) is not memoryview and type(link.base) in (np.ndarray, memoryview):
        if sys.getrefcount(link.base) > 2:  # those of `link` and of the argument
            return True
        link = link.base
    if type(link) is not memoryview:
        return not link.flags.owndata
    # Memoryviews that were made from each other share one hidden object, which holds the buffer.
    holders = sys.getrefcount(gc.get_referents(link)[0]), sys.getrefcount(link.obj)
    return type(link.obj) not in (bytes, bytearray) or max(holders) > 2


def _is_exposed(array: Any, storage: int) -> bool:
    if storage in _loans:
        return True
    if type(array) is DeviceArray:
        return array.is_foreign
    while type(array) is np.ndarray:
        array = array.base
    return type(array) is _Borrowed and _has_other_holders(array)


def same_bits(a: Any, b: Any) -> bool:
    word = f"u{min(a.itemsize, 8)}"
    a, b = (np.asarray(x)[..., None].view(word) for x in (a, b))
    return np.array_equal(a, b)


_copies: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


def _snapshot(array: Any) -> Any:
    """A copy. Steps that save the same values, as those of a loop do its weights, share one."""
    if type(array) is DeviceArray:
        return np.copy(array, order="C")
    if array.nbytes < _SHARED_FROM:
        return array.copy()
    low, high = np.lib.array_utils.byte_bounds(array)
    if high - low < array.nbytes:  # a broadcast, or windows
        block, first = ctypes.string_at(low, high - low), array.ctypes.data - low
        return np.ndarray(array.shape, array.dtype, block, first, array.strides)
    key = array.ctypes.data, array.shape, array.strides, array.dtype
    if (known := _copies.get(key)) is None or not same_bits(known, array):
        known = _copies[key] = array.copy("K")
    return known


class _Export(NamedTuple):
    time: int
    part: Callable[[Any], Any]  # from any array of the storage to what was handed out
    checksum: int


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _export(array: Any) -> _Export:
    """It does not keep the memory alive."""
    dtype, shape, strides = array.dtype, array.shape, array.strides
    start = array.offset if type(array) is DeviceArray else array.ctypes.data

    def part(other: Any) -> Any:
        if type(other) is DeviceArray:
            return np.asarray(DeviceArray(other.driver, other.base, dtype, shape, strides, start))
        return meta_array(shape, dtype, strides, start, other)

    return _Export(tick(), part, _checksum(part(array)))


class Ledger:
    """The storages that tapes have saved without a copy. It lasts while an entry holds it."""

    __slots__ = ("__weakref__", "exports", "saved")

    def __init__(self) -> None:
        self.saved: set[int] = set()
        self.exports: dict[int, list[_Export]] = {}

    def kept(self, value: Value) -> Value:
        """What a tape saves for `value`: itself, or a copy if others can write to it."""
        data = raw(value) if isinstance(value, Wrapped) else value
        if type(data) is np.ndarray and data.base is None and id(data) not in _loans:
            self.saved.add(id(data))
        elif type(data) in (np.ndarray, DeviceArray):
            if _is_exposed(data, storage := storage_id(data)):
                return with_raw(value, _snapshot(data))
            self.saved.add(storage)
        return value

    def changed_since(self, values: Iterable[Value], time: int) -> bool:
        """Whether one of `values` was handed out after `time`, and has been written since."""
        return any(
            _checksum(export.part(data)) != export.checksum
            for data in map(raw, values)
            if type(data) in (np.ndarray, DeviceArray)
            for export in takewhile(
                lambda export: export.time > time, reversed(self.exports.get(storage_id(data), ()))
            )
        )


_ledger: Callable[[], Ledger | None] = weakref.ref(Ledger())


def ledger() -> Ledger:
    global _ledger
    if (current := _ledger()) is None:
        _ledger = weakref.ref(current := Ledger())
    return current
