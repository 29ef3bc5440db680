"""Renders the counting and spilling that `kernels/cpu/spills.py` lays out.

A slice's count has its terms since the last spill in the low bits. Above them is the number of its
entry, from 1, or 0 if it has none.
"""

from collections.abc import Callable, Sequence

from oarlock.backends.cpu.codegen.addresses import known
from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import Access, Totals
from oarlock.primitives.reductions import SHORT_SUM

_TERM_BITS = SHORT_SUM.bit_length()
_MOST_ENTRIES = (1 << 32 - _TERM_BITS) - 1  # which it takes 2**31 terms to fill


class SpilledSlices:
    def __init__(self, code: Code, totals: Totals, machine: Machine) -> None:
        self._code, self._lanes = code, machine.vector_bytes // 8
        self._width = known(code, totals.width)
        self._used = code.argument(totals.buffer.number, "ptr")
        self._latest, self.is_pooled = code.offset(self._used, 1, "i32"), totals.pool is not None
        if totals.pool is None:
            self._first = code.offset(self._used, known(code, totals.first_entry), "i32")
        else:
            self._first = code.argument(totals.pool.number, "ptr")

    def used(self) -> Value:
        return self._code.load(self._used, "i32", changing=True)

    def spill(self, start: Value, number: Value, is_new: Value) -> None:
        """Moves the slice at `start` to the total of entry `number`."""
        code, entry = self._code, self._entry(number)
        with code.when(is_new):
            code.store(start, entry)
            code.store(self.used() + 1, self._used)
            if self.is_pooled:
                code.store(code.load(self._latest, "i32", changing=True), self._link(entry))
                code.store(number, self._latest)

        def move(part: Value, total: Value, place: Value, total_place: Value) -> None:
            code.store(is_new.choose(total.like(-0.0), total) + part, total_place)
            code.store(code.constant(-0.0, "float").spread(part.lanes), place)

        self._along_slice(entry, move)

    def restore_all(self) -> None:
        code = self._code

        def restore(part: Value, total: Value, place: Value, _: Value) -> None:
            code.store((total + part).cast("fptrunc", "float"), place)

        def each(_: Value, numbers: list[Value]) -> list[Value]:
            self._along_slice(entry := self._entry(numbers[0]), restore)
            return [code.load(self._link(entry), "i32") if self.is_pooled else numbers[0] - 1]

        latest = code.load(self._latest, "i32") if self.is_pooled else self.used()
        code.loop(0, self.used().cast("zext", "i64"), 1, each, [latest])

    def _entry(self, number: Value) -> Value:
        stride = self._width + (1 + self.is_pooled)
        return self._code.offset(self._first, (number - 1).cast("zext", "i64") * stride, "i64")

    def _link(self, entry: Value) -> Value:
        return self._code.offset(entry, self._width + 1, "i64")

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


def count_term(
    code: Code, counts: Access, count: Value, tables: Sequence[tuple[SpilledSlices, Value]]
) -> None:
    """Before a term is added to a slice of each table. The values are pointers."""
    state = code.load(count, "i32", changing=True)
    code.store(state + 1, count)
    with code.when((state & (1 << _TERM_BITS) - 1).compare("eq", SHORT_SUM), rarely=True):
        known_as = code.load(count, "i32", changing=True) >> _TERM_BITS
        is_new = known_as.compare("eq", 0)
        if (first := tables[0][0]).is_pooled:
            assert counts.buffer is not None
            counter = code.argument(counts.buffer.number, "ptr")
            taken = code.fetch_add(counter, is_new.cast("zext", "i32"))
        else:
            taken = first.used()
        number = (is_new & taken.compare("ult", _MOST_ENTRIES)).choose(taken + 1, known_as)
        code.store(number << _TERM_BITS | 1, count)
        with code.when(number.compare("ne", 0)):
            for slices, start in tables:
                slices.spill(start, number, is_new)


def render_totals(kernel: Totals, machine: Machine) -> Code:
    code = Code()
    SpilledSlices(code, kernel, machine).restore_all()
    return code
