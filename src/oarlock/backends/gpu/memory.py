"""Copies arrays between the host and a GPU."""

from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.driver import Driver, Pointer
from oarlock.ir.dtypes import DType


def pointer_to(x: DeviceArray) -> Pointer:
    return Pointer(x.base, x.offset // x.itemsize, x.dtype)


def uploaded(driver: Driver, array: Any, is_kept: bool = False) -> DeviceArray:
    """A fresh, contiguous copy. One that `is_kept` for later calls is in our own memory."""
    allocate = driver.allocate if is_kept else driver.allocate_result
    with driver.lock:
        result = DeviceArray(driver, allocate(array.size, array.dtype), array.dtype, array.shape)
        if array.size:
            driver.write(result.base, np.ascontiguousarray(array).reshape(-1))
    return result


def mirrored(driver: Driver, array: Any) -> DeviceArray:
    """A read-only copy, in which what `array` repeats takes no room either."""
    own = np.asarray(array)[(*(slice(None if step else 1) for step in array.strides), ...)]
    copy = _constant(driver, own.dtype, own.tobytes()) if own.size == 1 else uploaded(driver, own)
    layout = np.broadcast_to(copy.layout().reshape(own.shape), array.shape)
    return copy.laid_out(layout, array.dtype)


@lru_cache(256)
def _constant(driver: Driver, dtype: DType, data: bytes) -> DeviceArray:
    return uploaded(driver, np.frombuffer(data, dtype), is_kept=True)


def downloaded(x: DeviceArray) -> Any:
    """A NumPy copy of a contiguous array. It raises the fault of any earlier index."""
    with x.driver.lock:
        x.driver.raise_fault()
        if not x.size:
            return np.empty(x.shape, x.dtype)
        return x.driver.read(pointer_to(x), x.size).reshape(x.shape)
