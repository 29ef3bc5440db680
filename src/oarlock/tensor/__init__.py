"""`Tensor`: a name for a value that can change, with its views and writes."""

import oarlock.backends.eager  # noqa: F401  (installs what runs primitives)
from oarlock.tensor.tensor import Tensor, wrap

__all__ = ["Tensor", "wrap"]
