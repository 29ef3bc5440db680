"""Renders the counting and spilling that `kernels/cpu/spills.py` lays out.

A slice's count has its terms since the last spill in the low bits. Above them is the number of its
entry, from 1, or 0 if it has none.
"""

from collections.abc import Callable

from oarlock.backends.cpu.codegen.addresses import known
from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import Totals
from oarlock.primitives.reductions import SHORT_SUM

_TERM_BITS = SHORT_SUM.bit_length()
_MOST_ENTRIES = (1 << 32 - _TERM_BITS) - 1  # which it takes one thread 2**31 terms to fill


class SpilledSlices:
    def __init__(self, code: Code, totals: Totals, machine: Machine) -> None:
        self._code, self._lanes = code, machine.vector_bytes // 8
        self._width = known(code, totals.width)
        self._used = code.argument(totals.buffer.number, "ptr")
        self._first = code.offset(self._used, known(code, totals.first_entry), "i32")

    def count_term(self, count: Value, start: Value) -> None:
        """Before a term is added to the slice at `start`. Both arguments are pointers."""
        code = self._code
        state = code.load(count, "i32", changing=True)
        code.store(state + 1, count)
        with code.when((state & (1 << _TERM_BITS) - 1).compare("eq", SHORT_SUM), rarely=True):
            known_as = code.load(count, "i32", changing=True) >> _TERM_BITS
            used = code.load(self._used, "i32", changing=True)
            is_new = known_as.compare("eq", 0) & used.compare("ult", _MOST_ENTRIES)
            number = is_new.choose(used + 1, known_as)
            code.store(is_new.choose(number, used), self._used)
            code.store(number << _TERM_BITS | 1, count)
            with code.when(number.compare("ne", 0)):
                entry = self._entry(number - 1)
                code.store(start, entry)

                def spill(part: Value, total: Value, place: Value, total_place: Value) -> None:
                    code.store(is_new.choose(total.like(-0.0), total) + part, total_place)
                    code.store(code.constant(-0.0, "float").spread(part.lanes), place)

                self._along_slice(entry, spill)

    def restore_all(self) -> None:
        code = self._code

        def restore(part: Value, total: Value, place: Value, _: Value) -> None:
            code.store((total + part).cast("fptrunc", "float"), place)

        def each(number: Value, _: list[Value]) -> list[Value]:
            self._along_slice(self._entry(number), restore)
            return []

        code.loop(0, code.load(self._used, "i32", changing=True).cast("zext", "i64"), 1, each)

    def _entry(self, number: Value) -> Value:
        return self._code.offset(self._first, number.cast("zext", "i64") * (self._width + 1), "i64")

    def _along_slice(
        self, entry: Value, action: Callable[[Value, Value, Value, Value], None]
    ) -> None:
        """`action` takes a part of the slice and of its total, in float64, then their places."""
        code, width = self._code, self._width
        first = code.load(entry, "ptr", changing=True)
        middle: Integer = width & -self._lanes
        for start, stop, lanes in (0, middle, self._lanes), (middle, width, 1):

            def step(i: Integer, _: list[Value], lanes: int = lanes) -> list[Value]:
                place, total_place = (
                    code.offset(first, i, "float"),
                    code.offset(entry, i + 1, "i64"),
                )
                part = code.load(place, "float", lanes, changing=True).cast("fpext", "double")
                action(
                    part, code.load(total_place, "double", lanes, changing=True), place, total_place
                )
                return []

            code.loop(start, stop, lanes, step)


def render_totals(kernel: Totals, machine: Machine) -> Code:
    code = Code()
    SpilledSlices(code, kernel, machine).restore_all()
    return code
