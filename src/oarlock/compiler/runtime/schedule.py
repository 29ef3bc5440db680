"""From a traced graph to the steps that run it, by way of the disk cache."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from oarlock.backends.cpu import host
from oarlock.compiler.passes.collectives import is_collective, within_last_segment
from oarlock.compiler.passes.complex import as_real
from oarlock.compiler.passes.contractions import reorder_contractions
from oarlock.compiler.passes.control import optimize_control
from oarlock.compiler.passes.partition import Count, Segment, split
from oarlock.compiler.passes.patches import Patch, with_patches
from oarlock.compiler.passes.segmented_sums import sum_by_segments
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.passes.simplify.costs import work_limit
from oarlock.compiler.passes.unrolling import unroll
from oarlock.compiler.runtime.targets import Cpu, target_of
from oarlock.ir.caching import built_once
from oarlock.ir.graph import Graph, Node
from oarlock.ir.packing import Packed, pack, pack_result
from oarlock.ir.symbolic import Size


class Native(NamedTuple):
    """A segment. Its last results overwrite the inputs at the positions `writes`."""

    inputs: list[Node]
    outputs: list[Node]
    graph: Packed
    writes: list[int]


class Schedule(NamedTuple):
    """Its nodes name values. Only those that Python runs keep a primitive and operands."""

    in_python: list[Node]  # and the collectives
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    effects: Sequence[Node]
    steps: list[Node | Count | Native]
    last: Native | None  # it makes the outputs that are `is_native`, and stops for `externs`
    is_native: list[bool]
    externs: Sequence[Node]
    returned: int  # how many of the outputs; the patches' operands follow them
    patches: list[tuple[int, Patch]]
    writes: Sequence[int]  # the inputs that the last outputs overwrite
    excess: list[Size]  # each is positive in a call that wants another schedule
    device: str


def schedule_of(source: Packed, writes: Sequence[int], interprets: bool, device: str) -> Schedule:
    def build() -> bytes:
        schedule = _scheduled(source.unpacked(), writes, interprets)
        return pack_result(schedule, source, set(schedule.in_python)).data

    if interprets or device != "cpu":  # what a GPU can run depends on its driver
        data = build()
    else:
        data = built_once(
            ".schedule", source, (list(writes), Cpu().identity(), host.machine().threads), build
        )
    return source._replace(data=data).unpacked()  # type: ignore[no-any-return]


def _optimized(limits: list[tuple[Size, Size]], graph: Graph) -> Graph:
    """The passes that every graph gets, a loop's body too. They add to `limits`."""
    ordered, more = reorder_contractions(as_real(graph))
    graph = simplify(ordered)
    limits += [*more, *work_limit(ordered, graph)]
    return unroll(graph)


def _scheduled(graph: Graph, writes: Sequence[int], interprets: bool) -> Schedule:
    scope, patches, limits = graph.scope, list[Any](), list[tuple[Size, Size]]()
    returned = len(graph.outputs) - len(writes)
    if not interprets:
        graph, writes, patches, limits = with_patches(graph, writes)
        optimize = partial(_optimized, limits)
        graph = sum_by_segments(optimize(optimize_control(graph, optimize)))
    excess = [used - allowed for used, allowed in limits]
    excess = [size for size in excess if getattr(size, "hint", None) is not None]
    target = target_of(graph)
    externs = [] if interprets else within_last_segment(graph, target.is_native)

    def is_native(node: Node) -> bool:
        is_allowed = not interprets and (bool(externs) or not is_collective(node))
        return is_allowed and target.is_native(node)

    def native(segment: Segment, written: list[int], effects: Sequence[Node] = ()) -> Native:
        return Native(*segment, pack(Graph(scope, *segment, (), effects), scope), written)

    natives = [is_native(node) for node in graph.outputs]
    results = list(compress(graph.outputs, natives))
    cuts, final = split(graph, is_native, [*results, *externs])
    steps = [native(x, []) if isinstance(x, Segment) else x for x in cuts]
    last = None
    if results or externs:
        given = [node for node in graph.inputs if node.device == target.device]
        positions = {node: i for i, node in enumerate(given)}
        own = compress(writes, natives[len(graph.outputs) - len(writes) :])
        segment = Segment(list(dict.fromkeys([*given, *final.inputs])), results)
        last = native(segment, [positions[graph.inputs[i]] for i in own], externs)
    in_python = {*(x for x in steps if isinstance(x, Node)), *graph.effects}
    nodes = sorted(in_python, key=lambda x: x.number), graph.inputs, graph.outputs, graph.effects
    return Schedule(
        *nodes, steps, last, natives, externs, returned, patches, writes, excess, target.device
    )
