"""Before a program runs, checks that what it takes to be replicated is the same on all ranks.

A trace marks each such value with `replica`. Equal inputs, constants and steps give equal values,
so a checksum of those goes with the call's one check. Only if that differs are the marked values
computed, and compared as they are eagerly. State that the program itself wrote is not read again.
"""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.backends import eager, versions
from oarlock.ir.fingerprints import fingerprint
from oarlock.ir.graph import Graph, Node, ancestors
from oarlock.ir.mesh import Claim, Group, compare, share_of, signature
from oarlock.ir.sizes.programs import evaluator, reader, symbols_in
from oarlock.ir.symbolic import Symbolic
from oarlock.primitives.collectives import Collective, replica
from oarlock.sharding.replicas import broadcast, checksum, model_memory

PERIOD = 64  # calls, after which everything is read again and any drift by rounding is undone


def _is_collective(node: Node) -> bool:
    return isinstance(node.primitive, Collective)


def _plain(param: object) -> object:
    """The numbers in a parameter. Other objects' spellings may hold an address."""
    if isinstance(param, tuple):
        return tuple(map(_plain, param))
    param = param.item() if isinstance(param, np.generic) else param
    return param if isinstance(param, int | float | Symbolic) else None


class Replicas:
    """The values of a graph that must be the same on the ranks of `group`."""

    def __init__(self, graph: Graph, writes: Sequence[int], group: Group, marks: list[Node]):
        self.group, self._inputs = group, graph.inputs
        # What is written to a replica is one at the next call.
        written = {graph.inputs[i]: x for i, x in zip(writes[::-1], graph.outputs[::-1])}
        roots = list(marks)
        while True:
            nodes = ancestors(roots, _is_collective)
            if not (new := [written.pop(x) for x in nodes if x in written]):
                break
            roots += new
        reached = set(nodes)
        self._positions = [i for i, x in enumerate(graph.inputs) if x in reached]
        self._written = set(writes)
        self._checked: dict[int, tuple[weakref.ref[Any], int]] = {}  # arrays, and until when
        self._seldom_written: list[int] = []  # by others; data is read at every call

        found = {size.symbol for size, _ in graph.counts}
        self._late: set[Node] = set()  # those that cannot be computed before the program runs
        self._fixed = 0
        steps: Counter[tuple[str, tuple[Any, ...]]] = Counter()  # those with symbolic parameters
        for node in nodes:
            params = tuple(_plain(x) for _, x in sorted((node.params or {}).items()))
            symbols = symbols_in((params, node.shape))
            if _is_collective(node) or symbols & found or not self._late.isdisjoint(node.operands):
                self._late.add(node)
            if node.data is not None:
                self._fixed += checksum(node.data)
            elif node.primitive is None or _is_collective(node) or symbols & found:
                continue
            elif symbols_in(params):
                steps[node.primitive.name, params] += 1
            else:
                self._fixed += signature(node.primitive.name, params)
        self._steps = [(name, count) for (name, _), count in steps.items()]
        self._evaluate = evaluator(params for _, params in steps)
        self._early = list(self._frontier(roots))

    def _frontier(self, roots: Sequence[Node]) -> Iterator[tuple[Node, str]]:
        """The last values on the way to each root that need no collective, with the root's line."""
        seen = set()
        for root in roots:
            pending = [root]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    if node not in self._late:
                        yield node, root.line
                    elif not _is_collective(node):
                        pending += node.operands

    def _is_unchanged(self, position: int, array: Any) -> bool:
        known, time = self._checked.get(position, (lambda: None, 0))
        return known() is array and not versions.written_since(array, time)

    def share(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> int:
        """This rank's term of a sum that is 0 if all is the same."""
        mesh, self._seldom_written = self.group.mesh, []
        steps = zip(self._steps, self._evaluate(symbols))
        total = self._fixed + sum(signature(name, params) * n for (name, n), params in steps)
        for order, i in enumerate(self._positions):
            x, is_unchanged = arrays[i], self._is_unchanged(i, arrays[i])
            if not is_unchanged:
                self._checked.pop(i, None)
            is_state = is_unchanged or (self.group.is_world and model_memory(mesh, x) is not None)
            if is_state or i in self._written:
                self._seldom_written.append(i)
            if not (is_unchanged and mesh.calls % PERIOD):
                total += signature(order, x.shape, checksum(x))
        return share_of(self.group, total)

    def compare(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> None:
        """Raise on every rank if a marked value differs by more than rounding."""
        # All that went into the program's own state was checked, so only rounding parts it.
        own = [i in self._written and i in self._checked for i in self._positions]
        flags = self.group.world.gather(own)
        if self.group.is_world and all(len(x) == len(own) for x in flags):
            kept = [arrays[i] for i, *found in zip(self._positions, *flags) if all(found)]
            broadcast(self.group.world, kept)
        values = dict(zip(self._inputs, arrays))
        for node in ancestors(node for node, _ in self._early):
            if node.primitive is not None:
                params = reader(node.params)(symbols)
                try:
                    values[node] = eager.run(
                        node.primitive, [values[x] for x in node.operands], params
                    )
                except (IndexError, ValueError) as error:
                    raise type(error)(f"{node.primitive}: {error}, at {node.line}") from None
            elif node.data is not None:
                values[node] = node.data
        claims = [Claim(self.group, fingerprint(values[x]), line) for x, line in self._early]
        compare(self.group.mesh, claims)

    def accept(self, arrays: Sequence[Any], time: int) -> None:
        """The call's writes are noted at the tick after `time`, and any later one is another's."""
        for i in self._seldom_written:
            self._checked[i] = weakref.ref(arrays[i]), time + (i in self._written)


def replicas_of(graph: Graph, writes: Sequence[int]) -> list[Replicas]:
    marks = defaultdict(list)
    for node in graph.nodes():
        if node.primitive is replica:
            marks[node.params["group"]].append(node)
    return [Replicas(graph, writes, group, nodes) for group, nodes in marks.items()]
