"""Oarlock: a tensor framework in which an operator is written once."""

from types import ModuleType as _Module

from oarlock import amp as amp
from oarlock import autograd as autograd
from oarlock import distributed as distributed
from oarlock import fft as fft
from oarlock import func as func
from oarlock import linalg as linalg
from oarlock import nn as nn
from oarlock import optim as optim
from oarlock.amp.mode import *
from oarlock.autograd.grad_mode import *
from oarlock.checkpoint import *
from oarlock.compiler.compiled import *
from oarlock.compiler.decompose import *
from oarlock.extension.definition import *
from oarlock.ops.arithmetic import *
from oarlock.ops.attributes import *
from oarlock.ops.comparison import *
from oarlock.ops.constants import *
from oarlock.ops.conversion import *
from oarlock.ops.covariance import *
from oarlock.ops.creation import *
from oarlock.ops.datatypes import *
from oarlock.ops.devices import *
from oarlock.ops.diagonals import *
from oarlock.ops.elimination import *
from oarlock.ops.generator import *
from oarlock.ops.grids import *
from oarlock.ops.indexing import *
from oarlock.ops.joining import *
from oarlock.ops.logic import *
from oarlock.ops.manipulation import *
from oarlock.ops.matrices import *
from oarlock.ops.methods import attach_methods as _attach_methods
from oarlock.ops.norms import *
from oarlock.ops.parts import *
from oarlock.ops.printing import *
from oarlock.ops.products import *
from oarlock.ops.random import *
from oarlock.ops.reductions import *
from oarlock.ops.rejection import *
from oarlock.ops.repeating import *
from oarlock.ops.rounding import *
from oarlock.ops.sampling import *
from oarlock.ops.scans import *
from oarlock.ops.scatter import *
from oarlock.ops.searching import *
from oarlock.ops.sets import *
from oarlock.ops.sketching import *
from oarlock.ops.slicing import *
from oarlock.ops.softmax import *
from oarlock.ops.solving import *
from oarlock.ops.sorting import *
from oarlock.ops.special import *
from oarlock.ops.transcendental import *
from oarlock.spectrograms import *
from oarlock.tensor import Tensor as Tensor
from oarlock.version import __version__ as __version__

_NAMESPACES = ("amp", "autograd", "distributed", "fft", "func", "linalg", "nn", "optim")
_public = {
    name: member
    for name, member in globals().items()
    if not name.startswith("_") and (name in _NAMESPACES or not isinstance(member, _Module))
}
_attach_methods(_public)
__all__ = sorted([*_public, "__array_api_version__", "__array_namespace_info__", "__version__"])
