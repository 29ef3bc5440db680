"""When each block of memory was last written, so that a stale saved value is noticed."""

from itertools import count
from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import ARRAYS, DeviceArray

tick = count(1).__next__
last_write = 0

# Entries outlive their arrays harmlessly: an array that reuses an id is younger than the entry.
_written: dict[int, int] = {}


def storage_id(array: Any) -> int:
    """The same number for all views of one block of memory."""
    if type(array) is DeviceArray:
        return id(array.base)
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        if isinstance(array, np.ndarray):
            owner = array
    return id(owner)


def note_write(array: Any) -> None:
    global last_write
    _written[storage_id(array)] = last_write = tick()


def note_writes(storages: list[int]) -> None:
    global last_write
    last_write = time = tick()
    _written.update(dict.fromkeys(storages, time))


def written_since(array: Any, time: int) -> bool:
    return isinstance(array, ARRAYS) and _written.get(storage_id(array), 0) > time
