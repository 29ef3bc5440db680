"""Operators that build a tensor from copies of others, and the inverses of views."""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import replaced, same, shapes_agree
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.primitives.movement import pad
from oarlock.tensor import Tensor, wrap
from oarlock.torch.operators.operands import cast, fits
from oarlock.torch.operators.table import ANY, lowering

_NO_END = 2**63 - 1  # how the dispatcher spells a slice's missing end


@lowering("cat", ANY)
def cat(out: DType, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    """An empty vector may stand among tensors of any rank, whatever `dim` is."""
    rank = max(x.ndim for x in tensors)
    strays = (x for x in tensors if x.ndim < rank or not -rank <= dim < rank)
    if not all(shapes_agree(x.shape, (0,)) for x in strays):
        return NotImplemented
    return ol.cat([cast(x, out) for x in tensors if x.ndim == rank], dim if rank > 1 else 0)


@lowering("stack", ANY)
def stack(out: DType, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ol.stack([cast(x, out) for x in tensors], dim)


@lowering("_unsafe_view", ANY)
def unsafe_view(out: DType, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return ol.reshape(x, shape)


@lowering("block_diag", ANY)
def block_diag(out: DType, tensors: Sequence[Tensor]) -> Tensor:
    return ol.block_diag(*(cast(x, out) for x in tensors))


@lowering("rot90", ANY)
def rot90(out: DType, x: Tensor, *turn: Any) -> Tensor:
    return ol.rot90(x, *turn)


@lowering("flip", ANY)
def flip(out: DType, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ol.flip(x, tuple(dims)) if x.ndim else x


@lowering("roll", ANY)
def roll(out: DType, x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    return ol.roll(x, tuple(shifts), tuple(dims)) if dims else ol.roll(x, shifts[0])


@lowering("repeat", ANY)
def repeat(out: DType, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    return ol.tile(x, tuple(repeats))


@lowering("constant_pad_nd", ANY)
def constant_pad(out: DType, x: Tensor, widths: Sequence[Size], value: Any = 0) -> Any:
    return ol.pad(x, widths, value=value) if fits(value, out) else NotImplemented


def _from_start(index: Size, size: Size) -> Size:
    return index + size if index < 0 else index


def _stop(end: Size | None) -> Size | None:
    return None if isinstance(end, int) and end == _NO_END else end


@lowering("slice_backward", ANY)
def slice_backward(
    out: DType, g: Tensor, sizes: Sequence[Size], dim: int, start: Size, end: Size, step: Size
) -> Tensor:
    """A pad, as our own derivative is, so that the simplifier joins those of one tensor."""
    axis = dim % len(sizes)
    size = sizes[axis]
    if same(g.shape[axis], size):
        return g
    first = size_min(size, size_max(_from_start(start, size), 0))
    return wrap(pad(g.value, axis=axis, start=first, size=size, step=int(step)))


@lowering("select_backward", ANY)
def select_backward(out: DType, g: Tensor, sizes: Sequence[Size], dim: int, index: Size) -> Tensor:
    axis = dim % len(sizes)
    row, size = ol.broadcast_to(g, replaced(sizes, axis)).unsqueeze(axis), sizes[axis]
    return wrap(pad(row.value, axis=axis, start=_from_start(index, size), size=size, step=1))


@lowering("slice_scatter", ANY)
def slice_scatter(
    out: DType,
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Tensor:
    return ol.slice_scatter(x, cast(source, out), dim, start, _stop(end), step)


@lowering("select_scatter", ANY)
def select_scatter(out: DType, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return ol.select_scatter(x, cast(source, out), dim, index)


@lowering("diagonal_scatter", ANY)
def diagonal_scatter(out: DType, x: Tensor, source: Tensor, *where: int) -> Tensor:
    return ol.diagonal_scatter(x, cast(source, out), *where)


@lowering("diagonal_backward", ANY)
def diagonal_backward(out: DType, g: Tensor, sizes: Sequence[Size], *where: int) -> Tensor:
    return ol.diagonal_scatter(ol.zeros(sizes, dtype=out), g, *where)


@lowering("diag_embed", ANY)
def diag_embed(out: DType, x: Tensor, *where: int) -> Tensor:
    return ol.diag_embed(x, *where)
