"""Queues launches from native code (`launcher.ll`), which calls NVIDIA's driver and cuBLAS itself.

A CUDA graph would have to be updated, node by node, whenever a size or an address changed.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_void_p
from functools import cache, cached_property
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from oarlock.backends.cpu import jit
from oarlock.backends.gpu.driver import Call
from oarlock.ir import dtypes
from oarlock.kernels.gpu.kernel import LibraryProduct
from oarlock.kernels.gpu.target import GROUP

WIDEST_GRID = (1 << 31) - 1
_LONGEST_SIDE = (1 << 31) - 1  # that cuBLAS can count
_SIDES = 2, 3, 4, 5, 8, 12  # among a product's arguments, those that are 32 bits to it
_FULL_PRECISION = 16  # the default mode, so no TF32; and partial sums are never rounded to halves
_FACTORS = {dtype: np.array([1, 0], dtype) for dtype in (dtypes.float32, dtypes.float64)}
_TYPES = {  # `cudaDataType` and `cublasComputeType_t`
    dtypes.float16: (2, 68),
    dtypes.bfloat16: (14, 68),
    dtypes.float32: (0, 68),
    dtypes.float64: (1, 70),
}


def library(name: str) -> Any:
    """The driver, "cuda", or one of the toolkit's. PyTorch's copy serves if it is loaded."""
    if name == "cuda":
        return ctypes.CDLL("libcuda.so.1")
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)


@cache
def _entry() -> Any:
    text = resources.files("oarlock.backends.cuda").joinpath("launcher.ll").read_text()
    code = jit.load(Template(text).substitute(GROUP=GROUP), "oarlock_launch")
    code.pin()
    signature = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int64, c_void_p)
    return signature(code.addresses[0])


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


class Launcher:
    """For one GPU's primary context, which is the one that CuPy and PyTorch use."""

    def __init__(self, number: int) -> None:
        self._cuda = cuda = library("cuda")
        device, context = c_int(), c_void_p()
        self.check(cuda.cuDeviceGet(byref(device), number))
        self.check(cuda.cuDevicePrimaryCtxRetain(byref(context), device))
        names = "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel", "cuMemsetD8Async"
        functions = (_address(getattr(cuda, name)) for name in names)
        self._device = (c_int64 * 8)(context.value or 0, 0, WIDEST_GRID, *functions, 0)
        self._blas_stream = 0

    def check(self, status: int) -> None:
        if status < 0:
            raise RuntimeError(f"cuBLAS failed with status {-status}")
        if status:
            self._cuda.cuGetErrorString(status, byref(text := c_char_p()))
            raise RuntimeError(f"CUDA error {status}: {(text.value or b'unknown').decode()}")

    def _in_context(self, function: Any, *arguments: Any) -> None:
        """Call cuBLAS."""
        self.check(self._cuda.cuCtxPushCurrent_v2(c_void_p(self._device[0])))
        status = function(*arguments)
        self._cuda.cuCtxPopCurrent_v2(byref(c_void_p()))
        self.check(-status)

    @cached_property
    def _blas(self) -> tuple[Any, c_void_p]:
        """A handle of our own keeps its mode, whatever PyTorch is told."""
        blas, handle = library("cublas"), c_void_p()
        self._in_context(blas.cublasCreate_v2, byref(handle))
        self._in_context(blas.cublasSetMathMode, handle, _FULL_PRECISION)
        self._device[1], self._device[7] = (
            handle.value or 0,
            _address(blas.cublasGemmStridedBatchedEx),
        )
        return blas, handle

    def sequence(self, calls: Sequence[Call], count: int, slots: int) -> Callable[..., None]:
        """A function of `count` values, an array of `slots` more, and a stream.

        Only one thread may be in it.
        """
        rows, places, sides = list[tuple[Any, ...]](), list[int](), list[int]()
        for kernel, groups, arguments in calls:
            if isinstance(kernel, LibraryProduct):
                factors = _FACTORS[dtypes.working(kernel.dtype)]
                scalars = factors.ctypes.data, factors[1:].ctypes.data
                rows.append((0, len(places), *kernel[1:], *_TYPES[kernel.dtype], *scalars))
                sides += (arguments[i] for i in _SIDES)
            else:
                rows.append((kernel.ptr, len(places), *[0] * 6))
            places += groups, *(arguments or [groups])  # a parameter cannot be empty
        given, words = np.zeros(count + slots, np.int64), np.zeros(len(places), np.int64)
        table, order = np.array(rows, np.int64), np.array(places, np.intp)
        pack, memory, entry = struct.Struct(f"{count}q").pack_into, given.data, _entry()
        device, rest = ctypes.addressof(self._device), (table.ctypes.data, len(rows))
        first_word, sides, addresses = words.ctypes.data, list(set(sides)), given[count:]

        def launch(
            values: Sequence[int], scratch: Any, stream: int, kept: Any = (calls, table)
        ) -> None:
            if sides:
                self._ready_blas(max(map(values.__getitem__, sides)), stream)
            pack(memory, 0, *values)
            if slots:
                addresses[:] = scratch
            given.take(order, None, words, "clip")
            if status := entry(device, stream, *rest, first_word):
                self.check(status)

        return launch

    def _ready_blas(self, longest: int, stream: int) -> None:
        if longest > _LONGEST_SIDE:
            raise ValueError(
                f"a matrix product has a side of {longest:,}, and cuBLAS allows "
                f"{_LONGEST_SIDE:,}; work on a part at a time"
            )
        blas, handle = self._blas
        if stream != self._blas_stream:
            self._in_context(blas.cublasSetStream_v2, handle, c_void_p(stream))
            self._blas_stream = stream
