"""ATen's operators in terms of ours, one family a file. Each has PyTorch's meaning.

`LOWERINGS[op](out, *args, **kwargs)` takes a functional overload's arguments, with our tensors,
sizes and dtypes, after the meta kernel has accepted them. `out` is the result's dtype by that
kernel, or a tuple of them. `DECOMPOSITIONS[op](*args, **kwargs)` is a function of PyTorch's tensors
that calls simpler ATen operators. Either returns `NotImplemented` for a case that it cannot do
exactly, and neither fixes a symbolic size.
"""

from oarlock.torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    comparison,
    convolutions,
    creation,
    decompositions,
    foreach,
    fourier,
    indexing,
    joining,
    losses,
    matmul,
    normalization,
    pooling,
    reductions,
    resampling,
    sorting,
)
from oarlock.torch.operators.table import DECOMPOSITIONS, LOWERINGS

__all__ = ["DECOMPOSITIONS", "LOWERINGS"]
