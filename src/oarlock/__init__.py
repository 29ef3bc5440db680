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
from oarlock.backends.eager import run as _run_eagerly
from oarlock.checkpoint import *
from oarlock.compiler.compiled import *
from oarlock.compiler.decompose import *
from oarlock.control.operators import *
from oarlock.exporting.tracing import *
from oarlock.extension.definition import *
from oarlock.ir.primitive import use_backend as _use_backend
from oarlock.ops.conversion import *
from oarlock.ops.dispatch.devices import *
from oarlock.ops.elementwise.arithmetic import *
from oarlock.ops.elementwise.comparison import *
from oarlock.ops.elementwise.complex import *
from oarlock.ops.elementwise.divisors import *
from oarlock.ops.elementwise.logic import *
from oarlock.ops.elementwise.rounding import *
from oarlock.ops.elementwise.selection import *
from oarlock.ops.elementwise.signs import *
from oarlock.ops.elementwise.special import *
from oarlock.ops.elementwise.transcendental import *
from oarlock.ops.indexing.counting import *
from oarlock.ops.indexing.diagonals import *
from oarlock.ops.indexing.extremes import *
from oarlock.ops.indexing.gather import *
from oarlock.ops.indexing.masks import *
from oarlock.ops.indexing.scatter import *
from oarlock.ops.indexing.searching import *
from oarlock.ops.indexing.sets import *
from oarlock.ops.indexing.sorting import *
from oarlock.ops.indexing.updates import *
from oarlock.ops.interop.constants import *
from oarlock.ops.interop.datatypes import *
from oarlock.ops.interop.printing import *
from oarlock.ops.linalg.einsum import *
from oarlock.ops.linalg.low_rank import *
from oarlock.ops.linalg.lu import *
from oarlock.ops.linalg.matmul import *
from oarlock.ops.linalg.matrices import *
from oarlock.ops.linalg.norms import *
from oarlock.ops.linalg.solving import *
from oarlock.ops.methods.attach import attach_methods as _attach_methods
from oarlock.ops.methods.attributes import *
from oarlock.ops.methods.gradients import *
from oarlock.ops.random.distributions import *
from oarlock.ops.random.generator import *
from oarlock.ops.random.rejection import *
from oarlock.ops.random.sampling import *
from oarlock.ops.reductions.covariance import *
from oarlock.ops.reductions.differences import *
from oarlock.ops.reductions.reduce import *
from oarlock.ops.reductions.scans import *
from oarlock.ops.reductions.softmax import *
from oarlock.ops.shape.creation import *
from oarlock.ops.shape.grids import *
from oarlock.ops.shape.joining import *
from oarlock.ops.shape.manipulation import *
from oarlock.ops.shape.padding import *
from oarlock.ops.shape.reordering import *
from oarlock.ops.shape.repeating import *
from oarlock.ops.shape.slicing import *
from oarlock.spectrograms import *
from oarlock.tensor import Tensor as Tensor
from oarlock.version import __version__ as __version__

_use_backend(_run_eagerly)

_NAMESPACES = ("amp", "autograd", "distributed", "fft", "func", "linalg", "nn", "optim")
_public = {
    name: member
    for name, member in globals().items()
    if not name.startswith("_") and (name in _NAMESPACES or not isinstance(member, _Module))
}
_attach_methods(_public)
__all__ = sorted([*_public, "__array_api_version__", "__array_namespace_info__", "__version__"])
