"""Prepares loops and branches: drops what is not read, optimizes their bodies, and moves work out.

v0 = scan(x0, x1, bodies={                  v0 = exp(x1)
    v0 = exp(x1)                            v1 = scan(x0, v0, bodies={
    v1 = mul(x0, v0)                ->          v0 = mul(x0, x1)
    v2 = sin(v1)                                return v0})
    return v1, v2})                         return pick(v1, index=0)
return pick(v0, index=0)
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from oarlock.compiler.passes.control.invariants import hoisted
from oarlock.compiler.passes.control.liveness import Liveness, is_control
from oarlock.compiler.passes.control.panels import with_panels
from oarlock.compiler.passes.control.pending import Pending, copied
from oarlock.compiler.passes.control.sums import sunk
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph, Node, pick
from oarlock.ir.verifier import Pass, graph_pass
from oarlock.primitives.control import Control


def optimize_control(graph: Graph, optimize: Pass) -> Graph:
    """`optimize` is what any graph gets, and so each body."""
    if not any(map(is_control, graph.nodes())):
        return graph
    liveness = Liveness()

    def rebuilt(graph: Graph, constants: Sequence[Node | None] = ()) -> Graph:
        builder = Builder(graph.scope)
        inputs = [builder.input(x.shape, x.dtype, x.device) for x in graph.inputs]
        new = dict(zip(graph.inputs, inputs))
        new |= {x: builder.node(y.data) for x, y in zip(graph.inputs, constants) if y is not None}
        live, kept = liveness.of(graph)
        results: dict[Node, dict[int, Node]] = {}
        for node in graph.nodes():
            if node in new or node not in live:
                continue
            if node in kept:
                builder.line = node.line
                results[node] = _added(node, new, *kept[node], builder, optimized)
            elif node.primitive is pick and node.operands[0] in kept:
                new[node] = results[node.operands[0]][node.params["index"]]
            else:
                copied([node], new, builder)
        outputs, effects = ([new[x] for x in nodes] for nodes in (graph.outputs, graph.effects))
        return Graph(graph.scope, inputs, outputs, [(n, new[x]) for n, x in graph.counts], effects)

    def optimized(body: Graph, constants: Sequence[Node | None]) -> Graph:
        return optimize(rebuilt(body, constants))

    rebuilt.__name__ = "optimize_control"
    return graph_pass(rebuilt)(graph)


def _added(
    node: Node,
    new: dict[Node, Node],
    read: Sequence[bool],
    made: Sequence[bool],
    builder: Builder,
    optimized: Callable[[Graph, Sequence[Node | None]], Graph],
) -> dict[int, Node]:
    """The results that are `made`, by position, of the node with just the operands `read`."""
    primitive, params = node.primitive, node.params
    assert isinstance(primitive, Control)
    carries, varying = params["carries"], params["carries"] + params["sliced"]
    operands = [new[x] if is_read else None for x, is_read in zip(node.operands, read)]
    constants = [None] * varying + [
        x if x and x.data is not None else None for x in operands[varying:]
    ]
    bodies = []
    for body in params["bodies"]:
        body = optimized(replace(body, outputs=list(compress(body.outputs, made))), constants)
        bodies.append(replace(body, inputs=list(compress(body.inputs, read))))
    params = params | {"carries": sum(read[:carries]), "sliced": sum(read[carries:varying])}
    if "history" in params:
        params["history"] = False
    pending = Pending(primitive, list(filter(None, operands)), bodies, params)
    with changed(record=builder.record, trace=None, device="cpu"):
        results = sunk(pending, lambda loop: hoisted(with_panels(loop), builder).bound())
    return dict(zip(compress(range(len(made)), made), results, strict=True))
