"""Arrays in a GPU's memory. They answer the questions about layout that NumPy's do."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from oarlock.ir.dtypes import DType
from oarlock.ir.meta import meta_array

if TYPE_CHECKING:
    from oarlock.backends.gpu.driver import Driver


class Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool


_DENSE = Flags(True, False), Flags(True, True)


@lru_cache(1024)
def _dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    steps = [itemsize]
    for size in shape[:0:-1]:
        steps.append(steps[-1] * max(size, 1))
    return tuple(steps[: len(shape)][::-1])


class DeviceArray:
    """A strided view of the block of memory `base`. `offset` and `strides` are in bytes.

    Those are the dtype's own bytes, even where a device gives small elements more room.
    """

    __slots__ = ("base", "driver", "dtype", "flags", "offset", "shape", "size", "strides")
    functions: ClassVar[dict[Any, Callable[..., Any]]] = {}  # NumPy's, that also take these

    def __init__(
        self,
        driver: Driver,
        base: Any,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        offset: int = 0,
        writeable: bool = True,
    ) -> None:
        self.driver, self.base, self.dtype, self.shape = driver, base, dtype, shape
        self.offset, self.size = offset, math.prod(shape)
        if strides is None:
            self.strides, self.flags = _dense_strides(shape, dtype.itemsize), _DENSE[writeable]
        else:
            self.strides = strides
            self.flags = Flags(meta_array(shape, dtype, strides).flags.c_contiguous, writeable)

    @property
    def device(self) -> str:
        return self.driver.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_foreign(self) -> bool:
        return self.driver.is_foreign(self.base)

    @property
    def ctypes(self) -> Any:
        """Its `data` is an address that can be compared with others in the same block."""
        return self.layout().ctypes

    def layout(self) -> Any:
        """A NumPy array that lies where this one does, and whose elements must not be touched."""
        address = self.driver.address(self.base) + self.offset
        return meta_array(self.shape, self.dtype, self.strides, address, self.base)

    def laid_out(self, layout: Any, dtype: DType) -> DeviceArray:
        """The view that `layout` is of `self.layout()`."""
        offset = layout.__array_interface__["data"][0] - self.driver.address(self.base)
        writeable = self.flags.writeable and layout.flags.writeable
        return DeviceArray(
            self.driver, self.base, dtype, layout.shape, layout.strides, offset, writeable
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.functions[np.asarray](self), dtype)

    def item(self) -> Any:
        return np.asarray(self).item()

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        known = self.functions.get(function)
        return NotImplemented if known is None else known(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device}>"


ARRAYS = (np.ndarray, DeviceArray)


def empty(driver: Driver, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
    with driver.lock:
        return DeviceArray(driver, driver.allocate_result(math.prod(shape), dtype), dtype, shape)
