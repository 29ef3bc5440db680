"""NVIDIA GPUs, through CuPy.

All threads queue their work on the first GPU's legacy default stream, which PyTorch and CuPy use
too unless they are told otherwise. Whatever device and stream they have made current stay so.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cuda.dialect import ENTRY, CudaC
from oarlock.backends.cuda.routines import CuPyDriver
from oarlock.backends.gpu.arrays import DeviceArray, empty
from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.gpu.driver import Matrices, Pointer
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.target import GROUP, Target

TARGET = Target(index=dtypes.int64, most_buffers=48, has_blas=True, adds_float64=True)
_WIDEST_GRID = (1 << 31) - 1
_MOST_BYTES = 1 << 62  # more would overflow in the pool
_INSTALL = "install the extra with `pip install 'oarlock[cuda]'`"
_SPAWN = "start worker processes with multiprocessing's 'spawn' or 'forkserver' method"


class _Kernel(NamedTuple):
    function: Any
    pack: Callable[..., None]
    words: Any  # CuPy passes a NumPy array of one element by value, and a launch copies it


class CUDA(CuPyDriver):
    name = "cuda"
    dialect = CudaC
    dtypes = dtypes.ALL

    def __init__(self) -> None:
        try:
            import cupy

            from oarlock.backends.cuda import nvrtc

            known = nvrtc.architectures()
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(f"device 'cuda' needs CuPy and NVRTC; {_INSTALL}") from error
        self.cupy, self._process = cupy, os.getpid()
        try:
            self._device = cupy.cuda.Device(0)
            architecture = int(self._device.compute_capability)
            model = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise RuntimeError(_unavailable(error)) from None
        if architecture not in known:
            raise RuntimeError(
                f"the {model} has compute capability {architecture / 10}, and this NVRTC compiles "
                f"for {min(known) / 10} to {max(known) / 10}; use device='webgpu', or upgrade "
                "nvidia-cuda-nvrtc if the GPU is newer"
            )
        self._compile = partial(nvrtc.cached, architecture=architecture)
        self._stream = cupy.cuda.Stream.null
        # CuPy's default pool could hand a block to another stream while ours still works on it.
        self._pool = cupy.cuda.MemoryPool()
        super().__init__(f"{model} (compute capability {architecture / 10})", TARGET)

    def _current(self) -> Any:
        """The context in which our GPU is this thread's."""
        if os.getpid() != self._process:
            raise RuntimeError(f"CUDA cannot be used after a fork; {_SPAWN}")
        return self._device

    @contextmanager
    def libraries(self) -> Iterator[None]:
        with self._current(), self._stream, self.cupy.cuda.using_allocator(self._allocate_bytes):
            yield

    def allocate(self, count: int, dtype: DType) -> Any:
        with self._current():
            return self._allocate_bytes(max(count, 1) * dtype.itemsize)

    def _allocate_bytes(self, size: int) -> Any:
        if size < _MOST_BYTES:
            for _ in range(2):
                try:
                    return self._pool.malloc(size)
                except MemoryError:  # by now the pool has collected garbage and emptied itself
                    self.cupy.get_default_memory_pool().free_all_blocks()
        free, total = self.cupy.cuda.runtime.memGetInfo()
        raise MemoryError(
            f"the GPU is out of memory: {size:,} bytes are needed, {free:,} of {total:,} are free "
            f"and tensors hold {self._pool.used_bytes():,}; use a smaller batch or dtype, or drop "
            "tensors that are no longer needed"
        )

    def write(self, memory: Any, array: Any) -> None:
        with self._current():
            memory.copy_from_host(array.ctypes.data, array.nbytes)

    def read(self, first: Pointer, count: int) -> Any:
        array = np.empty(count, first.dtype)
        with self._current():
            source = first.memory + first.start * first.dtype.itemsize
            source.copy_to_host(array.ctypes.data, array.nbytes)
        return array

    def build(self, dialect: Dialect, source: str) -> _Kernel:
        assert isinstance(dialect, CudaC)
        with self._current():
            module = self.cupy.cuda.Module()
            module.load(self._compile(source))
            function = module.get_function(ENTRY)
        words = np.zeros(1, f"V{8 * max(dialect.arguments, 1)}")
        pack = partial(struct.Struct(f"{dialect.arguments}q").pack_into, words.data, 0)
        return _Kernel(function, pack, words)

    def launch(self, kernel: _Kernel, arguments: Sequence[int | Pointer], groups: int) -> None:
        if groups:
            kernel.pack(*[_address(x) if type(x) is Pointer else x for x in arguments])
            rows = -(-groups // _WIDEST_GRID)
            with self._current():
                grid = -(-groups // rows), rows
                kernel.function(grid, (GROUP,), (kernel.words,), 0, self._stream)

    def submit(self) -> None:
        """A kernel starts as soon as it is launched."""

    def wait(self) -> None:
        with self._current():
            self._stream.synchronize()

    def address(self, memory: Any) -> int:
        return memory.ptr  # type: ignore[no-any-return]

    def is_foreign(self, memory: Any) -> bool:
        return type(memory.mem) is self.cupy.cuda.UnownedMemory

    def borrowed(self, layout: Any) -> DeviceArray:
        """The array that a NumPy array describes, whose addresses are the GPU's. It is kept."""
        if not layout.size:
            return empty(self, layout.shape, layout.dtype)
        if (first := layout.ctypes.data) % layout.itemsize:
            raise BufferError(f"the GPU cannot read {layout.dtype} at {first:#x}; pass a copy")
        start, end = np.lib.array_utils.byte_bounds(layout)
        block = self.cupy.cuda.UnownedMemory(start, end - start, layout, 0)
        place = layout.shape, layout.strides, first - start, layout.flags.writeable
        return DeviceArray(self, self.cupy.cuda.MemoryPointer(block, 0), layout.dtype, *place)

    def precede(self, stream: int) -> None:
        """Make another library's stream wait for the work that has been queued so far."""
        with self._current():
            event = self._stream.record()
            self.cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)

    @cached_property
    def _blas(self) -> int:
        """A handle of our own keeps the default mode, in which float32 is never TF32."""
        return int(self.cupy.cuda.cublas.create())

    def multiply(self, a: Matrices, b: Matrices, c: Pointer, sizes: Sequence[int]) -> None:
        batch, m, k, n = sizes
        if not batch * m * n:
            return
        if min(a.strides[0], b.strides[0]) < 0:  # cuBLAS does not promise to walk backward
            for i in range(batch):
                place = c._replace(start=c.start + i * m * n)
                self.multiply(_only(a, i), _only(b, i), place, (1, m, k, n))
            return
        with self._current(), self._stream:
            if not k:
                size = batch * m * n * c.dtype.itemsize
                self.cupy.cuda.runtime.memsetAsync(_address(c), 0, size, self._stream.ptr)
                return
            letter, one, zero = _GEMM[c.dtype]
            gemm = getattr(self.cupy.cuda.cublas, f"{letter}gemmStridedBatched")
            # cuBLAS takes columns to be contiguous, so to it this is c.T = b.T @ a.T.
            (turn_b, *right), (turn_a, *left) = _transposed(b, k, n), _transposed(a, m, k)
            operands = (one.ctypes.data, *right, *left, zero.ctypes.data)
            gemm(self._blas, turn_b, turn_a, n, m, k, *operands, _address(c), n, m * n, batch)


_GEMM = {
    dtype: (letter, np.ones(1, dtype), np.zeros(1, dtype))
    for letter, dtype in (("s", dtypes.float32), ("d", dtypes.float64))
}


def _address(pointer: Pointer) -> int:
    return pointer.memory.ptr + pointer.start * pointer.dtype.itemsize  # type: ignore[no-any-return]


def _only(x: Matrices, i: int) -> Matrices:
    between, down, across = x.strides
    return Matrices(x.first._replace(start=x.first.start + i * between), (0, down, across))


def _transposed(x: Matrices, rows: int, columns: int) -> tuple[int, int, int, int]:
    """cuBLAS's operation, address, leading dimension and batch stride for the transposes of `x`."""
    between, down, across = x.strides
    if across == 1 and (down >= columns or rows == 1):
        return 0, _address(x.first), max(down, columns), between
    return 1, _address(x.first), max(across, rows), between


def _unavailable(error: Any) -> str:
    advice = {
        3: f"if this process was forked from one that used CUDA, {_SPAWN}",
        35: "install an NVIDIA driver for CUDA 13 (version 580 or later)",
    }.get(error.status, "check that `nvidia-smi` lists a GPU, and CUDA_VISIBLE_DEVICES too")
    return f"device 'cuda' is not available ({error}); {advice}, or use device='cpu'"
