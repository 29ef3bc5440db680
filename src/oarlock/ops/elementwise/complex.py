"""Complex numbers: their parts, conjugates and angles, and how they are put together."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree
from oarlock.ops.dispatch.operands import promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import inexact_operand
from oarlock.primitives import conversion
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import concat, copy, narrow, reshaped
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import read_only, view

__all__ = ["angle", "complex", "conj", "imag", "polar", "real", "view_as_complex", "view_as_real"]


def magnitude(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEX:
        return ew.hypot(conversion.real(x), conversion.imag(x))
    return ew.abs_(x)


@operator()
def real(x: Tensor, /) -> Tensor:
    """The real part, as a view."""
    if not isinstance(x, Tensor):
        x = wrap(value_of(x))
    return view(x, conversion.real) if x.dtype in dtypes.COMPLEX else x


@operator()
def imag(x: Tensor, /) -> Tensor:
    """The imaginary part of a complex tensor, as a view."""
    return view(x if isinstance(x, Tensor) else wrap(value_of(x)), conversion.imag)


@operator(method=True)
def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate, as a read-only copy."""
    value = value_of(x)
    return read_only(conversion.conj(value) if value.dtype in dtypes.COMPLEX else copy(value))


@operator(method=True)
def angle(x: Tensor, /) -> Tensor:
    """The argument of each element, in [-pi, pi]. Negative real numbers have pi."""
    value = inexact_operand(x)
    if value.dtype not in dtypes.COMPLEX:
        return wrap(ew.atan2(0, ew.select(ew.eq(value, 0), 1, ew.sign(value))))
    re, im = conversion.real(value), conversion.imag(value)
    origin = ew.eq(value, 0)  # has the angle of its signed zeros, and a derivative of 0
    re, im = ew.select(origin, ew.copysign(1, re), re), ew.select(origin, ew.copysign(0, im), im)
    return wrap(ew.atan2(im, re))


@operator()
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + imag * 1j`, from float32 or float64 parts."""
    return wrap(conversion.complex_(*promoted(real, imag)))


@operator()
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(angle * 1j)`, from float32 or float64 tensors."""
    length, turn = promoted(abs, angle)
    return wrap(conversion.complex_(ew.mul(length, ew.cos(turn)), ew.mul(length, ew.sin(turn))))


@operator()
def view_as_real(x: Tensor, /) -> Tensor:
    """The real and imaginary parts along a new last axis, as a read-only copy."""
    value = value_of(x)
    column = reshaped(value, (*value.shape, 1))
    return read_only(
        concat(conversion.real(column), conversion.imag(column), axis=len(value.shape))
    )


@operator()
def view_as_complex(x: Tensor, /) -> Tensor:
    """Complex numbers from pairs along the last axis, as a read-only copy."""
    value = value_of(x)
    if not (value.shape and agree(value.shape[-1], 2)):
        raise ValueError("the last axis must have size 2")
    shape = value.shape[:-1]
    pair = (reshaped(narrow(value, len(shape), i, 1), shape) for i in range(2))
    return read_only(conversion.complex_(*pair))
