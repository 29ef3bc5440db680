"""Rebuilds a graph node by node, and offers each new node to tables of rules.

A rule takes a node whose operands are already rewritten, and returns a value to use instead, or
None. It makes that value by binding primitives, so what it makes is rewritten in turn.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.compiler.passes.simplify.zeros import is_blank, is_negative_zero, signed_nodes
from oarlock.ir.dispatch import Params, Value, changed, context
from oarlock.ir.graph import Builder, Graph, Node, ancestors
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import resolved
from oarlock.ir.symbolic import SymInt
from oarlock.primitives.indexing import index_put
from oarlock.primitives.movement import broadcasted, transferred

Rule: TypeAlias = Callable[[Node, "Rewriter"], Value]
Rules: TypeAlias = Mapping[Primitive, Sequence[Rule]]


def rewrite(graph: Graph, *tables: Rules) -> Graph:
    return Rewriter(graph, tables).run()


class Rewriter:
    def __init__(self, graph: Graph, tables: Sequence[Rules]) -> None:
        self.graph, self.builder = graph, Builder(graph.scope)
        self._rules: dict[Primitive, list[Rule]] = defaultdict(list)
        for table in tables:
            for primitive, rules in table.items():
                self._rules[primitive] += rules
        self._nodes = graph.nodes()
        self.readers: dict[Node, list[Node | None]] = defaultdict(list)  # None is the caller
        for node in self._nodes:
            for operand in node.operands:
                self.readers[operand].append(node)
        for node in (*graph.outputs, *(node for _, node in graph.counts)):
            self.readers[node].append(None)
        self.current: Node  # of the old graph, as are the nodes in `readers`
        self._origins: dict[Node, list[Node]] = defaultdict(list)
        self._signed = signed_nodes(graph)
        self._best: dict[tuple[Node, bool], Node] = {}
        self._depths: dict[Node, int] = {}

    def run(self) -> Graph:
        graph, builder = self.graph, self.builder
        new = {}
        for node in graph.inputs:
            builder.line = node.line
            new[node] = builder.input(_resolved(node.shape), node.dtype, node.device)
        with changed(record=self._record, trace=None, device="cpu"):
            for node in self._nodes:
                self.current, builder.line, context.device = node, node.line, node.device
                if node.primitive is not None:
                    params = {name: _resolved(value) for name, value in node.params.items()}
                    new[node] = self._record(
                        node.primitive, [new[x] for x in node.operands], params
                    )
                elif node.data is not None:
                    new[node] = builder.node(node.data)
                self._origins[new[node]].append(node)
            outputs = [transferred(new[node], node.device) for node in graph.outputs]
        inputs = [new[node] for node in graph.inputs]
        counts = [(size, new[x]) for size, x in graph.counts]
        return Graph(graph.scope, inputs, outputs, counts, [new[x] for x in graph.effects])

    def _record(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Node:
        node = self.builder.add(primitive, operands, params)
        key = node, self.keeps_signs
        if key not in self._best:
            self._best[key] = node
            for rule in self._rules[primitive]:
                if (better := rule(node, self)) is not None:
                    self._best[key] = broadcasted(self.builder.node(better), node.shape)
                    break
        return self._best[key]

    @property
    def keeps_signs(self) -> bool:
        """Whether what replaces the current node must tell 0 from -0."""
        return self.current in self._signed

    def adds_nothing(self, term: Node) -> bool:
        """Whether the current node's sum may do without a term."""
        return is_blank(term) and (not self.keeps_signs or is_negative_zero(term))

    def readers_of(self, node: Node) -> list[Node | None]:
        """The old graph's readers of a new node. One that a rule has just made has none."""
        return [reader for origin in self._origins.get(node, ()) for reader in self.readers[origin]]

    def is_read_once(self, node: Node) -> bool:
        return sum(len(self.readers[origin]) for origin in self._origins.get(node, ())) <= 1

    def depth(self, node: Node) -> int:
        """How many scatters lie between the inputs and a new node. Each ends a pass over rows."""
        for x in ancestors([node], self._depths.__contains__):
            if x not in self._depths:
                deepest = max(map(self._depths.__getitem__, x.operands), default=0)
                self._depths[x] = deepest + (x.primitive is index_put)
        return self._depths[node]


def _resolved(value: Any) -> Any:
    if isinstance(value, SymInt):
        return resolved(value)
    return tuple(map(_resolved, value)) if type(value) is tuple else value
