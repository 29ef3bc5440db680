"""Finds which modes of a spectrum may be non-zero, and which are read.

Both are *blocks*: for each axis a mask of positions, or None for all of them. A block may hold more
than it has to. Where a block is itself None, it is empty.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from oarlock.compiler.passes.simplify.movement import parts_of
from oarlock.compiler.passes.simplify.zeros import uniform
from oarlock.ir import dtypes
from oarlock.ir.graph import Node
from oarlock.ir.shapes import same, same_shape
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import conj, convert
from oarlock.primitives.fourier import fft, irfft, rfft
from oarlock.primitives.movement import broadcast, concat, permute, slice_

Block: TypeAlias = tuple[Any, ...]

TRANSFORMS = fft, rfft, irfft
_MOST_RUNS = 4  # along an axis; each is a slice to copy


def everything(node: Node) -> Block:
    return (None,) * len(node.shape)


def with_mask(block: Block, axis: int, mask: Any) -> Block:
    return (*block[:axis], None if mask is None or mask.all() else mask, *block[axis + 1 :])


def runs(mask: Any) -> list[list[int]]:
    """Where each stretch of a mask starts and stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def union(blocks: Iterable[Block | None]) -> Block | None:
    def either(masks: tuple[Any, ...]) -> Any:
        if any(mask is None for mask in masks):
            return None
        mask = reduce(np.logical_or, masks)
        return None if mask.all() or len(runs(mask)) > _MOST_RUNS else mask

    given = [block for block in blocks if block is not None]
    return tuple(map(either, zip(*given))) if given else None


def axes_of(transform: Node) -> tuple[int, ...]:
    params = transform.params
    return params["axes"] if transform.primitive is fft else (params["axis"],)


def span_of(node: Node) -> slice | None:
    """The positions that a slice takes, if they are fixed and adjacent."""
    start, size, axis = (node.params[name] for name in ("start", "size", "axis"))
    is_fixed = all(isinstance(x, int) for x in (start, size, node.operands[0].shape[axis]))
    return slice(start, start + size) if is_fixed and node.params["step"] == 1 else None


def _spans(node: Node) -> list[slice] | None:
    """Those of a concat's operands."""
    spans = [slice(start, stop) for _, start, stop in parts_of(node)]
    return spans if all(isinstance(span.stop, int) for span in spans) else None


def _within(block: Block | None, axis: int, span: slice) -> Block | None:
    if block is None or block[axis] is None:
        return block
    return with_mask(block, axis, block[axis][span]) if block[axis][span].any() else None


def _placed(block: Block | None, axis: int, span: slice, length: Any) -> Block | None:
    if block is None:
        return None
    mask = np.zeros(length, bool)
    mask[span] = True if block[axis] is None else block[axis]
    return with_mask(block, axis, mask)


def _all_along(block: Block | None, axes: Iterable[int]) -> Block | None:
    return block and tuple(None if axis in axes else mask for axis, mask in enumerate(block))


def support(node: Node, known: dict[Node, Block | None]) -> Block | None:
    """The block outside of which `node` is zero, given those of its operands."""
    primitive, operands = node.primitive, node.operands
    if uniform(node) == 0:
        return None
    blocks = [known[x] for x in operands]
    if primitive in TRANSFORMS:
        return _all_along(blocks[0], axes_of(node))
    if primitive is permute:
        return blocks[0] and tuple(blocks[0][axis] for axis in node.params["axes"])
    if primitive is slice_:
        axis, span = node.params["axis"], span_of(node)
        return _within(blocks[0], axis, span) if span else _all_along(blocks[0], [axis])
    if primitive is concat:
        axis, spans = node.params["axis"], _spans(node)
        if spans is None:
            return union(_all_along(block, [axis]) for block in blocks)
        return union(_placed(x, axis, span, node.shape[axis]) for x, span in zip(blocks, spans))
    if primitive is ew.mul:
        terms = [x for x in operands if uniform(x) is None or not np.isfinite(uniform(x))]
        terms = terms if len(terms) == 1 else []
    else:
        is_sum = primitive in (ew.add, ew.sub, ew.neg, ew.select, conj, convert)
        terms = list(operands[primitive is ew.select :] if is_sum else ())
    if terms and all(known[x] is None or same_shape(x.shape, node.shape) for x in terms):
        return union(known[x] for x in terms)
    return everything(node)


def can_shrink(node: Node) -> bool:
    """Whether a block of this spectrum can be made from blocks of its operands."""
    primitive = node.primitive
    if node.dtype not in dtypes.COMPLEX or any(same(size, 0) for size in node.shape):
        return False
    if primitive in (slice_, concat):  # a mask cannot be moved by a symbolic distance
        is_fixed = (span_of if primitive is slice_ else _spans)(node) is not None
        return is_fixed or not isinstance(node.shape[node.params["axis"]], int)
    return isinstance(primitive, ew.Elementwise) or primitive in (
        permute,
        broadcast,
        fft,
        rfft,
    )


def needs(node: Node, block: Block) -> list[Block | None]:
    """The operands' blocks that make a block of a node which `can_shrink`, and is no transform."""
    primitive, operands = node.primitive, node.operands
    if primitive is permute:
        axes = node.params["axes"]
        return [tuple(block[axes.index(axis)] for axis in range(len(axes)))]
    if primitive is slice_:
        axis, span = node.params["axis"], span_of(node)
        return [_placed(block, axis, span, operands[0].shape[axis]) if span else block]
    if primitive is concat:
        axis, spans = node.params["axis"], _spans(node)
        return [_within(block, axis, span) for span in spans] if spans else [block] * len(operands)
    return [
        tuple(None if same(n, 1) else mask for n, mask in zip(x.shape, block[-len(x.shape) :]))
        for x in operands
    ]
