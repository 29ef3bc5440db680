"""Rules for moves. Derivatives undo moves, so many of them cancel.

v0 = concat(x0, x1, axis=0)
v1 = slice(v0, where x1 lies)    ->    v0 = exp(x1)
v2 = exp(v1)
"""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate, pairwise

from oarlock.compiler.passes.simplify.rewriting import Rewriter, Rules
from oarlock.compiler.passes.simplify.zeros import uniform
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.shapes import replaced, same, same_shape
from oarlock.ir.symbolic import Size, never_negative
from oarlock.primitives.creation import iota
from oarlock.primitives.elementwise import add
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import (
    broadcast,
    broadcasted,
    concat,
    copy,
    flip,
    full,
    narrow,
    pad,
    permute,
    reshape,
    slice_,
)
from oarlock.primitives.searching import argsort, nonzero


def _no_copy(node: Node, _: Rewriter) -> Value:
    """copy(x) -> x, since a graph's values are never written"""
    return node.operands[0]


def _uniform(node: Node, _: Rewriter) -> Value:
    """move(all c) -> all c"""
    return uniform(node.operands[0])


def _same_shape(node: Node, _: Rewriter) -> Value:
    """move(x) -> x, for a reshape, broadcast or slice that keeps the shape"""
    (x,) = node.operands
    return x if same_shape(x.shape, node.shape) and node.params.get("step", 1) == 1 else None


def _only_the_last(node: Node, _: Rewriter) -> Value:
    """reshape(reshape(x, a), b) -> reshape(x, b), and so for broadcast"""
    (x,) = node.operands
    if x.primitive is node.primitive:
        return node.primitive(x.operands[0], **node.params)  # type: ignore[misc]
    return None


def _permutes(node: Node, _: Rewriter) -> Value:
    """permute(permute(x, p), q) -> permute(x, p[q]), and permute(x, (0, 1, ...)) -> x"""
    (x,), axes = node.operands, node.params["axes"]
    if x.primitive is permute:
        return permute(x.operands[0], axes=tuple(x.params["axes"][axis] for axis in axes))
    return x if list(axes) == sorted(axes) else None


def _slice_of_slice(node: Node, _: Rewriter) -> Value:
    """x[a::s][b::t] -> x[a + s * b :: s * t]"""
    (x,), outer = node.operands, node.params
    if x.primitive is not slice_ or x.params["axis"] != outer["axis"]:
        return None
    start, step = x.params["start"], x.params["step"]
    both = {"start": start + step * outer["start"], "step": step * outer["step"]}
    return slice_(x.operands[0], **outer | both)


def parts_of(node: Node) -> Iterator[tuple[Node, Size, Size]]:
    """Each operand of a concat, with where it starts and stops."""
    ends = accumulate((part.shape[node.params["axis"]] for part in node.operands), initial=0)
    return ((part, *span) for part, span in zip(node.operands, pairwise(ends)))


def _spans(node: Node, _: Rewriter) -> tuple[list[tuple[Node, Size, Size]], list[int]]:
    """`parts_of` a concat, and where each part stops if all of those are fixed."""
    spans = list(parts_of(node))
    stops = [stop for _, _, stop in spans if isinstance(stop, int)]
    return spans, stops if len(stops) == len(spans) else []


def _slice_of_concat(node: Node, rewriter: Rewriter) -> Value:
    """concat(a, b, c)[from within b to within c] -> concat(b[start:], c[:stop])"""
    (x,), axis, start = node.operands, node.params["axis"], node.params["start"]
    if x.primitive is not concat or x.params["axis"] != axis or node.params["step"] != 1:
        return None
    stop, kept = start + node.params["size"], []
    spans, stops = rewriter.fact(_spans, x)
    if stops and isinstance(start, int) and isinstance(stop, int):
        spans = spans[bisect(stops, start) : bisect(stops, stop) + 1]
    for part, first, last in spans:
        if not (never_negative(start - last) or never_negative(first - stop)):
            low, high = _ordered(first, start), _ordered(last, stop)
            if low is None or high is None or not never_negative(high[0] - low[1]):
                return None
            kept.append(narrow(part, axis, low[1] - first, high[0] - low[1]))
    return concat(*kept, axis=axis) if kept else None


def _ordered(a: Size, b: Size) -> tuple[Size, Size] | None:
    return (a, b) if never_negative(b - a) else (b, a) if never_negative(a - b) else None


def _pad_as_concat(node: Node, _: Rewriter) -> Value:
    """pad(x) -> concat(zeros, x, zeros)"""
    (x,), axis, start = node.operands, node.params["axis"], node.params["start"]
    if node.params["step"] != 1 and not same(x.shape[axis], 1):
        return None
    gaps = start, node.shape[axis] - start - x.shape[axis]
    before, after = (full(replaced(x.shape, axis, gap), 0, x.dtype) for gap in gaps)
    return concat(before, x, after, axis=axis)


def _fewer_parts(node: Node, rewriter: Rewriter) -> Value:
    """concat(concat(a, b), empty, c) -> concat(a, b, c), with any neighbours `_joined`"""
    axis, parts, pending = node.params["axis"], list[Node](), list(reversed(node.operands))
    # Only the last of a chain of concats is flattened, or each would copy all the earlier parts.
    reader = rewriter.only_reader() if rewriter.current.primitive is concat else None
    is_last = not (reader and reader.primitive is concat and reader.params["axis"] == axis)
    while pending:
        part = pending.pop()
        is_nested = part.primitive is concat and part.params["axis"] == axis
        if is_last and is_nested and rewriter.is_read_once(part):
            pending += reversed(part.operands)
        elif parts and (both := _joined(parts[-1], part, axis)) is not None:
            parts[-1] = both
        elif not same(part.shape[axis], 0):
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    return concat(*parts, axis=axis) if parts and tuple(parts) != node.operands else None


def _joined(a: Node, b: Node, axis: int) -> Value:
    """concat(all c, all c) -> all c, and concat(x[a:b], x[b:c]) -> x[a:c]"""
    size = a.shape[axis] + b.shape[axis]
    if a.primitive is b.primitive is broadcast and a.operands == b.operands:
        return (
            None
            if uniform(a) is None
            else broadcast(uniform(a), shape=replaced(a.shape, axis, size))
        )
    if a.primitive is b.primitive is slice_ and a.operands == b.operands:
        plain = all(x.params["axis"] == axis and x.params["step"] == 1 for x in (a, b))
        if plain and same(a.params["start"] + a.shape[axis], b.params["start"]):
            return narrow(a.operands[0], axis, a.params["start"], size)
    return None


def _gather_of_put(node: Node, _: Rewriter) -> Value:
    """index_put(x, values, i)[i] -> values, or x[i] + values, where i cannot repeat"""
    (x, *indices), axis = node.operands, node.params["axis"]
    if x.primitive is not index_put or list(x.operands[2:]) != indices or x.params["axis"] != axis:
        return None
    index, size = indices[0], x.shape[axis]
    if len(indices) > 1 or len(index.shape) > 1 or index.primitive not in (iota, nonzero, argsort):
        return None
    # Indices that could be out of range must still be checked.
    if not same((index.operands or [index])[0].shape[0], size):
        return None
    values = broadcasted(x.operands[1], node.shape)
    return (
        add(gather(x.operands[0], index, axis=axis), values) if x.params["accumulate"] else values
    )


RULES: Rules = {
    copy: [_no_copy],
    reshape: [_same_shape, _uniform, _only_the_last],
    broadcast: [_same_shape, _only_the_last],
    permute: [_uniform, _permutes],
    flip: [_uniform],
    slice_: [_same_shape, _uniform, _slice_of_slice, _slice_of_concat],
    pad: [_pad_as_concat],
    concat: [_fewer_parts],
    gather: [_gather_of_put],
}
