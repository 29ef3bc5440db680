"""Evaluates a graph node by node: on arrays, or on any values that `bind` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.ir.dispatch import Params, Value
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
