"""Nodes that hold a subgraph: `call`, the composites that are traced as one, and inlining."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any, ClassVar

from oarlock.ir.dispatch import Params, Value, changed, context
from oarlock.ir.graph import Builder, Graph, Node, is_worth_saving, pick, spell_spec
from oarlock.ir.interpreter import interpret, rebind
from oarlock.ir.primitive import Handler, Marker, Nesting, Primitive, Several, Spec, Structural
from oarlock.ir.shapes import same_shape
from oarlock.ir.sizes import expressions
from oarlock.ir.verifier import graph_pass


class Composite(Primitive):
    """A function of primitives that has a better derivative than theirs.

    It is one step for derivatives and batching, and one `call` in a traced graph. Beneath those,
    `expand` binds its primitives, so it needs no reference, sharding rule or code.
    """

    by_name: ClassVar[dict[str, Composite]] = {}
    is_composite = True

    def __init__(self, name: str) -> None:
        self.name, Composite.by_name[name] = name, self

    def expand(self, *operands: Any, **params: Any) -> Value:
        raise NotImplementedError

    def lowered(self, operands: Sequence[Value], params: Params) -> Value:
        """The result, for operands that no transformation follows."""
        if context.record is None or not all(type(x) is Node and x.data is None for x in operands):
            return self.expand(*operands, **params)
        outer = operands[0].builder
        specs = tuple((x.shape, x.dtype, x.device) for x in operands)
        key = self, specs, context.device, *sorted(params.items())
        if key not in outer.bodies:
            builder = Builder(outer.scope)
            builder.line = ""  # each call has its own
            inputs = [builder.input(*spec) for spec in specs]
            with changed(record=builder.record):
                output = builder.node(self.expand(*inputs, **params))
            outer.bodies[key] = Graph(outer.scope, inputs, [output])
        body = outer.bodies[key]
        params = {"name": self.name, **params, "symbols": symbols_of(body), "body": body}
        return context.record(call, operands, params)[0]


def symbols_among(bodies: Sequence[Graph]) -> list[int]:
    return sorted({i for body in bodies for i in body.free_symbols})


def symbols_of(*bodies: Graph) -> tuple[Any, ...]:
    """The parameter `symbols` of a node that holds these, by which a call's sizes reach them."""
    scope = bodies[0].scope
    return tuple(
        scope.number_of(expressions.symbol(scope.symbols[i].kind, i)) for i in symbols_among(bodies)
    )


def holding(bodies: Sequence[Graph]) -> Params:
    """The parameters by which a loop or a branch holds its bodies."""
    return {"symbols": symbols_of(*bodies), "bodies": tuple(bodies)}


class Call(Several, Structural):
    """The outputs of the graph `body`, which is the composite `name` with the other parameters."""

    def __call__(self, *operands: Value, **params: Any) -> Value:
        """Bind the composite again, so that a graph is differentiated as its function would be."""
        own = {key: x for key, x in params.items() if key not in ("name", "symbols", "body")}
        return (Composite.by_name[params["name"]](*operands, **own),)

    def infer_each(self, *operands: Value, body: Graph, **_: Any) -> tuple[Spec, ...]:
        for x, given in zip(body.inputs, operands, strict=True):
            if x.dtype != given.dtype or not same_shape(x.shape, given.shape):
                raise TypeError(f"the body takes {spell_spec(x)}, not {spell_spec(given)}")
        return tuple(Spec(x.shape, x.dtype) for x in body.outputs)

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        body = params["body"]
        symbols = dict(zip(body.free_symbols, params["symbols"]))
        return tuple(interpret(body, operands, symbols, run))

    def device(self, operands: Sequence[Value], params: Params) -> str:
        return params["body"].outputs[0].device  # type: ignore[no-any-return]

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        return any(map(is_worth_saving, params["body"].nodes()))


call = Call("call")


@graph_pass
def inlined(graph: Graph) -> Graph:
    """Puts each call's body in its place, once no one can differentiate the graph any more.

    Markers go too, and the bodies of loops and branches get the same.

    v0 = call(x0, body={v0 = exp(x0); return v0})          v0 = exp(x0)
    v1 = pick(v0, index=0)                           ->    v1 = neg(v0)
    v2 = neg(v1)
    """
    if not any(x.primitive and x.primitive.is_structural for x in graph.nodes()):
        return graph
    numbers = count()

    def spliced(graph: Graph, inputs: Sequence[Node], line: str | None) -> dict[Node, Any]:
        new: dict[Node, Any] = dict(zip(graph.inputs, inputs))
        for node in graph.nodes():
            if node in new:
                continue
            operands = tuple([new[x] for x in node.operands])
            if node.primitive is call:
                body = node.params["body"]
                inner = spliced(body, operands, line or node.line)
                new[node] = [inner[x] for x in body.outputs]
            elif isinstance(node.primitive, Marker):
                new[node] = node.primitive.evaluate(rebind, operands, node.params)
            elif node.primitive is pick and type(operands[0]) is not Node:
                new[node] = pick(*operands, **node.params)
            else:
                new[node] = node.moved(next(numbers), operands, line or node.line)
                if isinstance(node.primitive, Nesting):
                    bodies = list(map(inlined, node.params["bodies"]))
                    new[node].params = node.params | holding(bodies)
        return new

    inputs = [x.moved(next(numbers), (), x.line) for x in graph.inputs]
    new = spliced(graph, inputs, None)
    outputs, effects = ([new[x] for x in nodes] for nodes in (graph.outputs, graph.effects))
    return Graph(graph.scope, inputs, outputs, [(n, new[x]) for n, x in graph.counts], effects)
