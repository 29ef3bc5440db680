"""Attention with several heads, and learned projections into and out of them."""

import math
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, shapes_agree
from oarlock.nn import functional, init
from oarlock.nn.functional.attention import attention_weights
from oarlock.nn.layers import Linear
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import empty
from oarlock.ops.shape.joining import concat
from oarlock.tensor import Tensor


def _additive(mask: Tensor, name: str, dtype: DType, *shapes: Shape) -> Tensor:
    """A mask of one of the shapes as a term of the scores. True hides a key."""
    if not any(shapes_agree(mask.shape, shape) for shape in shapes):
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"MultiheadAttention: {name} has shape {mask.shape}, not {expected}")
    if mask.dtype not in (dtypes.bool_, *dtypes.FLOATING):
        raise TypeError(f"MultiheadAttention: {name} is bool or floating, not {mask.dtype}")
    if mask.dtype == dtypes.bool_:
        mask = mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    return mask


class MultiheadAttention(Module):
    """Attention over sequences [length, batch, width], or `batch_first`, or with no batch."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: cannot split {embed_dim} into {num_heads} heads")
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def learned(wanted: bool, *shape: int) -> Any:
            return Parameter(empty(shape, dtype=dtype, device=device)) if wanted else None

        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = learned(packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = learned(not packed, embed_dim, embed_dim)
        self.k_proj_weight = learned(not packed, embed_dim, self.kdim)
        self.v_proj_weight = learned(not packed, embed_dim, self.vdim)
        self.in_proj_bias = learned(bias, 3 * embed_dim)
        self.bias_k, self.bias_v = (learned(add_bias_kv, 1, 1, embed_dim) for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        fills: dict[int, Any] = {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}
        for x in (*self.parameters(recurse=False), self.out_proj.bias):
            if x is not None:
                fills[x.ndim](x)

    def _projected(self, *inputs: Tensor) -> list[Tensor]:
        """The queries, keys and values, each [batch, length, width]."""
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        outputs = map(functional.linear, inputs, weights, biases)
        if inputs[0].ndim == 2:
            return [x[None] for x in outputs]
        return [x if self.batch_first else x.transpose(0, 1) for x in outputs]

    def _mask(
        self, q: Tensor, k: Tensor, padding: Tensor | None, mask: Tensor | None, batched: bool
    ) -> Tensor | None:
        """Both masks as one term of the scores [batch, heads, queries, keys]."""
        batch, queries, keys, heads = q.shape[0], q.shape[1], k.shape[1], self.num_heads
        if mask is not None:
            shapes = (queries, keys), (batch * heads, queries, keys)
            mask = _additive(mask, "attn_mask", q.dtype, *shapes)
            mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
        if padding is None:
            return mask
        shape = (batch, keys) if batched else (keys,)
        hidden = _additive(padding, "key_padding_mask", q.dtype, shape).reshape(batch, 1, 1, keys)
        return hidden if mask is None else mask + hidden

    def _extra_keys(self, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The pairs of a key and a value that every query sees, besides those it is given."""
        pairs = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        if self.add_zero_attn:
            pairs.append((like.new_zeros(1, 1, self.embed_dim),) * 2)
        return pairs

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights if they are needed. In the masks, True hides a key.

        `is_causal` with no `attn_mask` hides the keys after each query's position.
        """
        shapes = query.shape, key.shape, value.shape
        if set(map(len, shapes)) not in ({2}, {3}):
            raise ValueError(f"MultiheadAttention: {shapes} must all have 2 axes, or all 3")
        q, k, v = self._projected(query, key, value)
        if not shapes_agree((q.shape[0], *k.shape), (k.shape[0], *v.shape)):
            raise ValueError(f"MultiheadAttention: the batches or lengths of {shapes} differ")
        if is_causal and attn_mask is None:
            attn_mask = q.new_ones((q.shape[1], k.shape[1]), dtype=dtypes.bool_).triu(1)
        mask = self._mask(q, k, key_padding_mask, attn_mask, query.ndim == 3)
        for pair in self._extra_keys(k):
            k, v = (concat([x, y.expand(x.shape[0], 1, -1)], axis=1) for x, y in zip((k, v), pair))
            mask = None if mask is None else functional.pad(mask, (0, 1))

        q, k, v = (
            x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v)
        )
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = attention_weights(q, k, mask, p)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            heads = functional.scaled_dot_product_attention(q, k, v, mask, p)
        order = (0, 2, 1, 3) if self.batch_first or query.ndim == 2 else (2, 0, 1, 3)
        output = self.out_proj(heads.permute(order).flatten(2))
        if query.ndim == 2:
            return output[0], None if weights is None else weights[0]
        return output, weights
