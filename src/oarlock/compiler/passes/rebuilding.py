"""Rebuilds a graph node by node. A new value need not have its old node's shape or dtype."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph, Node


class Rebuilder(ABC):
    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, Builder(graph.scope)
        self.values: dict[Node, Node] = {}

    @abstractmethod
    def visit(self, node: Node) -> None:
        """Binds what replaces a node that has a primitive."""

    def whole(self, node: Node) -> Node:
        """The new value that equals an old node."""
        return self.values[node]

    def keep(self, node: Node) -> None:
        operands = tuple(map(self.whole, node.operands))
        self.values[node] = self.builder.add_like(node, operands, node.params, node.shape)

    def begin(self) -> None:  # noqa: B027
        """Called once the inputs have their values, which it may replace."""

    def results(self, nodes: Sequence[Node]) -> list[Node]:
        return list(map(self.whole, nodes))

    def visit_all(self, nodes: Sequence[Node], visit: Callable[[Node], None]) -> None:
        for node in nodes:
            self.builder.line = node.line
            if node.data is not None:
                self.values[node] = self.builder.node(node.data)
            elif node.primitive is not None:
                visit(node)

    def run(self) -> Graph:
        graph, builder = self.graph, self.builder
        for node in graph.inputs:
            builder.line = node.line
            self.values[node] = builder.input(node.shape, node.dtype, node.device)
        inputs = [self.values[node] for node in graph.inputs]
        with changed(record=builder.record, trace=None, device="cpu"):
            self.begin()
            self.visit_all(graph.nodes(), self.visit)
            outputs, effects = self.results(graph.outputs), list(map(self.whole, graph.effects))
            counts = [(size, self.whole(node)) for size, node in graph.counts]
        return Graph(graph.scope, inputs, outputs, counts, effects)
