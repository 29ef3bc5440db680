"""Guesses the order in which a transform's signals lie in memory.

A convolution keeps channels last, behind a `permute`. A product that follows that order spares a
transposing copy on each side of the transform, and its vectors run along the channels.
"""

from collections.abc import Sequence

from oarlock.compiler.passes.complex.modes import TRANSFORMS
from oarlock.ir.graph import Node
from oarlock.ir.shapes import estimate, numel, same_shape
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.movement import concat, permute, slice_


def axis_orders(nodes: Sequence[Node]) -> dict[Node, tuple[int, ...]]:
    """For each transform, its axes from the outermost, as in the largest value that it meets."""
    from scipy.cluster.hierarchy import DisjointSet  # late: a slow import

    alike = DisjointSet(nodes)
    for node in nodes:
        keeps_axes = node.primitive in (*TRANSFORMS, slice_, concat)
        for x in node.operands if keeps_axes or isinstance(node.primitive, Elementwise) else ():
            if keeps_axes or same_shape(x.shape, node.shape):
                alike.merge(x, node)
    by_size = sorted(nodes, key=lambda x: (estimate(numel(x.shape)), x.primitive is permute))
    largest = {alike[node]: node for node in by_size}

    def order(node: Node) -> tuple[int, ...]:
        axes = node.params["axes"] if node.primitive is permute else range(len(node.shape))
        return tuple(map(axes.index, range(len(axes))))

    return {x: order(largest[alike[x]]) for x in nodes if x.primitive in TRANSFORMS}
