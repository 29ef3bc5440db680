"""How each dtype is held in a buffer and in a variable. WGSL has only 32-bit words."""

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

WIDE = "vec2u"  # the low word, then the high one

# A dtype's WGSL type, and the prefixes under which the library may have a function for it.
_FORMS: dict[DType, tuple[str, ...]] = {
    dtypes.bool_: ("bool", "bool"),
    dtypes.int8: ("i32", "i8", "i32"),
    dtypes.int16: ("i32", "i16", "i32"),
    dtypes.int32: ("i32", "i32"),
    dtypes.int64: (WIDE, "i64", "u64"),
    dtypes.uint8: ("u32", "u8", "u32"),
    dtypes.uint16: ("u32", "u16", "u32"),
    dtypes.uint32: ("u32", "u32"),
    dtypes.uint64: (WIDE, "u64"),
    dtypes.float16: ("f32", "f16", "f32"),
    dtypes.bfloat16: ("f32", "bf16", "f32"),
    dtypes.float32: ("f32", "f32"),
    dtypes.float64: (WIDE, "f64"),
}


def in_variables(dtype: DType) -> str:
    return _FORMS[dtype][0]


def in_buffers(dtype: DType) -> str:
    return "u32" if dtype == dtypes.bool_ else in_variables(dtype)


def prefixes(dtype: DType) -> tuple[str, ...]:
    """The most specific comes first."""
    return _FORMS[dtype][1:] if dtype in _FORMS else ()


def stored(dtype: DType) -> DType:
    """The dtype whose bytes a buffer holds, with the same values."""
    if dtype.itemsize >= 4:
        return dtype
    if dtype in dtypes.HALF:
        return dtypes.float32
    return dtypes.int32 if dtype in dtypes.SIGNED else dtypes.uint32
