"""Finds OpenBLAS's matrix products, and keeps them on the thread that calls."""

import ctypes
import importlib.util
from functools import cache
from pathlib import Path

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

LARGEST_SIZE = 2**31 - 1


@cache
def _library() -> ctypes.CDLL:
    # Importing the package would load it globally, and SciPy would then share our one thread.
    spec = importlib.util.find_spec("scipy_openblas32")
    assert spec is not None and spec.origin is not None
    library = ctypes.CDLL(str(next(Path(spec.origin).parent.glob("lib/libscipy_openblas*"))))
    library.scipy_openblas_set_num_threads(1)
    return library


def address(dtype: DType) -> int:
    routine = getattr(_library(), f"scipy_cblas_{'s' if dtype == dtypes.float32 else 'd'}gemm")
    return ctypes.cast(routine, ctypes.c_void_p).value or 0
