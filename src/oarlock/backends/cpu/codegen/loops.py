"""Renders a `Loop` kernel: nested loops, one of them in vectors, with totals in registers."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from oarlock.backends.cpu.codegen import elements
from oarlock.backends.cpu.codegen.addresses import known, plus, pointer, terms, times
from oarlock.backends.cpu.codegen.buckets import each_position
from oarlock.backends.cpu.codegen.code import Code, Integer, Value, packed
from oarlock.backends.cpu.codegen.functions import apply
from oarlock.backends.cpu.codegen.spills import SpilledSlices, count_term
from oarlock.backends.cpu.codegen.vectorize import Variation, choose_vectors
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import (
    Access,
    Apply,
    Constant,
    InRange,
    Instruction,
    Load,
    Loop,
    Mode,
    Write,
)
from oarlock.kernels.ir.loops import neutral

_LARGEST = 2**63 - 1
_FEWEST_SHUFFLED = 4  # lanes

Totals = dict[Write, Value]


def render_loop(kernel: Loop, machine: Machine) -> Code:
    renderer = _Renderer(kernel, machine)
    renderer.inside({})
    return renderer.code


class _Renderer:
    def __init__(self, kernel: Loop, machine: Machine) -> None:
        self.kernel, self.machine, self.code = kernel, machine, Code()
        self.variation = Variation(kernel)
        self.vectors = choose_vectors(self.variation, machine.vector_bytes)
        self.levels = {write: self.variation.level(write) for write in kernel.writes}
        self.counters: list[Integer] = []  # of the loops that are open
        self.lanes = 1
        self.values: dict[int, Value] = {}

    def inside(self, totals: Totals) -> Totals:
        """All that one step of the innermost open loop does."""
        level, owner = len(self.counters) - 1, self.kernel.owner
        if owner is not None and level == self.variation.innermost[owner]:
            self._compute(level)
            row = self.values[owner]
            is_mine = row.compare("sge", self.code.begin) & row.compare("slt", self.code.end)
            with self.code.when(is_mine):
                return self._step(level, totals)
        self._compute(level)
        return self._step(level, totals)

    def _compute(self, level: int) -> None:
        for i, instruction in enumerate(self.kernel.body):
            if self.variation.innermost[i] == level:
                self.values[i] = self._instruction(instruction)

    def _step(self, level: int, totals: Totals) -> Totals:
        last = len(self.kernel.extents) - 1
        sharing: dict[Access, list[tuple[SpilledSlices, Value]]] = defaultdict(list)
        for write in self.kernel.writes:
            if (spill := write.spill) is not None and level == spill.level:
                slices = SpilledSlices(self.code, spill.totals, self.machine)
                start = self._first_pointer(write.target, write.dtype)
                sharing[spill.counts].append((slices, start))
        for counts, tables in sharing.items():
            count_term(self.code, counts, self._first_pointer(counts, dtypes.int32), tables)
        if level == last:
            return self._results(totals)
        starting = [
            write for write, at in self.levels.items() if (at - (write.mode == Mode.SCAN) == level)
        ]
        totals = self._loop(level + 1, totals | {write: self._start(write) for write in starting})
        for write in starting:
            total = totals.pop(write)
            if write.mode != Mode.SCAN:
                self._write(write, total)
        return totals

    def _results(self, totals: Totals) -> Totals:
        totals = dict(totals)
        for write in self.levels:
            x, *others = (self._widened(write, i) for i in reversed(write.operands))
            if write.combiner in ("linear", "logaddexp"):
                is_first = self.code.integer(self.counters[-1]).compare("eq", 0)
                if write.combiner == "linear":
                    x = is_first.choose(0, others[0]) * totals[write] + x
                else:  # combining it with -inf would clear the sign of a -0
                    x = is_first.choose(x, self._combine(write, totals[write], x))
            elif write in totals:
                x = self._combine(write, totals[write], x)
            if write in totals:
                totals[write] = x
            if write.mode == Mode.SCAN or write not in totals:
                self._write(write, x)
        return totals

    def _loop(self, axis: int, totals: Totals) -> Totals:
        code, extent = self.code, known(self.code, self.kernel.extents[axis])
        if axis == 0 and (bucketed := self.kernel.bucketed) is not None:
            each_position(code, bucketed, lambda at: self._at(at, {}))
            return totals
        start: Integer = 0
        stop = extent
        if axis == 0 and self.kernel.owner is None:
            start, stop = times(code.begin, extent), times(code.end, extent)
        if axis != self.vectors.axis:
            return self._run(start, stop, None, totals)
        lanes = self.vectors.lanes
        if isinstance(stop, int):
            middle: Integer = stop - stop % lanes
            tail = stop % lanes
        elif isinstance(extent, int) and extent % lanes == 0:
            middle, tail = stop, 0
        else:
            middle, tail = stop - ((stop - start) & lanes - 1), 1
        if not (isinstance(middle, int) and middle == 0):
            totals = self._run(start, middle, lanes, totals)
        return self._run(middle, stop, tail, totals) if tail else totals

    def _at(self, counter: Integer, totals: Totals) -> Totals:
        self.counters.append(counter)
        results = self.inside(totals)
        self.counters.pop()
        return results

    def _run(self, start: Integer, stop: Integer, lanes: int | None, totals: Totals) -> Totals:
        """One loop. If it has `lanes`, each keeps totals of its own, which meet at the end."""
        outer_lanes, writes = self.lanes, list(totals)
        self.lanes = lanes or outer_lanes

        def body(counter: Integer, carried: list[Value]) -> list[Value]:
            results = self._at(counter, dict(zip(writes, carried)))
            return [results[write] for write in writes]

        splits = lanes is not None and lanes > 1
        firsts = [self._start(write) if splits else totals[write] for write in writes]
        lasts = self.code.loop(start, stop, lanes or 1, body, firsts)
        self.lanes = outer_lanes
        return {
            write: self._combine(write, totals[write], self._across(write, x)) if splits else x
            for write, x in zip(writes, lasts)
        }

    def _start(self, write: Write) -> Value:
        is_partial = write.mode != Mode.SET or write.is_partial
        is_sum = write.combiner in ("add", "linear")
        first = -0.0 if is_partial and is_sum else neutral(write.combiner, write.accumulator)
        return elements.constant(self.code, first, write.accumulator).spread(self.lanes)

    def _widened(self, write: Write, i: int) -> Value:
        return elements.converted(self.values[i], self.kernel.body[i].dtype, write.accumulator)

    def _combine(self, write: Write, a: Value, b: Value) -> Value:
        return apply(write.combiner, (a, b), write.accumulator, write.accumulator)

    def _across(self, write: Write, x: Value) -> Value:
        while x.lanes % 2 == 0:
            half = x.lanes // 2
            x = self._combine(write, x.shuffled(range(half)), x.shuffled(range(half, x.lanes)))
        return reduce(lambda a, b: self._combine(write, a, b), map(x.lane, range(x.lanes)))

    def _write(self, write: Write, x: Value) -> None:
        code, dtype, x = self.code, write.dtype, x.spread(self.lanes)
        pointers, width = self._pointers(write.target, dtype)
        if len(pointers) * width < x.lanes:
            x = x.lane(x.lanes - 1) if write.combiner == "copy" else self._across(write, x)
        x = elements.converted(x, write.accumulator, dtype)
        for lane, address in enumerate(pointers):
            part = x if width > 1 else x.lane(lane)
            if write.mode == Mode.UPDATE:
                old = code.load(address, elements.in_memory(dtype), width, changing=True)
                part = apply(write.combiner, (elements.unpacked(old, dtype), part), dtype, dtype)
            code.store(elements.storable(part, dtype), address)

    def _pointers(self, access: Access, dtype: DType) -> tuple[list[Value], int]:
        """Where this step's elements are, and how many in a row each pointer stands for."""
        axis, code = self.vectors.axis, self.code
        strided = terms(code, access, self.counters)

        def at(lane: int, step: Integer) -> Value:
            found = [times(self._lane(i, lane), known(code, scale)) for i, scale in access.lookups]
            return pointer(code, access, dtype, [*strided, *found, times(lane, step)])

        if axis is None or axis not in self.variation.address(access):
            return [at(0, 0)], 1
        if self.variation.is_contiguous(access, axis):
            return [at(0, 0)], self.lanes
        return [at(lane, known(code, access.strides[axis])) for lane in range(self.lanes)], 1

    def _first_pointer(self, access: Access, dtype: DType) -> Value:
        """Outside the loop of vectors: where the loops that are not yet open will start."""
        return self._pointers(access, dtype)[0][0]

    def _lane(self, i: int, lane: int) -> Value:
        """One lane of an index. Loading it alone is quicker than taking it from a vector."""
        instruction, value = self.kernel.body[i], self.values[i]
        if (
            value.lanes == 1
            or not isinstance(instruction, Load)
            or instruction.access.buffer is None
        ):
            return value.lane(lane)
        pointers, width = self._pointers(instruction.access, instruction.dtype)
        address = self.code.offset(pointers[0], lane, "i64") if width > 1 else pointers[lane]
        return self.code.load(address, "i64")

    def _instruction(self, instruction: Instruction) -> Value:
        operands, dtype = [self.values[i] for i in instruction.operands], instruction.dtype
        match instruction:
            case Apply():
                source = self.kernel.body[instruction.operands[0]].dtype
                return apply(instruction.function, operands, source, dtype)
            case Load(access=access) if access.buffer is None:
                return self._position(access)
            case Load(access=access):
                pointers, width = self._pointers(access, dtype)
                if len(pointers) >= _FEWEST_SHUFFLED and self._is_every_other(access):
                    return elements.unpacked(self._every_other(pointers[0], dtype), dtype)
                loaded = [self.code.load(p, elements.in_memory(dtype), width) for p in pointers]
                return elements.unpacked(packed(loaded), dtype)
            case Constant(data=data):
                return elements.constant(self.code, np.frombuffer(data, dtype)[0], dtype)
        assert isinstance(instruction, InRange), "the other instructions are for GPUs"
        return self._checked(operands, instruction.fault.number, instruction.check.number)

    def _is_every_other(self, access: Access) -> bool:
        """As the real or the imaginary parts of complex numbers are."""
        axis = self.vectors.axis
        return (
            axis is not None
            and access.strides[axis] == 2
            and axis not in self.variation.lookups(access)
        )

    def _every_other(self, first: Value, dtype: DType) -> Value:
        """From two vectors that overlap, so that neither reaches past the last element."""
        code, element, lanes = self.code, elements.in_memory(dtype), self.lanes
        low, high = (
            code.load(code.offset(first, i, element), element, lanes) for i in (0, lanes - 1)
        )
        return low.shuffled([2 * i + (2 * i >= lanes) for i in range(lanes)], high)

    def _position(self, access: Access) -> Value:
        code, axis = self.code, self.vectors.axis
        parts = terms(code, access, self.counters)
        parts += [times(self.values[i], known(code, scale)) for i, scale in access.lookups]
        if axis is not None and self.lanes > 1:
            steps = ", ".join(f"i64 {lane}" for lane in range(self.lanes))
            ramp = Value(code, f"<{steps}>", "i64", self.lanes)
            parts.append(times(ramp, known(code, access.strides[axis])))
        return code.integer(reduce(plus, parts))

    def _checked(self, operands: Sequence[Value], fault: int, check: int) -> Value:
        """An index from the start of its axis. One out of range is reported, and becomes 0."""
        code, (index, size) = self.code, operands
        wrapped = index.compare("slt", 0).choose(index + size, index)
        is_bad = wrapped.compare("uge", size)
        with code.when(is_bad.any(), rarely=True):
            # The least check and index are kept, which is the same whichever thread ran what.
            record, number = code.argument(fault, "ptr"), code.argument(check, "i64") + 1
            slot = code.offset(record, 1, "i64")
            earlier = code.load(record, "i64", changing=True)
            with code.when((earlier - 1).compare("uge", number - 1)):
                least = code.load(slot, "i64", changing=True)
                least = earlier.compare("eq", number).choose(least, _LARGEST)
                # Pinned to this block, so that only a failing call pays for finding the culprit.
                pinned = Value(code, is_bad.text, is_bad.element, is_bad.lanes, least.depth)
                culprits = pinned.choose(index, _LARGEST)
                for lane in range(culprits.lanes):
                    least = least.intrinsic("smin", culprits.lane(lane))
                code.store(least, slot)
                code.store(number, record)
        return is_bad.choose(0, wrapped)
