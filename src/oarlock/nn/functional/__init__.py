"""Activations, layers and losses as functions. Half types are computed in float32."""

from oarlock.nn.functional.activations import (
    celu,
    elu,
    gelu,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    rrelu,
    selu,
    silu,
    softplus,
    softshrink,
    softsign,
    tanhshrink,
    threshold,
)
from oarlock.nn.functional.attention import scaled_dot_product_attention
from oarlock.nn.functional.classification import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    kl_div,
    multilabel_soft_margin_loss,
    nll_loss,
)
from oarlock.nn.functional.dropouts import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d
from oarlock.nn.functional.gates import glu, gumbel_softmax, softmin
from oarlock.nn.functional.normalization import layer_norm
from oarlock.nn.functional.projections import bilinear, embedding, linear
from oarlock.nn.functional.regression import mse_loss
from oarlock.ops.scatter import one_hot
from oarlock.ops.softmax import log_softmax, softmax
from oarlock.ops.transcendental import sigmoid, tanh

__all__ = [
    "alpha_dropout",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "kl_div",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "mish",
    "mse_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "one_hot",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
]
