"""Computes only the modes that count, and short or pruned transforms as matrix products.

    v0: [n, 33] = rfft(x0: [n, 64])
    v1: [n, 12] = slice(v0, 0, 12)       ->      v0: [n, 24] = matmul(x0, 12 cosines and 12 sines)
                                                 v1 = complex(v0[:, :12], v0[:, 12:])

Likewise a transform of a few modes among zeros reads only those. Such a transform is no longer a
pass of its own: it joins the region around it. Any other is left to the library, an axis at a time.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.passes.complex import modes
from oarlock.compiler.passes.complex.layouts import axis_orders
from oarlock.compiler.passes.complex.modes import TRANSFORMS, Block, everything, with_mask
from oarlock.compiler.passes.rebuilding import Rebuilder
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import numel, replaced, same
from oarlock.ir.verifier import graph_pass
from oarlock.primitives.conversion import complex_, imag, real
from oarlock.primitives.elementwise import add, neg, sub
from oarlock.primitives.fourier import fft, irfft, rfft
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import (
    broadcast,
    broadcasted,
    concat,
    narrow,
    permute,
    reshaped,
    slice_,
)

_LONGEST = 4096  # points; a longer sum in a register would round more than the library does
_LARGEST_MATRIX = 1 << 18  # entries
_WIDE = 32  # columns, which fill a register tile


class _Step(NamedTuple):
    """The transform along one axis. A product takes the `given` positions alone."""

    axis: int
    given: Any
    wanted: Any
    is_product: bool
    growth: float


@graph_pass
def prune_transforms(graph: Graph) -> Graph:
    if not any(node.primitive in TRANSFORMS for node in graph.nodes()):
        return graph
    return _Pruner(graph).run()


class _Pruner(Rebuilder):
    """Each node's new value is the block of it that is `_kept`, with no gaps."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        nodes = graph.nodes()
        self._supports: dict[Node, Block | None] = {}
        for node in nodes:
            self._supports[node] = modes.support(node, self._supports)
        self._orders = axis_orders(nodes)
        self._kept: dict[Node, Block] = {}
        self._needs: dict[Node, list[Block | None]] = {}
        read: dict[Node, list[Block | None]] = defaultdict(list)
        for node in (*graph.outputs, *graph.effects, *(node for _, node in graph.counts)):
            read[node].append(everything(node))
        for node in reversed(nodes):
            if (block := modes.union(read.pop(node, ()))) is not None:
                self._kept[node] = block if modes.can_shrink(node) else everything(node)
                self._needs[node] = self._needs_of(node)
                for x, need in zip(node.operands, self._needs[node]):
                    read[x].append(need)

    def _needs_of(self, node: Node) -> list[Block | None]:
        block = self._kept[node]
        if node.primitive in TRANSFORMS:
            for step in self._steps(node):
                block = with_mask(block, step.axis, step.given if step.is_product else None)
            return [block]
        if modes.can_shrink(node):
            return modes.needs(node, block)
        return list(map(everything, node.operands))

    def _steps(self, node: Node) -> list[_Step]:
        """Those that shrink the data most come first."""
        (x,), steps = node.operands, []
        support = self._supports[x] or everything(x)
        for axis in modes.axes_of(node):
            given, wanted, sizes = (
                support[axis],
                self._kept[node][axis],
                (x.shape[axis], node.shape[axis]),
            )
            if not (isinstance(sizes[0], int) and isinstance(sizes[1], int) and all(sizes)):
                steps.append(_Step(axis, None, wanted, False, 1))
                continue
            n, (rows, columns) = max(sizes), map(_count, (given, wanted), sizes)
            # A multiply-add in a register tile is about eight times as fast as the library's.
            most = min(8 * min(sizes) * (math.log2(n) + 2), _LARGEST_MATRIX)
            is_product = rows * columns <= most and rows <= _LONGEST
            steps.append(_Step(axis, given, wanted, is_product, columns / rows))
        return sorted(steps, key=lambda step: (step.growth, -step.axis))

    def visit(self, node: Node) -> None:
        if node not in self._kept:
            return
        primitive, block = node.primitive, self._kept[node]
        if primitive not in TRANSFORMS and not modes.can_shrink(node):
            self.keep(node)
            return
        assert primitive is not None
        needs = zip(node.operands, self._needs[node])
        operands = [self._block_of(x, need) for x, need in needs if need is not None]
        if primitive in TRANSFORMS:
            (value,) = operands
            for step in self._steps(node):
                if step.is_product:
                    order = self._orders[node]
                    value = _by_product(
                        node, step, permute(value, axes=order), order.index(step.axis)
                    )
                    value = permute(value, axes=tuple(map(order.index, range(len(order)))))
                else:
                    value = _by_library(node, step, value)
        elif primitive is broadcast:
            value = broadcasted(operands[0], list(map(_count, block, node.shape)))
        elif primitive is slice_ and modes.span_of(node):
            (value,) = operands
        else:
            value = primitive(*operands, **node.params)
        self.values[node] = value

    def _block_of(self, node: Node, block: Block) -> Value:
        value = self.values[node]
        for axis, (mask, kept) in enumerate(zip(block, self._kept[node])):
            value = _taken(value, axis, mask if mask is None or kept is None else mask[kept])
        return value


def _count(mask: Any, size: Any) -> Any:
    return size if mask is None else int(mask.sum())


def _taken(x: Value, axis: int, mask: Any) -> Value:
    if mask is None or mask.all():
        return x
    parts = [narrow(x, axis, start, stop - start) for start, stop in modes.runs(mask)]
    return concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def _by_library(node: Node, step: _Step, x: Value) -> Value:
    assert node.primitive is not None
    params = node.params | {"axes": (step.axis,)} if node.primitive is fft else node.params
    return _taken(node.primitive(x, **params), step.axis, step.wanted)


def _matrix(node: Node, step: _Step, dtype: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of the factors, with a row for each given position."""
    sizes: Any = node.operands[0].shape[step.axis], node.shape[step.axis]
    j, k = (
        np.arange(size) if mask is None else np.flatnonzero(mask)
        for size, mask in zip(sizes, (step.given, step.wanted))
    )
    n, is_inverse = max(sizes), node.primitive is irfft or node.params.get("inverse")
    turns = np.outer(j, k) % n
    factors = np.exp((2j if is_inverse else -2j) * np.pi / n * turns)
    factors = np.where(4 * turns % n, factors, factors.round())
    if node.primitive is irfft:
        factors *= np.where(2 * j % n, 2, 1)[:, None]
    return factors.real.astype(dtype), factors.imag.astype(dtype)


def _by_product(node: Node, step: _Step, x: Value, axis: int) -> Value:
    """Between two axes' products, the parts stay side by side along the inner one."""
    parts = [x] if node.primitive is rfft else [real(x), imag(x)]
    c, s = _matrix(node, step, parts[0].dtype)
    (given, wanted), makes_real = c.shape, node.primitive is irfft

    def product(matrix: Any, y: Value) -> Value:
        before, after = numel(y.shape[:axis]), numel(y.shape[axis + 1 :])
        if same(after, 1):
            z = matmul(reshaped(y, (before, len(matrix))), matrix)
        else:
            left = broadcast(matrix.T, shape=(before, *matrix.T.shape))
            z = matmul(left, reshaped(y, (before, len(matrix), after)))
        return reshaped(z, replaced(y.shape, axis, matrix.shape[1]))

    def halves(y: Value, along: int, size: Any) -> list[Value]:
        return [narrow(y, along, start, size) for start in (0, size)]

    if axis == len(x.shape) - 1 or node.primitive is not fft:
        stacked, columns = concat(*parts, axis=axis), [np.vstack([c, -s]), np.vstack([s, c])]
        columns = [matrix[: len(parts) * given] for matrix in columns]
        if makes_real:
            return product(columns[0], stacked)
        if wanted >= _WIDE:  # apart, since only one may be read
            return complex_(*(product(matrix, stacked) for matrix in columns))
        return complex_(*halves(product(np.hstack(columns), stacked), axis, wanted))
    (a, b), inner, width = parts, axis + 1, x.shape[axis + 1]
    if wanted > given:  # the signs are settled on the smaller side
        turned = concat(concat(a, b, axis=inner), concat(neg(b), a, axis=inner), axis=axis)
        return complex_(*halves(product(np.vstack([c, s]), turned), inner, width))
    both = halves(product(np.hstack([c, s]), concat(a, b, axis=inner)), axis, wanted)
    (ca, cb), (sa, sb) = (halves(y, inner, width) for y in both)
    return complex_(sub(ca, sb), add(sa, cb))
