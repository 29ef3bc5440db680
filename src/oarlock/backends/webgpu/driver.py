"""An open WebGPU device: its memory, and its queue of kernels."""

import gc
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.gpu.driver import Driver, Pointer
from oarlock.backends.webgpu.adapter import memory_errors, open_device, refuse_if_forked
from oarlock.backends.webgpu.batch import Batch, Pipeline
from oarlock.backends.webgpu.dialect import READ_ONLY, WGSL, WRITABLE
from oarlock.backends.webgpu.elements import stored
from oarlock.backends.webgpu.pool import Block, Pool
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.target import Target

_MOST_BUFFERS = 16  # Metal has 31 slots for all kinds, and wgpu takes one for their lengths
_MOST_ARGUMENTS = 512
_SHARED_BYTES = 16 << 10  # every device has this, and wgpu zeroes it for each workgroup
_MOST_BYTES = (1 << 32) - 16  # in a buffer, since a kernel's byte offsets have 32 bits
_MOST_IDLE_BYTES = 1 << 30
_MOST_STAGED_BYTES = 64 << 20  # wgpu keeps a copy of what is written until the next submission
_SIZES = range(-(1 << 31), 1 << 31)
_HELD = dtypes.ALL - {dtypes.float64, dtypes.complex128}


class Kernel(NamedTuple):
    pipeline: Pipeline
    all_writable: Callable[[], Pipeline]  # is built when it is first needed
    words: struct.Struct
    buffers: list[int]  # the arguments that are bound
    sizes: list[int]  # the arguments that are read as int32


class WebGPU(Driver):
    name = "webgpu"
    dialect = WGSL
    dtypes = _HELD

    def __init__(self) -> None:
        self.device = open_device()
        limits, info = self.device.limits, self.device.adapter.info
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        self.largest = min(largest, _MOST_BYTES) // 16 * 16
        self.pool = Pool(self._storage, self.largest)
        self._batch = Batch(self.device)
        self._staged = 0
        target = Target(
            index=WGSL.index,
            most_buffers=min(limits["max-storage-buffers-per-shader-stage"], _MOST_BUFFERS),
            most_arguments=_MOST_ARGUMENTS,
            shared_bytes=_SHARED_BYTES,
            least_itemsize=4,
            blas=frozenset(),
            adds_float64=False,
            has_pointers=False,
            # A driver on the CPU launches for nothing, and takes long to build each product.
            fuses_products=info["adapter_type"] != "CPU",
        )
        super().__init__(f"{info['device']} through {info['backend_type']}", target)

    def allocate(self, count: int, dtype: DType) -> Block:
        refuse_if_forked()
        size = count * max(dtype.itemsize, 4)
        if size > self.largest:
            raise ValueError(
                f"{count:,} elements of {dtype} take {size:,} bytes on webgpu, but"
                f" {self.description} allows a tensor {self.largest:,}; work on it in pieces"
            )
        block = self.pool.take(size)
        if self.pool.idle() > 2 * _MOST_IDLE_BYTES:  # the slack keeps most batches whole
            self.submit()
        return block

    def write(self, memory: Block, array: Any) -> None:
        refuse_if_forked()
        if not array.size:
            return
        # A write overtakes the launches that have not been submitted.
        if memory.buffer in self._batch.buffers or self._staged > _MOST_STAGED_BYTES:
            self.submit()
        with np.errstate(invalid="ignore"):  # a signalling NaN
            data = array.astype(stored(array.dtype), copy=False).view(np.uint8)
        self._with_room(data.size, self.device.queue.write_buffer, memory.buffer, 0, data)
        self._staged += data.size

    def read(self, first: Pointer, count: int) -> Any:
        refuse_if_forked()
        if not count:
            return np.empty(0, first.dtype)
        form = stored(first.dtype)
        start, size = first.start * form.itemsize, count * form.itemsize
        self.submit()
        data = self._with_room(
            size, self.device.queue.read_buffer, first.memory.buffer, start, size
        )
        with np.errstate(invalid="ignore"):
            return np.frombuffer(data, form).astype(first.dtype, copy=False)

    def build(self, dialect: Dialect, source: str) -> Kernel:
        refuse_if_forked()
        assert isinstance(dialect, WGSL)
        writes = tuple(argument in dialect.written for argument in sorted(dialect.buffers))
        loosened = source.replace(READ_ONLY, WRITABLE), (True,) * len(writes)
        return Kernel(
            self._batch.pipeline(source, writes),
            cache(partial(self._batch.pipeline, *loosened)),
            struct.Struct(f"<8x{dialect.arguments}q"),
            sorted(dialect.buffers),
            sorted(dialect.sizes),
        )

    def launch(self, kernel: Kernel, arguments: Sequence[Any], groups: int) -> None:
        refuse_if_forked()
        words = [x.start if type(x) is Pointer else x for x in arguments]
        for k in kernel.sizes:
            if not _SIZES.start <= words[k] < _SIZES.stop:
                raise ValueError(
                    f"webgpu counts elements in 32 bits, and {words[k]:,} is more than"
                    f" {_SIZES[-1]:,} from zero; work on the tensor in pieces"
                )
        if groups:
            buffers = [arguments[k].memory.buffer for k in kernel.buffers]
            pipeline = kernel.pipeline
            written = set(compress(buffers, pipeline.writes))
            # Two views of one block may be read and written, and it cannot be bound in both ways.
            if any(x in written for x, writes in zip(buffers, pipeline.writes) if not writes):
                pipeline = kernel.all_writable()
            self._batch.add(pipeline, buffers, kernel.words.pack(*words), groups)

    def submit(self) -> None:
        refuse_if_forked()
        if self._batch or self._staged:
            self._batch.submit()
            self._staged = 0
        self.pool.trim(_MOST_IDLE_BYTES)

    def wait(self) -> None:
        self.submit()
        self.device.queue.on_submitted_work_done_sync()

    def _storage(self, size: int) -> Any:
        usage = "STORAGE|COPY_SRC|COPY_DST"
        return self._with_room(size, partial(self.device.create_buffer, size=size, usage=usage))

    def _with_room(self, size: int, action: Callable[..., Any], *arguments: Any) -> Any:
        """Do something that takes `size` bytes. If they are lacking, free the pool and retry."""
        with suppress(MemoryError), memory_errors():
            return action(*arguments)
        gc.collect()
        self.submit()
        self.pool.trim(0)
        self.wait()
        try:
            with memory_errors():
                return action(*arguments)
        except MemoryError as error:
            raise MemoryError(
                f"{self.description} has no room for {size:,} more bytes on webgpu;"
                " delete tensors that are no longer needed, or use a smaller batch"
            ) from error
