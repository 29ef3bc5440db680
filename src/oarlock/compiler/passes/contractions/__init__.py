"""Orders chains of products and sums anew, with their sparse constants known.

    v0: [e, c, 4096] = w @ u                     v0: [n, k, c] = y @ w
    v1: [n, c, 256] = (x * y) @ v0        ->     v1: [n, c] = for each non-zero u[i, j, l, k]:
    v2: [n, c] = v1 @ x @ x                              u * x[i] * x[j] * x[l] * v0[k]

A library fixes such an order once, for dense factors and sizes of its own guessing, and derivatives
inherit it. `clusters.py` finds the chains, and `evaluation.py` makes each one's alternative, which
is taken if it halves the work. Like unrolling, the pass wants a graph with a sparse factor.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.passes.contractions.clusters import Cluster, clusters_in
from oarlock.compiler.passes.contractions.evaluation import Sparse, evaluated
from oarlock.compiler.passes.contractions.ordering import STORED, product_work
from oarlock.compiler.passes.rebuilding import Rebuilder
from oarlock.compiler.passes.simplify import fold
from oarlock.compiler.passes.simplify.costs import bounded
from oarlock.compiler.passes.simplify.zeros import signed_nodes
from oarlock.compiler.passes.unrolling import matrices_in
from oarlock.compiler.passes.unrolling.rules import SUMMED, is_sparse
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph, Node, ancestors, is_mostly_zeros
from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size, never_negative
from oarlock.ir.verifier import graph_pass
from oarlock.primitives.elementwise import Elementwise, add
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.matmul import matmul

_LEAST_GAIN = 2

Limits = list[tuple[Size, Size]]


class _Choice(NamedTuple):
    cluster: Cluster
    limits: Limits  # each size, and the most that it may be for the new order to serve


def is_sparse_factor(data: Any) -> bool:
    """Whether a constant is worth writing out, or making a table of."""
    if data is None or data.dtype not in SUMMED or data.size < 2:
        return False
    return is_sparse(data) or bool(is_mostly_zeros(data) and data.any() and np.isfinite(data).all())


def reorder_contractions(graph: Graph) -> tuple[Graph, Limits]:
    sparse = cache(lambda x: x.data if is_sparse_factor(x.data) else None)
    if not any(sparse(x) is not None for x in graph.nodes() if x.data is not None):
        return graph, []
    graph = fold(graph)  # which may make a factor, from a constant and a scale
    if not _applies(graph.nodes(), sparse):
        return graph, []
    roots = [*graph.outputs, *graph.effects, *(node for _, node in graph.counts)]
    if not (choices := _chosen(graph.nodes(), roots, sparse)):
        return graph, []
    limits = [limit for choice in choices for limit in choice.limits]

    @graph_pass
    def reorder(graph: Graph) -> Graph:
        return _Reorderer(graph, [choice.cluster for choice in choices], sparse).run()

    return reorder(graph), limits


def residuals(costly: Iterable[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """Which of a trace's `nodes` to save for a derivative, given those that are `costly` as traced.

    The inside of a chain that will be reordered is never made, and its exits are costly.
    """
    sparse = cache(lambda x: data if is_sparse_factor(data := _known(x)) else None)
    if not _applies(nodes, sparse):
        return list(costly)
    saved = set(costly)
    for cluster, _ in _chosen(nodes, outputs, sparse):
        saved = saved.difference(cluster.spared).union(cluster.exits)
    return sorted(saved, key=lambda x: x.number)


def _known(x: Node) -> Any:
    return x.builder.steady.get(x, x.data)


def _applies(nodes: Sequence[Node], sparse: Sparse) -> bool:
    has_factor = any(sparse(x) is not None for x in matrices_in(nodes))
    return has_factor and all(x.device == "cpu" for x in nodes)


def _chosen(nodes: Sequence[Node], roots: Sequence[Node], sparse: Sparse) -> list[_Choice]:
    choices = (_choice(cluster, sparse) for cluster in clusters_in(nodes, roots, sparse))
    return [choice for choice in choices if choice is not None]


def _choice(cluster: Cluster, sparse: Sparse) -> _Choice | None:
    builder = Builder(cluster.spared[0].builder.scope)
    builder.line = ""
    stand_in = cache(lambda x: builder.input(x.shape, x.dtype))
    with changed(record=builder.record, trace=None, device="cpu"):
        made = [evaluated(sums, x.shape, sparse, stand_in) for x, sums in cluster.exits.items()]
    old, new = (sum(map(_work, nodes)) for nodes in (cluster.spared, ancestors(made)))
    if _LEAST_GAIN * estimate(new) > estimate(old):
        return None
    # An empty sum hides a factor that is not finite in one order, and not in another.
    sizes = [y.size for sums in cluster.exits.values() for x in sums for y in x.labels()]
    filled: Limits = [(1, size) for size in sizes if not never_negative(size - 1)]
    return _Choice(cluster, [*bounded(new, old), *filled])


def _work(node: Node) -> Size:
    primitive, size = node.primitive, numel(node.shape)
    if primitive is None or primitive.is_view or primitive is gather:
        return 0
    if primitive is matmul:
        *batch, m, k = node.operands[0].shape
        return product_work(numel(batch), m, k, node.shape[-1])
    if isinstance(primitive, Elementwise):
        return size
    return STORED * size + numel(node.operands[primitive is index_put].shape)


class _Reorderer(Rebuilder):
    def __init__(self, graph: Graph, clusters: Sequence[Cluster], sparse: Sparse) -> None:
        super().__init__(graph)
        self._exits = {x: sums for cluster in clusters for x, sums in cluster.exits.items()}
        self._sparse, self._signed = sparse, signed_nodes(graph)

    def visit(self, node: Node) -> None:
        if node not in self._exits:
            self.keep(node)
            return
        made = evaluated(self._exits[node], node.shape, self._sparse, self.whole)
        # A sum starts from 0, and so is never -0.
        self.values[node] = add(made, node.dtype.type(0)) if node in self._signed else made
