"""Losses that ask for a margin between what is alike (target 1) and what is not (target -1)."""

from oarlock.ir.dispatch import Value
from oarlock.nn.functional.distances import distance
from oarlock.nn.functional.formulas import floating, require_same_shape, total_loss
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.reductions.scaling import largest
from oarlock.primitives import elementwise as ew
from oarlock.tensor import Tensor


def _hinge(x: Value) -> Value:
    return ew.select(ew.lt(x, 0), 0, x)


@operator("nn.functional.soft_margin_loss")
def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`."""

    def formula(x: Value, y: Value) -> Value:
        require_same_shape(x, y)
        return total_loss(ew.logaddexp(ew.neg(ew.mul(x, y)), 0), reduction)

    return floating(formula, input, target)


@operator("nn.functional.hinge_embedding_loss")
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """`input` where the target is 1, and `max(margin - input, 0)` where it is -1."""

    def formula(x: Value, y: Value) -> Value:
        require_same_shape(x, y)
        apart = ew.select(ew.eq(y, 1), 0, _hinge(ew.sub(margin, x)))
        return total_loss(ew.add(ew.select(ew.eq(y, -1), 0, x), apart), reduction)

    return floating(formula, input, target)


@operator("nn.functional.margin_ranking_loss")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`max(margin - target * (input1 - input2), 0)`."""

    def formula(a: Value, b: Value, y: Value) -> Value:
        if not len(a.shape) == len(b.shape) == len(y.shape):
            raise ValueError("the inputs and the target must have equally many dimensions")
        return total_loss(_hinge(ew.sub(margin, ew.mul(y, ew.sub(a, b)))), reduction)

    return floating(formula, input1, input2, target)


def _direction(x: Value) -> Value:
    scale = ew.rescaling(ew.maximum(largest(x, -1), 1))
    x, floor = ew.mul(x, scale), ew.mul(ew.mul(scale, scale), 1e-12)
    return ew.div(x, ew.sqrt(ew.add(reduced(ew.mul(x, x), "add", -1, True), floor)))


@operator("nn.functional.cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cosine` where the target is 1, and `max(cosine - margin, 0)` where it is -1."""

    def formula(a: Value, b: Value, y: Value) -> Value:
        if not len(a.shape) == len(b.shape) == len(y.shape) + 1:
            raise ValueError("the inputs must have one more dimension than the target")
        cosine = reduced(ew.mul(_direction(a), _direction(b)), "add", -1)
        apart = ew.select(ew.eq(y, -1), _hinge(ew.sub(cosine, margin)), 0)
        return total_loss(ew.select(ew.eq(y, 1), ew.sub(1, cosine), apart), reduction)

    return floating(formula, input1, input2, target)


@operator("nn.functional.triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """How far `negative` is from being `margin` further from `anchor` than `positive` is.

    With `swap`, its distance from `positive` counts if that is smaller.
    """
    if not margin > 0:
        raise ValueError(f"the margin must be positive, not {margin}")

    def formula(a: Value, like: Value, unlike: Value) -> Value:
        if not len(a.shape) == len(like.shape) == len(unlike.shape):
            raise ValueError("the three tensors must have equally many dimensions")
        far = distance(a, unlike, p, eps)
        far = ew.minimum(far, distance(like, unlike, p, eps)) if swap else far
        return total_loss(_hinge(ew.sub(ew.add(distance(a, like, p, eps), margin), far)), reduction)

    return floating(formula, anchor, positive, negative)
