"""Renders `argsort`, `searchsorted` and `nonzero`. None branches on a comparison of elements."""

from collections.abc import Sequence

from oarlock.backends.cpu.codegen.code import BITS, Integer, Value, packed
from oarlock.backends.cpu.codegen.rows import Rows
from oarlock.ir import dtypes
from oarlock.kernels.ir.kernel import SHORT_SORT

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS


def _key_type(rows: Rows) -> str:
    return "i64" if rows.kernel.dtype.itemsize == 8 else "i32"


def _key(rows: Rows, x: Value) -> Value:
    """An unsigned integer in the same order, where the zeros are equal and NaN is last."""
    element = _key_type(rows)
    last = BITS[element] - 1
    if x.is_real:
        bits = (x + 0).bits()
        return x.compare("uno", x).choose(-1, bits ^ (bits.apply("ashr", last) | 1 << last))
    if rows.kernel.dtype in dtypes.SIGNED:
        return x.cast("sext", element) ^ 1 << last  # type: ignore[no-any-return]
    return x.cast("zext", element)


def argsort(rows: Rows) -> None:
    code, (n,) = rows.code, rows.shapes[0]
    if isinstance(n, int):
        sort = _ByRank(rows) if n <= SHORT_SORT else _ByDigits(rows)
        rows.each(rows.start, rows.stop, sort)
        return
    is_short = n.compare("sle", SHORT_SORT)
    for condition, sort in (is_short, _ByRank(rows)), (~is_short, _ByDigits(rows)):
        with code.when(condition):
            rows.each(rows.start, rows.stop, sort)


class _ByRank:
    """Counts the elements that come before each, for a vector of them at a time."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._element = rows, _key_type(rows)
        self._lanes = 8 * rows.machine.vector_bytes // BITS[self._element]
        self._keys, self._ranks = (rows.stack(self._element, SHORT_SORT) for _ in range(2))

    def __call__(self, row: Value) -> None:
        rows, code, element, lanes = self._rows, self._rows.code, self._element, self._lanes
        n = code.integer(rows.shapes[0][0])
        ramp = Value(code, f"<{', '.join(f'{element} {i}' for i in range(lanes))}>", element, lanes)

        def rank(block: Value) -> None:
            first = block * lanes
            own, end = (
                rows.get(self._keys, first, element, lanes),
                (first + lanes).intrinsic("smin", n),
            )

            def counted(start: Value | int, stop: Value, how: str, count: Value) -> Value:
                def step(j: Value, count: Value) -> list[Value]:
                    key = rows.get(self._keys, j, element)
                    is_before = key.compare(how or "ult", own)
                    if not how:  # the earlier of two equal elements comes first
                        is_earlier = (j - first).cast("trunc", element).compare("slt", ramp)
                        is_before = is_before | is_earlier & key.compare("eq", own)
                    return [count + is_before.cast("zext", element)]

                return rows.fold(start, stop, step, count)[0]

            count = counted(0, first, "ule", code.constant(0, element).spread(lanes))
            rows.set(self._ranks, first, counted(end, n, "ult", counted(first, end, "", count)))

        def place(i: Value) -> None:
            position = rows.get(self._ranks, i, element).cast("zext", "i64")
            code.store(i, rows.result_at(dtypes.int64, row, position))

        rows.each(0, n, lambda i: rows.set(self._keys, i, _key(rows, rows.read(0, row, i))))
        rows.each(0, (n + (lanes - 1)).apply("udiv", lanes), rank)
        rows.each(0, n, place)


class _ByDigits:
    """A radix sort of (key, position) pairs, which move between the halves of the workspace."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._starts, self._half = rows.stack("i64", _DIGITS), rows.stack("i64")

    def __call__(self, row: Value) -> None:
        rows, code, starts = self._rows, self._rows.code, self._starts
        n, pairs, zero = code.integer(rows.shapes[0][0]), rows.workspace(), code.integer(0)

        def fill(i: Value) -> None:
            rows.set(pairs, 2 * i, _key(rows, rows.read(0, row, i)).cast("zext", "i64"))
            rows.set(pairs, 2 * i + 1, i)

        def by_digit(number: Value) -> None:
            source = rows.get(self._half, 0, "i64")
            target = 2 * n - source

            def digit(i: Value) -> Value:
                key = rows.get(pairs, source + 2 * i, "i64")
                return key >> number * _DIGIT_BITS & _DIGITS - 1  # type: ignore[no-any-return]

            def advanced(i: Value) -> Value:
                before = rows.get(starts, slot := digit(i), "i64")
                rows.set(starts, slot, before + 1)
                return before

            def accumulate(slot: Value, total: Value) -> list[Value]:
                count = rows.get(starts, slot, "i64")
                rows.set(starts, slot, total)
                return [total + count]

            def move(i: Value) -> None:
                rows.set(pairs, target + 2 * advanced(i), rows.get(pairs, source + 2 * i, "i64", 2))

            rows.each(0, _DIGITS, lambda slot: rows.set(starts, slot, zero))
            rows.each(0, n, advanced)
            with code.when(
                rows.get(starts, digit(zero), "i64").compare("ne", n)
            ):  # keys differ in it
                rows.fold(0, _DIGITS, accumulate, zero)
                rows.each(0, n, move)
                rows.set(self._half, 0, target)

        rows.set(self._half, 0, zero)
        rows.each(0, n, fill)
        rows.each(0, BITS[_key_type(rows)] // _DIGIT_BITS, by_digit)
        last = rows.get(self._half, 0, "i64")

        def keep(i: Value) -> None:
            code.store(
                rows.get(pairs, last + 2 * i + 1, "i64"), rows.result_at(dtypes.int64, row, i)
            )

        rows.each(0, n, keep)


def search(rows: Rows, predicate: str) -> None:
    """Counts the elements of the table for which `predicate` holds, for a vector of values."""
    code, ((length,), (m,), _) = rows.code, rows.shapes
    n, name, lanes = code.integer(length), "llvm.ctlz.i64", rows.machine.vector_bytes // 4
    code.declarations[name] = f"declare i64 @{name}(i64, i1)"
    bits = 64 - code.pure(f"call i64 @{name}({n}, i1 false)", n)

    def find(places: Sequence[tuple[Value, Integer]]) -> None:
        key = _key(rows, packed([rows.read(1, *place) for place in places]))

        def step(i: Value, count: Value) -> list[Value]:
            more = (count + (code.integer(1) << bits - 1 - i)).intrinsic("smin", n)
            probes = [rows.read(0, row, (more - 1).lane(k)) for k, (row, _) in enumerate(places)]
            return [_key(rows, packed(probes)).compare(predicate, key).choose(more, count)]

        (count,) = rows.fold(0, bits, step, code.integer(0).spread(lanes))
        for k, place in enumerate(places):
            code.store(count.lane(k), rows.result_at(dtypes.int64, *place))

    def along(row: Value) -> None:
        rows.in_vectors(0, m, lanes, lambda columns: find([(row, j) for j in columns]))

    if isinstance(m, int) and m == 1:
        rows.in_vectors(rows.start, rows.stop, lanes, lambda own: find([(row, 0) for row in own]))
    else:
        rows.each(rows.start, rows.stop, along)


def nonzero(rows: Rows) -> None:
    code, ((n,), (room,)) = rows.code, rows.shapes

    def compact(row: Value) -> None:
        def step(i: Value, count: Value) -> list[Value]:
            position = count.intrinsic("smin", code.integer(room) - 1)
            code.store(i, rows.result_at(dtypes.int64, row, position))
            return [count + rows.read(0, row, i).cast("zext", "i64")]

        rows.fold(0, n, step, code.integer(0))

    rows.each(rows.start, rows.stop, compact)
