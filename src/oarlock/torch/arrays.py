"""Real tensors as NumPy's arrays, or a GPU's, on the same memory, and back."""

from typing import Any

import numpy as np
import torch

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.devices import driver_of
from oarlock.ir import dtypes
from oarlock.ir.meta import meta_array
from oarlock.torch.dtypes import OURS, THEIRS
from oarlock.torch.placement import memory_of, name_of


def array_of(tensor: torch.Tensor) -> Any:
    """C-contiguous, and a copy only if the tensor is not.

    `Tensor.numpy` would stop the storage from ever being resized, and has no bfloat16.
    """
    held = tensor.detach().resolve_conj().resolve_neg().contiguous()
    dtype = OURS[held.dtype]
    if held.is_cuda:
        return DeviceArray(driver_of(name_of(held.device)), memory_of(held), dtype, (*held.shape,))
    if not held.numel():
        return np.empty(held.shape, dtype)
    return meta_array(tuple(held.shape), dtype, None, held.data_ptr(), held).view(dtype)


def tensor_of(array: Any) -> torch.Tensor:
    if type(array) is DeviceArray:
        return _on_gpu(array)
    if not array.size:  # NumPy gives it strides of 0
        return torch.empty(array.shape, dtype=THEIRS[array.dtype])
    if array.dtype == dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _on_gpu(array: DeviceArray) -> torch.Tensor:
    """A program's results are in PyTorch's memory. Anything else is copied there, as it runs."""
    owner = array.base.mem._owner if array.is_foreign else None
    if owner is None or owner.dtype != THEIRS[array.dtype] or not array.flags.c_contiguous:
        array = np.copy(array, order="C")  # type: ignore[assignment]
        owner = array.base.mem._owner
    strides, size = array.strides, array.itemsize
    first = owner.storage_offset() + array.offset // size
    return owner.as_strided(array.shape, [n // size for n in strides], first).detach()


class Lender:
    """`array_of` for a tensor that is mostly the same from call to call, as a parameter is."""

    def __init__(self) -> None:
        self._last: tuple[int, Any, Any] = -1, None, None

    def __call__(self, tensor: torch.Tensor) -> Any:
        address, shape, array = self._last
        if tensor.data_ptr() != address or tensor.shape != shape:
            array = array_of(tensor)
            self._last = array.ctypes.data, tensor.shape, array
        return array
