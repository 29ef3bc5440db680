"""Questions about dtypes, and the standard's inspection of the library."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import context
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError, user_line
from oarlock.ops.dispatch.devices import CPU, available, check_device, device, dtypes_of
from oarlock.ops.dispatch.operands import result_dtype, scalar_rank
from oarlock.ops.dispatch.operator import method
from oarlock.tensor import Tensor

__all__ = [
    "__array_namespace_info__",
    "can_cast",
    "finfo",
    "get_default_dtype",
    "iinfo",
    "is_complex",
    "is_floating_point",
    "is_tensor",
    "isdtype",
    "promote_types",
    "result_type",
    "set_default_dtype",
]

_KINDS = {
    "bool": frozenset({dtypes.bool_}),
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGER,
    "real floating": dtypes.FLOATING,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.INTEGER | dtypes.INEXACT,
}


def _dtype_of(x: Any) -> DType:
    return dtypes.as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray) else x)


def isdtype(dtype: DType, kind: Any) -> bool:
    """Whether `dtype` is a given dtype, of a named kind such as "integral", or any of a tuple."""
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, one) for one in kind]
    if not isinstance(kind, str):
        return bool(dtypes.as_dtype(dtype) == dtypes.as_dtype(kind))
    if kind not in _KINDS:
        raise ValueError(f"isdtype: {kind!r} is none of the kinds {', '.join(map(repr, _KINDS))}")
    return dtypes.as_dtype(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that tensors, dtypes and scalars promote to.

    >>> ol.result_type(ol.int64, ol.float16, 1.0)
    dtype('float16')
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one tensor, dtype or scalar")
    return result_dtype(
        *[np.empty(0, _dtype_of(x)) if scalar_rank(x) is None else x for x in arrays_and_dtypes]
    )


def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype that two dtypes promote to."""
    return dtypes.promote(dtypes.as_dtype(type1), dtypes.as_dtype(type2))


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether promotion with `to` gives `to`."""
    source, target = _dtype_of(from_), dtypes.as_dtype(to)
    try:
        return bool(dtypes.promote(source, target) == target)
    except TypeError:
        return False


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    resolution: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: DType | Tensor | None = None, /) -> FloatInfo:
    """The limits of a floating dtype, or of the parts of a complex one."""
    dtype = dtypes.to_real(dtypes.default() if type is None else _dtype_of(type))
    if dtype not in dtypes.FLOATING:
        raise TypeError(f"finfo: {dtype} is not floating; use iinfo")
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    eps, top, tiny = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(info.bits, eps, top, -top, tiny, tiny, 10.0 ** -int(info.precision), dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype not in dtypes.INTEGER:
        raise TypeError(f"iinfo: {dtype} is not an integer dtype")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def get_default_dtype() -> DType:
    """The dtype that Python floats make, which is float32 unless `set_default_dtype` is used."""
    return dtypes.default()


def set_default_dtype(d: DType, /) -> None:
    """Make float32 or float64 the dtype of Python floats and of new tensors, in every thread.

    >>> ol.set_default_dtype(ol.float64)
    >>> print(ol.zeros(2).dtype, ol.tensor(1j).dtype)
    float64 complex128
    >>> ol.set_default_dtype(ol.float32)
    """
    if (dtype := dtypes.as_dtype(d)) not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"set_default_dtype: the default is float32 or float64, not {dtype}")
    if context.trace is not None and dtype != dtypes.default():
        raise TraceError(f"{user_line()}: change the default dtype outside a traced function")
    dtypes.set_default(dtype)


def is_tensor(obj: Any, /) -> bool:
    """Whether `obj` is a `Tensor`."""
    return isinstance(obj, Tensor)


@method
def is_floating_point(x: Tensor, /) -> bool:
    """Whether the dtype is real and floating."""
    return x.dtype in dtypes.FLOATING


@method
def is_complex(x: Tensor, /) -> bool:
    """Whether the dtype is complex."""
    return x.dtype in dtypes.COMPLEX


@method
def is_signed(x: Tensor, /) -> bool:
    """Whether the dtype has negative numbers."""
    return x.dtype in dtypes.SIGNED | dtypes.INEXACT


class Info:
    """The Array API's inspection namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> device:
        return CPU

    def devices(self) -> tuple[device, ...]:
        return available()

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        check_device(device)
        return {
            "real floating": dtypes.default(),
            "complex floating": dtypes.to_complex(dtypes.default()),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes of a kind. The half types are not among them."""
        held = dtypes_of(CPU if device is None else device)
        standard = sorted(held - dtypes.HALF, key=lambda dtype: dtype.num)
        return {str(dtype): dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """What this library supports: capabilities, devices and dtypes."""
    return Info()
