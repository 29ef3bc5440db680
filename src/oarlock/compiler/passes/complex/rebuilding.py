"""Rebuilds a graph in which a new value need not have its old node's shape or dtype."""

from abc import ABC, abstractmethod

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

    def run(self) -> Graph:
        graph, builder = self.graph, self.builder
        for node in graph.inputs:
            builder.line = node.line
            self.values[node] = builder.input(node.shape, node.dtype, node.device)
        with changed(record=builder.record, trace=None, device="cpu"):
            for node in graph.nodes():
                builder.line = node.line
                if node.data is not None:
                    self.values[node] = builder.node(node.data)
                elif node.primitive is not None:
                    self.visit(node)
            listed = graph.inputs, graph.outputs, graph.effects
            inputs, outputs, effects = (list(map(self.whole, nodes)) for nodes in listed)
        counts = [(size, self.values[node]) for size, node in graph.counts]
        return Graph(graph.scope, inputs, outputs, counts, effects)
