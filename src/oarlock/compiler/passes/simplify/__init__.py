"""Rewrites a traced graph into one that computes the same with less work.

Rules may reorder sums and take a common factor out of matrix products. None assumes that values
are finite: a result that is not finite stays so, and one that is finite is not infected. A zero
keeps its sign wherever that could be seen.
"""

from oarlock.compiler.passes.simplify import arithmetic, hoisting, movement, sums
from oarlock.compiler.passes.simplify.rewriting import rewrite
from oarlock.ir.graph import Graph
from oarlock.ir.verifier import graph_pass
from oarlock.primitives.elementwise import add
from oarlock.primitives.matmul import matmul

_LOCAL = arithmetic.RULES, movement.RULES


@graph_pass
def fold(graph: Graph) -> Graph:
    return rewrite(graph, *_LOCAL)


@graph_pass
def merge_sums(graph: Graph) -> Graph:
    return rewrite(graph, *_LOCAL, sums.RULES)


@graph_pass
def hoist_products(graph: Graph) -> Graph:
    return rewrite(graph, *_LOCAL, hoisting.RULES)


@graph_pass
def transpose_products(graph: Graph) -> Graph:
    return rewrite(graph, *_LOCAL, hoisting.LAST_RULES)


def simplify(graph: Graph) -> Graph:
    """Each pass also eliminates dead code and common subexpressions, as any rebuilding does."""
    graph = fold(graph)
    used = {node.primitive for node in graph.nodes()}
    if add in used:
        graph = merge_sums(graph)
    if matmul in used:
        graph = transpose_products(merge_sums(hoist_products(graph)))
    return graph
