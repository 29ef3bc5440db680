"""Modules: the parts that models are made of."""

from oarlock.nn import functional, init, utils
from oarlock.nn.activations import GELU, Dropout, ReLU, Sigmoid, SiLU, Softplus, Tanh
from oarlock.nn.containers import ModuleList, Sequential
from oarlock.nn.layers import Embedding, LayerNorm, Linear
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter

__all__ = [
    "GELU",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "Tanh",
    "functional",
    "init",
    "utils",
]
