"""Rewrites a traced graph into one that computes the same with less work.

Rules may reorder sums and take a common factor out of matrix products. None assumes that values
are finite: a result that is not finite stays so, and one that is finite is not infected. A zero
keeps its sign wherever that could be seen.
"""

from oarlock.compiler.passes.simplify import arithmetic, hoisting, movement, sums
from oarlock.compiler.passes.simplify.rewriting import rewrite
from oarlock.ir.graph import Graph
from oarlock.primitives.elementwise import add
from oarlock.primitives.matmul import matmul


def simplify(graph: Graph) -> Graph:
    """Each pass also drops dead nodes and merges equal ones, as any rebuilt graph does."""
    local = arithmetic.RULES, movement.RULES
    graph = rewrite(graph, *local)
    used = {node.primitive for node in graph.nodes()}
    if add in used:
        graph = rewrite(graph, *local, sums.RULES)
    if matmul in used:
        graph = rewrite(graph, *local, hoisting.RULES)
        graph = rewrite(graph, *local, sums.RULES)
        graph = rewrite(graph, *local, hoisting.LAST_RULES)
    return graph
