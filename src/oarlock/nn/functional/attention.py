"""Averages of values, weighted by how well their keys match each query."""

import math

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, broadcasts_to, replaced
from oarlock.ir.symbolic import Size, size_max
from oarlock.nn.functional.dropouts import check_probability, dropped
from oarlock.nn.functional.formulas import floating
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.matmul import matrix_product
from oarlock.ops.reductions.reduce import reduced
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number, positions
from oarlock.primitives.movement import broadcasted, reshaped, swapped
from oarlock.tensor import Tensor


def _masked(scores: Value, mask: Value) -> Value:
    if not broadcasts_to(mask.shape, scores.shape):
        raise ValueError(f"a mask of shape {mask.shape} for scores of shape {scores.shape}")
    if mask.dtype == dtypes.bool_:
        return ew.select(mask, scores, -math.inf)
    if mask.dtype not in dtypes.FLOATING:
        raise TypeError(f"a mask is bool or floating, not {mask.dtype}")
    return ew.add(scores, converted(mask, scores.dtype))


def _affinities(
    q: Value,
    k: Value,
    mask: Tensor | None,
    p: float,
    is_causal: bool,
    scale: float | None,
    *,
    blind_total: float = 1,
) -> tuple[Value, Value]:
    """The weight of each key for each query, as numerators and their denominators.

    A query that sees no key has numerators of 0, over `blind_total`.
    """
    factor = ew.div(1, ew.sqrt(number(q.shape[-1], q.dtype))) if scale is None else scale
    scores = matrix_product(ew.mul(q, factor), swapped(k))
    if mask is not None:
        scores = _masked(scores, value_of(mask))
    if is_causal:
        scores = _masked(scores, ew.le(positions(k.shape[-2], 1, 2), positions(q.shape[-2], 0, 2)))
    largest = reduced(detached(scores), "max", -1, True)
    unseeing = ew.eq(largest, -math.inf)
    weights = ew.exp(ew.sub(scores, ew.select(unseeing, 0, largest)))
    totals = ew.select(unseeing, blind_total, reduced(weights, "add", -1, True))
    return dropped(weights, p) if check_probability(p) else weights, totals


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, dropout_p: float) -> Tensor:
    """The `softmax` of the masked scores, which is NaN for a query that sees no key."""

    def formula(q: Value, k: Value) -> Value:
        return ew.div(*_affinities(q, k, mask, dropout_p, False, None, blind_total=0))

    return floating(formula, query, key)


def _shared_by(x: Value, heads: Size) -> Value:
    """`x` with each head repeated, to make `heads` of them."""
    axis = len(x.shape) - 3
    groups = x.shape[axis]
    each = heads // size_max(groups, 1)
    if not agree(groups * each, heads):
        raise ValueError(f"{heads} heads of queries cannot share {groups} of keys or values")
    column = reshaped(x, replaced(x.shape, axis, groups, 1))
    repeated = broadcasted(column, replaced(x.shape, axis, groups, each))
    return reshaped(repeated, replaced(x.shape, axis, heads))


@operator("nn.functional.scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + attn_mask) @ value`; `scale` defaults to `width ** -0.5`.

    A bool mask is True where a query may see a key, and `is_causal` hides the keys after each
    query's position. A query that sees no key gives 0. With `enable_gqa`, groups of heads (axis -3)
    share a head of keys and values.
    """

    def formula(q: Value, k: Value, v: Value) -> Value:
        if min(len(x.shape) for x in (q, k, v)) < (rank := 3 if enable_gqa else 2):
            raise ValueError(f"queries, keys and values must have {rank} or more dimensions")
        if enable_gqa:
            k, v = _shared_by(k, q.shape[-3]), _shared_by(v, q.shape[-3])
        weights, totals = _affinities(q, k, attn_mask, dropout_p, is_causal, scale)
        # Dividing last touches fewer numbers, in the backward pass too.
        return ew.div(matrix_product(weights, v), totals)

    return floating(formula, query, key, value)
