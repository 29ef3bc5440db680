"""Oarlock: a tensor framework in which an operator is written once."""

from oarlock.tensor import Tensor
from oarlock.version import __version__

__all__ = ["Tensor", "__version__"]
