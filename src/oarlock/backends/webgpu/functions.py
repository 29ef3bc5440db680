"""The WGSL for each elementwise primitive and constant.

A primitive is the library's function `<prefix>_<name>`, and a conversion is
`<prefix>_from_<prefix>`. Even a sum is a call, since WGSL refuses constant expressions that
overflow. A dtype narrower than its variable then passes through its `<prefix>_narrow`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.webgpu.elements import in_variables, prefixes, stored
from oarlock.backends.webgpu.library import declarations
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

_NEVER_ROUNDED = ("maximum", "minimum")


def has_function(name: str, dtype: DType) -> bool:
    if name in ("select", "convert", "fma"):
        return bool(prefixes(dtype))
    return _function(name, dtype) is not None


def apply(name: str, operands: Sequence[str], source: DType, dtype: DType) -> str:
    if name == "select":
        return "select({2}, {1}, {0})".format(*operands)
    if name == "convert":
        return _converted(operands[0], source, dtype)
    if name == "fma":
        product = apply("mul", operands[:2], source, dtype)
        return apply("add", [product, operands[2]], source, dtype)
    function = _function(name, source)
    if function is None:
        raise NotImplementedError(f"WebGPU has no {name} for {source}")
    call = f"{function}({', '.join(operands)})"
    return call if name in _NEVER_ROUNDED else _narrowed(call, dtype)


def literal(value: Any) -> str:
    dtype = value.dtype
    if dtype == dtypes.bool_:
        return "true" if value else "false"
    if in_variables(dtype) == "i32":
        return f"i32({value})"
    words = ", ".join(f"{w:#x}u" for w in np.array([value]).astype(stored(dtype)).view(np.uint32))
    if dtype.itemsize == 8:
        return f"vec2u({words})"
    return f"opaque({words})" if dtype in dtypes.FLOATING else words


def _first_declared(names: Iterable[str]) -> str | None:
    return next((name for name in names if name in declarations()), None)


def _function(name: str, dtype: DType) -> str | None:
    return _first_declared(f"{prefix}_{name}" for prefix in prefixes(dtype))


def _narrowed(x: str, dtype: DType) -> str:
    narrow = _function("narrow", dtype)
    return f"{narrow}({x})" if narrow else x


def _converted(x: str, source: DType, dtype: DType) -> str:
    if source == dtype:
        return x
    if dtype == dtypes.bool_:
        return apply("ne", [x, literal(source.type(0))], source, dtype)
    if source == dtypes.bool_:
        return apply("select", [x, literal(dtype.type(1)), literal(dtype.type(0))], source, dtype)
    if prefixes(source)[-1] != prefixes(dtype)[-1]:
        names = (f"{new}_from_{old}" for new in prefixes(dtype) for old in prefixes(source))
        x = f"{_first_declared(names)}({x})"
    return _narrowed(x, dtype)
