"""The fused attention of PyTorch's CPU back end, on [batch, head, position, feature]."""

import math
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.shapes import same
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import cast, have_one_dtype, where, widened
from oarlock.torch.operators.table import FLOATING, lowering


def _for_each_query_head(x: Tensor, query: Tensor) -> Tensor:
    heads, shared = query.shape[1], x.shape[1]
    x = widened(x)
    return x if same(heads, shared) else ol.repeat(x, heads // shared, axis=1)


def _summed_like(g: Tensor, x: Tensor) -> Tensor:
    """The transpose of `_for_each_query_head`."""
    heads, shared = g.shape[1], x.shape[1]
    return g if same(heads, shared) else ol.sum(g.unflatten(1, (shared, heads // shared)), 2)


def _scaled(x: Tensor, scale: float | None) -> Tensor:
    return x * (ol.rsqrt(cast(x.shape[-1], x.dtype)) if scale is None else scale)


def _scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None) -> Tensor:
    scores = ol.matmul(q, k.mT)
    if is_causal:
        is_seen = ol.arange(k.shape[2]) <= ol.arange(q.shape[2]).unsqueeze(1)
        scores = where(is_seen, scores, -math.inf)
    return scores if mask is None else scores + cast(mask, scores.dtype)


@lowering("_scaled_dot_product_flash_attention_for_cpu", FLOATING)
def attention(
    out: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """The result and the `logsumexp` of the scores. Both are 0 for a query that sees no key."""
    if dropout_p or not have_one_dtype(query, key, value):
        return NotImplemented
    if attn_mask is not None and attn_mask.dtype not in dtypes.FLOATING:
        return NotImplemented
    k, v = _for_each_query_head(key, query), _for_each_query_head(value, query)
    scores = _scores(_scaled(widened(query), scale), k, is_causal, attn_mask)
    largest = ol.amax(scores, -1, True)
    is_blind = largest == -math.inf
    shift = where(is_blind, 0, largest)
    weights = ol.exp(scores - shift)
    total = where(is_blind, 1, ol.sum(weights, -1, True))
    return (weights @ v) / total, (shift + ol.log(total)).squeeze(-1)


@lowering("_scaled_dot_product_flash_attention_for_cpu_backward", FLOATING)
def attention_backward(
    out: Any,
    g: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    g, q = widened(g), _scaled(widened(query), scale)
    k, v = _for_each_query_head(key, query), _for_each_query_head(value, query)
    weights = ol.exp(_scores(q, k, is_causal, attn_mask) - logsumexp.unsqueeze(-1))
    of_scores = weights * (g @ v.mT - ol.sum(g * widened(result), -1, True))
    return (
        _scaled(of_scores @ k, scale),
        _summed_like(of_scores.mT @ q, key),
        _summed_like(weights.mT @ g, value),
    )
