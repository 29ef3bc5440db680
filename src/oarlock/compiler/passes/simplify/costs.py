"""Finds the sizes at which a simplified graph would do far more work than the traced one.

`h[i] @ w -> (h @ w)[i]` pays while `i` is longer than `h`. A later call may have it the other way.
"""

from collections import Counter

from oarlock.ir.graph import Graph
from oarlock.ir.shapes import Shape, numel, resolved
from oarlock.ir.symbolic import Size, never_negative

_STEPS_PER_ELEMENT = 16  # of a product, in the time that it takes to make one element
_SLACK = 4
_NEGLIGIBLE = 1 << 24  # steps


def work_limit(traced: Graph, simplified: Graph) -> list[tuple[Size, Size]]:
    return bounded(_work(simplified), _work(traced))


def bounded(used: Size, before: Size) -> list[tuple[Size, Size]]:
    """Some work and the most that it should be, unless it can never exceed that."""
    allowed = _SLACK * before + _NEGLIGIBLE
    return [] if never_negative(allowed - used) else [(used, allowed)]


def _work(graph: Graph) -> Size:
    loops: Counter[Shape] = Counter()
    for node in graph.nodes():
        if node.primitive is not None and not node.primitive.is_view:
            loops[*node.shape, node.primitive.steps_per_element(node.operands)] += 1
            loops[node.shape] += _STEPS_PER_ELEMENT
    return sum(resolved(numel(shape)) * count for shape, count in loops.items())
