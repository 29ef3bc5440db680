"""Sharing memory with other libraries through DLPack.

NumPy makes and reads the capsules. It has no bfloat16, so those travel through it as uint16, and
the type code in the capsule is changed on the way. So is the device, for memory on a CUDA GPU,
whose addresses NumPy passes on without touching them.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.devices import driver_of
from oarlock.ir import dtypes
from oarlock.ops.dispatch.operator import method
from oarlock.ops.interop.reading import shared_array_of
from oarlock.tensor import Tensor
from oarlock.tensor.outside import lent

_CPU, _CUDA, _WEBGPU = (1, 0), (2, 0), (15, 0)  # DLPack's device types and numbers
_UINT, _BFLOAT = 1, 4  # its type codes
_IS_COPIED = 2  # its flag
_NO_STREAM, _OUR_STREAM = -1, 1  # the second is CUDA's legacy default stream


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


def _versioned(capsule: Any) -> Any:
    name = _name_of(capsule)
    is_versioned = name == b"dltensor_versioned"
    return _Versioned.from_address(_pointer_in(capsule, name)) if is_versioned else None


def _header(capsule: Any) -> Any:
    if (versioned := _versioned(capsule)) is not None:
        return versioned.tensor
    return _Header.from_address(_pointer_in(capsule, b"dltensor"))


@dataclass
class _Relabelling:
    """Stands between an exporter and NumPy."""

    source: Any
    is_on_gpu: bool
    is_bfloat16: bool = False

    def __dlpack__(self, **options: Any) -> Any:
        if self.is_on_gpu:
            options["stream"] = _OUR_STREAM
        capsule = self.source.__dlpack__(**options)
        header = _header(capsule)
        if header.code == _BFLOAT:
            header.code, self.is_bfloat16 = _UINT, True
        if self.is_on_gpu:
            header.device = _CPU
        return capsule


def imported(x: Any) -> Any:
    """A NumPy array or a device array on the memory of anything that has `__dlpack__`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method")
    if isinstance(x, Tensor):
        return shared_array_of(x, "DLPack")
    if isinstance(x, np.ndarray):
        return x
    kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else _CPU
    if (is_on_gpu := kind == _CUDA[0]) and number:
        raise BufferError(
            f"from_dlpack: the array is on GPU {number}, and a process uses only its first; choose "
            "that with CUDA_VISIBLE_DEVICES"
        )
    driver: Any = driver_of("cuda") if is_on_gpu else None
    exporter: Any = _Relabelling(x, is_on_gpu)
    array = np.from_dlpack(exporter)
    array = array.view(dtypes.bfloat16) if exporter.is_bfloat16 else array
    return driver.borrowed(array) if is_on_gpu else array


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
    data, device = shared_array_of(x, "DLPack"), x.value.device
    if device != "cpu" and dl_device == _CPU and copy is not False:
        stream, copy = None, True
    elif type(data) is DeviceArray and device == "cuda" and dl_device in (None, _CUDA):
        return _on_cuda(data, stream, max_version, copy)
    elif device != "cpu":
        raise BufferError(
            f"this tensor is on {device}, and can be exported only as a copy on the CPU; call "
            ".cpu() first"
        )
    data = np.asarray(data)
    copy = _copies(data, copy) or copy
    data = data if copy else lent(data)
    return _capsule(data, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _copies(data: Any, copy: bool | None) -> bool:
    is_reversed = any(stride < 0 for stride in data.strides)  # PyTorch would end the process
    if is_reversed and copy is False:
        raise BufferError("a reversed view can be exported only as a copy")
    return is_reversed or bool(copy)


def _capsule(data: Any, **options: Any) -> Any:
    is_bfloat16 = data.dtype == dtypes.bfloat16
    capsule = (data.view(np.uint16) if is_bfloat16 else data).__dlpack__(**options)
    if is_bfloat16:
        _header(capsule).code = _BFLOAT
    return capsule


def _on_cuda(data: Any, stream: Any, max_version: Any, copy: bool | None) -> Any:
    if stream is not None and not (isinstance(stream, int) and stream >= _NO_STREAM):
        raise ValueError(f"a CUDA stream in DLPack is -1, 1, 2 or an address, not {stream!r}")
    if is_copied := _copies(data, copy):
        data = np.copy(data, order="C")
    with data.driver.lock:
        data.driver.raise_fault()  # the other library would never learn of it
        if stream not in (None, 0, _NO_STREAM, _OUR_STREAM):
            data.driver.precede(stream)
    layout = data.layout().view(data.dtype)
    layout.flags.writeable = data.flags.writeable
    capsule = _capsule(lent(data, layout), max_version=max_version)
    _header(capsule).device = _CUDA
    if is_copied and (versioned := _versioned(capsule)) is not None:
        versioned.flags |= _IS_COPIED
    return capsule


@method
def __dlpack_device__(x: Tensor, /) -> tuple[int, int]:
    return {"cpu": _CPU, "cuda": _CUDA, "webgpu": _WEBGPU}[x.value.device]
