"""Plans a recording ahead of its calls, for the sizes and thread counts that they may have.

Any plan is right at all sizes and thread counts. `compile` makes another when a call is far from
those it has, and a library cannot. So it gets one for the example, one for sizes of about a million
if the first does not suit those, and one for each size alone at a million if the others would waste
memory there. A call takes the first that suits it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from oarlock.backends.cpu import blas, host, jit, runtime
from oarlock.backends.cpu.assembler import Assembler
from oarlock.backends.cpu.image import ROUTINES, Image
from oarlock.compiler.passes.collectives import is_collective
from oarlock.compiler.passes.partition import Count
from oarlock.compiler.runtime.constants import sparse_factors, with_constants
from oarlock.compiler.runtime.replanning import compiling
from oarlock.compiler.runtime.schedule import Native, schedule_of
from oarlock.compiler.runtime.targets import Cpu
from oarlock.exporting.examples import require_exportable
from oarlock.exporting.recording import Recording
from oarlock.exporting.targets import Processor
from oarlock.ir import dtypes
from oarlock.ir.caching import built_once
from oarlock.ir.calls import inlined
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Builder, Graph, Node, ancestors, spell_spec
from oarlock.ir.origin import TraceError
from oarlock.ir.packing import Packed, pack
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size
from oarlock.primitives import fourier, matrices
from oarlock.primitives.conversion import convert
from oarlock.primitives.creation import scalar

_LARGE = 1 << 20


class Verdict(IntEnum):
    SUITED = 0
    SLOW = 1
    WASTEFUL = 2


class Segment(NamedTuple):
    image: Image
    lines: Sequence[Any]  # that its checks name
    inputs: Sequence[Node]
    outputs: Sequence[Node]


class Scalar(NamedTuple):
    """A symbolic number as a 0-d value."""

    value: Any
    dtype: DType
    node: Node


Step = Segment | Scalar | Count


@dataclass
class Plan:
    threads: int
    inputs: Sequence[Node]
    steps: list[Step]
    outputs: list[tuple[int, int]]  # each is a step's position, and which of its results
    excess: Sequence[Size]  # each is positive in a call that wants another plan

    def verdict(self, symbols: Sequence[Any]) -> Verdict:
        """The one that the library will reach."""
        if any(size > 0 for size in evaluator(self.excess)(symbols)):
            return Verdict.WASTEFUL
        worst = Verdict.SUITED
        for image in (x.image for x in self.steps if isinstance(x, Segment)):
            if None not in (sizes := [symbols[i] for i in image.symbols]):
                status, values = runtime.evaluate(image.table, [self.threads, 0, *sizes])
                if not status and values[image.places.is_wasteful]:
                    return Verdict.WASTEFUL
                if not status and values[image.places.is_unsuited]:
                    worst = Verdict.SLOW
        return worst


class Program(NamedTuple):
    inputs: Sequence[Node]
    plans: list[list[Plan]]  # for each thread count, from the fewest


class Planned(NamedTuple):
    recording: Recording
    probes: list[Program]
    main: Program  # it gives the outputs, and then the written weights' new values


class Planner:
    """With the `typical` size of each input's dynamic axis, it plans for those alone."""

    def __init__(
        self,
        recording: Recording,
        processor: Processor,
        threads: Sequence[int],
        written: Collection[int],
        typical: Mapping[str, int] | None = None,
    ) -> None:
        self._recording, self._scope = recording, recording.scope
        self._processor, self._threads, self._typical = processor, threads, typical
        self._written = {x.node for x in recording.weights if id(x.tensor) in written}

    def planned(self) -> Planned:
        recording = self._recording
        news = [x.new for x in recording.weights if x.new is not None]
        counts = [(size, node) for node, size in recording.builder.counts.items()]
        with compiling():
            probes = [self._program(x.nodes, []) for x in recording.probes]
            main = self._program([*(node for _, node in recording.outputs), *news], counts)
        return Planned(recording, probes, main)

    def _program(self, outputs: list[Node], counts: list[Any]) -> Program:
        used = ancestors([*outputs, *(node for _, node in counts)])
        inputs = [x for x in used if x.primitive is None and x.data is None]
        graph = Graph(self._scope, inputs, outputs, counts)
        factors = sparse_factors(graph, [i for i, x in enumerate(inputs) if x in self._written])
        graph = inlined(graph)
        for node in graph.nodes():
            if node.device != "cpu" or is_collective(node):
                raise _refusal(node, "a library runs on one CPU")
        source = pack(with_constants(graph, factors), self._scope)
        return Program(inputs, [self._plans(source, threads) for threads in self._threads])

    def _plans(self, source: Packed, threads: int) -> list[Plan]:
        scope, plans = self._scope, list[Plan]()
        for symbols, bearable in self._calls():
            if any(plan.verdict(symbols) <= bearable for plan in plans):
                continue
            assumed, roll_back = len(scope.guards), scope.checkpoint()
            with scope.planning_for(symbols):
                plan = self._plan(source, threads)
            if plans and len(scope.guards) > assumed:  # which would narrow the whole trace
                roll_back()
            else:
                plans.append(plan)
        return plans

    def _calls(self) -> Iterator[tuple[list[Any], Verdict]]:
        """The symbols of the calls to plan for, each with the worst verdict that will do there."""
        given = self._recording.symbols_given
        free = {size.symbol: size.hint for size in self._recording.free_sizes()}
        if self._typical is not None:
            names, axes = [x.name for x in self._recording.inputs], self._recording.axes()
            yield given({n.symbol: self._typical[names[i]] for i, _, n in axes}), Verdict.SUITED
            return
        yield [] if not free else given({}), Verdict.SUITED
        free = {i: size for i, size in free.items() if size > 1}
        if not free:
            return
        # Several axes of one tensor share the growth.
        owners = [i for i, _, size in self._recording.axes() if size.hint > 1]
        large = _LARGE ** (1 / max(map(owners.count, owners)))
        growth = max(1, round(large / max(free.values())))
        yield given({i: size * growth for i, size in free.items()}), Verdict.SUITED
        for i, size in free.items() if len(free) > 1 else ():
            yield given({i: max(size, round(large))}), Verdict.SLOW

    def _plan(self, source: Packed, threads: int) -> Plan:
        with host.building_for(host.target(), self._processor.machine(threads)):
            schedule = schedule_of(source, [], False, "cpu")
        for step in schedule.steps:
            if isinstance(step, Node) and step.primitive is not scalar:
                for node in _with_bodies([step]):
                    if not Cpu().is_native(node):
                        raise _refusal(node, "it has no generated code, and a library no Python")
        steps = [x for step in schedule.steps for x in self._steps(step, threads)]
        made = {
            node: (i, j)
            for i, x in enumerate(steps)
            for j, node in enumerate(x.outputs if isinstance(x, Segment) else [x.node])
            if not isinstance(x, Count)
        }
        outputs, own = list[tuple[int, int]](), iter(range(len(schedule.outputs)))
        for node, is_native in zip(schedule.outputs, schedule.is_native):
            if not (is_native or node in made):
                raise _refusal(node, "generated code cannot hold it")
            outputs.append((len(steps), next(own)) if is_native else made[node])
        if schedule.last is not None:
            steps += self._steps(schedule.last, threads)
        return Plan(threads, schedule.inputs, steps, outputs, schedule.excess)

    def _steps(self, step: Node | Count | Native, threads: int) -> Iterator[Step]:
        if isinstance(step, Count):
            yield step
        elif isinstance(step, Native):
            yield self._segment(step.graph, step.inputs, step.outputs, threads)
        elif step.primitive is not scalar:  # a view, which Python would take for itself
            inputs = [x for x in dict.fromkeys(step.operands) if x.data is None]
            alone = pack(Graph(self._scope, inputs, [step]), self._scope)
            yield self._segment(alone, inputs, [step], threads)
        elif step.dtype in dtypes.HALF:  # which C lacks
            builder = Builder(self._scope)
            wide = builder.input((), dtypes.float64)
            graph = Graph(
                self._scope, [wide], [builder.add(convert, [wide], {"dtype": step.dtype})]
            )
            yield Scalar(step.params["value"], wide.dtype, wide)
            yield self._segment(pack(graph, self._scope), [wide], [step], threads)
        elif step.dtype in dtypes.COMPLEX:
            raise _refusal(step, "generated code cannot hold it")
        else:
            yield Scalar(step.params["value"], step.dtype, step)

    def _segment(
        self, graph: Packed, inputs: Sequence[Node], outputs: Sequence[Node], threads: int
    ) -> Segment:
        for node in outputs:
            require_exportable(f"a value at {node.line}", node.dtype, len(node.shape))

        def build() -> bytes:
            return Assembler(graph.unpacked(), [], [], graph.outside).image().to_bytes()

        with host.building_for(self._processor.target, self._processor.machine(threads)):
            details: Any = ([], []), tuple(host.machine()), jit.identity()
            image = Image.from_bytes(built_once(".image", graph, details, build))
        self._require_routines(image, graph)
        return Segment(image, graph.outside, inputs, outputs)

    def _require_routines(self, image: Image, graph: Packed) -> None:
        for name in image.functions[len(image.objects) :]:
            if name in blas.FORTRAN and self._processor.is_foreign:
                family: Any = matrices
                reason = "it needs LAPACK, which an export has only on its own architecture"
            elif name not in (*ROUTINES.values(), *blas.FORTRAN):
                family, reason = fourier, "a transform of that length is NumPy's"
            else:
                continue
            nodes = _with_bodies(graph.unpacked().nodes())
            users = (x for x in nodes if type(x.primitive).__module__ == family.__name__)
            raise _refusal(next(users, nodes[-1]), reason)


def _with_bodies(nodes: Sequence[Node]) -> list[Node]:
    """Each comes after those of its loop's or its branches' bodies."""
    found = []
    for node in nodes:
        if node.primitive is not None and node.primitive.has_bodies:
            found += _with_bodies([x for body in node.params["bodies"] for x in body.nodes()])
        found.append(node)
    return found


def _refusal(node: Node, reason: str) -> TraceError:
    return TraceError(
        f"{node.line}: cannot export {node.primitive or 'the value'} ({spell_spec(node)}), because "
        f"{reason}; compute it outside the function, and pass it in"
    )
