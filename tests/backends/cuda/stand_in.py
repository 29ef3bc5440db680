"""A stand-in for the part of CuPy that the CUDA back end calls, for machines without a GPU.

Memory is NumPy's, `device` plays the driver, and NumPy and SciPy play NVIDIA's libraries. Tests
on it prove the generated text and Oarlock's own calls. They prove nothing of CuPy or of a GPU.
"""

import ctypes
import itertools
import sys
import threading
import warnings
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace as Namespace
from unittest import mock

import numpy as np
import scipy.linalg

from oarlock.backends.cuda import launcher, nvrtc
from oarlock.capture.packages import Packages
from tests.backends.cuda import device, emulator

REAL_COMPILER = nvrtc.cached
MEMORY_BYTES = 4 << 30
GPUS = 2
MARGIN = 256  # bytes on each side of a block, which nothing may write to


class Current(threading.local):
    """What CuPy keeps for each thread. It starts as a user may have left it: not ours."""

    device, stream, allocator, linalg = GPUS, None, None, "ignore"


current = Current()


@contextmanager
def made_current(name, value):
    before = getattr(current, name)
    setattr(current, name, value)
    try:
        yield
    finally:
        setattr(current, name, before)


class Selectable:
    def __init__(self, kind, value):
        self._kind, self._value, self._entered = kind, value, threading.local()

    def __enter__(self):
        self._entered.__dict__.setdefault("before", []).append(getattr(current, self._kind))
        setattr(current, self._kind, self._value)

    def __exit__(self, *error):
        setattr(current, self._kind, self._entered.before.pop())


class Device(Selectable):
    def __init__(self, number):
        if number >= GPUS:
            raise CUDARuntimeError(101)
        super().__init__("device", number)

    @property
    def compute_capability(self):
        return str(device.gpus[self._value].architecture)


def _gpu():
    assert current.device < GPUS, "the call would go to the user's GPU"
    return device.gpus[current.device]


class Stream(Selectable):
    def __init__(self, ptr):
        super().__init__("stream", self)
        self.ptr = ptr

    @classmethod
    def from_external(cls, stream):
        version, ptr = stream.__cuda_stream__()
        assert version == 0 and type(ptr) is int
        return cls(ptr)


_events = []  # the GPU of each, and the piece of work that it follows


def _create_event(flags):
    _events.append([_gpu(), 0])
    return len(_events) - 1


def _record(event, stream):
    assert _events[event][0] is _gpu()
    _events[event][1] = _gpu().position(stream)


def _synchronize(stream):
    _gpu().wait_for(_gpu().position(stream))


def _synchronize_event(event):
    if _events[event][1]:
        _gpu().wait_for(_events[event][1])


_locked = []


def _allocate_locked(size, flags):
    _locked.append(np.empty(size, np.uint8))
    return _locked[-1].ctypes.data


def _memcpy(target, source, size, kind, stream):
    assert all(type(x) is int for x in (target, source, size)) and kind in (1, 2)
    _gpu().queue(stream)
    ctypes.memmove(target, source, size)
    if any(0 <= source - x.ctypes.data <= x.size - size for x in _locked):
        _gpu().note_reading(source, size)
    else:  # the driver may wait before it copies ordinary memory
        _gpu().waits += 1


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"error {status}")
        self.status = status


class Block:
    """Fresh memory holds NaN, or -1."""

    def __init__(self, size, pool):
        self.bytes, self.size, self.pool = np.full(size + 2 * MARGIN, 255, np.uint8), size, pool
        self.ptr = self.bytes.ctypes.data + MARGIN
        pool.used += size
        pool.most = max(pool.most, pool.used)

    def __del__(self, margin=MARGIN):  # the module may be gone by now
        self.pool.used -= self.size
        margins = self.bytes[:margin].tobytes() + self.bytes[-margin:].tobytes()
        self.pool.is_damaged |= margins.count(255) != len(margins)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner = ptr, size, owner


class MemoryPool:
    used, most, is_damaged = 0, 0, False

    def malloc(self, size):
        _gpu()
        assert not self.is_damaged, "an earlier kernel wrote outside its buffer"
        if self.used + size > MEMORY_BYTES:
            raise MemoryError
        return MemoryPointer(Block(size, self), 0)

    def used_bytes(self):
        return self.used

    def free_all_blocks(self):
        """It keeps none."""


class Module:
    _handles = itertools.count(1)

    def load(self, cubin):
        assert _gpu() and type(cubin) is bytes
        self.ptr = next(self._handles)
        device.kernels[self.ptr] = emulator.Kernel(cubin), current.device
        weakref.finalize(self, device.kernels.pop, self.ptr)

    def get_function(self, name):
        assert name == emulator.dialect.ENTRY
        return self


class ndarray(np.ndarray):
    def __new__(cls, shape, dtype, memptr):
        assert not memptr.ptr % dtype.itemsize, "misaligned address"
        return device.at(memptr.ptr, shape, dtype, owner=memptr).view(cls)

    def __getitem__(self, key):
        return np.asarray(super().__getitem__(key)).view(ndarray)  # CuPy has no scalars

    @property
    def data(self):
        assert self.flags.c_contiguous
        return MemoryPointer(Namespace(ptr=self.ctypes.data, size=self.nbytes, owner=self), 0)


def _function(function):
    def call(*args, **kwargs):
        _gpu().queue(current.stream.ptr)
        assert current.allocator is not None
        assert all(x.size for x in args if isinstance(x, np.ndarray)), "libraries differ here"
        try:
            with np.errstate(all="ignore"):
                result = function(*args, **kwargs)
        except np.linalg.LinAlgError:
            assert current.linalg == "raise", "CuPy would return nonsense"
            raise
        # CuPy's results often are in Fortran's order.
        parts = result if isinstance(result, tuple) else [result]
        arrays = tuple(np.array(x, order="F").view(ndarray) for x in parts)
        return arrays if isinstance(result, tuple) else arrays[0]

    return call


def _factorization(function):
    def call(a, *args, **kwargs):
        assert np.isfinite(a).all(), "cuSOLVER may hang or fail"
        return function(a, *args, **kwargs)

    return _function(call)


def _rfft(a, axis):
    is_copied = axis % a.ndim != a.ndim - 1
    assert is_copied or not a.ctypes.data % (2 * a.itemsize), "CUFFT_INVALID_VALUE"
    return np.fft.rfft(a, axis=axis)


def _eigh(a):
    values, vectors = np.linalg.eigh(a)
    return values, -vectors  # cuSOLVER's signs are not LAPACK's


def _svd(a, full_matrices=True, compute_uv=True):
    u, s, vh = np.linalg.svd(a, full_matrices)
    return (-u, s, -vh) if compute_uv else s


def _lu_factor(a_t, dtype):
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        factors, pivots = scipy.linalg.lu_factor(np.asarray(a_t.mT, dtype))
    return factors.mT, pivots + 1, (factors.diagonal(0, -2, -1) == 0).sum(-1)


def _solve_triangular(a, b, lower):
    trsm, x = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype), np.empty(b.shape, b.dtype)
    for index in np.ndindex(a.shape[:-2]):
        x[index] = trsm(1, a[index], b[index], lower=lower)
    return x


def _functions(module, names, kind=_function):
    return {name: kind(getattr(module, name)) for name in names.split()}


_default_pool = MemoryPool()
cupy = Namespace(
    ndarray=ndarray,
    **{name: getattr(np, name) for name in ("int32", "uint64", "float64")},  # vesin asks for these
    get_default_memory_pool=lambda: _default_pool,
    **_functions(np, "arange concatenate isfinite stack where"),
    fft=Namespace(**_functions(np.fft, "fftn ifftn irfft"), rfft=_function(_rfft)),
    linalg=Namespace(
        **_functions(np.linalg, "cholesky eigvalsh qr slogdet solve", _factorization),
        eigh=_factorization(_eigh),
        svd=_factorization(_svd),
        _decomposition=Namespace(_lu_factor=_factorization(_lu_factor)),
    ),
    cuda=Namespace(
        Device=Device,
        MemoryPointer=MemoryPointer,
        MemoryPool=MemoryPool,
        Module=Module,
        Stream=Stream,
        UnownedMemory=UnownedMemory,
        using_allocator=partial(made_current, "allocator"),
        runtime=Namespace(
            CUDARuntimeError=CUDARuntimeError,
            getDeviceProperties=lambda device: {"name": b"stand-in on the CPU"},
            memGetInfo=lambda: (0, MEMORY_BYTES),
            memcpyAsync=_memcpy,
            eventCreateWithFlags=_create_event,
            eventRecord=_record,
            eventSynchronize=_synchronize_event,
            hostAlloc=_allocate_locked,
            streamSynchronize=_synchronize,
            streamWaitEvent=lambda stream, event: _gpu().follow(stream, _events[event][1]),
        ),
    ),
)
MODULES = {
    "cupy": cupy,
    "cupyx": Namespace(errstate=lambda linalg: made_current("linalg", linalg)),
    "cupyx.scipy.linalg": Namespace(solve_triangular=_function(_solve_triangular)),
}


def _trust(packages, name, of_module=Packages.of_module):
    """A trace follows our code as closely as it would CuPy's."""
    is_ours = name in (__name__, device.__name__, emulator.__name__)
    return of_module(packages, "cupy" if is_ours else name)


@contextmanager
def installed():
    """Meanwhile, a CUDA driver that is opened runs on the stand-in."""
    before = {name: sys.modules.pop(name) for name in MODULES if name in sys.modules}
    sys.modules.update(MODULES)
    try:
        with (
            mock.patch.object(nvrtc, "cached", lambda text, architecture: emulator.compiled(text)),
            mock.patch.object(launcher, "library", device.library),
            mock.patch.object(Packages, "of_module", _trust),
        ):
            yield
    finally:
        for name in MODULES:
            del sys.modules[name]
        sys.modules.update(before)
