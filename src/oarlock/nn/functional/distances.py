"""Lengths of vectors, and the distances and angles between them."""

import math

from oarlock.autodiff.gradients import detached
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import broadcast_shapes
from oarlock.nn.functional.formulas import floating
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.norms import p_norm
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.reductions.scaling import largest
from oarlock.ops.shape.manipulation import Axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import broadcasted
from oarlock.primitives.squares import known_within
from oarlock.tensor import Tensor


def _unit(x: Value, p: float, dim: Axes, eps: float) -> Value:
    length, floor = p_norm(x, p, dim, True), eps
    if p > 0 and not known_within(detached(length), 0, math.inf):
        # Finite elements can have a norm that is not.
        scale = ew.rescaling(ew.maximum(largest(x, dim), 1))
        x, floor = ew.mul(x, scale), ew.mul(scale, eps)
        length = p_norm(x, p, dim, True)
    return ew.div(x, ew.select(ew.lt(length, floor), floor, length))


def distance(x: Value, y: Value, p: float, eps: float, keepdim: bool = False) -> Value:
    return p_norm(ew.add(ew.sub(x, y), eps), p, -1, keepdim)


@operator("nn.functional.normalize")
def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """The vectors along an axis, divided by their norms or by `eps`, whichever is larger."""
    return floating(lambda x: _unit(x, p, dim, eps), input)


@operator("nn.functional.cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosines of the angles between vectors along an axis. No norm counts as below `eps`."""

    def formula(*pair: Value) -> Value:
        shape = broadcast_shapes(*[x.shape for x in pair])
        return reduced(
            ew.mul(*[_unit(broadcasted(x, shape), 2, dim, eps) for x in pair]), "add", dim
        )

    return floating(formula, x1, x2)


@operator("nn.functional.pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of `x1 - x2 + eps` along the last axis."""
    return floating(lambda x, y: distance(x, y, p, eps, keepdim), x1, x2)
