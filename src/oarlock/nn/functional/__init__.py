"""Activations, layers and losses as functions. Half types are computed in float32."""

from oarlock.nn.functional.activations import gelu, relu, silu, softplus
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.normalization import layer_norm
from oarlock.nn.functional.projections import embedding, linear
from oarlock.nn.functional.regression import mse_loss
from oarlock.ops.scatter import one_hot
from oarlock.ops.transcendental import sigmoid, tanh

__all__ = [
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "mse_loss",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]
