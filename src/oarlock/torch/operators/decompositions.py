"""Operators that are spelled in other ATen operators, most of them by PyTorch itself.

Of PyTorch's decompositions, those are taken that match the CPU kernel, keep sizes symbolic and end
in operators that we lower.
"""

from functools import partial
from string import ascii_letters
from typing import Any

import torch
from torch._decomp import decomposition_table

from oarlock.torch.operators.table import DECOMPOSITIONS, Rule, aten, decomposition, overloads

_PYTORCHS = """
    _unsafe_masked_index _unsafe_masked_index_put_accumulate
    _euclidean_dist _prelu_kernel _prelu_kernel_backward
    binary_cross_entropy_with_logits glu_backward huber_loss_backward leaky_relu_backward
    log_sigmoid_backward mish_backward mse_loss mse_loss_backward
    native_dropout_backward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward hardswish_backward hardtanh_backward elu_backward
"""
DECOMPOSITIONS.update({op: decomposition_table[op] for op in overloads(_PYTORCHS)})

_VIEWS = """
    alias diagonal expand permute select.int slice.Tensor split.Tensor split_with_sizes squeeze
    squeeze.dim squeeze.dims t transpose.int unbind.int unfold unsqueeze narrow
"""


def _copy_of(view: Rule, *args: Any, **kwargs: Any) -> Any:
    found = view(*args, **kwargs)
    copy = partial(torch.clone, memory_format=torch.contiguous_format)
    return copy(found) if isinstance(found, torch.Tensor) else list(map(copy, found))


for _name, _view in zip(_VIEWS.split(), overloads(_VIEWS)):
    _packet, _dot, _overload = _name.partition(".")
    decomposition(f"{_packet}_copy{_dot}{_overload}")(partial(_copy_of, _view))
decomposition("view_copy")(partial(_copy_of, aten.reshape.default))


@decomposition("dist")
def dist(x: torch.Tensor, y: torch.Tensor, p: Any = 2) -> Any:
    return torch.linalg.vector_norm(x - y, p)


@decomposition("huber_loss")
def huber_loss(x: torch.Tensor, y: torch.Tensor, reduction: int = 1, delta: float = 1.0) -> Any:
    if not delta > 0:
        return NotImplemented
    gap = (x - y).abs()
    losses = torch.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))
    return losses.mean() if reduction == 1 else losses.sum() if reduction else losses


@decomposition("_trilinear")
def trilinear(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, *axes: Any) -> Any:
    """`axes` are those that each factor lacks, and then those that are summed."""
    *lacking, summed = axes[:4]
    rank = a.dim() + len(lacking[0])

    def others(dims: Any) -> list[int]:
        return sorted(set(range(rank)) - {dim % rank for dim in dims})

    *terms, result = ("".join(ascii_letters[i] for i in others(x)) for x in (*lacking, summed))
    if not set(result) <= set("".join(terms)):
        return NotImplemented
    return torch._VF.einsum(f"{','.join(terms)}->{result}", (a, b, c))
