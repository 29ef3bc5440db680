"""Rewrites a traced graph into one that computes the same with less work.

Rules may reorder sums and take a common factor out of matrix products. None assumes that values
are finite: a result that is not finite stays so, and one that is finite is not infected. A zero
keeps its sign wherever that could be seen.
"""

from oarlock.compiler.simplify import arithmetic, movement, products, sums
from oarlock.compiler.simplify.rewriting import rewrite
from oarlock.ir.graph import Graph
from oarlock.primitives.elementwise import add
from oarlock.primitives.products import matmul


def simplify(graph: Graph) -> Graph:
    """Each pass also drops dead nodes and merges equal ones, as any rebuilt graph does."""
    local = arithmetic.RULES, movement.RULES
    graph = rewrite(graph, *local)
    used = {node.primitive for node in graph.nodes()}
    if add in used:
        graph = rewrite(graph, *local, sums.RULES)
    if matmul in used:
        graph = rewrite(graph, *local, products.RULES)
        graph = rewrite(graph, *local, sums.RULES)
        graph = rewrite(graph, *local, products.LAST_RULES)
    return graph
