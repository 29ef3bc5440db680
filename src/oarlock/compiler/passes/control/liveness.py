"""Finds which operands and results of loops and branches a graph's outputs depend on."""

from collections import defaultdict
from dataclasses import replace

from oarlock.ir.graph import Graph, Node, pick
from oarlock.primitives.control import Control

Kept = tuple[list[bool], list[bool]]  # a mark for each operand, and one for each result


def is_control(node: Node) -> bool:
    return isinstance(node.primitive, Control)


class Liveness:
    def __init__(self) -> None:
        self._inputs: dict[tuple[Graph, frozenset[int]], set[int]] = {}

    def of(self, graph: Graph) -> tuple[set[Node], dict[Node, Kept]]:
        """The nodes that are needed, and what each loop or branch among them must keep."""
        live = {*graph.outputs, *graph.effects, *(node for _, node in graph.counts)}
        picked: dict[Node, set[int]] = defaultdict(set)
        kept = {}
        for node in reversed(graph.nodes()):
            if node not in live:
                continue
            if node.primitive is pick:
                picked[node.operands[0]].add(node.params["index"])
            if is_control(node):
                kept[node] = self._kept(node, picked[node])
                live.update(x for x, is_read in zip(node.operands, kept[node][0]) if is_read)
            else:
                live.update(node.operands)
        return live, kept

    def _kept(self, node: Node, made: set[int]) -> Kept:
        """A carry that a step reads is a result too, and the other way round."""
        assert isinstance(node.primitive, Control)
        carries, read = set(range(node.params["carries"])), {0} if node.primitive.tests else set()
        while True:
            made = made | (read & carries)
            found = (self._read_by(body, frozenset(made)) for body in node.params["bodies"])
            read = read.union(made & carries, *found)
            if read & carries <= made:
                break
        return (
            [i in read for i in range(len(node.operands))],
            [i in made for i in range(len(node.results))],
        )

    def _read_by(self, body: Graph, made: frozenset[int]) -> set[int]:
        if (body, made) not in self._inputs:
            live, _ = self.of(replace(body, outputs=[body.outputs[i] for i in made]))
            self._inputs[body, made] = {i for i, x in enumerate(body.inputs) if x in live}
        return self._inputs[body, made]
