"""Keeps a scatter-add into a large float32 table accurate, however many terms a row gets.

A row that has taken 256 terms is added to a float64 total, and starts again from zero. At the end
it gets that total back. The thread's buffer begins with the number of words in use; then each such
row has an entry there, of its address and its total. A row's count has the terms in its low bits,
and above them the place of its entry.
"""

from collections.abc import Callable

from oarlock.backends.cpu.addresses import known, times
from oarlock.backends.cpu.code import Code, Integer, Value
from oarlock.kernels.kernel import Loop
from oarlock.primitives.reductions import SHORT_SUM

_COUNT_BITS = SHORT_SUM.bit_length()


class Spills:
    def __init__(self, code: Code, kernel: Loop) -> None:
        assert kernel.spill is not None
        self._code, first = code, kernel.spill.level + 1
        self._extents = [known(code, extent) for extent in kernel.extents[first:]]
        self._strides = [known(code, step) for step in kernel.writes[0].target.strides[first:]]
        self._buffer = code.argument(kernel.spill.totals.number, "ptr")
        self._entry_words: Integer = 1
        for extent in self._extents:
            self._entry_words = times(self._entry_words, extent)
        self._entry_words += 1
        code.store(code.integer(1), self._buffer)

    def count_term(self, count: Value, row: Value) -> None:
        """Before a term is added to `row`. Both arguments are pointers."""
        # Empty rows all start at one place, so they may have no counts of their own.
        with self._code.when(self._code.integer(self._entry_words).compare("ne", 1)):
            self._count_term(count, row)

    def _count_term(self, count: Value, row: Value) -> None:
        code = self._code
        state = code.load(count, "i64", changing=True)
        code.store(state + 1, count)
        with code.when((state & (1 << _COUNT_BITS) - 1).compare("eq", SHORT_SUM), rarely=True):
            state = code.load(count, "i64", changing=True)
            used = code.load(self._buffer, "i64", changing=True)
            is_new = (state >> _COUNT_BITS).compare("eq", 0)
            place = is_new.choose(used, state >> _COUNT_BITS)
            code.store(is_new.choose(used + self._entry_words, used), self._buffer)
            code.store(place << _COUNT_BITS | 1, count)
            entry = code.offset(self._buffer, place, "i64")
            code.store(row, entry)

            def spill(element: Value, total: Value) -> None:
                earlier = is_new.choose(-0.0, code.load(total, "double", changing=True))
                code.store(earlier + self._widened(element), total)
                code.store(code.constant(-0.0, "float"), element)

            self._each_element(row, code.offset(entry, 1, "i64"), spill)

    def finish(self) -> None:
        code = self._code

        def restore(element: Value, total: Value) -> None:
            whole = code.load(total, "double", changing=True) + self._widened(element)
            code.store(whole.cast("fptrunc", "float"), element)

        def each_entry(number: Value, _: list[Value]) -> list[Value]:
            entry = code.offset(self._buffer, number * self._entry_words + 1, "i64")
            row = code.load(entry, "ptr", changing=True)
            self._each_element(row, code.offset(entry, 1, "i64"), restore)
            return []

        used = code.load(self._buffer, "i64", changing=True)
        code.loop(0, (used - 1).apply("udiv", self._entry_words), 1, each_entry)

    def _widened(self, element: Value) -> Value:
        return self._code.load(element, "float", changing=True).cast("fpext", "double")

    def _each_element(
        self, row: Value, total: Value, action: Callable[[Value, Value], None], axis: int = 0
    ) -> Value:
        """Returns the end of the dense `total`."""
        code = self._code
        if axis == len(self._extents):
            action(row, total)
            return code.offset(total, 1, "double")

        def step(i: Integer, carried: list[Value]) -> list[Value]:
            part = code.offset(row, times(i, self._strides[axis]), "float")
            return [self._each_element(part, carried[0], action, axis + 1)]

        return code.loop(0, self._extents[axis], 1, step, [total])[0]
