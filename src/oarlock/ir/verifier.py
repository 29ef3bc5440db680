"""Checks that a graph is well formed, and lets tests look at what each pass did."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Graph, Node, pick, spell_spec
from oarlock.ir.primitive import BUNDLE, Several
from oarlock.ir.symbolic import Size

Pass: TypeAlias = Callable[[Graph], Graph]

# Each is called after every pass, with its name and the graphs before and after it.
pass_observers: list[Callable[[str, Graph, Graph], None]] = []


class MalformedGraph(AssertionError):
    """A fault of the compiler's, and never of the program that it was given."""


def graph_pass(function: Pass) -> Pass:
    """Marks a function that gives a graph with the same inputs, outputs and meaning."""

    @functools.wraps(function)
    def run(graph: Graph) -> Graph:
        result = function(graph)
        if result is not graph:
            for observer in pass_observers:
                observer(function.__name__, graph, result)
        return result

    return run


def verify_pass(name: str, before: Graph, after: Graph) -> None:
    """Raise unless `after` is well formed, and takes and gives what `before` does."""
    try:
        verify(after)
        for part in "inputs", "outputs", "counts":
            if len(getattr(before, part)) != len(getattr(after, part)):
                raise MalformedGraph(f"the number of {part} has changed")
        for old, new in zip([*before.inputs, *before.outputs], [*after.inputs, *after.outputs]):
            if not _same_spec(old, new):
                raise MalformedGraph(f"{spell_spec(old)} has become {spell_spec(new)}")
    except MalformedGraph as error:
        error.add_note(f"after the pass {name}")
        raise


def verify(graph: Graph) -> None:
    """Raise at the first fault in a graph or in its subgraphs."""
    for node, fault in _faults(graph):
        raise MalformedGraph(f"{node!r}, made at {node.line}, {fault}")


def _faults(graph: Graph) -> Iterator[tuple[Node, str]]:
    inputs, numbers, scope = set(graph.inputs), set(), graph.scope
    assumed = len(scope.guards), len(scope.checks)
    for node in graph.nodes():
        if node.number in numbers:
            yield node, "shares its number"
        numbers.add(node.number)
        if node not in inputs:
            yield from ((node, fault) for fault in _faults_of(node))
        if assumed != (len(scope.guards), len(scope.checks)):
            yield node, "needs an assumption about sizes that the trace did not make"
    yield from ((x, "is a tuple, and so no output") for x in graph.outputs if x.results)
    yield from ((x, "is counted, but not 0-d") for _, x in graph.counts if x.shape)
    for node in graph.effects:
        if node.primitive is None or not node.primitive.is_collective:
            yield node, "is an effect, but no collective"


def _faults_of(node: Node) -> Iterator[str]:
    primitive, operands, params = node.primitive, node.operands, node.params
    if primitive is None:
        if node.data is None:
            yield "is neither an input nor a constant"
        elif not _same_spec(node, node.data):
            yield f"holds {spell_spec(node.data)}"
        return
    for x in operands:
        if x.number >= node.number:
            yield f"comes before its operand {x!r}"
        if bool(x.results) != (primitive is pick):
            yield f"reads {x!r}, but a tuple is read by pick, and pick reads nothing else"
    bodies = [x for x in (*params.values(), *params.get("bodies", ())) if isinstance(x, Graph)]
    for body in bodies:
        verify(body)
    used = {i for body in bodies for i in body.free_symbols}
    if bodies and len(params.get("symbols", ())) != len(used):
        yield "does not list the symbols of its subgraph"
    try:
        if isinstance(primitive, Several):
            expected = BUNDLE, *primitive.infer_each(*operands, **params)
        else:
            expected = (primitive.infer(*operands, **params),)
    except (TypeError, ValueError, IndexError) as error:
        yield f"is refused by {primitive}: {error}"
        return
    found = node, *node.results
    if len(found) != len(expected) or not all(map(_same_spec, found, expected)):
        yield f"but {primitive} gives {', '.join(map(spell_spec, expected[1:] or expected))}"


def _same_spec(a: Value, b: Value) -> bool:
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and all(map(_fit, a.shape, b.shape))


def _fit(a: Size, b: Size) -> bool:
    """Two spellings of one size cannot always be proved equal, but they are in the traced call."""
    hints = [size if isinstance(size, int) else size.hint for size in (a, b)]
    return None in hints or hints[0] == hints[1]
