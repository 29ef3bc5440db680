"""Activations that mix the elements along one axis."""

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree, normalize_axis
from oarlock.nn.functional.formulas import floating
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.random.distributions import uniform_values
from oarlock.ops.reductions.softmax import softmax
from oarlock.ops.shape.manipulation import reshape
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.movement import narrow
from oarlock.tensor import Tensor, wrap


@operator("nn.functional.glu")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of an axis times the sigmoid of the second."""

    def formula(x: Value) -> Value:
        axis = normalize_axis(dim, len(x.shape))
        half = x.shape[axis] // 2
        if not agree(2 * half, x.shape[axis]):
            raise ValueError(f"axis {dim} has an odd size")
        return ew.mul(narrow(x, axis, 0, half), ew.sigmoid(narrow(x, axis, half, half)))

    return floating(formula, input)


@operator("nn.functional.softmin")
def softmin(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`softmax(-input)`."""
    if (scores := value_of(input)).dtype not in dtypes.SIGNED | dtypes.FLOATING:
        raise TypeError(f"not defined for {scores.dtype}")
    scores = scores if dtype is None else converted(scores, dtypes.as_dtype(dtype))
    return softmax(wrap(ew.neg(scores)), dim)


@operator("nn.functional.gumbel_softmax")
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A smooth draw from `softmax(logits)`. If `hard`, it is one-hot but keeps that slope."""
    if not value_of(logits).shape:
        return reshape(gumbel_softmax(reshape(logits, (1,)), tau, hard, dim=dim), ())
    axis = normalize_axis(dim, logits.ndim)

    def formula(x: Value) -> Value:
        waits = ew.neg(ew.log(uniform_values(x.shape, x.dtype, None, (1e-30, 1))))
        soft = softmax(wrap(ew.div(ew.sub(x, ew.log(waits)), tau)), axis)
        if not hard:
            return soft.value
        classes = positions(x.shape[axis], axis, len(x.shape))
        chosen = converted(ew.eq(classes, soft.argmax(axis, keepdims=True).value), x.dtype)
        return ew.add(chosen, ew.sub(soft.value, detached(soft.value)))

    return floating(formula, logits)
