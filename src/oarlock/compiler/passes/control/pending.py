"""A loop or a branch that a pass is still changing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from oarlock.ir.calls import holding
from oarlock.ir.dispatch import Params, changed
from oarlock.ir.graph import Builder, Graph, Node
from oarlock.primitives.control import Control


class Pending(NamedTuple):
    primitive: Control
    operands: Sequence[Node]
    bodies: Sequence[Graph]
    params: Params

    def bound(self) -> list[Node]:
        """Its results, in the graph being recorded. Equal outputs of the bodies give one."""
        count = self.params["carries"]
        made = list(zip(*(body.outputs[count:] for body in self.bodies)))
        places = {alike: i for i, alike in enumerate(dict.fromkeys(made), count)}
        bodies = [
            replace(body, outputs=[*body.outputs[:count], *(alike[i] for alike in places)])
            for i, body in enumerate(self.bodies)
        ]
        results = self.primitive(*self.operands, **self.params | holding(bodies))
        return [*results[:count], *(results[places[alike]] for alike in made)]


def copied(nodes: Iterable[Node], new: dict[Node, Node], builder: Builder) -> None:
    """Add to a graph those of the nodes that are not yet in `new`, which has their operands."""
    for node in nodes:
        if node in new:
            continue
        builder.line = node.line
        if node.primitive is None:
            new[node] = builder.node(node.data)
            continue
        with changed(device=node.device):
            operands = tuple(new[x] for x in node.operands)
            new[node] = builder.add_like(node, operands, node.params, node.shape)
