"""Spells a loop or a branch as the *repeats* of `runtime.ll`, which each run one nested table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock.backends.cpu import image as abi
from oarlock.backends.cpu.buffers import ALIGNMENT
from oarlock.ir.shapes import numel
from oarlock.ir.sizes.programs import SizeProgram
from oarlock.ir.symbolic import size_max
from oarlock.kernels.ir.loops import ControlCall, Op, View

_ENDLESS = 2**63 - 1
_UNTESTED = -1

Location = tuple[int, int]  # a buffer, and the place of an offset in it


class Table(NamedTuple):
    """A graph's header and pieces, with the places of what its caller must know."""

    header: list[int]
    words: list[int]
    pieces: list[int]  # where among the words each starts
    places: abi.Places
    unsound: int  # 0, or 1 + the number of a check whose axis is empty

    def spelled(self, steps: Sequence[int] = ()) -> list[int]:
        """With the words of a size program. A nested table uses the outermost one's values."""
        start = abi.HEADER_WORDS + len(steps)
        header = len(steps) // 3, *self.header, start + len(self.words)
        return [*header, *steps, *self.words, *(start + x for x in self.pieces)]


class Repeats:
    """`start` is the place of an offset in the arena, from which on `end` says what they use."""

    def __init__(
        self, call: ControlCall, sizes: SizeProgram, locate: Callable[[Op], Location], start: int
    ) -> None:
        self._call, self._sizes = call, sizes
        params, step, place = call.params, sizes.step, sizes.value
        count, zero = params["carries"], place(0)
        self._operands = [(*locate(x.op), zero) for x in call.operands]
        self._results = [(*locate(op), zero) for op in call.results]
        if "length" in params:
            for i in range(count, count + params["sliced"]):
                self._operands[i] = self._by_rows(locate(call.operands[i].op), call.operands[i])
            for i in range(count, len(call.results)):
                self._results[i] = self._by_rows(locate(call.results[i]), call.results[i])
        self._spares, self._bytes = [], [place(op.nbytes) for op in call.results[:count]]
        for size in self._bytes:
            self._spares.append((abi.ARENA, start, zero))
            lines = step("//", step("+", size, place(2 * ALIGNMENT - 1)), place(ALIGNMENT))
            start = step("+", start, step("*", lines, place(ALIGNMENT)))
        self._arena = self.end = start

    def _by_rows(self, location: Location, stack: Op | View) -> tuple[int, int, int]:
        (buffer, offset), params, place = location, self._call.params, self._sizes.value
        dtype = stack.op.dtype if isinstance(stack, View) else stack.dtype
        row = numel(stack.shape[1:]) * dtype.itemsize
        if not params["reverse"]:
            return buffer, offset, place(row)
        last = place(size_max(params["length"] - 1, 0) * row)
        return buffer, self._sizes.step("+", offset, last), place(-row)

    def words(self, body: Table, branch: int, constants: Sequence[int], number: int) -> list[int]:
        """The repeat that runs one of the bodies, whose constants are these buffers."""
        call, step, place = self._call, self._sizes.step, self._sizes.value
        self.end = step("max", self.end, step("+", self._arena, body.places.arena_bytes))
        zero, primitive = place(0), call.primitive
        given = [(abi.ARENA, self._arena, zero), *self._operands]
        given += [(buffer, zero, zero) for buffer in constants]
        buffers = [*given, *self._results, *self._spares]
        firsts = abi.FIRST_OPERAND, len(given), len(given) + len(self._results)
        carries = [(*(first + i for first in firsts), n) for i, n in enumerate(self._bytes)]
        steps = call.params.get("length", _ENDLESS if primitive.repeats else 1)
        test = abi.FIRST_OPERAND if primitive.tests else _UNTESTED
        lists = [word for entry in (*buffers, *carries) for word in entry]
        table, table_at = body.spelled(), abi.REPEAT_WORDS + len(lists)
        header = place(steps), test, int(not branch), body.unsound, number, len(buffers)
        return [table_at + len(table), *header, len(carries), table_at, *lists, *table]
