"""A stand-in for NVIDIA's driver and cuBLAS, as C functions that enforce their documented rules.

Work runs at once. But each piece must be ordered after the one before it, by being on its stream or
by an event, or it is an error: on a GPU, the two could run in either order.
"""

import ctypes
import functools
import threading
from collections import Counter, defaultdict
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_ubyte, c_uint, c_void_p
from types import SimpleNamespace as Namespace

import ml_dtypes
import numpy as np

TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_FIRST_CONTEXT = 0xC0


class Gpu:
    def __init__(self):
        self.architecture = 90
        self.counts = Counter()  # of kernels, and of products by dtype
        self.streams = []  # of the work so far, without repeats in a row
        self.waits = 0  # of the host
        self._reading = []  # of page-locked memory: the piece, the address and its bytes
        self._pieces, self._seen = 0, defaultdict(int)  # the latest piece that a stream follows

    def queue(self, stream):
        stream = stream or 0
        assert self._seen[stream] == self._pieces, f"stream {stream} races with earlier work"
        self._seen[stream] = self._pieces = self._pieces + 1
        self.streams += [stream] * (self.streams[-1:] != [stream])

    def position(self, stream):
        return self._seen[stream]

    def note_reading(self, address, size):
        self._reading.append((self._pieces, address, ctypes.string_at(address, size)))

    def wait_for(self, position):
        """Until now, the GPU might not have read what the pieces up to there copy."""
        self.waits += 1
        done = [x for x in self._reading if x[0] <= position]
        del self._reading[: len(done)]
        for _, address, data in done:
            assert ctypes.string_at(address, len(data)) == data, "a copy's source changed too soon"

    def follow(self, stream, position):
        self._seen[stream] = max(self._seen[stream], position)


gpus = defaultdict(Gpu)
kernels = {}  # by handle, each with the number of its GPU
_handles = {}
_thread = threading.local()


def _contexts():
    return vars(_thread).setdefault("contexts", [])


def _number():
    assert _contexts(), "CUDA_ERROR_INVALID_CONTEXT"
    return _contexts()[-1] - _FIRST_CONTEXT


def _exported(*types):
    """A failed assertion becomes status 1, whose text is the assertion's."""

    def export(function):
        def call(*arguments):
            try:
                function(*arguments)
            except Exception as error:
                _thread.complaint = str(error).encode() or repr(error).encode()
                return 1
            return 0

        return ctypes.CFUNCTYPE(c_int, *types)(call)

    return export


def _set(place, value):
    place[0] = value


def at(address, shape, dtype, strides=None, owner=None):
    interface = {"shape": shape, "strides": strides, "data": (address, False), "version": 3}
    dtype = np.dtype(dtype)
    interface["typestr"] = f"|V{dtype.itemsize}"
    return np.asarray(Namespace(__array_interface__=interface, owner=owner)).view(dtype)


@_exported(c_int, c_void_p)
def _error_string(status, text):
    c_void_p.from_address(text).value = ctypes.cast(c_char_p(_thread.complaint), c_void_p).value


@_exported(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def _launch(function, x, y, z, *rest):
    *block, shared, stream, parameters, extra = rest
    kernel, number = kernels[function]
    assert number == _number(), "CUDA_ERROR_INVALID_HANDLE: the kernel is of another context"
    assert 0 < x < 1 << 31 and 0 < y < 1 << 16, "CUDA_ERROR_INVALID_VALUE"
    assert (z, block, shared, extra) == (1, [256, 1, 1], 0, None)
    gpus[number].queue(stream)
    gpus[number].counts["kernel"] += 1
    kernel.run(parameters[0], x, y)


@_exported(c_void_p, c_ubyte, c_size_t, c_void_p)
def _memset(address, value, size, stream):
    gpus[_number()].queue(stream)
    ctypes.memset(address, value, size)


@_exported(POINTER(c_void_p))
def _create(handle):
    handle[0] = len(_handles) + 1
    _handles[handle[0]] = {"number": _number(), "stream": 0, "mode": 0}


def _setter(name, kind):
    return _exported(c_void_p, kind)(lambda handle, x: _handles[handle].update({name: x}))


_MATRICES = c_void_p, c_int, c_int, c_int64


@_exported(c_void_p, *[c_int] * 5, c_void_p, *_MATRICES * 2, c_void_p, *_MATRICES, *[c_int] * 3)
def _gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    def matrices(address, kind, leading, between, rows, columns, is_transposed):
        if is_transposed:
            return matrices(address, kind, leading, between, columns, rows, False).mT
        assert kind == own and leading >= max(rows, 1) and between >= 0 and not address % size
        return at(address, (batch, rows, columns), dtype, (between * size, size, leading * size))

    a, b, beta, c, (batch, sums, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    state, own, gpu = _handles[handle], a[1], gpus[_number()]
    dtype, wide = np.dtype(TYPES[own]), {68: np.float32, 70: np.float64}[sums]
    size = dtype.itemsize
    assert state["number"] == _number() and algorithm == -1 and min(m, n, k, batch) > 0
    assert (dtype == np.float64) == (wide == np.float64), "CUBLAS_STATUS_NOT_SUPPORTED"
    assert own != 14 or gpu.architecture >= 80, "CUBLAS_STATUS_ARCH_MISMATCH"
    assert state["mode"] == 16, "partial sums might be rounded, or float32 be TF32"
    assert (at(alpha, (), wide), at(beta, (), wide)) == (1, 0)
    gpu.queue(state["stream"])
    gpu.counts[dtype.name] += 1
    with np.errstate(all="ignore"):
        left, right = matrices(*a, m, k, turn_a), matrices(*b, k, n, turn_b)
        matrices(*c, m, n, False)[...] = left.astype(wide) @ right.astype(wide)


@functools.cache
def library(name):
    if name == "cublas":
        return Namespace(
            cublasCreate_v2=_create,
            cublasSetMathMode=_setter("mode", c_int),
            cublasSetStream_v2=_setter("stream", c_void_p),
            cublasGemmStridedBatchedEx=_gemm,
        )
    return Namespace(
        cuDeviceGet=_exported(POINTER(c_int), c_int)(_set),
        cuDevicePrimaryCtxRetain=_exported(POINTER(c_void_p), c_int)(
            lambda place, number: _set(place, _FIRST_CONTEXT + number)
        ),
        cuCtxPushCurrent_v2=_exported(c_void_p)(lambda context: _contexts().append(context)),
        cuCtxPopCurrent_v2=_exported(POINTER(c_void_p))(lambda x: _set(x, _contexts().pop())),
        cuGetErrorString=_error_string,
        cuLaunchKernel=_launch,
        cuMemsetD8Async=_memset,
    )
