"""Attention, and rotary embeddings of positions."""

import math
from typing import Any

import numpy as np

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.constraints import Draw, between, indices
from oarlock.verify.rules import differences
from oarlock.verify.rules.nn_arguments import in_incubate, in_nn
from oarlock.verify.rules.nn_dropouts import comparison


def attended(xp: Any, q: Any, k: Any, v: Any, mask: Any, p: float, causal: bool, scale: Any) -> Any:
    """Attention over [batch, head, position, feature], in which heads may share keys."""
    require(q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3], "each key has a value")
    require(q.shape[3] == k.shape[3], "queries and keys are equally wide")
    if mask is not None:  # PyTorch does not look at the mask of empty scores
        mask = mask.expand(*q.shape[:3], k.shape[2])
    if k.shape[1] not in (0, q.shape[1]):
        require(q.shape[1] % k.shape[1] == 0, "each key head serves equally many query heads")
        k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    attention = xp.nn.functional.scaled_dot_product_attention
    return attention(q, k, v, mask, p, causal, scale=scale)


def attention_mask(draw: Draw) -> Any:
    """Every query attends to something."""
    if draw.values.dtype.kind != "b":
        return draw.values
    return draw.values | (np.arange(draw.shape[-1]) == 0)


@rule(
    in_nn("scaled_dot_product_attention"),
    inputs={"attn_mask": attention_mask},
    constant=("attn_mask",),
    known=differences.MASKED,
    compare=lambda a: comparison(a.training, a.dropout_p),
)
def scaled_dot_product_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Any:
    require(enable_gqa or query.shape[-2] == key.shape[-2], "the heads differ")
    q, k, v = ((t if t.ndim == 4 else t[None]).transpose(1, 2) for t in (query, key, value))
    mask = None if is_causal else attn_mask  # as Paddle documents
    y = attended(xp, q, k, v, mask, dropout_p * training, is_causal, scale).transpose(1, 2)
    return y if query.ndim == 4 else y[0]


@rule(
    in_incubate("variable_length_memory_efficient_attention"),
    inputs={
        "seq_lens": between(1, lambda a: a.query.shape[2]),
        "kv_seq_lens": between(1, lambda a: a.key.shape[2]),
    },
    grad=False,
)
def variable_length_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    seq_lens: Any,
    kv_seq_lens: Any,
    mask: Any = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Any:
    rows, columns = xp.arange(query.shape[2])[:, None], xp.arange(key.shape[2])
    hidden = columns >= kv_seq_lens.reshape(query.shape[0], 1, 1, 1)
    hidden = hidden | (columns > rows + pre_cache_length) if causal else hidden
    bias = query.new_zeros(()) if mask is None else mask[..., : query.shape[2], : key.shape[2]]
    y = attended(xp, query, key, value, xp.where(hidden, -math.inf, bias), 0.0, False, scale)
    return xp.where(rows < seq_lens.reshape(query.shape[0], 1, 1, 1), y, 0)


@rule(
    in_incubate("blha_get_max_len"),
    grad=False,
    inputs=dict.fromkeys(("seq_lens_encoder", "seq_lens_decoder"), between(0, 99)),
)
def blha_get_max_len(xp: Any, seq_lens_encoder: Any, seq_lens_decoder: Any, batch_size: Any) -> Any:
    lengths = (t.flatten()[: batch_size.shape[0]] for t in (seq_lens_encoder, seq_lens_decoder))
    return [xp.nn.functional.pad(t, (0, 1)).max().reshape(1) for t in lengths]


@rule(
    in_incubate("fused_rotary_position_embedding"),
    inputs={
        "sin": between(-1, 1),
        "cos": between(-1, 1),
        "position_ids": indices(lambda a: a.sin.size // a.sin.shape[-1]),
    },
    constant=("sin", "cos"),
    canonical=lambda xp, out, a: [y for y, x in zip(out, (a.q, a.k, a.v)) if x is not None],
)
def fused_rotary_position_embedding(
    xp: Any,
    q: Any,
    k: Any = None,
    v: Any = None,
    sin: Any = None,
    cos: Any = None,
    position_ids: Any = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> Any:
    """What Paddle calls the NeoX style pairs neighbouring features; the other pairs the halves."""
    require(q.ndim == 4 and q.shape[3] % 2 == 0, "q is [batch, position, head, pairs of features]")
    length, width = q.shape[0 if time_major else 1], q.shape[3]
    wide = xp.promote_types(q.dtype, xp.float32)
    if sin is None or cos is None:
        require(position_ids is None and use_neox_rotary_style, "this form needs sin and cos")
        rates = rotary_emb_base ** (-(xp.arange(width) // 2 * 2).to(wide) / width)
        angles = xp.arange(length)[:, None] * rates
        sin, cos = angles.sin(), angles.cos()
    require(sin.shape == cos.shape and sin.shape[-1] == width, "sin and cos are like a head")
    tables = [t.flatten(0, -2).to(wide) for t in (sin, cos)]
    sin, cos = (t[None, :length] if position_ids is None else t[position_ids] for t in tables)
    sin, cos = ((t.transpose(0, 1) if time_major else t).unsqueeze(2) for t in (sin, cos))
    pairs, axis = ((width // 2, 2), -1) if use_neox_rotary_style else ((2, width // 2), -2)

    def rotated(x: Any) -> Any:
        first, second = x.unflatten(-1, pairs).unbind(axis)
        return (x * cos + xp.stack([-second, first], axis).flatten(-2) * sin).to(x.dtype)

    return [None if x is None else rotated(x) for x in (q, k, v)]


def _row_starts(draw: Draw) -> Any:
    rows, entries = draw.shape[-1] - 1, draw.a.sparse_csr_columns.shape[-1]
    return np.arange(rows + 1) * entries // max(rows, 1)


def _columns(draw: Draw) -> Any:
    """Consecutive, and so distinct within a row."""
    first = draw.rng.integers(0, draw.a.key.shape[2], (*draw.shape[:-1], 1))
    return (first + np.arange(draw.shape[-1])) % draw.a.key.shape[2]


@rule(
    in_nn("sparse_attention"),
    inputs={
        "sparse_csr_offset": _row_starts,
        "sparse_csr_columns": _columns,
        **dict.fromkeys(("key_padding_mask", "attn_mask"), lambda d: d.rng.random(d.shape) < 0.9),
    },
    constant=("key_padding_mask", "attn_mask"),
    known=differences.MASKED,
)
def sparse_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    sparse_csr_offset: Any,
    sparse_csr_columns: Any,
    key_padding_mask: Any = None,
    attn_mask: Any = None,
) -> Any:
    """A zero in either mask hides a key."""
    entries, starts = xp.arange(sparse_csr_columns.shape[-1]), sparse_csr_offset.unsqueeze(-1)
    in_row = (starts[:, :, :-1] <= entries) & (entries < starts[:, :, 1:])
    in_column = sparse_csr_columns.unsqueeze(-1) == xp.arange(key.shape[2])
    seen = in_row.float() @ in_column.float() > 0
    seen = seen if key_padding_mask is None else seen & (key_padding_mask[:, None, None] != 0)
    seen = seen if attn_mask is None else seen & (attn_mask != 0)
    return attended(xp, query, key, value, seen, 0.0, False, None)


def _hidden_rows(draw: Draw) -> Any:
    """Spans below and above the diagonal, which stays in sight so that each query has a key."""
    rows, (columns, count) = draw.a.query.shape[1], draw.shape[2:]
    diagonal = np.clip(np.arange(columns)[:, None] + (rows - columns) * draw.a.causal, -1, rows - 1)
    size = (*draw.shape[:3], 2)
    below = np.sort(draw.rng.integers(diagonal + 1, rows + 1, size))
    above = np.sort(draw.rng.integers(0, np.maximum(diagonal, 0) + 1, size))
    chosen = [0, 3] if count == 2 and not draw.a.causal else range(count)
    return np.concatenate([below, above], -1)[..., chosen]


@rule(
    in_nn("flashmask_attention"),
    inputs={"startend_row_indices": _hidden_rows},
    known=differences.MASKED,
    compare=lambda a: comparison(a.training, a.dropout),
)
def flashmask_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    startend_row_indices: Any = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: Any = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Any = None,
    rng_name: str = "",
    training: bool = True,
    softmax_scale: float | None = None,
    block_mask: Any = None,
) -> Any:
    """Each key has the spans of queries that do not see it. A causal mask ends in the corner."""
    if return_softmax_lse or return_seed_offset or block_mask is not None:
        raise Unsupported("the kernel's workspaces and masks of blocks are not covered")
    require(query.ndim == key.ndim == 4, "each is [batch, position, head, feature]")
    length, keys = query.shape[1], key.shape[1]
    rows, columns = xp.arange(length)[:, None], xp.arange(keys)
    hidden = (columns > rows + (keys - length)) & causal
    if window_size is not None:
        require(startend_row_indices is None, "give a window or spans, not both")
        before, after = (window_size,) * 2 if isinstance(window_size, int) else window_size
        hidden = hidden | (columns < rows - before) | (columns > rows + after)
    if (spans := startend_row_indices) is not None:
        require(spans.ndim == 4 and spans.shape[::2] == key.shape[:2], "each key has its spans")
        require(spans.shape[1] in (1, query.shape[2], key.shape[2]), "the heads differ")
        require(spans.shape[3] in ((1, 2) if causal else (2, 4)), "there is no such form")
        if spans.shape[1] > 1:
            spans = spans.repeat_interleave(query.shape[2] // spans.shape[1], 1)
        ends = list(spans.unsqueeze(2).unbind(-1))
        if len(ends) == (1 if causal else 2):  # the spans reach the last row, and the first
            ends = [ends[0], length] + ([] if causal else [0, ends[1]])
        for start, end in zip(ends[::2], ends[1::2]):
            hidden = hidden | ((rows >= start) & (rows < end))
    q, k, v = (t.transpose(1, 2) for t in (query, key, value))
    return attended(xp, q, k, v, ~hidden, dropout * training, False, softmax_scale).transpose(1, 2)
