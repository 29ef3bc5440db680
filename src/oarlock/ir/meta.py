"""Meta arrays: a layout and no memory, so that NumPy can answer questions about views."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.ir.dtypes import DType


def meta_array(
    shape: Any, dtype: DType, strides: Any = None, address: int = 16, owner: Any = None
) -> Any:
    """Its elements must never be touched. It keeps `owner` alive."""
    interface = {"shape": shape, "strides": strides, "data": (address, False), "version": 3}
    interface["typestr"] = dtype.str if dtype.kind == "c" else f"|V{dtype.itemsize}"
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def reshaped_view(array: Any, shape: Any) -> Any:
    """A NumPy array in another shape, or None if that would take a copy. It reads no element."""
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return None
