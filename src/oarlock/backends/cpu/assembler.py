"""Plans a graph, and spells the plan as a program image. `runtime.ll` describes the table."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from oarlock import progress
from oarlock.backends.cpu import blas, host
from oarlock.backends.cpu import image as abi
from oarlock.backends.cpu.buffers import ALIGNMENT
from oarlock.backends.cpu.emission import emit
from oarlock.backends.cpu.image import Array, Check, Image, Places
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
from oarlock.kernels.ir.arguments import Accumulator, CheckNumber, Copies, Fault, Passed, Routine
from oarlock.kernels.ir.loops import Matmul, Op
from oarlock.kernels.lowering.rules import lower
from oarlock.kernels.printing import describe

_WAKING_CYCLES = 60_000  # less work than this runs on the calling thread alone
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
        self._buffers = {
            op: i for i, op in enumerate([*lowered.inputs, *lowered.outputs], abi.FIRST_OPERAND)
        }

    def image(self) -> Image:
        plan, self._sizes = self._plan, SizeProgram()
        place, lowered = self._sizes.value, plan.lowered
        ops = [op for region in plan.regions for call in region.calls for op in call.ops]
        self._require_sound_sizes(ops)
        cycles, limits = self._cycles(ops), Limits(plan, self._machine)
        verdicts = limits.verdicts(self._sizes, cycles)
        self._sizes.set_workers(workers := self._workers(cycles))
        log_bytes = self._sizes.step(SYMBOL, -1 - abi.LOG_BYTES)
        log = self._lay_out_arena(workers)
        arena_bytes = self._sizes.step("+", log, log_bytes)

        calls = [call for region in plan.regions for _, call in _calls(region)]
        kernels = list(dict.fromkeys(call.kernel for call in calls))
        emitted = dict(zip(kernels, emit(kernels)))
        objects = dict(emitted.values())
        self._functions = {name: i for i, name in enumerate(objects)}
        words, pieces = self._pieces(lambda call: self._functions[emitted[call.kernel][0]])
        results = [
            Array(str(x.dtype), [place(resolved(n)) for n in x.shape], self._buffers[op], place(0))
            for x, op in zip(self._results, lowered.outputs)
        ]
        checks = [Check(x.name, place(x.size), self._lines.get(x.line, -1)) for x in lowered.checks]
        externs = [
            [self._array(op, op.shape), *(self._array(x.op, x.shape) for x in op.operands)]
            for _, op in plan.externs
        ]

        steps, symbols = _spelled(self._sizes)
        start = abi.HEADER_WORDS + len(steps)
        widest = max((len(call.arguments) for call in calls), default=1)
        header = len(self._sizes.steps), widest, workers, log, log_bytes, start + len(words)
        table = np.array([*header, *steps, *words, *(start + x for x in pieces)], np.int64)
        places = Places(workers, log, arena_bytes, *verdicts)
        code = list(objects.values()), list(self._functions), table, lowered.constants
        return Image(*code, symbols, places, results, checks, externs, limits.exist)

    def _require_sound_sizes(self, ops: Sequence[Op]) -> None:
        step, place = self._sizes.step, self._sizes.value
        for number, check in enumerate(self._plan.lowered.checks):
            is_sound = step("max", place(check.size), step("<", place(check.indices), place(1)))
            step("require", is_sound, place(abi.EMPTY_AXIS + number))
        views = (x for op in ops if isinstance(op, Matmul) and op.by_library for x in op.operands)
        largest = self._largest(size for view in views for size in (*view.shape, *view.strides))
        fits = step("<", largest, place(blas.LARGEST_SIZE + 1))
        step("require", fits, place(abi.PRODUCT_TOO_LARGE))

    def _largest(self, sizes: Iterable[Size]) -> int:
        return self._sizes.folded("max", dict.fromkeys(map(self._sizes.value, chain([0], sizes))))

    def _cycles(self, ops: Sequence[Op]) -> int:
        """About how long a call takes on one thread."""
        step, place = self._sizes.step, self._sizes.value
        ticks = costs.ticks(ops, self._machine)
        terms = (step("*", place(size), place(each)) for size, each in ticks.items())
        return step("//", self._sizes.folded("+", [place(0), *terms]), place(costs.TICKS))

    def _workers(self, cycles: int) -> int:
        step, place = self._sizes.step, self._sizes.value
        phases = len({region.phase for region in self._plan.regions})
        is_shared = step("<", place(_WAKING_CYCLES + phases * _BARRIER_CYCLES), cycles)
        return step("max", place(1), step("*", is_shared, step(SYMBOL, -1 - abi.THREADS)))

    def _lay_out_arena(self, workers: int) -> int:
        """Reports, slots, and each worker's scratch, where regions take turns. Gives their end."""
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
        return step("+", scratch, step("*", workers, self._scratch_bytes))

    def _pieces(self, function_of: Callable[[KernelCall], int]) -> tuple[list[int], list[int]]:
        """The words of the regions, and where among them each piece between externs starts."""
        plan, words, starts, numbers = self._plan, list[int](), [0], count(1)
        phase = min((region.phase for region in plan.regions), default=0)
        place = self._sizes.value

        def begin_pieces(last: int) -> None:
            while len(starts) <= last:
                words.append(0)
                starts.append(len(words))

        for region in plan.regions:
            begin_pieces(sum(before <= region.phase for before, _ in plan.externs))
            # Other workers' reports of bad indices can be read only between phases.
            flags = (_STARTS_PHASE + _CHECKS * region.commits) * (region.phase != phase)
            calls, phase, start = _calls(region), region.phase, len(words)
            words += [0, flags, place(region.rows), place(region.chunks), region.tile, len(calls)]
            for kind, call in calls:
                words += [function_of(call), kind, len(call.arguments), next(numbers)]
                for argument in call.arguments:
                    words += self._recipe(argument, region)
            words[start] = len(words) - start
        begin_pieces(len(plan.externs))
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
        if isinstance(argument, Routine):
            name = abi.ROUTINES[argument.dtype]
            number = self._functions.setdefault(name, len(self._functions))
            return -2 - number, zero, zero, zero, zero
        if isinstance(argument, Copies):
            argument = self._plan.copies[argument.op]
        size = argument.value if isinstance(argument, Passed | CheckNumber) else argument
        return _NO_BASE, place(size), zero, zero, zero

    def _location(self, op: Op) -> tuple[int, int]:
        """A buffer, and the place of an offset in it."""
        if op in self._buffers:
            return self._buffers[op], self._sizes.value(0)
        return abi.ARENA, self._slots[self._plan.arena.of[op]]

    def _array(self, op: Op, shape: Shape) -> Array:
        return Array(str(op.dtype), list(map(self._sizes.value, shape)), *self._location(op))

    def describe(self, spell_extern: Callable[[int], str]) -> str:
        return describe(self._plan, spell_extern)

    def intervals(self, spans: Iterable[tuple[int, int, int, int]]) -> list[Interval]:
        """What `LoadedImage.timed_calls` has measured, with the calls themselves."""
        regions = self._plan.regions
        calls = dict(enumerate(((x, call) for x in regions for _, call in _calls(x)), 1))
        for i, (phase, op) in enumerate(self._plan.externs):
            calls[-1 - i] = TiledRegion(phase, 1), KernelCall(None, [], [op])  # type: ignore[arg-type]
        return [Interval(*calls[number], *span) for number, *span in spans]


def _tile_rows(region: TiledRegion) -> Size:
    rows = size_min(region.rows, longest(region.rows, region.chunks))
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
