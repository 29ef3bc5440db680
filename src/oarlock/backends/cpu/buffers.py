"""Memory that is used again, because touching a fresh page costs more than filling it."""

import math
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from oarlock.ir.dtypes import DType

ALIGNMENT = 64
RECYCLED_FROM = 256 << 10  # bytes; malloc itself reuses smaller blocks
_KEPT_BYTES = 512 << 20
_KEPT_BLOCKS = 64

# A deque needs no lock, which a finalizer could not safely take.
_free: deque[tuple[int, Any]] = deque(maxlen=_KEPT_BLOCKS)


def _aligned(size: int) -> Any:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


class _Arena(threading.local):
    block = np.empty(0, np.uint8)


_arena = _Arena()


def arena(size: int) -> Any:
    """At least `size` bytes, which all programs that this thread calls share."""
    if len(_arena.block) < size:
        _arena.block = _aligned(2 * size)  # pages that are never touched cost nothing
    return _arena.block


def recycled(shape: tuple[int, ...], dtype: DType) -> Any:
    """An uninitialized array, whose memory comes back here when its last view is gone."""
    size = math.prod(shape) * dtype.itemsize
    step = 1 << size.bit_length() - 3
    capacity = -(-size // step) * step
    block = None
    for _ in range(len(_free)):
        try:
            entry = _free.popleft()
        except IndexError:
            break
        if block is None and entry[0] == capacity:
            block = entry[1]
        else:
            _free.append(entry)
    if block is None:
        block = _aligned(capacity)
    # NumPy makes this array, and not the block behind it, the base of all later views.
    owner = np.frombuffer(memoryview(block), np.uint8, size)
    weakref.finalize(owner, _keep, capacity, block).atexit = False
    return owner.view(dtype).reshape(shape)


def _keep(capacity: int, block: Any) -> None:
    _free.append((capacity, block))
    try:
        while sum(size for size, _ in _free.copy()) > _KEPT_BYTES:
            _free.popleft()
    except IndexError:  # another thread emptied it
        pass
