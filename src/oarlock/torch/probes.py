"""Values that a function reads from its tensors: by `item()`, by a branch, or as a result's size.

Each becomes a symbol. In the trace it is worked out at once, so PyTorch's code can branch on it. In
a call, a small program of its own works it out before the guards that mention it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends import eager
from oarlock.compiler.runtime.program import Program
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph, Node, ancestors
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Symbolic
from oarlock.torch.arguments import mapped
from oarlock.torch.fallback import Fallback, draws
from oarlock.torch.placement import Placement
from oarlock.torch.symbols import hint

_SMALL = 4096  # elements of a value that is kept for later probes


def mentioned(nodes: Sequence[Node]) -> set[int]:
    return symbols_in([(x.shape, x.params) for x in nodes])


@contextmanager
def undrawn(nodes: Sequence[Node], placement: Placement) -> Iterator[None]:
    """Leave the random generators as they were, for the program to draw the same again."""
    calls = [
        x.primitive for x in nodes if isinstance(x.primitive, Fallback) and draws(x.primitive.op)
    ]
    named = [y for x in calls for y in x.generators]
    states = [(x, x.get_state()) for x in (*placement.generators(), *named)] if calls else []
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


class Probe:
    """Works out some of a call's symbols, from its arrays and the symbols before them."""

    def __init__(
        self, graph: Graph, positions: list[int], symbols: list[int], placement: Placement
    ) -> None:
        self.symbols, self._placement = symbols, placement
        self._program, self._positions = Program(graph), positions
        self._calls = [x for x in graph.nodes() if isinstance(x.primitive, Fallback)]

    def __call__(self, arrays: list[Any], symbols: list[Any]) -> list[Any]:
        with undrawn(self._calls, self._placement), self._placement.running():
            results = self._program([arrays[i] for i in self._positions], symbols)
        return [x.item() for x in results]


class Probes:
    def __init__(
        self, builder: Builder, array_of: Callable[[Node], Any], placement: Placement
    ) -> None:
        """`array_of` gives an input's values in the traced call."""
        self._scope, self._array_of, self._placement = builder.scope, array_of, placement
        self.symbols: dict[Node, Symbolic] = {}
        self._known: dict[Node, Any] = {}

    def value(self, target: Node) -> Any:
        """What a node is in the traced call."""
        nodes = ancestors([target], self._known.__contains__)
        if any(isinstance(x.primitive, Fallback) for x in nodes):  # draws go on from the first
            nodes, values = ancestors([target]), {}
        else:
            values = {x: self._known[x] for x in nodes if x in self._known}
        last_use = {x: node for node in nodes if node not in values for x in node.operands}
        placement = self._placement
        with changed(trace=None, record=None), undrawn(nodes, placement), placement.running():
            for node in nodes:
                if node not in values:
                    values[node] = self._computed(node, [values[x] for x in node.operands])
                    if node.dtype != object and values[node].size <= _SMALL:
                        self._known[node] = values[node]
                    for operand in set(node.operands):
                        if last_use[operand] is node:
                            del values[operand]
        return values[target]

    def _computed(self, node: Node, operands: list[Any]) -> Any:
        if node.primitive is None:
            return self._array_of(node) if node.data is None else node.data
        with changed(device=node.device):
            return eager.run(node.primitive, operands, mapped(hint, node.params))

    def read(self, node: Node, label: str, is_size: bool = False) -> Symbolic:
        """A symbol for a 0-d node of integers or floats."""
        if node not in self.symbols:
            with self._placement.running():
                scope, value = self._scope, np.asarray(self.value(node)).item()
            make: Any = scope.size if is_size else scope.integer
            self.symbols[node] = (scope.number if isinstance(value, float) else make)(label, value)
        return self.symbols[node]

    def in_order(self, needed: set[int]) -> Iterator[tuple[list[int], list[Node]]]:
        """The symbols that are `needed` and those that they need, with their nodes, in groups.

        Each group follows its sources.
        """
        nodes = {symbol.symbol: node for node, symbol in self.symbols.items()}
        sources = {
            name: mentioned(ancestors([node])) & nodes.keys() for name, node in nodes.items()
        }
        needed = needed & nodes.keys()
        for name in reversed(nodes):
            needed |= sources[name] if name in needed else set()
        depths: dict[int, int] = {}
        for name in filter(needed.__contains__, nodes):
            depths[name] = 1 + max((depths[x] for x in sources[name]), default=-1)
        for depth in sorted(set(depths.values())):
            names = [name for name in depths if depths[name] == depth]
            yield names, [nodes[name] for name in names]

    def programs(self, needed: set[int], inputs: Sequence[Node]) -> list[Probe]:
        probes = []
        for names, outputs in self.in_order(needed):
            used = set(ancestors(outputs))
            positions = [i for i, x in enumerate(inputs) if x in used]
            graph = Graph(self._scope, [inputs[i] for i in positions], outputs)
            probes.append(Probe(graph, positions, names, self._placement))
        return probes

    def forget(self) -> None:
        self._known.clear()
