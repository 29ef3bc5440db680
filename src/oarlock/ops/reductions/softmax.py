"""Sums of exponentials, taken relative to the largest so that nothing overflows.

No result depends on that shift, so it is a constant for derivatives of every order.
"""

import math

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import normalize_axis
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.shape.manipulation import Axes, torch_axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted, real
from oarlock.primitives.movement import reshaped
from oarlock.primitives.softmax import softmax as probabilities
from oarlock.tensor import Tensor, wrap

__all__ = ["log_softmax", "logsumexp", "softmax"]


def _scores(x: Tensor, dim: int, dtype: DType | None) -> tuple[Value, int, DType]:
    """`x` with at least one axis and in its working dtype, the axis, and the result's dtype."""
    value = value_of(x)
    dtype = value.dtype if dtype is None else dtypes.as_dtype(dtype)
    if dtype not in dtypes.FLOATING or value.dtype in dtypes.COMPLEX:
        raise TypeError(
            f"cannot make {dtype} probabilities of {value.dtype} scores; the scores must be real, "
            "and they or dtype= floating"
        )
    value = converted(converted(value, dtype), dtypes.working(dtype))
    return reshaped(value, value.shape or (1,)), normalize_axis(dim, len(value.shape) or 1), dtype


@operator(method=True)
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along an axis. Where all are -inf, the result is NaN.

    >>> ol.softmax(ol.tensor([0.0, -ol.inf, 0.0]), 0).tolist()
    [0.5, 0.0, 0.5]
    """
    scores, axis, dtype = _scores(input, dim, dtype)
    return wrap(converted(reshaped(probabilities(scores, axis=axis), input.shape), dtype))


@operator(method=True)
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to 0.

    >>> ol.log_softmax(ol.tensor([0.0, 1000.0]), 0).tolist()
    [-1000.0, 0.0]
    """
    scores, axis, dtype = _scores(input, dim, dtype)
    shifted = ew.sub(scores, reduced(detached(scores), "max", axis, True))
    total = reduced(ew.exp(shifted), "add", axis, True)
    return wrap(converted(reshaped(ew.sub(shifted, ew.log(total)), input.shape), dtype))


@operator(method=True)
def logsumexp(input: Tensor, dim: Axes | None = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`. Where all are -inf, so is the result, and its derivatives are 0.

    >>> ol.logsumexp(ol.tensor([[1000.0, -ol.inf], [-ol.inf, -ol.inf]]), 1).tolist()
    [1000.0, -inf]
    """
    value = value_of(input)
    dtype = dtypes.to_inexact(value.dtype)
    value = converted(value, dtypes.working(dtype))
    scores, dim = detached(value), torch_axes(dim, len(value.shape))
    largest = reduced(real(scores) if dtype in dtypes.COMPLEX else scores, "max", dim, True)
    shift = converted(ew.select(ew.lt(ew.abs_(largest), math.inf), largest, 0), value.dtype)
    total = reduced(ew.exp(ew.sub(value, shift)), "add", dim, keepdim)
    empty = ew.eq(total, 0)
    out = ew.add(ew.log(ew.select(empty, 1, total)), reshaped(shift, total.shape))
    return wrap(converted(ew.select(empty, -math.inf, out), dtype))
