"""Sharing memory with other libraries through DLPack.

NumPy makes and reads the capsules. It has no bfloat16, so those travel through it as uint16, and
the type code in the capsule is changed on the way.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ops.operator import method
from oarlock.ops.reading import shared_data_of
from oarlock.tensor import Tensor

_CPU = (1, 0)  # DLPack's device type and number
_UINT, _BFLOAT = 1, 4  # its type codes


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Header),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: Any) -> Any:
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        return _Versioned.from_address(_pointer_in(capsule, name)).tensor
    return _Header.from_address(_pointer_in(capsule, b"dltensor"))


@dataclass
class _Relabelling:
    """Stands between an exporter and NumPy."""

    source: Any
    is_bfloat16: bool = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        header = _header(capsule)
        if header.code == _BFLOAT:
            header.code, self.is_bfloat16 = _UINT, True
        return capsule


def imported(x: Any) -> Any:
    """A NumPy array on the memory of anything that has `__dlpack__`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method")
    if isinstance(x, Tensor):
        return shared_data_of(x, "DLPack")
    if isinstance(x, np.ndarray):
        return x
    exporter: Any = _Relabelling(x)
    array = np.from_dlpack(exporter)
    return array.view(dtypes.bfloat16) if exporter.is_bfloat16 else array


@method
def __dlpack__(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[Any, int] | None = None,
    copy: bool | None = None,
) -> Any:
    data = shared_data_of(x, "DLPack")
    if any(stride < 0 for stride in data.strides):  # PyTorch would end the process
        if copy is False:
            raise BufferError("a reversed view can be exported only as a copy")
        copy = True
    is_bfloat16 = data.dtype == dtypes.bfloat16
    capsule = (data.view(np.uint16) if is_bfloat16 else data).__dlpack__(
        stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
    )
    if is_bfloat16:
        _header(capsule).code = _BFLOAT
    return capsule


@method
def __dlpack_device__(x: Tensor, /) -> tuple[int, int]:
    return _CPU
