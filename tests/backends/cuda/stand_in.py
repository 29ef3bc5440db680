"""A stand-in for the part of CuPy that the CUDA back end calls, for machines without a GPU.

Memory is NumPy's, kernels run in the emulator, and NumPy and SciPy play NVIDIA's libraries. Tests
on it prove the generated text and Oarlock's own calls. They prove nothing of CuPy or of a GPU.
"""

import ctypes
import sys
import threading
import warnings
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace as Namespace
from unittest import mock

import numpy as np
import scipy.linalg

from oarlock.backends.cuda import nvrtc
from tests.backends.cuda import emulator

REAL_COMPILER = nvrtc.cached
MEMORY_BYTES = 4 << 30
MARGIN = 256  # bytes on each side of a block, which nothing may write to


class Current(threading.local):
    """What CuPy keeps for each thread. It starts as a user may have left it: not ours."""

    device, stream, allocator, linalg = 1, None, None, "ignore"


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
    compute_capability = "90"

    def __init__(self, device):
        super().__init__("device", device)


class Stream(Selectable):
    ptr = 0

    def __init__(self):
        super().__init__("stream", self)

    def synchronize(self):
        assert current.device == 0

    def record(self):
        return Namespace(ptr=id(self))


Stream.null = Stream()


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

    def __del__(self):
        self.pool.used -= self.size
        margins = self.bytes[:MARGIN].tobytes() + self.bytes[-MARGIN:].tobytes()
        self.pool.is_damaged |= margins.count(255) != len(margins)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _copy(self, target, source, size):
        assert current.device == 0 and type(size) is int
        assert not size or 0 <= self.ptr - self.mem.ptr <= self.mem.size - size
        ctypes.memmove(target, source, size)

    def copy_from_host(self, mem, size):
        self._copy(self.ptr, mem, size)

    def copy_to_host(self, mem, size):
        self._copy(mem, self.ptr, size)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner = ptr, size, owner


class MemoryPool:
    used, is_damaged = 0, False

    def malloc(self, size):
        assert current.device == 0
        assert not self.is_damaged, "an earlier kernel wrote outside its buffer"
        if self.used + size > MEMORY_BYTES:
            raise MemoryError
        return MemoryPointer(Block(size, self), 0)

    def used_bytes(self):
        return self.used

    def free_all_blocks(self):
        """It keeps none."""


class Module:
    def load(self, cubin):
        assert current.device == 0 and type(cubin) is bytes
        self._kernel = emulator.Kernel(cubin)

    def get_function(self, name):
        assert name == emulator.dialect.ENTRY
        return self._launch

    def _launch(self, grid, block, args, shared_mem, stream):
        (words,), (width, height) = args, grid
        assert (current.device, stream, block, words.size) == (0, Stream.null, (256,), 1)
        assert 0 < width < 1 << 31 and 0 < height < 1 << 16
        self._kernel.run(words, width, height)


def _at(address, shape, dtype, strides=None, owner=None):
    interface = {"shape": shape, "strides": strides, "data": (address, False), "version": 3}
    interface["typestr"] = np.dtype(dtype).str
    return np.asarray(Namespace(__array_interface__=interface, owner=owner))


class ndarray(np.ndarray):
    def __new__(cls, shape, dtype, memptr):
        return _at(memptr.ptr, shape, dtype, owner=memptr).view(cls)

    def __getitem__(self, key):
        return np.asarray(super().__getitem__(key)).view(ndarray)  # CuPy has no scalars

    @property
    def data(self):
        assert self.flags.c_contiguous
        return MemoryPointer(Namespace(ptr=self.ctypes.data, size=self.nbytes, owner=self), 0)


def _in_our_context():
    assert (current.device, current.stream) == (0, Stream.null)


def _function(function):
    def call(*args, **kwargs):
        _in_our_context()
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


def _gemm(dtype, handle, transa, transb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, *rest):
    def matrices(address, leading, between, rows, columns, is_transposed):
        if is_transposed:
            return matrices(address, leading, between, columns, rows, False).mT
        assert leading >= max(rows, 1), "CUBLAS_STATUS_INVALID_VALUE"
        assert between >= 0
        strides = tuple(step * dtype.itemsize for step in (between, 1, leading))
        return _at(address, (batch, rows, columns), dtype, strides)

    _in_our_context()
    *c, batch = rest
    assert (_at(alpha, (), dtype), _at(beta, (), dtype)) == (1, 0)
    with np.errstate(all="ignore"):
        product = matrices(a, lda, sa, m, k, transa) @ matrices(b, ldb, sb, k, n, transb)
    matrices(*c, m, n, False)[...] = product


def _functions(module, names, kind=_function):
    return {name: kind(getattr(module, name)) for name in names.split()}


_default_pool = MemoryPool()
cupy = Namespace(
    ndarray=ndarray,
    get_default_memory_pool=lambda: _default_pool,
    **_functions(np, "arange concatenate isfinite stack where"),
    fft=Namespace(**_functions(np.fft, "fftn ifftn rfft irfft")),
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
        cublas=Namespace(
            create=lambda: 1,
            sgemmStridedBatched=partial(_gemm, np.dtype("f")),
            dgemmStridedBatched=partial(_gemm, np.dtype("d")),
        ),
        runtime=Namespace(
            CUDARuntimeError=CUDARuntimeError,
            getDeviceProperties=lambda device: {"name": b"stand-in on the CPU"},
            memGetInfo=lambda: (0, MEMORY_BYTES),
            memsetAsync=lambda ptr, value, size, stream: ctypes.memset(ptr, value, size),
            streamWaitEvent=lambda stream, event: None,
        ),
    ),
)
MODULES = {
    "cupy": cupy,
    "cupyx": Namespace(errstate=lambda linalg: made_current("linalg", linalg)),
    "cupyx.scipy.linalg": Namespace(solve_triangular=_function(_solve_triangular)),
}


@contextmanager
def installed():
    """Meanwhile, a CUDA driver that is opened runs on the stand-in."""
    before = {name: sys.modules.pop(name) for name in MODULES if name in sys.modules}
    sys.modules.update(MODULES)
    try:
        with mock.patch.object(nvrtc, "cached", lambda text, architecture: emulator.compiled(text)):
            yield
    finally:
        for name in MODULES:
            del sys.modules[name]
        sys.modules.update(before)
