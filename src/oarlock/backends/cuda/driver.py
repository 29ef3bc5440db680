"""NVIDIA GPUs. CuPy holds memory and modules, and `launcher` queues the work.

All threads queue on the GPU's legacy default stream, which PyTorch and CuPy use too unless they are
told otherwise, or on the stream of a library that we work for. Work on one stream waits for all
that we have queued on another. Whatever device and stream those libraries made current stay so.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.backends.cpu import host
from oarlock.backends.cuda.dialect import ENTRY, CudaC
from oarlock.backends.cuda.launcher import Launcher
from oarlock.backends.cuda.routines import CuPyDriver
from oarlock.backends.cuda.staging import Staging
from oarlock.backends.gpu.arrays import DeviceArray, empty
from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.gpu.driver import Call, Check, Pointer, Queuer
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.target import Target

_MOST_BYTES = 1 << 62  # more would overflow in the pool
_OLDEST = 70  # CUDA 12 compiles for older GPUs too, but not `__grid_constant__`
_DEFAULT_STREAM = 0
_TO_HOST = 2  # `cudaMemcpyKind`
_NO_TIMING = 2  # an event's flag
_INSTALL = (
    "install the extra with `pip install 'oarlock[cuda]'`, or `oarlock[cuda12]` beside a PyTorch "
    "for CUDA 12"
)
_SPAWN = "start worker processes with multiprocessing's 'spawn' or 'forkserver' method"


def target_of(architecture: int) -> Target:
    """For a compute capability, such as 90 for 9.0."""
    return Target(
        index=dtypes.int64,
        most_buffers=512,
        most_arguments=512,  # every driver allows 4 KiB of parameters
        shared_bytes=32 << 10,  # of 48; two workgroups then fit on any multiprocessor
        least_itemsize=1,
        blas=dtypes.FLOATING - ({dtypes.bfloat16} if architecture < 80 else set()),
        adds_float64=True,
        has_pointers=True,
        rounds_as_written=True,
    )


class _Client(threading.local):
    """The library that a thread works for, if it is not Oarlock."""

    stream = _DEFAULT_STREAM
    lend: Callable[[int, DType], Any] | None = None


class CUDA(CuPyDriver):
    dialect = CudaC
    dtypes = dtypes.ALL

    def __init__(self, number: int = 0) -> None:
        try:
            import cupy

            from oarlock.backends.cuda import nvrtc

            known = [x for x in nvrtc.architectures() if x >= _OLDEST]
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(f"device 'cuda' needs CuPy and NVRTC; {_INSTALL}") from error
        self.name, self.number = f"cuda:{number}" if number else "cuda", number
        self.cupy, self._runtime, self._process = cupy, cupy.cuda.runtime, os.getpid()
        try:
            self._device = cupy.cuda.Device(number)
            architecture = int(self._device.compute_capability)
            model = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise RuntimeError(_unavailable(error)) from None
        if architecture not in known:
            raise RuntimeError(
                f"the {model} has compute capability {architecture / 10}, and kernels can be built "
                f"for {min(known) / 10} to {max(known) / 10}; use device='webgpu', or upgrade "
                "nvidia-cuda-nvrtc if the GPU is newer"
            )
        self._compile = partial(nvrtc.cached, architecture=architecture)
        self._launcher = Launcher(number)
        self._client, self._last_stream, self._is_marked = _Client(), _DEFAULT_STREAM, False
        self._arena, self._arena_bytes = None, 0
        with self._device:
            self._done, *events = (self._runtime.eventCreateWithFlags(_NO_TIMING) for _ in range(3))
            self._staging = Staging(self._runtime, events)
        # CuPy's default pool could hand a block to another stream while ours still works on it.
        self._pool = cupy.cuda.MemoryPool()
        super().__init__(
            f"{model} (compute capability {architecture / 10})", target_of(architecture)
        )
        self.faults_argument = _address(self.faults)

    def _current(self) -> Any:
        """The context in which our GPU is this thread's."""
        if os.getpid() != self._process:
            raise RuntimeError(f"CUDA cannot be used after a fork; {_SPAWN}")
        return self._device

    def _queue(self) -> int:
        """The stream for the next work, which will follow all that came before.

        So a block that is freed can serve again at once, on whichever stream.
        """
        device, stream = self._current(), self._client.stream
        if stream != self._last_stream:
            with device:
                self._mark()
                self._runtime.streamWaitEvent(stream, self._done)
        self._last_stream, self._is_marked = stream, False
        return stream

    def _mark(self) -> None:
        """Make the event `_done` follow all our work."""
        if not self._is_marked:
            self._runtime.eventRecord(self._done, self._last_stream)
            self._is_marked = True

    @contextmanager
    def serving(self, stream: int, lend: Callable[[int, DType], Any]) -> Iterator[None]:
        """Meanwhile, work as another library's operator would: on its stream and in its memory.

        `lend` takes a count and a dtype, and gives memory from `foreign`. A bad index is a failed
        assertion, since that library reads results without us.
        """
        client = self._client
        outer, client.stream, client.lend = (client.stream, client.lend), stream, lend
        try:
            yield
        finally:
            client.stream, client.lend = outer
            if stream != _DEFAULT_STREAM:  # which may be destroyed before our next work
                with self.lock, self._device:
                    self._mark()

    def expect(self, checks: Sequence[Check]) -> int:
        return super().expect(checks) if self._client.lend is None else -len(checks)

    @contextmanager
    def libraries(self) -> Iterator[None]:
        cuda = self.cupy.cuda
        with self.lock, self._current():
            handle = self._queue()
            stream = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
            with stream, cuda.using_allocator(self._allocate_bytes):
                yield

    def allocate(self, count: int, dtype: DType) -> Any:
        with self._current():
            return self._allocate_bytes(max(count, 1) * dtype.itemsize)

    def allocate_result(self, count: int, dtype: DType) -> Any:
        return (self._client.lend or self.allocate)(count, dtype)

    def scratch(self, sizes: Any) -> tuple[Any, Any]:
        """All programs share one arena, since their kernels run in order."""
        ends = sizes.cumsum()
        size = int(ends[-1])
        if self._client.lend is not None:
            arena = self._client.lend(size, dtypes.uint8)
        else:
            if size > self._arena_bytes or self._arena is None:
                self._grow_arena(size)
            arena = self._arena
        return ends - sizes + arena.ptr, arena

    def _grow_arena(self, size: int) -> None:
        """With room for sizes that wander, and without leaving the old one in the pool."""
        if self._arena is not None:
            self._arena = None
            with self._current():
                self._pool.free_all_blocks()
        self._arena_bytes = size + size // 8
        try:
            self._arena = self.allocate(self._arena_bytes, dtypes.uint8)
        except MemoryError:
            self._arena, self._arena_bytes = self.allocate(size, dtypes.uint8), size

    def _allocate_bytes(self, size: int) -> Any:
        if size < _MOST_BYTES:
            for _ in range(2):
                try:
                    return self._pool.malloc(size)
                except MemoryError:  # by now the pool has collected garbage and emptied itself
                    self._arena = None
                    self.cupy.get_default_memory_pool().free_all_blocks()
        free, total = self.cupy.cuda.runtime.memGetInfo()
        raise MemoryError(
            f"the GPU is out of memory: {size:,} bytes are needed, {free:,} of {total:,} are free "
            f"and tensors hold {self._pool.used_bytes():,}; use a smaller batch or dtype, or drop "
            "tensors that are no longer needed"
        )

    def write(self, memory: Any, array: Any) -> None:
        with self._current():
            self._staging.send(memory.ptr, array.ctypes.data, array.nbytes, self._queue())

    def read(self, first: Pointer, count: int) -> Any:
        array, stream = np.empty(count, first.dtype), self._queue()
        if count:
            places = array.ctypes.data, _address(first)
            with self._device:
                self._runtime.memcpyAsync(*places, array.nbytes, _TO_HOST, stream)
                self._runtime.streamSynchronize(stream)
        return array

    def build(self, dialect: Dialect, source: str) -> Any:
        return self._loaded(self._compile(source))

    def build_all(self, sources: Sequence[tuple[Dialect, str]]) -> list[Any]:
        if len(sources) < 2:
            return super().build_all(sources)
        with ThreadPoolExecutor(host.own_machine().threads) as threads:  # NVRTC frees the GIL
            return list(map(self._loaded, threads.map(self._compile, (x for _, x in sources))))

    def _loaded(self, cubin: bytes) -> Any:
        with self._current():
            module = self.cupy.cuda.Module()
            module.load(cubin)
            return module.get_function(ENTRY)

    def arguments(self, arrays: Iterable[DeviceArray]) -> list[Any]:
        return [x.base.ptr + x.offset for x in arrays]

    def sequence(self, calls: Sequence[Call], count: int, slots: int) -> Queuer:
        launch = self._launcher.sequence(calls, count, slots)
        return lambda values, scratch: launch(values, scratch, self._queue())

    def launch(self, kernel: Any, arguments: Sequence[int | Pointer], groups: int) -> None:
        words = [_address(x) if isinstance(x, Pointer) else x for x in arguments]
        call = Call(kernel, len(words), list(range(len(words))))
        self.sequence([call], len(words) + 1, 0)([*words, groups], ())

    def submit(self) -> None:
        """A kernel starts as soon as it is launched."""

    def wait(self) -> None:
        with self._current():
            self._runtime.streamSynchronize(self._queue())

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
        place = layout.shape, layout.strides, first - start, layout.flags.writeable
        return DeviceArray(self, self.foreign(start, end - start, layout), layout.dtype, *place)

    def foreign(self, address: int, size: int, owner: Any) -> Any:
        """Another library's memory. It keeps its `owner`."""
        cuda = self.cupy.cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self.number), 0)

    def precede(self, stream: int) -> None:
        """Make another library's stream wait for the work that has been queued so far."""
        with self._current():
            self._mark()
            self._runtime.streamWaitEvent(stream, self._done)


def _address(pointer: Pointer) -> int:
    return pointer.memory.ptr + pointer.start * pointer.dtype.itemsize  # type: ignore[no-any-return]


def _unavailable(error: Any) -> str:
    advice = {
        3: f"if this process was forked from one that used CUDA, {_SPAWN}",
        35: "install an NVIDIA driver of version 580 or later, or use the extra `cuda12`",
    }.get(error.status, "check that `nvidia-smi` lists a GPU, and CUDA_VISIBLE_DEVICES too")
    return f"device 'cuda' is not available ({error}); {advice}, or use device='cpu'"
