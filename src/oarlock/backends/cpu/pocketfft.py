"""Finds the native loops of NumPy's Fourier transforms, which need no Python and no GIL."""

import ctypes
import importlib
from functools import cache

import numpy as np

_TYPES = {"fft": "Ff->F", "ifft": "Ff->F", "irfft": "Ff->f"}
_TYPES |= dict.fromkeys(("rfft_n_even", "rfft_n_odd"), "ff->F")


class _Ufunc(ctypes.Structure):
    """How `PyUFuncObject`, of NumPy's C API, goes on after an object's head."""

    _fields_ = (
        ("counts", ctypes.c_int * 3),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("loops", ctypes.c_int),
    )


@cache
def symbols() -> dict[str, int]:
    """Each loop and its last argument, by name. None at all, if this NumPy keeps them otherwise."""
    try:
        module = importlib.import_module("numpy.fft._pocketfft_umath")
    except ImportError:
        return {}
    found = {}
    for name, single in _TYPES.items():
        ufunc = getattr(module, name, None)
        if not isinstance(ufunc, np.ufunc) or ufunc.signature not in ("(n),()->(m)", "(m),()->(n)"):
            return {}
        fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
        if (*fields.counts, fields.loops) != (2, 1, 3, ufunc.ntypes) or not fields.functions:
            return {}
        double = single.replace("f", "d").replace("F", "D")
        for dtype, types in ("float32", single), ("float64", double):
            if types not in ufunc.types:
                return {}
            i, symbol = ufunc.types.index(types), f"pocketfft {name} {dtype}"
            found[symbol] = fields.functions[i]
            found[f"{symbol} data"] = (fields.data[i] if fields.data else 0) or 0
    return found
