"""Evaluates a graph node by node: on arrays, or on any values that `bind` takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.ir.dispatch import Params, Value, changed, context
from oarlock.ir.graph import Graph
from oarlock.ir.primitive import Handler, Primitive
from oarlock.ir.sizes.programs import reader


def rebind(primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
    """Apply a primitive as the traced function did, so that transformations follow it."""
    return primitive(*operands, **params)


def interpret(
    graph: Graph,
    inputs: Sequence[Value],
    symbols: Mapping[int, Any] | None = None,
    run: Handler = rebind,
) -> list[Value]:
    """The outputs, which may share memory with the inputs and with each other.

    `symbols` has the values of the graph's `free_symbols`. Without it sizes stay symbolic, which
    suits a trace in the graph's own scope.
    """
    if len(inputs) != len(graph.inputs):
        raise ValueError(f"the graph has {len(graph.inputs)} inputs, but got {len(inputs)}")
    nodes, values = graph.nodes(), dict(zip(graph.inputs, inputs))
    known: Any = None if symbols is None else dict(symbols)
    counts = {node: size.symbol for size, node in graph.counts}
    last_readers = {x: node for node in nodes for x in node.operands}
    returned = set(graph.outputs)
    for node in nodes:
        if node.primitive is not None:
            params = node.params if known is None else reader(node.params)(known)
            values[node] = run(node.primitive, [values[x] for x in node.operands], params)
            for x in set(node.operands) - returned:
                if last_readers[x] is node:
                    del values[x]
        elif node.data is not None:
            values[node] = node.data if node.shape else node.data[()]
        if known is not None and node in counts:
            known[counts[node]] = values[node].item()
    return [values[node] for node in graph.outputs]


def evaluator_of(
    body: Graph, symbols: Mapping[int, Any], run: Handler
) -> Callable[[Sequence[Value]], list[Value]]:
    """`interpret` for a loop's body, with all that its steps share worked out once."""
    nodes, given = body.nodes(), dict(symbols)
    last_readers: dict[Any, Any] = {x: node for node in nodes for x in node.operands}
    last_readers |= dict.fromkeys(body.outputs)
    constants = {x: x.data if x.shape else x.data[()] for x in nodes if x.data is not None}
    steps = [
        (
            node,
            node.primitive,
            reader(node.params)(given) if given else node.params,  # type: ignore[arg-type]
            [x for x in set(node.operands) if last_readers[x] is node],
        )
        for node in nodes
        if node.primitive is not None
    ]

    def evaluate(inputs: Sequence[Value]) -> list[Value]:
        values = constants | dict(zip(body.inputs, inputs))
        with changed(device="cpu"):
            for node, primitive, params, dead in steps:
                context.device = node.device
                values[node] = run(primitive, [values[x] for x in node.operands], params)
                for x in dead:
                    del values[x]
        return [values[node] for node in body.outputs]

    return evaluate
