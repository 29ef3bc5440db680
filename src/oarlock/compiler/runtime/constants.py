"""Builds a program around the values of its sparse buffers, and checks those at every call.

The coefficients of a tensor product reach a program as a module's buffers, which are inputs. A
front end notes those that may be steady, and any that is a sparse factor becomes a constant.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from oarlock.compiler.passes.contractions import is_sparse_factor
from oarlock.compiler.runtime.replanning import P, Plans
from oarlock.ir.graph import Graph, Node, ancestors
from oarlock.ir.locking import tracing
from oarlock.ir.origin import TraceError
from oarlock.ir.symbolic import Scope
from oarlock.primitives.matmul import matmul

_MOST_VALUES = 3  # with more, the buffers are ordinary inputs


def sparse_factors(graph: Graph, writes: Sequence[int]) -> dict[int, Any]:
    """By position among the inputs, their values in the traced call."""
    steady = {x: i for i, x in enumerate(graph.inputs) if x in x.builder.steady and i not in writes}
    values = {steady[x]: x.builder.steady[x] for x in _multiplied(graph, set(steady))}
    return {i: values[i] for i in sorted(values) if is_sparse_factor(values[i])}


def _multiplied(graph: Graph, steady: set[Node]) -> set[Node]:
    """Those of the `steady` inputs that lead to a matrix product, here or in a loop's body."""
    known, factors = set(steady), set()
    for node in graph.nodes() if steady else ():
        if node.primitive is matmul:
            factors |= known.intersection(node.operands)
        elif node.primitive is not None and node.primitive.has_bodies:
            first = node.params["carries"] + node.params["sliced"]
            for body in node.params["bodies"]:
                pairs = zip(body.inputs[first:], node.operands[first:])
                given = {x: y for x, y in pairs if y in steady}
                factors |= {given[x] for x in _multiplied(body, set(given))}
        elif node.data is not None or (node.primitive and known.issuperset(node.operands)):
            known.add(node)
    return steady.intersection(ancestors(factors))


def with_constants(graph: Graph, values: Mapping[int, Any]) -> Graph:
    """The same inputs, of which these are no longer read."""
    if not values:
        return graph
    new = {graph.inputs[i]: dataclasses.replace(graph.inputs[i], data=x) for i, x in values.items()}
    given = set(graph.inputs)
    for node in graph.nodes():
        if node not in given and not new.keys().isdisjoint(node.operands):
            operands = tuple(new.get(x, x) for x in node.operands)
            new[node] = dataclasses.replace(node, operands=operands)

    def renewed(nodes: Sequence[Node]) -> list[Node]:
        return [new.get(x, x) for x in nodes]

    counts = [(size, new.get(x, x)) for size, x in graph.counts]
    return Graph(graph.scope, graph.inputs, renewed(graph.outputs), counts, renewed(graph.effects))


class ByBuffers(Generic[P]):
    """Keeps what `make` gives for each set of values that the buffers have had."""

    def __init__(
        self, scope: Scope, make: Callable[[dict[int, Any]], Plans[P]], values: dict[int, Any]
    ) -> None:
        self._scope, self._make, self._positions = scope, make, list(values)
        self._latest = make(values)
        self._known = [([x.tobytes() for x in values.values()], self._latest)]
        self._general: Plans[P] | None = None
        self._revisited = scope.moment()

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        if (plans := self.chosen(arrays)) is not self._known[0][1]:  # the scope may have grown
            symbols = [*symbols, *[None] * (len(self._scope.symbols) - len(symbols))]
        return plans(arrays, symbols)

    def chosen(self, arrays: Sequence[Any] | None) -> Plans[P]:
        """For a call's arrays, or else the latest call's."""
        if arrays is None:
            return self._latest
        held = [arrays[i].tobytes() for i in self._positions]
        self._latest = plans = self._found(held) or self._added(held, arrays)
        return plans

    def _found(self, held: list[bytes]) -> Plans[P] | None:
        return next((plans for known, plans in self._known if known == held), self._general)

    def _added(self, held: list[bytes], arrays: Sequence[Any]) -> Plans[P]:
        scope = self._scope
        with tracing, self._revisited():
            if (plans := self._found(held)) is not None:
                return plans
            is_last, assumed = len(self._known) == _MOST_VALUES, len(scope.guards)
            sparse = () if is_last else (i for i in self._positions if is_sparse_factor(arrays[i]))
            plans = self._make({i: arrays[i].copy() for i in sparse})
            if len(scope.guards) > assumed:
                raise TraceError("a buffer has changed what a program assumes; compile it again")
            if is_last:
                self._general = plans
            else:
                self._known.append((held, plans))
            return plans
