"""Fixes which collectives a program runs and in what order, before anything is simplified.

Up to here every rank's graph has the same structure. Simplification sees a rank's own sizes, so
from here on graphs may differ, and may neither drop a collective nor move one past another.

    v0 = all_reduce(x0)          v0 = all_reduce(x0, x1), an effect
    v1 = all_reduce(x1)    ->    v1, v2 = slice(v0, where x0 lies), slice(v0, where x1 lies)
    v2 = mul(v0, v1)             v3 = mul(v1, v2)
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from oarlock.ir.graph import Graph, Node, ancestors
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.ir.verifier import graph_pass
from oarlock.primitives.collectives import all_reduce, replica
from oarlock.primitives.movement import slice_


def is_collective(node: Node) -> bool:
    return node.primitive is not None and node.primitive.is_collective


def _rounds(graph: Graph, nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes, by how many collectives must run one after another before each can."""
    counted = {node for _, node in graph.counts}
    depths: dict[Node, int] = {}
    rounds = defaultdict(list)
    floor = 0  # nodes made after a size was found may rely on it
    for node in nodes:
        depth = max([floor * bool(node.primitive), *map(depths.__getitem__, node.operands)])
        rounds[depth].append(node)
        depths[node] = depth + is_collective(node)
        if node in counted:
            floor = max(floor, depths[node])
    return [rounds[depth] for depth in sorted(rounds)]


@graph_pass
def scheduled(graph: Graph) -> Graph:
    """The graph with its collectives as `effects`. The all-reduces of one round become one.

    The marks on replicas are dropped.
    """
    nodes = graph.nodes()
    if not any(is_collective(node) or node.primitive is replica for node in nodes):
        return graph
    numbers, effects = count(), []
    new = {node: node.moved(next(numbers), (), node.line) for node in graph.inputs}

    def remade(node: Node, operands: Sequence[Node], **changes: Any) -> Node:
        node = node.moved(next(numbers), tuple(operands), node.line)
        return dataclasses.replace(node, **changes) if changes else node

    for members in _rounds(graph, nodes):
        buckets = defaultdict(list)
        for node in members:
            if node.primitive is replica:
                new[node] = new[node.operands[0]]
            elif not (is_collective(node) or node in new):
                new[node] = remade(node, [new[x] for x in node.operands])
        # A graph that no trace made has no marks, and keeps its order.
        for node in sorted(filter(is_collective, members), key=lambda x: x.params["mark"] or ()):
            is_sum = node.primitive is all_reduce
            buckets[(node.params["group"], node.dtype) if is_sum else node].append(node)
        for first, *rest in buckets.values():
            operands = [new[x] for node in (first, *rest) for x in node.operands]
            shape = (sum(node.shape[0] for node in (first, *rest)),) if rest else first.shape
            new[first] = whole = remade(first, operands, shape=shape)
            effects.append(whole)
            start: Any = 0
            for node in (first, *rest) if rest else ():
                params = {"axis": 0, "start": start, "size": node.shape[0], "step": 1}
                new[node] = remade(node, [whole], primitive=slice_, params=params)
                start += node.shape[0]
    inputs, outputs = ([new[node] for node in listed] for listed in (graph.inputs, graph.outputs))
    counts = [(size, new[node]) for size, node in graph.counts]
    return Graph(graph.scope, inputs, outputs, counts, effects)


def within_last_segment(graph: Graph, is_native: Callable[[Node], bool]) -> Sequence[Node]:
    """The collectives, if no step of Python's needs one, so that one plan can pause for each."""
    if not graph.effects:
        return ()
    steps = [node for node in graph.nodes() if node.primitive and not is_native(node)]
    early = ancestors([*steps, *(node for _, node in graph.counts)])
    return () if any(map(is_collective, early)) else graph.effects


def describe_collective(node: Node, symbols: Sequence[Any]) -> str:
    """Its kind, and the bytes that this rank sends: a formula if data decides them."""
    kind, sent = node.primitive.traffic(*node.operands, **node.params)  # type: ignore[union-attr]
    if not isinstance(sent, int) and all(symbols[i] is not None for i in symbols_in(sent)):
        (sent,) = evaluator([sent])(symbols)
    what = f"{len(node.operands)} tensors" if len(node.operands) > 1 else "1 tensor"
    return f"{kind} of {what} over {node.params['group']}: sends {sent} bytes, at {node.line}"
