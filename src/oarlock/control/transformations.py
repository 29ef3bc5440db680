"""A body under one transformation: its graph is bound again, on values in wrappers."""

from collections.abc import Mapping, Sequence
from itertools import compress

from oarlock.autodiff.backward import backpropagate
from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual, split
from oarlock.autodiff.tape import ZERO, Entry, Tracked, peeled
from oarlock.control.tracing import Body
from oarlock.ir.dispatch import Value, changed, context, new_level, with_raw
from oarlock.ir.graph import Graph, Node
from oarlock.ir.symbolic import Size
from oarlock.primitives.movement import broadcast

Values = Sequence[Value]


def replayed(graph: Graph, inputs: Values, known: Mapping[Node, Node] | None = None) -> list[Value]:
    """The outputs, in the body being traced. Where a node's data is `known`, readers get that."""
    values, trace = dict(zip(graph.inputs, inputs, strict=True)), context.trace
    for node in graph.nodes():
        if node.primitive is not None:
            if isinstance(trace, Body):
                trace.builder.line = node.line
            with changed(device=node.device):
                value = node.primitive(*[values[x] for x in node.operands], **node.params)
            values[node] = with_raw(value, known[node]) if known and node in known else value
        elif node.data is not None:
            values[node] = node.data if node.shape else node.data[()]
    if isinstance(trace, Body):
        trace.builder.line = None
    return [values[node] for node in graph.outputs]


def spread(marks: Sequence[bool], values: Values) -> list[Value]:
    """The values at the marked places, and None at the others."""
    rest = iter(values)
    return [next(rest) if mark else None for mark in marks]


def with_tangents(graph: Graph, inputs: Values, tangents: Values) -> list[tuple[Value, Value]]:
    """Each output, and its tangent or None."""
    with new_level() as level:
        duals = [x if t is None else Dual(x, level, t) for x, t in zip(inputs, tangents)]
        return [split(y, level) for y in replayed(graph, duals)]


def over_examples(graph: Graph, inputs: Values, mapped: Sequence[bool]) -> list[tuple[Value, bool]]:
    """Each output, and whether it has a first axis of examples, as the `mapped` inputs do."""
    with new_level() as level:
        outputs = replayed(graph, [Batched(x, level) if m else x for x, m in zip(inputs, mapped)])
        return [(y.inner, True) if isinstance(y, Batched) else (y, False) for y in outputs]


def for_all(x: Value, is_mapped: bool, size: Size) -> Value:
    """`x` with an axis of examples."""
    if is_mapped:
        return x
    with changed(device=x.device):
        return broadcast(x, shape=(size, *x.shape))


class Reversed:
    """Values on a tape of their own. Enter it, compute from `inputs`, and then pull back."""

    def __init__(self, inputs: Values, wanted: Sequence[bool]) -> None:
        self._given, self._wanted = inputs, wanted
        self._variables = [Entry() for _ in inputs]
        self._entered = new_level(reverse=True)

    def __enter__(self) -> list[Value]:
        self._level = level = self._entered.__enter__()
        marked = zip(self._given, self._wanted, self._variables)
        return [Tracked(x, level, entry) if is_wanted else x for x, is_wanted, entry in marked]

    def __exit__(self, *error: None) -> None:
        self._entered.__exit__(*error)

    def follows(self, output: Value) -> bool:
        return peeled(output, self._level)[1] is not None

    def cotangents(self, outputs: Values, seeds: Values) -> list[Value]:
        """One for each input, or None."""
        pairs = ((peeled(y, self._level)[1], g) for y, g in zip(outputs, seeds, strict=True))
        roots = [(entry, g) for entry, g in pairs if entry is not None and g is not None]
        found = backpropagate(roots, list(compress(self._variables, self._wanted)))
        return spread(self._wanted, [None if g is ZERO else g for g in found])


def pulled_back(
    graph: Graph,
    inputs: Values,
    wanted: Sequence[bool],
    seeds: Values,
    known: Mapping[Node, Node] | None = None,
) -> tuple[list[Value], list[bool]]:
    """The inputs' cotangents, and which outputs depend on a `wanted` input."""
    tape = Reversed(inputs, wanted)
    with tape as variables:
        outputs = replayed(graph, variables, known)
    return tape.cotangents(outputs, seeds), list(map(tape.follows, outputs))
