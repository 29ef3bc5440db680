"""A stand-in that runs nothing, for counting and timing the host's part of a large program."""

from contextlib import contextmanager
from types import SimpleNamespace as Namespace
from unittest import mock

from oarlock.backends.cuda import driver, launcher, nvrtc
from oarlock.backends.gpu import devices
from tests.backends.cuda import device, emulator, stand_in


class Memory:
    __slots__ = ("pool", "size")
    ptr, mem = 1 << 40, None

    def __init__(self, pool, size):
        self.pool, self.size = pool, size
        pool.used += size
        if pool.used > pool.most:
            pool.most = pool.used

    def __del__(self):
        self.pool.used -= self.size


class Pool(stand_in.MemoryPool):
    def malloc(self, size):
        return Memory(self, size)


class Device(Namespace):
    """CuPy's is compiled code, so this takes as little of Python's time as it can."""

    __enter__, __exit__ = tuple, slice


@contextmanager
def installed():
    """Device "cuda" is a new driver, whose calls of NVIDIA's return at once."""
    succeed = emulator.threads().succeed
    native = Namespace(
        **dict.fromkeys([*vars(device.library("cuda")), *vars(device.library("cublas"))], succeed)
    )
    module = Namespace(load=len, get_function=lambda name: Namespace(ptr=1))
    runtime = dict.fromkeys(
        vars(stand_in.cupy.cuda.runtime).keys() - {"getDeviceProperties", "hostAlloc"},
        lambda *args: 0,
    )
    parts = {"Device": lambda number: Device(compute_capability="90"), "Module": lambda: module}
    with (
        stand_in.installed(),
        mock.patch.object(launcher, "library", lambda name: native),
        mock.patch.object(nvrtc, "cached", lambda text, architecture: b""),
        mock.patch.multiple(stand_in.cupy.cuda, MemoryPool=Pool, **parts),
        mock.patch.multiple(stand_in.cupy.cuda.runtime, **runtime),
        mock.patch.dict(devices.opened, cuda=driver.CUDA()),
    ):
        yield devices.opened["cuda"]
