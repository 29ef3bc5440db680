"""Rebuilds a graph node by node, and offers each new node to tables of rules.

A rule takes a node whose operands are already rewritten, and returns a value to use instead, or
None. It makes that value by binding primitives, so what it makes is rewritten in turn. Rebuilding
by itself eliminates dead code and common subexpressions (CSE):

    v0 = exp(x0)
    v1 = exp(x0)        ->    v0 = exp(x0)
    v2 = add(v0, v1)          v1 = add(v0, v0)
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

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
Fact = TypeVar("Fact")


def rewrite(graph: Graph, *tables: Rules) -> Graph:
    return Rewriter(graph, tables).run()


class Rewriter:
    def __init__(self, graph: Graph, tables: Sequence[Rules]) -> None:
        self.graph, self.builder = graph, Builder(graph.scope)
        self._rules: dict[Primitive | None, list[Rule]] = defaultdict(list)
        for table in tables:
            for primitive, rules in table.items():
                self._rules[primitive] += rules
        self._nodes = graph.nodes()
        self.readers: dict[Node, list[Node | None]] = {x: [] for x in self._nodes}
        for node in self._nodes:
            for operand in node.operands:
                self.readers[operand].append(node)
        for node in (*graph.outputs, *(node for _, node in graph.counts)):
            self.readers[node].append(None)  # the caller
        self.current: Node  # of the old graph, as are the nodes in `readers`
        self.keeps_signs = False  # whether what replaces the current node must tell 0 from -0
        self._signed = signed_nodes(graph)
        self._inherited: dict[Node, list[Node | None]] = {}  # the old readers of each new node
        self._best: tuple[dict[Node, Node], ...] = {}, {}  # without and with `keeps_signs`
        self._depths: dict[Node, int] = {}
        self._facts: dict[tuple[Any, Node, int], Any] = {}

    def run(self) -> Graph:
        graph, builder, inherited = self.graph, self.builder, self._inherited
        resolve = _Resolver() if graph.scope.equalities else None
        new = {}
        for node in graph.inputs:
            builder.line = node.line
            shape = resolve(node.shape) if resolve else node.shape
            new[node] = builder.input(shape, node.dtype, node.device)
        with changed(record=self._record, trace=None, device="cpu"):
            for node in self._nodes:
                self.current, builder.line, context.device = node, node.line, node.device
                self.keeps_signs = node in self._signed
                if node.primitive is not None:
                    shape, params = node.shape, node.params
                    if resolve:
                        shape = resolve(shape)
                        params = params and {name: resolve(x) for name, x in params.items()}
                    operands = tuple(map(new.__getitem__, node.operands))
                    new[node] = self._improved(builder.add_like(node, operands, params, shape))
                elif node.data is not None:
                    new[node] = builder.node(node.data)
                inherited.setdefault(new[node], []).extend(self.readers[node])
            outputs = [transferred(new[node], node.device) for node in graph.outputs]
        inputs = [new[node] for node in graph.inputs]
        counts = [(size, new[x]) for size, x in graph.counts]
        return Graph(graph.scope, inputs, outputs, counts, [new[x] for x in graph.effects])

    def _record(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Node:
        return self._improved(self.builder.add(primitive, operands, params))

    def _improved(self, node: Node) -> Node:
        best = self._best[self.keeps_signs]
        if node not in best:
            best[node] = node
            for rule in self._rules[node.primitive]:
                if (better := rule(node, self)) is not None:
                    best[node] = broadcasted(self.builder.node(better), node.shape)
                    break
        return best[node]

    def adds_nothing(self, term: Node) -> bool:
        """Whether the current node's sum may do without a term."""
        return is_blank(term) and (not self.keeps_signs or is_negative_zero(term))

    def readers_of(self, node: Node) -> Sequence[Node | None]:
        """The old graph's readers of a new node. One that a rule has just made has none."""
        return self._inherited.get(node, ())

    def is_read_once(self, node: Node) -> bool:
        return len(self._inherited.get(node, ())) <= 1

    def only_reader(self) -> Node | None:
        """The one node of the old graph that reads the current one, if there is just one."""
        readers = self.readers[self.current]
        return readers[0] if len(readers) == 1 else None

    def fact(self, find: Callable[[Node, "Rewriter"], Fact], node: Node) -> Fact:
        """`find(node, self)`, worked out once for all of a new node's readers."""
        key = find, node, len(self.readers_of(node))
        if key not in self._facts:
            self._facts[key] = find(node, self)
        return self._facts[key]  # type: ignore[no-any-return]

    def depth(self, node: Node) -> int:
        """How many scatters lie between the inputs and a new node. Each ends a pass over rows."""
        for x in ancestors([node], self._depths.__contains__):
            if x not in self._depths:
                deepest = max(map(self._depths.__getitem__, x.operands), default=0)
                self._depths[x] = deepest + (x.primitive is index_put)
        return self._depths[node]


class _Resolver:
    """Puts sizes in their simplest form. Nodes share shapes, and go on sharing them."""

    def __init__(self) -> None:
        self._done: dict[int, Any] = {}  # by id; the old graph keeps the tuples alive

    def __call__(self, value: Any) -> Any:
        if type(value) is not tuple:
            return resolved(value) if isinstance(value, SymInt) else value
        if id(value) not in self._done:
            self._done[id(value)] = tuple(map(self, value))
        return self._done[id(value)]
