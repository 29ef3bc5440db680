"""The fused layers of `incubate`, as the plain layers that they stand for."""

from typing import Any

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.rules.nn_arguments import in_incubate, plus, widened
from oarlock.verify.rules.nn_dropouts import comparison, dropout
from oarlock.verify.rules.nn_normalization import layer_norm


def _activated(xp: Any, x: Any, name: str | None) -> Any:
    if name in (None, "none"):
        return x
    if name in ("swiglu", "geglu"):
        require(x.shape[-1] % 2 == 0, "the last axis has two halves")
        gate, value = x.tensor_split(2, -1)
        return _activated(xp, gate, "silu" if name == "swiglu" else "gelu") * value
    require(name in ("relu", "gelu", "silu"), f"{name!r} is not an activation")
    return getattr(xp.nn.functional, str(name))(x)


def _refuse_quantizing(quant_scale: float) -> None:
    if quant_scale > 0:
        raise Unsupported("quantized results are not covered")


@rule(in_incubate("fused_matmul_bias"))
def fused_matmul_bias(
    xp: Any, x: Any, y: Any, bias: Any = None, transpose_x: bool = False, transpose_y: bool = False
) -> Any:
    return plus((x.mT if transpose_x else x) @ (y.mT if transpose_y else y), bias)


@rule(in_incubate("fused_linear"))
def fused_linear(
    xp: Any, x: Any, weight: Any, bias: Any = None, transpose_weight: bool = False
) -> Any:
    return fused_matmul_bias(xp, x, weight, bias, False, transpose_weight)


@rule(in_incubate("fused_linear_activation"))
def fused_linear_activation(
    xp: Any,
    x: Any,
    y: Any,
    bias: Any,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str | None = None,
) -> Any:
    product = fused_matmul_bias(xp, x, y, bias, trans_x, trans_y)
    if activation == "gelu":  # as cuBLASLt has it
        return xp.nn.functional.gelu(product, approximate="tanh")
    return _activated(xp, product, activation)


@rule(in_incubate("fused_bias_act"), grad=False)
def fused_bias_act(
    xp: Any,
    x: Any,
    bias: Any = None,
    dequant_scales: Any = None,
    shift: Any = None,
    smooth: Any = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    _refuse_quantizing(quant_scale)
    if dequant_scales is not None:
        raise Unsupported("quantized inputs are not covered")
    wide, bias, shift, smooth = widened(xp, x, bias, shift, smooth)
    y = _activated(xp, plus(wide, bias), act_method)
    return (y if shift is None else (y + shift) * smooth).to(x.dtype)


def _defined(xp: Any, out: Any, a: Any) -> Any:
    """The result, and the sum with the residual if there is one. The rest are workspaces."""
    only_adds = a.norm_weight is None and a.norm_bias is None
    return list(out[: 1 if a.residual is None or only_adds else 2])


def _summed(xp: Any, x: Any, bias: Any, residual: Any, alpha: float) -> Any:
    wide, bias, residual = widened(xp, x, bias, residual)
    return wide if residual is None else plus(wide + alpha * residual.reshape(x.shape), bias)


@rule(in_incubate("fused_layer_norm"), grad=False, canonical=_defined)
def fused_layer_norm(
    xp: Any,
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    """With neither a weight nor a bias of the norm, it only adds."""
    _refuse_quantizing(quant_scale)
    y = total = _summed(xp, x, bias, residual, residual_alpha)
    if norm_weight is not None or norm_bias is not None:
        y = layer_norm(xp, total, x.shape[begin_norm_axis:], norm_weight, norm_bias, epsilon)
    return [y.to(x.dtype), total.to(x.dtype)]


@rule(in_incubate("fused_rms_norm"), grad=lambda a: a.residual is None, canonical=_defined)
def fused_rms_norm(
    xp: Any,
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    _refuse_quantizing(quant_scale)
    total = _summed(xp, x, bias, residual, 1)
    rows, weight, shift = widened(xp, total.flatten(begin_norm_axis), norm_weight, norm_bias)
    y = plus(xp.nn.functional.rms_norm(rows, rows.shape[-1:], weight, epsilon), shift)
    return [y.reshape(x.shape).to(x.dtype), total.to(x.dtype)]


def _normed(xp: Any, x: Any, scale: Any, bias: Any, epsilon: float) -> Any:
    return layer_norm(xp, x, x.shape[-1:], scale, bias, epsilon)


@rule(
    in_incubate("fused_bias_dropout_residual_layer_norm"),
    compare=lambda a: comparison(a.training, a.dropout_rate),
)
def fused_bias_dropout_residual_layer_norm(
    xp: Any,
    x: Any,
    residual: Any,
    bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Any:
    kept = dropout(xp, plus(x, bias), dropout_rate, training=training, mode=mode)
    return _normed(xp, residual + kept, ln_scale, ln_bias, ln_epsilon)


@rule(
    in_incubate("fused_feedforward"),
    compare=lambda a: comparison(a.training, a.dropout1_rate, a.dropout2_rate),
)
def fused_feedforward(
    xp: Any,
    x: Any,
    linear1_weight: Any,
    linear2_weight: Any,
    linear1_bias: Any = None,
    linear2_bias: Any = None,
    ln1_scale: Any = None,
    ln1_bias: Any = None,
    ln2_scale: Any = None,
    ln2_bias: Any = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
) -> Any:
    y = _normed(xp, x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = _activated(xp, plus(y @ linear1_weight, linear1_bias), activation)
    y = dropout(xp, y, dropout1_rate, training=training, mode=mode)
    y = plus(y @ linear2_weight, linear2_bias)
    y = dropout(xp, y, dropout2_rate, training=training, mode=mode)
    y = x + y if add_residual else y
    return y if pre_layer_norm else _normed(xp, y, ln2_scale, ln2_bias, ln2_epsilon)


@rule(
    in_incubate("fused_multi_head_attention"),
    constant=("attn_mask", "cache_kv"),
    compare=lambda a: comparison(a.training, a.dropout_rate, a.attn_dropout_rate),
)
def fused_multi_head_attention(
    xp: Any,
    x: Any,
    qkv_weight: Any,
    linear_weight: Any,
    pre_layer_norm: bool = False,
    pre_ln_scale: Any = None,
    pre_ln_bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Any = None,
    linear_bias: Any = None,
    cache_kv: Any = None,
    attn_mask: Any = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
) -> Any:
    require(x.ndim == 3, "x is [batch, position, feature]")
    heads = num_heads if transpose_qkv_wb else qkv_weight.shape[1]
    y = _normed(xp, x, pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    y = y @ (qkv_weight if transpose_qkv_wb else qkv_weight.flatten(0, 2).T)
    y = y if qkv_bias is None else y + qkv_bias.flatten()
    qkv = y.unflatten(2, (3, heads, y.shape[2] // (3 * heads))).permute(2, 0, 3, 1, 4)
    kv = qkv[1:] if cache_kv is None else xp.cat([cache_kv, qkv[1:]], 3)
    weights = xp.softmax(plus(qkv[0] @ kv[0].mT / qkv.shape[4] ** 0.5, attn_mask), -1)
    y = dropout(xp, weights, attn_dropout_rate, training=training, mode=mode) @ kv[1]
    y = plus(y.transpose(1, 2).flatten(2) @ linear_weight, linear_bias)
    y = dropout(xp, y, dropout_rate, training=training, mode=mode)
    y = x + y if add_residual else y
    y = y if pre_layer_norm else _normed(xp, y, ln_scale, ln_bias, ln_epsilon)
    return y if cache_kv is None else [y, kv]
