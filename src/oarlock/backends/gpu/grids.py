"""Writes the statements of a `Grid`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from oarlock.backends.gpu import combiners
from oarlock.backends.gpu.code import Code, Variable
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.kernel import Grid, Sharing
from oarlock.kernels.gpu.target import GROUP
from oarlock.kernels.ir.kernel import (
    Access,
    Apply,
    Argument,
    Bisect,
    Carry,
    Constant,
    Index,
    InRange,
    Instruction,
    Load,
    Mode,
    Scalar,
    Write,
)


def passed_as(dtype: DType) -> DType:
    """The dtype whose bits carry a value among a kernel's arguments."""
    return dtypes.working(dtype) if dtype in dtypes.FLOATING else dtypes.int64


class GridWriter:
    def __init__(self, code: Code, grid: Grid) -> None:
        self._code, self._dialect, self._grid = code, code.dialect, grid
        self._values: dict[int, Variable] = {}
        self._coordinates: list[Variable] = []
        self._points = code.position(" * ".join(map(code.size, grid.threads)) or 1)
        self._parts = code.size(grid.team if grid.parts is None else grid.parts)

    def write(self, group: Any) -> None:
        """A workgroup's share of the whole grid."""
        code, grid = self._code, self._grid
        if grid.unless_failed is not None:
            code.leave_if(self._dialect.has_failed(grid.unless_failed.number))
        threads = self._points if grid.parts is None else f"{self._points} * {self._parts}"
        self._write_group(f"{group} * {GROUP // grid.team}", threads)

    def write_points(self, first: Any, end: Any) -> None:
        """One workgroup takes all of these. The grid has no parts."""
        with self._code.steps(first, end, GROUP // self._grid.team) as start:
            self._write_group(start, end)

    def _write_group(self, first: Any, end: Any) -> None:
        """Each team, or each thread if there are none, has a number. Those below `end` work."""
        code, grid, lane = self._code, self._grid, self._dialect.lane
        if grid.team > 1:
            self._part, own = self._shared_out(lane, GROUP // grid.team)
            self._point = code.position(f"{first} + {own}")
            self._write_thread(f"{self._point} < {end}")
            return
        self._point, self._part = code.position(f"{first} + {lane}"), code.position(0)
        with code.block(f"if ({self._point} < {end})"):
            if grid.parts is not None:
                self._part, self._point = self._shared_out(self._point, self._points)
            self._write_thread("true")

    def _write_thread(self, has_point: str) -> None:
        code, grid = self._code, self._grid
        self._coordinates = code.coordinates(self._point, list(map(code.size, grid.threads)))
        if not grid.serial:
            self._step()
            for write in grid.writes:
                self._put(write)
            return
        totals = {w: self._start(w) for w in grid.writes if w.mode in (Mode.TOTAL, Mode.SCAN)}
        extents, points = list(map(code.size, grid.serial)), self._coordinates
        length = code.position(" * ".join(extents))
        if grid.team > 1:  # a spare thread has no steps, but must reach the barrier
            with code.block(f"if (!({has_point}))"):
                code.set(length, 0)
        with code.steps(*self._range(length)) as step:
            self._coordinates = [*points, *code.coordinates(step, extents)]
            self._step()
            for write in grid.writes:
                if write in totals:
                    self._take(write, totals[write], step)
                else:
                    self._put(write)
        self._coordinates = points
        further = "" if grid.parts is None else f" + {self._part} * {self._points}"
        for write, total in totals.items():
            if grid.team > 1:
                self._store_teams(write, total, has_point)
            elif write.mode == Mode.TOTAL:
                self._store(write, total, further)

    def _shared_out(self, thread: Any, points: Any) -> list[Variable]:
        """A thread's part and its point."""
        if self._grid.sharing is Sharing.ADJACENT:
            return self._code.coordinates(thread, [points, self._parts])[::-1]
        return self._code.coordinates(thread, [self._parts, points])

    def _store_teams(self, write: Write, total: Variable, has_point: str) -> None:
        """Each team's first thread combines its totals. The shared array is then free again."""
        code, grid, lane = self._code, self._grid, self._dialect.lane
        shared = code.shared(total.dtype, GROUP)
        code.set(f"{shared}[{lane}]", total)
        code.line(self._dialect.barrier)
        apart = 1 if grid.sharing is Sharing.ADJACENT else GROUP // grid.team
        with code.block(f"if ({self._part} == 0 && {has_point})"):
            with code.steps(apart, apart * grid.team, apart) as other:
                theirs = code.let(total.dtype, f"{shared}[{lane} + {other}]")
                code.set(total, combiners.combined(code, write.combiner, total, [theirs]))
            self._store(write, total)
        code.line(self._dialect.barrier)

    def _range(self, length: Variable) -> tuple[Any, Any, Any]:
        """The start, stop and stride of this thread's steps."""
        if self._grid.sharing is not Sharing.BLOCKED:
            return self._part, length, self._parts
        code = self._code
        run = code.position(f"({length} + {self._parts} - 1) / {self._parts}")
        self._first = code.position(f"{self._part} * {run}")
        return self._first, code.position(f"min({self._first} + {run}, {length})"), 1

    def _start(self, write: Write) -> Variable:
        code, last = self._code, self._grid.body[write.operands[-1]]
        total = code.literal(combiners.start(write.combiner, write.accumulator), write.accumulator)
        if isinstance(last, Carry):
            with code.block(f"if ({self._part} > 0)"):
                before = f" + ({self._part} - 1) * {self._points}"
                code.set(total, self._load(last.access, write.accumulator, before))
        return total

    def _take(self, write: Write, total: Variable, step: Variable) -> None:
        code = self._code
        own = [self._values[i] for i in write.operands if i in self._values]
        operands = [code.converted(x, write.accumulator) for x in own]
        result = combiners.combined(code, write.combiner, total, operands)
        if self._grid.sharing is Sharing.BLOCKED:  # a scan begins with its first element as it is
            first = self._first if len(own) == len(write.operands) else 0
            begins = code.let(dtypes.bool_, f"{step} == {first}")
            result = code.apply("select", begins, operands[-1], result)
        code.set(total, result)
        if write.mode == Mode.SCAN:
            self._store(write, total)

    def _put(self, write: Write) -> None:
        code, (value, *condition) = self._code, [self._values[i] for i in write.operands]
        with ExitStack() as stack:
            if condition:
                stack.enter_context(code.block(f"if ({condition[0]})"))
            if write.mode == Mode.SET:
                self._store(write, value)
            else:
                assert write.target.buffer is not None
                value = code.converted(value, write.dtype)
                where = write.target.buffer.number, self._position(write.target).name
                code.line(self._dialect.atomic(write.combiner, *where, value.name, write.dtype))

    def _store(self, write: Write, value: Variable, further: str = "") -> None:
        value = self._code.converted(value, write.dtype)
        self._code.store(write.target.buffer, self._position(write.target, further), value)

    def _position(self, access: Access, further: str = "") -> Variable:
        code, index = self._code, self._dialect.index
        factors = [*zip(self._coordinates, access.strides)]
        factors += [(code.converted(self._values[i], index), n) for i, n in access.lookups]
        terms = [f"{x}" if n == 1 else f"{x} * {code.size(n)}" for x, n in factors if n != 0]
        return code.position(" + ".join([code.size(access.offset), *terms]) + further)

    def _load(self, access: Access, dtype: DType, further: str = "") -> Variable:
        position = self._position(access, further)
        if access.buffer is None:
            return self._code.converted(position, dtype)
        return self._code.let(dtype, self._code.load(access.buffer, position, dtype))

    def _step(self) -> None:
        for number, instruction in enumerate(self._grid.body):
            if not isinstance(instruction, Carry):
                operands = [self._values[i] for i in instruction.operands]
                self._values[number] = self._value(instruction, operands)

    def _value(self, instruction: Instruction, operands: Sequence[Variable]) -> Variable:
        code, dtype = self._code, instruction.dtype
        match instruction:
            case Load(access=access):
                return self._load(access, dtype)
            case Constant(data=data):
                return code.literal(np.frombuffer(data, dtype)[0], dtype)
            case Scalar(argument=argument):
                bits = self._dialect.passed(argument.number, passed_as(dtype))
                return code.converted(code.let(passed_as(dtype), bits), dtype)
            case InRange(fault=faults, check=check):
                return self._checked(operands[0], operands[1], faults, check)
            case Bisect(table=table, length=length, right=right):
                return self._searched(operands[0], table, length, right)
            case Apply(function="convert"):
                return code.converted(operands[0], dtype)
            case Apply(function="unguard"):
                return combiners.unguarded(code, operands[0])
        assert isinstance(instruction, Apply)
        return code.apply(instruction.function, *operands, dtype=dtype)

    def _checked(
        self, index: Variable, size: Variable, faults: Argument, check: Argument
    ) -> Variable:
        code, zero = self._code, self._code.literal(0, dtypes.int64)
        is_negative = code.apply("lt", index, zero)
        wrapped = code.apply("select", is_negative, code.apply("add", index, size), index)
        fits = code.apply("and", code.apply("le", zero, wrapped), code.apply("lt", wrapped, size))
        with code.block(f"if (!{fits})"):
            code.line(self._dialect.report(faults.number, code.size(check), index.name))
            code.set(wrapped, zero)
        return wrapped

    def _searched(self, value: Variable, table: Access, length: Index, right: bool) -> Variable:
        """How many of the table's elements sort before `value`, or with `right`, not after it."""
        code = self._code
        low, high = code.position(0), code.position(code.size(length))
        with code.block(f"while ({low} < {high})"):
            middle = code.position(f"{low} + ({high} - {low}) / 2")
            element = self._load(table, value.dtype, f" + {middle}")
            a, b = (value, element) if right else (element, value)
            only_b_is_nan = code.apply("and", code.apply("eq", a, a), code.apply("ne", b, b))
            before = code.apply("or", code.apply("lt", a, b), only_b_is_nan)
            with code.block(f"if ({'!' * right}{before})"):
                code.set(low, f"{middle} + 1")
            with code.block("else"):
                code.set(high, middle)
        return code.converted(low, dtypes.int64)
