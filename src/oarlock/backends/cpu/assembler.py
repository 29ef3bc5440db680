"""Plans a graph, and spells the plan as a program image. `runtime.ll` describes the table."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from oarlock import progress
from oarlock.backends.cpu import blas, host
from oarlock.backends.cpu import image as abi
from oarlock.backends.cpu.buffers import ALIGNMENT
from oarlock.backends.cpu.emission import emit
from oarlock.backends.cpu.image import Array, Check, Image, Places
from oarlock.backends.cpu.repeats import Repeats, Table
from oarlock.ir.graph import Graph
from oarlock.ir.shapes import Shape, resolved
from oarlock.ir.sizes.programs import CONSTANT, SYMBOL, SizeProgram
from oarlock.ir.symbolic import Size, size_min
from oarlock.kernels.cpu import costs
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.chunks import longest
from oarlock.kernels.cpu.kernel import KernelCall
from oarlock.kernels.cpu.limits import Limits
from oarlock.kernels.cpu.plan import TiledRegion, make_plan
from oarlock.kernels.ir.arguments import (
    Accumulator,
    CheckNumber,
    Copies,
    Fault,
    Function,
    Passed,
    Routine,
)
from oarlock.kernels.ir.kernel import Kernel
from oarlock.kernels.ir.loops import ControlCall, Matmul, Op
from oarlock.kernels.lowering.rules import lower
from oarlock.kernels.printing import control_title, describe

_WAKING_CYCLES = 60_000  # less work than this runs on the calling thread alone
_STEP_WAKING_CYCLES = 15_000  # in a loop, where the threads stay awake between steps
_BARRIER_CYCLES = 3_000
_STAGGER = 3 * ALIGNMENT  # keeps buffers of equal size out of each other's cache sets
_NO_BASE = -1
_STARTS_PHASE, _CHECKS = 1, 2


class Interval(NamedTuple):
    """One thread's call of one kernel for one tile, in nanoseconds."""

    region: TiledRegion
    call: KernelCall
    worker: int
    start: int
    end: int


@dataclass
class _Whole:
    """What a graph's table shares with those of its loops' and branches' bodies."""

    sizes: SizeProgram
    kernels: dict[Kernel, int]  # each one's number among the functions
    functions: dict[str, int]
    checks: list[Check] = field(default_factory=list)
    has_limits: bool = False


class Assembler:
    """`writes` and `strides` are as for `lower`. The image's checks name `lines` by position."""

    def __init__(
        self, graph: Graph, writes: Sequence[int], strides: Sequence[Shape], lines: Sequence[Any]
    ) -> None:
        progress.report("planning")
        self._machine = machine = host.machine()
        lowered = lower(graph, ThreadedBuilder(graph, machine), writes, strides)
        self._plan = make_plan(lowered, machine)
        self._results = graph.outputs[: len(lowered.outputs)]
        self._lines = {line: i for i, line in enumerate(lines) if isinstance(line, str)}
        self._externs = [x for x in self._plan.externs if not isinstance(x[1], ControlCall)]
        self._bodies = {
            op: [Assembler(body, (), (), lines) for body in op.params["bodies"]]
            for _, op in self._plan.externs
            if isinstance(op, ControlCall)
        }
        # The bodies' constants come after the graph's own, and are handed down.
        self._constants = list(lowered.constants)
        self._handed: dict[Assembler, range] = {}
        end = abi.FIRST_OPERAND + len(lowered.inputs)
        for body in chain(*self._bodies.values()):
            self._constants += body._constants
            self._handed[body] = range(end, end := end + len(body._constants))
        self._buffers = {op: i for i, op in enumerate(lowered.inputs, abi.FIRST_OPERAND)}
        self._buffers |= {op: i for i, op in enumerate(lowered.outputs, end)}

    def image(self) -> Image:
        kernels = list(dict.fromkeys(call.kernel for call in self._all_calls()))
        emitted = dict(zip(kernels, emit(kernels)))
        objects = dict(emitted.values())
        functions = {name: i for i, name in enumerate(objects)}
        whole = _Whole(SizeProgram(), {k: functions[x[0]] for k, x in emitted.items()}, functions)
        table, place = self._table(whole, is_nested=False), whole.sizes.value
        results = [
            Array(str(x.dtype), [place(resolved(n)) for n in x.shape], self._buffers[op], place(0))
            for x, op in zip(self._results, self._plan.lowered.outputs)
        ]
        externs = [
            [self._array(op, op.shape), *(self._array(x.op, x.shape) for x in op.operands)]
            for _, op in self._externs
        ]
        steps, symbols = _spelled(whole.sizes)
        words = np.array(table.spelled(steps), np.int64)
        code = list(objects.values()), list(functions), words, self._constants
        return Image(*code, symbols, table.places, results, whole.checks, externs, whole.has_limits)

    def _all_calls(self) -> Iterator[KernelCall]:
        yield from (call for region in self._plan.regions for _, call in _calls(region))
        for body in self._handed:
            yield from body._all_calls()

    def _table(self, whole: _Whole, is_nested: bool) -> Table:
        plan, self._whole, self._sizes = self._plan, whole, whole.sizes
        step, place, self._first_check = self._sizes.step, self._sizes.value, len(whole.checks)
        lines, checks = self._lines, plan.lowered.checks
        whole.checks += [Check(x.name, place(x.size), lines.get(x.line, -1)) for x in checks]
        bodies = {body: body._table(whole, is_nested=True) for body in self._handed}
        inner = [table.places for table in bodies.values()]
        self._sizes.set_workers(place(1))
        ops = [op for region in plan.regions for call in region.calls for op in call.ops]
        unsound = self._require_sound_sizes(ops, is_nested)
        cycles, limits = self._cycles(ops), Limits(plan, self._machine)
        whole.has_limits |= limits.exist
        verdicts = zip(limits.verdicts(self._sizes, cycles), *(x[-2:] for x in inner))
        is_wasteful, is_unsuited = (self._sizes.folded("max", alike) for alike in verdicts)
        own = self._workers(cycles, _STEP_WAKING_CYCLES if is_nested else _WAKING_CYCLES)
        workers = self._sizes.folded("max", [own, *(x.workers for x in inner)])
        self._sizes.set_workers(workers)
        log_bytes = place(0) if is_nested else step(SYMBOL, -1 - abi.LOG_BYTES)
        scratch, log = self._lay_out_arena(workers)
        repeats, numbers = {}, count(1 + sum(len(_calls(x)) for x in plan.regions))
        for op, own_bodies in self._bodies.items():  # no region needs its scratch meanwhile
            spelling, number = Repeats(op, self._sizes, self._location, scratch), next(numbers)
            repeats[op] = [
                spelling.words(bodies[body], i, self._handed[body], number)
                for i, body in enumerate(own_bodies)
            ]
            log = step("max", log, spelling.end)
        calls = (call for region in plan.regions for _, call in _calls(region))
        widest = max((len(call.arguments) for call in calls), default=1)
        places = Places(workers, log, step("+", log, log_bytes), is_wasteful, is_unsuited)
        return Table([widest, workers, log, log_bytes], *self._pieces(repeats), places, unsound)

    def _require_sound_sizes(self, ops: Sequence[Op], is_nested: bool) -> int:
        """A body may index an empty axis, if it is not run. Gives `Table.unsound`."""
        step, place = self._sizes.step, self._sizes.value
        unsound = place(0)
        for number, check in enumerate(self._plan.lowered.checks, self._first_check):
            is_sound = step("max", place(check.size), step("<", place(check.indices), place(1)))
            if is_nested:
                fails = step("<", is_sound, place(1))
                unsound = step("max", unsound, step("*", fails, place(number + 1)))
            else:
                step("require", is_sound, place(abi.EMPTY_AXIS + number))
        views = (x for op in ops if isinstance(op, Matmul) and op.by_library for x in op.operands)
        largest = self._largest(size for view in views for size in (*view.shape, *view.strides))
        fits = step("<", largest, place(blas.LARGEST_SIZE + 1))
        step("require", fits, place(abi.PRODUCT_TOO_LARGE))
        return unsound

    def _largest(self, sizes: Iterable[Size]) -> int:
        return self._sizes.folded("max", dict.fromkeys(map(self._sizes.value, chain([0], sizes))))

    def _cycles(self, ops: Sequence[Op]) -> int:
        """About how long a call takes on one thread."""
        step, place = self._sizes.step, self._sizes.value
        ticks = costs.ticks(ops, self._machine)
        terms = (step("*", place(size), place(each)) for size, each in ticks.items())
        return step("//", self._sizes.folded("+", [place(0), *terms]), place(costs.TICKS))

    def _workers(self, cycles: int, waking: int) -> int:
        step, place = self._sizes.step, self._sizes.value
        phases = len({region.phase for region in self._plan.regions})
        is_shared = step("<", place(waking + phases * _BARRIER_CYCLES), cycles)
        return step("max", place(1), step("*", is_shared, step(SYMBOL, -1 - abi.THREADS)))

    def _lay_out_arena(self, workers: int) -> tuple[int, int]:
        """Reports, slots, and each worker's scratch, where regions take turns. Gives its span."""
        step, place = self._sizes.step, self._sizes.value

        def offsets(start: int, slots: Sequence[Sequence[Size]], rows: Size) -> list[int]:
            ends = [start]
            for sizes in slots:
                need = step("*", place(rows), self._largest(sizes))
                padded = step("+", need, place(ALIGNMENT - 1 + _STAGGER))
                lines = step("//", padded, place(ALIGNMENT))
                ends.append(step("+", ends[-1], step("*", lines, place(ALIGNMENT))))
            return ends

        reports = step("*", workers, place(abi.REPORT_BYTES))
        *self._slots, scratch = offsets(reports, self._plan.arena.sizes, 1)
        self._scratch = {
            id(x): offsets(scratch, x.scratch.sizes, _tile_rows(x))
            for x in self._plan.regions
            if x.scratch.sizes
        }
        end = self._sizes.folded("max", [scratch, *(ends[-1] for ends in self._scratch.values())])
        self._scratch_bytes = step("+", end, step("*", scratch, place(-1)))
        return scratch, step("+", scratch, step("*", workers, self._scratch_bytes))

    def _pieces(self, repeats: dict[ControlCall, list[list[int]]]) -> tuple[list[int], list[int]]:
        """The words of the runs and repeats, and where each piece between externs starts."""
        plan, words, starts, numbers = self._plan, [0], [0], count(1)
        phase = min((region.phase for region in plan.regions), default=0)
        place, waiting, run = self._sizes.value, deque(plan.externs), 0

        def end_runs(last_phase: float) -> None:
            nonlocal run
            while waiting and waiting[0][0] <= last_phase:
                _, op = waiting.popleft()
                for repeat in repeats[op] if isinstance(op, ControlCall) else [[]]:
                    words.append(0)
                    words[run] = len(words) - run if repeat else 0
                    words.extend([*repeat, 0])
                    run = len(words) - 1
                    starts.extend([] if repeat else [run])

        for region in plan.regions:
            end_runs(region.phase)
            # Other workers' reports of bad indices can be read only between phases.
            flags = (_STARTS_PHASE + _CHECKS * region.commits) * (region.phase != phase)
            calls, phase, start = _calls(region), region.phase, len(words)
            words += [0, flags, place(region.rows), place(region.chunks), region.tile]
            words += [len(calls), region.block]
            for kind, call in calls:
                words += [
                    self._whole.kernels[call.kernel],
                    kind,
                    len(call.arguments),
                    next(numbers),
                ]
                for argument in call.arguments:
                    words += self._recipe(argument, region)
            words[start] = len(words) - start
        end_runs(math.inf)
        return [*words, 0], starts

    def _recipe(self, argument: Any, region: TiledRegion) -> tuple[int, int, int, int, int]:
        """A base, and the places of an offset, and of steps per worker, chunk and row (back)."""
        place = self._sizes.value
        zero = place(0)
        if isinstance(argument, Accumulator):
            return *self._location(argument.op), zero, place(region.copy_bytes[argument.op]), zero
        if isinstance(argument, Op):
            if argument not in region.row_bytes:
                return *self._location(argument), zero, zero, zero
            offset = self._scratch[id(region)][region.scratch.of[argument]]
            return abi.ARENA, offset, self._scratch_bytes, zero, place(region.row_bytes[argument])
        if isinstance(argument, Fault):
            return abi.ARENA, zero, place(abi.REPORT_BYTES), zero, zero
        if isinstance(argument, Routine | Function):
            name = argument.name if isinstance(argument, Function) else abi.ROUTINES[argument.dtype]
            number = self._whole.functions.setdefault(name, len(self._whole.functions))
            return -2 - number, zero, zero, zero, zero
        if isinstance(argument, Copies):
            argument = self._plan.copies[argument.op]
        if isinstance(argument, CheckNumber):
            argument = self._first_check + argument.value
        size = argument.value if isinstance(argument, Passed) else argument
        return _NO_BASE, place(size), zero, zero, zero

    def _location(self, op: Op) -> tuple[int, int]:
        """A buffer, and the place of an offset in it."""
        if op in self._buffers:
            return self._buffers[op], self._sizes.value(0)
        return abi.ARENA, self._slots[self._plan.arena.of[op]]

    def _array(self, op: Op, shape: Shape) -> Array:
        return Array(str(op.dtype), list(map(self._sizes.value, shape)), *self._location(op))

    def describe(self, spell_extern: Callable[[int], str]) -> str:
        numbers = count()

        def spell(i: int) -> str:
            if not isinstance(op := self._plan.externs[i][1], ControlCall):
                return spell_extern(next(numbers))
            bodies = (indent(body.describe(str), "    ") for body in self._bodies[op])
            return f"{control_title(op)}, at {op.line}:\n" + "\n  or else:\n".join(bodies)

        return describe(self._plan, spell)

    def intervals(self, spans: Iterable[tuple[int, int, int, int]]) -> list[Interval]:
        """What `LoadedImage.timed_calls` has measured, with the calls themselves."""
        regions = self._plan.regions
        calls = dict(enumerate(((x, call) for x in regions for _, call in _calls(x)), 1))
        outside = [(-1 - i, op) for i, (_, op) in enumerate(self._externs)]
        for number, op in (*outside, *enumerate(self._bodies, len(calls) + 1)):
            calls[number] = TiledRegion(0, 1), KernelCall(None, [], [op])  # type: ignore[arg-type]
        return [Interval(*calls[number], *span) for number, *span in spans]


def _tile_rows(region: TiledRegion) -> Size:
    rows = size_min(region.rows, longest(region))
    return size_min(rows, region.tile) if region.tile else rows


def _calls(region: TiledRegion) -> list[tuple[int, KernelCall]]:
    """Each with the number that the runtime has for its kind."""
    kinds = (1, region.setup), (0, region.calls), (2, region.teardown)
    return [(kind, call) for kind, calls in kinds for call in calls]


def _spelled(program: SizeProgram) -> tuple[list[int], list[int]]:
    """Three words for each step, and the symbols that follow the call's own sizes."""
    codes = {name: i for i, name in enumerate(abi.OPERATIONS)}
    words, symbols = list[int](), list[int]()
    for operation, *operands in program.steps:
        if operation == SYMBOL and (number := operands[0]) >= 0:
            words += [codes[SYMBOL], abi.FIRST_SYMBOL + len(symbols), 0]
            symbols.append(number)
        elif operation == SYMBOL:
            words += [codes[SYMBOL], -1 - number, 0]
        else:
            words += [codes[operation], *operands, *[0] * (operation == CONSTANT)]
    return words, symbols
