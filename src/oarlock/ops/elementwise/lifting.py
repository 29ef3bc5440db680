"""How a primitive, or a formula of several, becomes a function of tensors and scalars."""

from collections.abc import Callable
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.primitive import bind
from oarlock.ops.dispatch.operands import Operand, as_operand, result_dtype
from oarlock.ops.dispatch.operator import Public, operator
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.elementwise import Elementwise
from oarlock.tensor import Tensor, wrap


def binary(primitive: Elementwise, x: Any, y: Any, *, inexact: bool = False) -> Tensor:
    """A primitive on two operands of their common dtype, made floating if `inexact`."""
    if isinstance(x, Tensor):  # the usual operands need no promotion
        a = x.value
        dtype = a.dtype
        if isinstance(y, Tensor):
            b = y.value
            if b.dtype is dtype and not (inexact and dtype not in dtypes.INEXACT):
                return wrap(bind(primitive, a, b))
        elif type(y) in (float, int) and dtype in dtypes.INEXACT:
            return wrap(bind(primitive, a, number(y, dtype)))
    dtype = dtypes.to_inexact(result_dtype(x, y)) if inexact else result_dtype(x, y)
    return wrap(bind(primitive, as_operand(x, dtype), as_operand(y, dtype)))


def inexact_operand(x: Any) -> Value:
    """A tensor or a scalar as a floating or complex operand."""
    if isinstance(x, Tensor) and (value := x.value).dtype in dtypes.INEXACT:
        return value
    return as_operand(x, dtypes.to_inexact(result_dtype(x)))


def composite(
    formula: Callable[..., Value], *operands: Any, dtype: DType | None = None, inexact: bool = False
) -> Tensor:
    """A formula that makes a fresh value of its operands' dtype. Half types are rounded once."""
    if dtype is None:
        dtype = result_dtype(*operands)
    if inexact:
        dtype = dtypes.to_inexact(dtype)
    wide = dtypes.working(dtype)
    return wrap(converted(formula(*[as_operand(x, wide) for x in operands]), dtype))


def unary_operator(module: str, primitive: Elementwise, summary: str) -> Public[[Operand], Tensor]:
    """A primitive as an operator of `module`, where pickle will look for it."""

    def function(x: Operand, /) -> Tensor:
        value = inexact_operand(x)
        # A derivative takes several steps, of which each would be rounded in a half type.
        wide = converted(value, dtypes.working(value.dtype))
        return wrap(converted(bind(primitive, wide), value.dtype))

    function.__name__ = function.__qualname__ = primitive.name
    function.__module__, function.__doc__ = module, summary
    return operator(method=True, in_place=True)(function)
