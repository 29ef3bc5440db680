"""The devices that tensors can live on."""

import sys
from contextlib import AbstractContextManager
from typing import Any, Self

from oarlock.backends.gpu.devices import DRIVERS, driver_of, opened
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError, user_line

__all__ = ["device", "get_default_device", "synchronize"]

_NAMES = ("cpu", *DRIVERS)


class device(str):
    """A device, which equals its name: "cpu", "cuda" or "webgpu", which is also "mps" on macOS.

    >>> ol.zeros(2).device == ol.device("cpu") == "cpu"
    True
    """

    __slots__ = ()
    index: Any = None  # PyTorch's number among devices of one type, in place of `str.index`

    def __new__(cls, type: str, index: int | None = None) -> Self:
        if not isinstance(type, str):
            raise TypeError(f"a device is named by a string such as 'cpu', not by {type!r}")
        given = str(type) if index is None else f"{type}:{index}"
        name = given.removesuffix(":0")
        if name == "mps" and sys.platform == "darwin":
            name = "webgpu"
        if name not in _NAMES and name not in opened:  # PyTorch's tensors open further GPUs
            advice = "a process uses one GPU, which CUDA_VISIBLE_DEVICES chooses"
            if not name.startswith("cuda:"):
                advice = "there are 'cpu', 'cuda' and 'webgpu', which is also 'mps' on macOS"
            raise ValueError(f"there is no device {given!r}; {advice}")
        return super().__new__(cls, name)

    @property
    def type(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"device('{self}')"


DEVICES = {name: device(name) for name in _NAMES}
CPU = DEVICES["cpu"]


def get_default_device() -> device:
    """Where new tensors are made."""
    return CPU


def synchronize(device: str | None = None) -> None:
    """Wait for the work on a GPU, or on all that are in use, and raise any error that it met."""
    if context.trace is not None:
        raise TraceError(f"{user_line()}: synchronize after a compiled function, not inside it")
    for name in list(opened) if device is None else [usable(device)]:
        if name != "cpu":
            with (driver := driver_of(name)).lock:
                driver.wait()
                driver.raise_fault()


def usable(name: Any) -> str:
    """The plain name of a device, which is opened if it is a GPU."""
    found = str(device(name))
    if found != "cpu":
        driver_of(found)
    return found


def check_device(name: Any) -> None:
    """Refuse a `device=` argument that is neither None nor a device that exists."""
    if name is not None:
        device(name)


def available() -> tuple[device, ...]:
    """The devices that this machine has."""

    def opens(name: str) -> bool:
        try:
            return bool(usable(name))
        except (ImportError, RuntimeError):
            return False

    return tuple(filter(opens, DEVICES.values()))


def on(name: Any) -> AbstractContextManager[None]:
    """Make new values on a device."""
    return changed(device=usable(name))


def dtypes_of(name: Any) -> frozenset[DType]:
    found = usable(name)
    return dtypes.ALL if found == "cpu" else driver_of(found).dtypes


def check_holds(name: str, dtype: DType) -> None:
    if name != "cpu" and dtype not in driver_of(name).dtypes:
        narrow = dtypes.complex64 if dtype in dtypes.COMPLEX else dtypes.float32
        raise TypeError(f"{name} has no {dtype}; use {narrow}, or keep this tensor on the CPU")
