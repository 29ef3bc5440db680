"""Sorts the edges by the index that they are summed by, so that many threads need no copies.

Threads that add into one table each need a copy of it, and with dozens of threads the copies cost
more than the sums. If the graph treats all edges alike, their order is free. So its inputs are read
in the index's order, and its outputs are put back. Then a block of edges shares only its last row
of the table with later blocks, and adds that row's terms to a spare row of its own:

    i = 0 0 1 | 1 1 1 | 1 2 3                     slots = 0 0 4 | 5 5 5 | 1 2 6
    v0: [4, c] = index_put(x0, x1, i)     ->      v0: [7, c] = index_put(-0, x1, exclusive(slots))
                                                  v1 = index_put(x0 + v0[:4], v0[4:], [1, 1, 3])
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from oarlock.backends.cpu import host
from oarlock.compiler.passes.rebuilding import Rebuilder
from oarlock.compiler.passes.unrolling.rules import SUMMED
from oarlock.ir.graph import Graph, Node, ancestors
from oarlock.ir.shapes import estimate, numel, replaced, same
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Size, SymInt, exact_quotient
from oarlock.ir.verifier import graph_pass
from oarlock.kernels.cpu.machine import GRAIN
from oarlock.primitives import elementwise as ew
from oarlock.primitives import movement
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.matmul import matmul
from oarlock.primitives.reductions import SHORT_SUM, reduce
from oarlock.primitives.searching import argsort

_COPIES_SHARE = 4  # sorting pays once the threads' copies have this fraction of the terms' size
_FEWEST_THREADS = 8
_LEAST_ROW_BYTES = 1024  # that an edge adds to the tables; one thread sorts while the others wait
_BLOCKS_PER_THREAD = 2

_ON_ANY_AXIS = (
    movement.permute,
    movement.broadcast,
    movement.copy,
    movement.compact,
    matmul,
    reduce,
)
_ALONG_ONE_AXIS = (movement.slice_, movement.concat, movement.pad, movement.flip)


@graph_pass
def sum_by_segments(graph: Graph) -> Graph:
    nodes = graph.nodes()
    if (
        any(x.device != "cpu" for x in nodes)
        or (threads := host.machine().threads) < _FEWEST_THREADS
    ):
        return graph
    widths: Counter[tuple[Node, Size]] = Counter()
    for x in filter(_is_row_sum, nodes):
        widths[x.operands[2], x.shape[0]] += estimate(numel(x.shape[1:])) * x.dtype.itemsize
    for (index, rows), width in widths.most_common():
        (edges,), copies = index.shape, estimate(rows) * threads
        is_dear = width >= _LEAST_ROW_BYTES and _COPIES_SHARE * copies >= estimate(edges) > 0
        if is_dear and _is_symmetric(graph, edges):
            grains = estimate(edges) // (_BLOCKS_PER_THREAD * threads * GRAIN)
            block = GRAIN * min(max(grains, 2), SHORT_SUM // GRAIN)
            return _Sorter(graph, index, rows, block).run()
    return graph


def _is_row_sum(node: Node) -> bool:
    if node.primitive is not index_put or node.dtype not in SUMMED:
        return False
    _, _, index, *others = node.operands
    is_by_rows = node.params["axis"] == 0 and not others and len(index.shape) == 1
    return bool(is_by_rows and node.params["accumulate"])


def _axes(x: Node, edges: Size) -> list[int]:
    own = symbols_in(edges)
    return [axis for axis, size in enumerate(x.shape) if not own.isdisjoint(symbols_in(size))]


def _is_symmetric(graph: Graph, edges: Size) -> bool:
    """Whether to reorder the inputs' edges only reorders those of every other value.

    A value has them on one axis at most, and as its most significant part: `[3 * n]` is `[n, 3]`.
    """
    ends = [*graph.inputs, *graph.outputs]
    if not all(same(x.shape[axis], edges) for x in ends for axis in _axes(x, edges)):
        return False
    nodes, hints = [*graph.inputs, *graph.nodes()], (set[Any](), set[Any]())
    for x in nodes:
        own = _axes(x, edges)
        for axis, size in enumerate(x.shape):
            hints[axis in own].update([size.hint] if isinstance(size, SymInt) else ())
    # A guard may hold that another size counts the edges too.
    if not hints[True] or None in hints[False] | hints[True] or hints[False] & hints[True]:
        return False
    return all(_keeps_edges(x, edges) for x in nodes)


def _keeps_edges(node: Node, edges: Size) -> bool:
    own, *others = (_axes(x, edges) for x in (node, *node.operands))
    if len(own) > 1 or any(exact_quotient(node.shape[axis], edges) is None for axis in own):
        return False
    primitive, params = node.primitive, node.params
    if primitive is None or not (own or any(others) or node.results):
        return True
    if primitive is movement.reshape:
        before = [numel(x.shape[:i]) for x in (node, *node.operands) for i in _axes(x, edges)]
        return len(before) == 2 and same(*before)
    if primitive in _ALONG_ONE_AXIS:
        return all(params["axis"] not in axes for axes in (own, *others))
    if primitive in (gather, index_put):
        indices = others[1 + (primitive is index_put) :]
        is_looked_up = any(0 <= axis - params["axis"] < len(indices) for axis in others[0])
        return not is_looked_up and (
            primitive is gather or params["accumulate"] or not any(indices)
        )
    if node.results:
        return not any(others) and symbols_in(edges).isdisjoint(symbols_in(node.results))
    return primitive in _ON_ANY_AXIS or isinstance(primitive, ew.Elementwise)


def _value_of(size: Size) -> Node:
    """As an array of one element, which native code makes by itself."""
    return movement.slice_(iota(size=size + 1), axis=0, start=size, size=1, step=1)  # type: ignore[no-any-return]


class _Sorter(Rebuilder):
    def __init__(self, graph: Graph, index: Node, rows: Size, block: int) -> None:
        super().__init__(graph)
        self._index, self._rows, self._block = index, rows, block
        (self._edges,) = index.shape

    def begin(self) -> None:
        given, edges, block = dict(self.values), self._edges, self._block
        self.visit_all(ancestors([self._index], given.__contains__), self.keep)
        index = gather(iota(size=self._rows), self.values[self._index], axis=0)  # checked, wrapped
        self._order = argsort(index)
        index = movement.compact(gather(index, self._order, axis=0))
        self._blocks = (edges + block - 1) // block
        ends = ew.add(ew.mul(iota(size=self._blocks), block), block - 1)
        self._lasts = gather(index, ew.minimum(ends, ew.sub(_value_of(edges), 1)), axis=0)
        own = ew.floor_divide(iota(size=edges), block)
        spare = ew.add(own, _value_of(self._rows))
        slots = ew.select(ew.eq(index, gather(self._lasts, own, axis=0)), spare, index)
        self._slots = movement.exclusive(slots, block=block)
        self.values = {
            old: gather(x, self._order, axis=axes[0]) if (axes := _axes(x, edges)) else x
            for old, x in given.items()
        }

    def visit(self, node: Node) -> None:
        rows = self._rows
        if not (
            _is_row_sum(node) and node.operands[2] is self._index and same(node.shape[0], rows)
        ):
            self.keep(node)
            return
        base, terms, _ = map(self.whole, node.operands)
        blank = movement.full(replaced(node.shape, 0, rows + self._blocks), -0.0, node.dtype)
        sums = index_put(blank, terms, self._slots, axis=0, accumulate=True)
        own = movement.slice_(sums, axis=0, start=0, size=rows, step=1)
        spare = movement.slice_(sums, axis=0, start=rows, size=self._blocks, step=1)
        self.values[node] = index_put(
            ew.add(base, own), spare, self._lasts, axis=0, accumulate=True
        )

    def results(self, nodes: Sequence[Node]) -> list[Node]:
        return list(map(self._unsorted, map(self.whole, nodes)))

    def _unsorted(self, x: Node) -> Node:
        if not (axes := _axes(x, self._edges)):
            return x
        blank, order = movement.full(x.shape, 0, x.dtype), movement.exclusive(self._order, block=1)
        return index_put(blank, x, order, axis=axes[0], accumulate=False)  # type: ignore[no-any-return]
