"""Complex arithmetic on a GPU, as work on the real and the imaginary parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock.backends.gpu import single
from oarlock.backends.gpu.arrays import empty
from oarlock.backends.gpu.devices import driver_of
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, Value, context
from oarlock.ir.dtypes import DType
from oarlock.ir.primitive import Linearity, Primitive
from oarlock.ir.shapes import broadcast_shapes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import complex_, converted, imag, real


def _parts(x: Value) -> tuple[Value, Value]:
    return (real(x), imag(x)) if x.dtype in dtypes.COMPLEX else (x, x)


def _joined(*parts: Value) -> Value:
    shape: Any = broadcast_shapes(*(part.shape for part in parts))
    result = empty(driver_of(context.device), shape, dtypes.to_complex(parts[0].dtype))
    for target, part in zip(_parts(result), parts):
        single.overwrite(target, part)
    return result


def _separately(primitive: Primitive, *operands: Value, **params: Any) -> Value:
    return complex_(*(primitive(*same, **params) for same in zip(*map(_parts, operands))))


def _product(primitive: Primitive, x: Value, y: Value, **params: Any) -> Value:
    (a, b), (c, d), times = _parts(x), _parts(y), partial(primitive, **params)
    return complex_(ew.sub(times(a, c), times(b, d)), ew.add(times(a, d), times(b, c)))


def _converted(x: Value, *, dtype: DType) -> Value:
    if dtype == dtypes.bool_:
        return ew.ne(x, 0)
    part = dtypes.to_real(dtype)
    parts = _parts(x) if x.dtype in dtypes.COMPLEX else (x, part.type(0))
    return complex_(*(converted(y, part) for y in parts))


_RULES: dict[str, Callable[..., Value]] = {
    "complex": _joined,
    "convert": _converted,
    "conj": lambda x: complex_(real(x), ew.neg(imag(x))),
    "eq": lambda x, y: ew.and_(*map(ew.eq, _parts(x), _parts(y))),
    "ne": lambda x, y: ew.or_(*map(ew.ne, _parts(x), _parts(y))),
}


def by_parts(primitive: Primitive, params: Params) -> Callable[..., Value] | None:
    """A primitive with a complex operand or result in terms of real ones, if it is that simple."""
    if primitive.name in _RULES:
        return _RULES[primitive.name]
    if primitive.linearity is Linearity.ADDITIVE or params.get("op") == "add":
        return partial(_separately, primitive)
    return partial(_product, primitive) if primitive.linearity is Linearity.BILINEAR else None
