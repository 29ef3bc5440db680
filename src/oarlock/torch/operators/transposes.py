"""The `*_backward` operator of a linear one is its transpose, which our own rules already give."""

from collections.abc import Callable, Sequence

import oarlock as ol
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import widened


def transposed(linear: Callable[[Tensor], Tensor], shape: Sequence[Size], g: Tensor) -> Tensor:
    """The transpose of a function of tensors of `shape`, at `g`. Its forward pass is dead code."""
    g = widened(g)
    _, pull_back = ol.func.vjp(linear, ol.zeros(shape, dtype=g.dtype))
    return pull_back(g, create_graph=False)[0]  # type: ignore[no-any-return]
