"""Unrolls small axes and sparse constants, so that what is left runs along rows and channels.

    v0: [n, 64, 3] = mul(x0: [n, 64, 1], x1: [n, 1, 3])        v0: [n, 1] = sub(x1[:, 0], x1[:, 2])
    v1: [n, 64, 1] = matmul(v0, [[1], [0], [-1]])        ->    v1: [n, 64] = mul(x0, v0)

A tensor becomes a grid of components (`grids.py`). Its transposes, splits and concatenations then
cost nothing, the zeros of a constant factor drop out, and each contraction is ordered anew. An
operator with no rule gets its operands whole again. The pass pays only for contractions with sparse
constants, as in tensor products, and leaves a graph with none as it is.
"""

from collections.abc import Iterable, Iterator

from oarlock.compiler.passes.rebuilding import Rebuilder
from oarlock.compiler.passes.simplify.zeros import signed_nodes
from oarlock.compiler.passes.unrolling.alignment import BATCHES, is_batch_of_gemms
from oarlock.compiler.passes.unrolling.grids import Grid, Irregular
from oarlock.compiler.passes.unrolling.rules import (
    RULES,
    Unrolled,
    elementwise,
    from_zero,
    is_sparse,
)
from oarlock.ir import dtypes
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import same
from oarlock.ir.verifier import graph_pass
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.indexing import gather
from oarlock.primitives.matmul import matmul
from oarlock.primitives.reductions import reduce

_MOST_ADDED = 200_000  # nodes; more would take minutes to compile


def matrices_in(nodes: Iterable[Node]) -> Iterator[Node]:
    """The operands of matrix products, beneath their views."""
    for x in (x for node in nodes if node.primitive is matmul for x in node.operands):
        while x.primitive is not None and x.primitive.is_view:
            x = x.operands[0]
        yield x


@graph_pass
def unroll(graph: Graph) -> Graph:
    nodes = graph.nodes()
    products = [node.operands for node in nodes if node.primitive is matmul]
    is_on_cpu = all(node.device == "cpu" for node in nodes)
    if not is_on_cpu or not any(is_sparse(x.data) for x in matrices_in(nodes)):
        return graph
    BATCHES.set([a.shape[0] for a, b in products if is_batch_of_gemms(a, b)])
    try:
        return _Unroller(graph).run()
    except _TooLarge:
        return graph


class _TooLarge(Exception):
    pass


class _Unroller(Rebuilder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._signed, self._most = signed_nodes(graph), len(graph.nodes()) + _MOST_ADDED
        self._counted = {node for _, node in graph.counts}
        self._unrolled: dict[Node, Unrolled] = {}
        self._staying: set[Node] = set()

    def visit(self, node: Node) -> None:
        if not self._by_rule(node):
            self.keep(node)
        if len(self.builder) > self._most:
            raise _TooLarge
        if node in self._counted:  # what relies on its size must come after it
            self.whole(node)

    def _by_rule(self, node: Node) -> bool:
        rule = elementwise if isinstance(node.primitive, Elementwise) else RULES.get(node.primitive)
        if self._stays(node):
            self._staying.add(node)
            return False
        if any(x.dtype in dtypes.COMPLEX for x in (node, *node.operands)):  # these move only whole
            return False
        if rule is None or any(same(n, 0) for x in (node, *node.operands) for n in x.shape):
            return False
        try:
            made = rule(node, *map(self._grid, node.operands))
        except Irregular:
            return False
        is_signed_sum = node.primitive in (matmul, reduce) and node in self._signed
        self._unrolled[node] = from_zero(made) if is_signed_sum else made
        return True

    def _stays(self, node: Node) -> bool:
        """Whether it is made of lookups in a constant table, whose order is then the best."""
        if node.primitive is gather:
            return node.params["axis"] > 0 and all(x.data is not None for x in node.operands[1:])
        own = [x for x in node.operands if x.data is None]
        return isinstance(node.primitive, Elementwise) and self._staying.issuperset(own)

    def _grid(self, node: Node) -> Unrolled:
        if node not in self._unrolled:
            self._unrolled[node] = Grid.of(self.values[node])
        return self._unrolled[node]

    def whole(self, node: Node) -> Node:
        if node not in self.values:
            self.values[node] = self._unrolled[node].whole()
        return self.values[node]
