"""Calls an exported library from Python, through its C interface."""

import ctypes
import json
import os
import platform
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.backends.cpu import host
from oarlock.exporting import layout
from oarlock.exporting.examples import MAX_RANK
from oarlock.ir import dtypes

# In the order of oarlock.h, from 1.
_DTYPES = [dtypes.bool_, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64, dtypes.uint8]
_DTYPES += [dtypes.uint16, dtypes.uint32, dtypes.uint64, dtypes.float16, dtypes.bfloat16]
_DTYPES += [dtypes.float32, dtypes.float64]
_ERRORS = [ValueError, ValueError, IndexError, OverflowError, OSError, OSError, MemoryError]
_ERRORS += [np.linalg.LinAlgError]

_opened: dict[Path, dict[tuple[int, int], ctypes.CDLL]] = {}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )

    def copied(self) -> Any:
        array = np.empty(self.shape[: self.rank], _DTYPES[self.dtype - 1])
        ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


def _open(path: Path) -> ctypes.CDLL:
    """The loader knows a library by its path, so each new file at a path gets a new spelling."""
    status, earlier = path.stat(), _opened.setdefault(path, {})
    if (key := (status.st_dev, status.st_ino)) not in earlier:
        earlier[key] = ctypes.CDLL(f"{path.parent}{'/.' * len(earlier)}/{path.name}")
    return earlier[key]


class Library:
    """One context of the library in `folder`. Calling it with arrays gives the outputs by name."""

    def __init__(self, folder: str | os.PathLike[str], threads: int | None = None) -> None:
        folder = Path(folder).absolute()
        described = layout.description_in(folder)
        if described["oarlock_format"] > layout.FORMAT:
            raise ValueError(
                f"{folder} has format {described['oarlock_format']}, and this release reads up to "
                f"{layout.FORMAT}: upgrade Oarlock"
            )
        if (architecture := described.get("architecture")) != platform.machine():
            raise OSError(f"{folder} is for {architecture}, and this is {platform.machine()}")
        self.functions = functions = _open(folder / layout.LIBRARY)
        functions.oarlock_error.restype = functions.oarlock_description.restype = ctypes.c_char_p
        self.description: dict[str, Any] = json.loads(functions.oarlock_description())
        self.context, self.lock = ctypes.c_void_p(), threading.Lock()
        self.check(functions.oarlock_create(os.fsencode(folder), ctypes.byref(self.context)))
        weakref.finalize(self, functions.oarlock_destroy, self.context).atexit = False
        count = host.machine().threads if threads is None else threads
        self.check(functions.oarlock_set_threads(self.context, count))

    def check(self, status: int) -> None:
        if status:
            raise _ERRORS[status - 1](self.functions.oarlock_error().decode(errors="replace"))

    def __call__(self, *inputs: Any) -> dict[str, Any]:
        arrays = [np.require(x, requirements=["C", "A"]) for x in inputs]
        names = [x["name"] for x in self.description["outputs"]]
        given, made = (_Tensor * len(arrays))(), (_Tensor * len(names))()
        for tensor, x in zip(given, arrays):
            tensor.data, tensor.rank = x.ctypes.data, x.ndim
            tensor.dtype = _DTYPES.index(x.dtype) + 1 if x.dtype in _DTYPES else 0
            tensor.shape = x.shape[:MAX_RANK]
        with self.lock:
            self.check(
                self.functions.oarlock_call(self.context, given, len(given), made, len(made))
            )
            return {name: x.copied() for name, x in zip(names, made)}
