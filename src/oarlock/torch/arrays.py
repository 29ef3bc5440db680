"""Real tensors as NumPy arrays on the same memory, and back."""

from typing import Any

import numpy as np
import torch

from oarlock.ir import dtypes
from oarlock.ir.meta import meta_array
from oarlock.torch.dtypes import OURS, THEIRS


def array_of(tensor: torch.Tensor) -> Any:
    """C-contiguous, and a copy only if the tensor is not.

    `Tensor.numpy` would stop the storage from ever being resized, and has no bfloat16.
    """
    held = tensor.detach().resolve_conj().resolve_neg().contiguous()
    dtype = OURS[held.dtype]
    if not held.numel():
        return np.empty(held.shape, dtype)
    return meta_array(tuple(held.shape), dtype, None, held.data_ptr(), held).view(dtype)


def tensor_of(array: Any) -> torch.Tensor:
    if not array.size:  # NumPy gives it strides of 0
        return torch.empty(array.shape, dtype=THEIRS[array.dtype])
    if array.dtype == dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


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
