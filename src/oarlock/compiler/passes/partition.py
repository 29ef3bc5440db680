"""Cuts a graph into native segments, and the steps between them that Python takes.

Python steps in where a primitive has no generated code, and where data decides a size. Each such
step comes as early as it can, so that several share one cut, and native work as late as it can,
so that it fuses with what follows.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from oarlock.ir.graph import Graph, Node, ancestors, pick
from oarlock.ir.symbolic import Symbolic


class Segment(NamedTuple):
    inputs: list[Node]
    outputs: list[Node]


class Count(NamedTuple):
    size: Symbolic
    node: Node


Step: TypeAlias = Node | Count | Segment


def split(
    graph: Graph, is_native: Callable[[Node], bool], results: list[Node]
) -> tuple[list[Step], Segment]:
    """The steps in order, and a last segment, which computes `results` from what they leave.

    The steps leave the graph's other outputs too. A node among them runs through its reference.
    """
    nodes = graph.nodes()
    native = {node for node in nodes if node.primitive is not None and is_native(node)}
    in_python = {node for node in nodes if node.primitive is not None} - native
    counts = defaultdict(list)
    for size, node in graph.counts:
        counts[node].append(Count(size, node))

    # Gap g comes before segment g. Nodes made after a size was found may rely on it.
    ready: dict[Node, int] = {}  # the first segment that could use a node
    visible: dict[Node, int] = {}  # the first gap that could
    gaps: dict[int, list[Node | Count]] = defaultdict(list)
    floor = latest = 0
    effects = set(graph.effects)
    for node in nodes:
        sources = ready if node in native else visible
        ready[node] = max([floor * bool(node.primitive), *(sources[x] for x in node.operands)])
        if node in effects:
            ready[node] = latest = max(latest, ready[node])
        visible[node] = ready[node] + (node in native)
        if node in native and _is_view(node):
            visible[node] = max(floor, visible[node.operands[0]])
        if node in in_python:
            gaps[ready[node]].append(node)
        if node in counts:
            floor = max(floor, visible[node])
            gaps[floor] += counts[node]
    wanted = set(results)
    others = [node for node in graph.outputs if node not in wanted]
    last = max([0, *gaps, *(visible[node] for node in others)])

    # Python takes a view for itself, from the node beneath it.
    exports: dict[int, dict[Node, None]] = defaultdict(dict)
    home: dict[Node, int] = dict.fromkeys(results, last)
    steps_in: dict[int, list[Step]] = defaultdict(list)
    taken: set[Node] = set()

    def take(node: Node, gap: int) -> None:
        if node in native and node not in taken:
            taken.add(node)
            if _is_view(node):
                take(node.operands[0], gap)
                steps_in[gap].append(node)
            else:
                home[node] = min(home.get(node, last), gap - 1)

    for gap in range(last + 1):
        for step in gaps[gap]:
            for node in [step.node] if isinstance(step, Count) else step.operands:
                take(node, gap)
            steps_in[gap].append(step)
    for node in others:
        take(node, last)
    for node in reversed(nodes):
        if node in native and node in home:
            for operand in node.operands:
                home[operand] = min(home.get(operand, last), home[node])
    for node in nodes:
        if node.primitive is pick and node in native and node in home:  # no tuple leaves a segment
            home[node] = home[node.operands[0]]
        if node in taken and not _is_view(node):
            exports[home[node]][node] = None

    def segment(number: int, outputs: list[Node]) -> Segment:
        def is_given(node: Node) -> bool:
            if node not in native:
                return node.data is None
            return home[node] < number and bool(node.operands) and not _is_view(node)

        inputs = [node for node in ancestors(outputs, is_given) if is_given(node)]
        for node in inputs:
            if node in native:
                exports[home[node]][node] = None
        return Segment(inputs, outputs)

    final = segment(last, results)
    steps = steps_in[last]
    for number in reversed(range(last)):
        earlier = [segment(number, list(exports[number]))] if exports[number] else []
        steps = [*steps_in[number], *earlier, *steps]
    return steps, final


def _is_view(node: Node) -> bool:
    return node.primitive is not None and node.primitive.is_view
