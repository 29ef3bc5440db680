"""Functions that PyTorch's own code would fix the sizes of, spelled in others that keep them.

Each returns NotImplemented for a call that needs no help.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import opt_einsum
import torch
from torch.nn.functional import linear

from oarlock.torch.arguments import leaves
from oarlock.torch.symbols import THEIR_SYMBOLS, hint, ours
from oarlock.torch.tensors import Traced

SPELLINGS: dict[Any, Callable[..., Any]] = {}


def _spells(*functions: Any) -> Callable[[Any], Any]:
    return lambda spelling: SPELLINGS.update(dict.fromkeys(functions, spelling))


def _varies(x: Any) -> bool:
    """Whether it is a real tensor with a size that changes."""
    is_real = isinstance(x, Traced) and x.is_floating_point()
    return is_real and not all(isinstance(ours(n), int) for n in x.shape)


@_spells(torch.abs, torch.Tensor.abs, torch.Tensor.__abs__)
def _abs(input: Any, **options: Any) -> Any:
    """For its second derivative. Adding 0 clears the sign of a zero."""
    if options or not (_varies(input) and input.requires_grad):
        return NotImplemented
    return input * input.sign() + 0.0


@_spells(torch.nn.functional.batch_norm)
def _batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """For its second derivative."""
    parts = [y for y in (running_mean, running_var, weight, bias) if y is not None]
    if not (_varies(x) and torch.is_grad_enabled() and x.dim() > 1 and x.itemsize >= 4):
        return NotImplemented
    count = x.numel() // x.shape[1] if x.shape[1] else 0
    is_usual = all(y.dtype == x.dtype and y.shape == x.shape[1:2] for y in parts) and count > 1
    if not is_usual or (running_mean is None) != (running_var is None):
        return NotImplemented
    if not training and running_mean is None:
        return NotImplemented
    axes, shape = [0, *range(2, x.dim())], [-1, *[1] * (x.dim() - 2)]
    mean = x.mean(axes) if training else running_mean
    centred = x - mean.view(shape)
    variance = (centred * centred).mean(axes) if training else running_var
    if training and running_mean is not None:
        running_mean.data.lerp_(mean.detach(), momentum)
        running_var.data.lerp_(variance.detach() * (count / (count - 1)), momentum)
    scale = torch.rsqrt(variance + eps)
    y = centred * (scale if weight is None else scale * weight).view(shape)
    return y if bias is None else y + bias.view(shape)


@_spells(torch.linalg.norm)
def _norm(
    input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    axes = input.dim() if dim is None else 1 if isinstance(dim, int) else len(dim)
    if not _varies(input) or isinstance(ord, str) or (ord is not None and axes != 1):
        return NotImplemented
    if dim is not None and axes not in (1, 2):
        return NotImplemented
    return torch.linalg.vector_norm(input, 2 if ord is None else ord, dim, keepdim, **options)


@_spells(torch.einsum)
def _einsum(*args: Any) -> Any:
    """PyTorch would fix every size to choose an order for three operands or more."""
    operands = args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    if not isinstance(args[0], str) or len(operands) < 3:
        return NotImplemented
    shapes = [tuple(hint(ours(n)) for n in x.shape) for x in operands]
    try:
        pairs = opt_einsum.contract_path(args[0], *shapes, shapes=True)[0]
    except ValueError:
        pairs = []  # PyTorch will say what is wrong
    path = [i for pair in pairs for i in pair]
    is_pairwise = len(path) == 2 * len(operands) - 2 == 2 * len(pairs)
    return torch._VF.einsum(args[0], operands, path=path if is_pairwise else None)


@_spells(torch.tensor, torch.as_tensor, torch.asarray)
def _tensor(data: Any = None, dtype: Any = None, **options: Any) -> Any:
    """As in `torch.tensor([n, 3])`."""
    numbers = list(leaves(data)) if isinstance(data, (tuple, list, *THEIR_SYMBOLS)) else []
    is_traced = any(isinstance(x, (Traced, *THEIR_SYMBOLS)) for x in numbers)
    if not is_traced:
        return NotImplemented

    device = options.get("device") or "cpu"

    def stacked(part: Any) -> Any:
        if isinstance(part, tuple | list):
            return torch.stack([stacked(item) for item in part])
        if isinstance(part, torch.Tensor):
            return part.detach().reshape(()).to(device, dtype)
        return torch.full((), part, dtype=dtype, device=device)

    examples = (x if isinstance(x, Traced) else torch.tensor(hint(ours(x))) for x in numbers)
    dtype = dtype or reduce(torch.promote_types, (x.dtype for x in examples))
    return stacked(data).requires_grad_(bool(options.get("requires_grad")))


@_spells(torch.Tensor.new_tensor)
def _new_tensor(x: Any, data: Any = None, dtype: Any = None, **options: Any) -> Any:
    return SPELLINGS[torch.tensor](data, dtype or x.dtype, **{"device": x.device} | options)


def _triangle(keep: Any, row: Any, col: Any, offset: Any = 0, **options: Any) -> Any:
    if all(isinstance(n, int) for n in (row, col)) or min(row, col) < 0:
        return NotImplemented
    kept = keep(torch.ones(row, col, dtype=torch.bool, device=options.get("device")), offset)
    return kept.nonzero().t().contiguous().to(options.get("dtype") or torch.int64)


_spells(torch.triu_indices)(partial(_triangle, torch.triu))
_spells(torch.tril_indices)(partial(_triangle, torch.tril))


@_spells(torch.gru_cell)
def _gru_cell(x: Any, h: Any, w_x: Any, w_h: Any, b_x: Any = None, b_h: Any = None) -> Any:
    if not _varies(x) or x.shape[0] != h.shape[0]:
        return NotImplemented
    (x_r, x_z, x_n), (h_r, h_z, h_n) = (
        linear(x, w_x, b_x).chunk(3, 1),
        linear(h, w_h, b_h).chunk(3, 1),
    )
    new = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
    return (h - new) * torch.sigmoid(x_z + h_z) + new


@_spells(torch.nn.functional.interpolate)
def _interpolate(x: Any, size: Any = None, scale_factor: Any = None, **options: Any) -> Any:
    """The overloads that it calls would fix every size, that of the batch too."""
    mode, corners = options.get("mode", "nearest"), options.get("align_corners")
    rank, given = x.dim() - 2, size if scale_factor is None else scale_factor
    given = list(given) if isinstance(given, tuple | list) else [given] * rank
    is_usual = not (options.get("recompute_scale_factor") or options.get("antialias"))
    is_usual = is_usual and (size is None) != (scale_factor is None) and len(given) == rank
    op = getattr(torch.ops.aten, f"upsample_{mode}{rank}d", None)
    if not (_varies(x) and is_usual and op) or (mode == "nearest" and corners is not None):
        return NotImplemented
    scales: list[Any] = [None] * rank if scale_factor is None else list(map(float, given))
    if scale_factor is not None:
        given = [
            n * int(k) if k.is_integer() else torch.sym_int(n * k)
            for n, k in zip(x.shape[2:], scales)
        ]
    return op.default(x, given, *([] if mode == "nearest" else [bool(corners)]), *scales)
