"""Elementwise primitives that change the dtype. Each is linear over the reals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.primitive import Linearity, ZeroSign
from oarlock.primitives.elementwise import Elementwise, neg
from oarlock.primitives.movement import broadcasted, dense, sum_to

_PARTS = frozenset({dtypes.float32, dtypes.float64})


class Convert(Elementwise):
    """A cast. It never drops an imaginary part: `converted` takes the real part first."""

    def result_dtype(self, *operands: Value, **params: Any) -> DType:
        return params["dtype"]  # type: ignore[no-any-return]

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        return convert(tangents[0], **params)

    def transpose(self, i: int, g: Value, out: Value, *operands: Value, **params: Any) -> Value:
        return converted(g, operands[0].dtype)


class Part(Elementwise):
    """The real or the imaginary part, as a view."""

    is_view = True

    def result_dtype(self, *operands: Value, **params: Any) -> DType:
        return dtypes.to_real(super().result_dtype(*operands))

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        return self(tangents[0])

    def transpose(self, i: int, g: Value, out: Value, *operands: Value, **params: Any) -> Value:
        return complex_(g, 0) if self is real else complex_(0, neg(g))

    def restore(self, x: Value, new: Value) -> Value:
        return complex_(new, imag(x)) if self is real else complex_(real(x), new)


class Complex(Elementwise):
    def result_dtype(self, *operands: Value, **params: Any) -> DType:
        return dtypes.to_complex(super().result_dtype(*operands))

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        return broadcasted(complex_(*map(dense, tangents, operands)), out.shape)

    def transpose(self, i: int, g: Value, out: Value, *operands: Value, **params: Any) -> Value:
        return sum_to(neg(imag(g)) if i else real(g), operands[i].shape)


def _complex(x: Any, y: Any) -> Any:
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), dtypes.to_complex(x.dtype))
    out.real, out.imag = x, y
    return out


convert = Convert(
    "convert", lambda x, dtype: x.astype(dtype, order="C"), None, zero_sign=ZeroSign.PASSES
)
real = Part("real", np.real, None, accepts=dtypes.COMPLEX, linearity=Linearity.ADDITIVE)
imag = Part("imag", np.imag, None, accepts=dtypes.COMPLEX, linearity=Linearity.ADDITIVE)
complex_ = Complex("complex", _complex, None, None, accepts=_PARTS, linearity=Linearity.ADDITIVE)
conj: Elementwise = Elementwise(
    "conj", np.conj, lambda g: conj(g), accepts=dtypes.COMPLEX, linearity=Linearity.ADDITIVE
)


def converted(x: Value, dtype: DType) -> Value:
    """`x` in another dtype, or `x` itself if it has that dtype."""
    if x.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX and dtype != dtypes.bool_:
        x = real(x)
        return convert(x, dtype=dtype)  # also a copy, where the part is a view
    return x if x.dtype == dtype else convert(x, dtype=dtype)


def conjugated(x: Value) -> Value:
    return conj(x) if x.dtype in dtypes.COMPLEX else x
