"""Renders solutions, determinants and Cholesky factors, in double precision as their references.

Small matrices are factorized a vector at a time, with a matrix in each lane. LAPACK takes the
large ones, and again any small one that is nearly singular or not finite. So what is an error, and
where the NaNs are, is for LAPACK to say, as it is eagerly.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from oarlock.backends.cpu.codegen import elements, vector_math
from oarlock.backends.cpu.codegen.code import Integer, Value, packed
from oarlock.backends.cpu.codegen.rows import Rows

_DOUBTFUL = 2.0**-30  # a pivot this much smaller than the matrix may be a rounded 0
_TINY = 2.0**-1000  # and the reciprocal of one this small may overflow


class _Matrices:
    """The matrices of some rows, one in each lane, in `memory` by columns.

    Column n has the row of the operand that each row now holds, and later ones right-hand sides.
    """

    def __init__(self, rows: Rows, memory: Value, numbers: Sequence[Value]) -> None:
        self.rows, self.code, self.memory, self.numbers = rows, rows.code, memory, numbers
        self.n, self.lanes, self.each = rows.shapes[0][0], len(numbers), rows.each

    def number(self, value: float) -> Value:
        return self.code.constant(value, "double").spread(self.lanes)

    def _position(self, i: Integer, j: Integer) -> tuple[Value, Value]:
        column = self.code.integer(j) * self.n * self.lanes
        return self.code.offset(self.memory, column, "double"), self.code.integer(i) * self.lanes

    def __getitem__(self, at: tuple[Integer, Integer]) -> Value:
        return self.rows.get(*self._position(*at), "double", self.lanes)

    def __setitem__(self, at: tuple[Integer, Integer], value: Value) -> None:
        self.rows.set(*self._position(*at), value.spread(self.lanes))

    def read(self, operand: int, i: Value, j: Value) -> Value:
        """`i` may differ between the lanes."""
        found = [self.rows.read(operand, row, i.lane(k), j) for k, row in enumerate(self.numbers)]
        return packed(found).cast("fpext", "double")

    def write(self, value: Value, *position: Integer) -> None:
        dtype = self.rows.kernel.dtype
        value = value.spread(self.lanes).cast("fptrunc", elements.in_memory(dtype))
        for k, row in enumerate(self.numbers):
            self.code.store(value.lane(k), self.rows.result_at(dtype, row, *position))

    def load(self) -> None:
        def column(j: Value) -> None:
            self.each(0, self.n, lambda i: self.__setitem__((i, j), self.read(0, i, j)))
            self[j, self.n] = j.cast("sitofp", "double")

        self.each(0, self.n, column)

    def size(self, *, lower: bool = False) -> Value:
        """The sum of the magnitudes."""

        def column(j: Value, total: Value) -> list[Value]:
            def step(i: Value, total: Value) -> list[Value]:
                return [total + self[i, j].intrinsic("fabs")]

            return self.rows.fold(j if lower else 0, self.n, step, total)

        return self.rows.fold(0, self.n, column, self.number(0))[0]

    def subtract(self, j: Integer, k: Value, factor: Value, start: Integer, stop: Integer) -> None:
        """Takes a multiple of column k from column j, in those rows."""

        def step(i: Value) -> None:
            self[i, j] = self[i, k].intrinsic("fmuladd", -factor, self[i, j])

        self.each(start, stop, step)

    def scale(self, j: Integer, factor: Value, start: Integer, stop: Integer) -> None:
        self.each(start, stop, lambda i: self.__setitem__((i, j), self[i, j] * factor))

    def substitute(self, j: Integer, *, is_unit: bool) -> None:
        """Solves for column j with the lower triangle."""

        def step(k: Value) -> None:
            if not is_unit:
                self[k, j] = self[k, j] / self[k, k]
            self.subtract(j, k, self[k, j], k + 1, self.n)

        self.each(0, self.n, step)

    def backwards(self, body: Callable[[Value], None]) -> None:
        self.each(0, self.n, lambda i: body(self.code.integer(self.n) - 1 - i))

    def write_det(self, sign: Value) -> None:
        (product,) = self.rows.fold(0, self.n, lambda k, x: [x * self[k, k]], sign)
        self.write(self._is_singular().choose(0, product), 0)

    def write_slogdet(self, sign: Value) -> None:
        def step(k: Value, sign: Value, total: Value) -> list[Value]:
            pivot = self[k, k]
            total = total + vector_math.log(pivot.intrinsic("fabs"))
            return [pivot.compare("olt", 0).choose(-sign, sign), total]

        sign, total = self.rows.fold(0, self.n, step, sign, self.number(0))
        is_singular = self._is_singular()
        self.write(is_singular.choose(0, sign), 0)
        self.write(is_singular.choose(-math.inf, total), 1)

    def _is_singular(self) -> Value:
        def step(k: Value, found: Value) -> list[Value]:
            return [found | self[k, k].compare("oeq", 0)]

        return self.rows.fold(0, self.n, step, self.code.constant(0, "i1").spread(self.lanes))[0]

    def write_cofactors(self, sign: Value) -> None:
        """Row c is `adj(U) @ inv(L) @ P[:, c]`. Nothing is divided, so U may be singular."""
        n, x = self.n, self.code.integer(self.n) + 1
        sign = self.size().compare("olt", math.inf).choose(sign, math.nan)

        def eliminate(k: Value) -> None:
            self.scale(x, self[k, k], 0, k)
            self.subtract(x, k, self[k, x], 0, k)

        def row(c: Value) -> None:
            def start(i: Value) -> None:
                self[i, x] = (
                    self[i, n].compare("oeq", c.cast("sitofp", "double")).cast("uitofp", "double")
                )

            def finish(i: Value, product: Value) -> list[Value]:
                self.write(self[i, x] * product, c, i)
                return [product * self[i, i]]

            self.each(0, n, start)
            self.substitute(x, is_unit=True)
            self.backwards(eliminate)
            self.rows.fold(0, n, finish, sign)

        self.each(0, n, row)

    def write_lower(self) -> None:
        def row(i: Value) -> None:
            self.each(
                0, self.n, lambda j: self.write(j.compare("sle", i).choose(self[i, j], 0), i, j)
            )

        self.each(0, self.n, row)


class _Vector(_Matrices):
    """Each method that factorizes gives the lanes that are in doubt."""

    def _none(self) -> Value:
        return self.code.constant(0, "i1").spread(self.lanes)

    def run(self, routine: str) -> Value:
        self.load()
        if routine == "substitute":
            self._solve(is_triangular=True)
            return self._none()
        if routine == "cholesky":
            doubts = self._cholesky()
            self.write_lower()
            return doubts
        doubts, sign = self._lu()
        if routine == "solve":
            self._solve(is_triangular=False)
        else:
            getattr(self, f"write_{routine}")(sign)
        return doubts

    def _lu(self) -> list[Value]:
        """With partial pivoting. It also gives the sign of the permutation."""
        n, least = self.n, self.size() * _DOUBTFUL + _TINY

        def step(k: Value, doubts: Value, sign: Value) -> list[Value]:
            def larger(i: Value, most: Value, where: Value) -> list[Value]:
                size = self[i, k].intrinsic("fabs")
                wins = size.compare("ogt", most)
                return [wins.choose(size, most), wins.choose(i, where)]

            first = self[k, k].intrinsic("fabs"), k.spread(self.lanes)
            most, where = self.rows.fold(k + 1, n, larger, *first)
            self.each(k + 1, n, lambda i: self._exchange(k, i, where.compare("eq", i)))
            self.scale(k, 1 / self[k, k], k + 1, n)
            self.each(k + 1, n, lambda j: self.subtract(j, k, self[k, j], k + 1, n))
            return [doubts | most.compare("ule", least), where.compare("eq", k).choose(sign, -sign)]

        return self.rows.fold(0, n, step, self._none(), self.number(1))

    def _exchange(self, k: Value, i: Value, lanes: Value) -> None:
        def column(j: Value) -> None:
            upper, lower = self[k, j], self[i, j]
            self[k, j], self[i, j] = lanes.choose(lower, upper), lanes.choose(upper, lower)

        assert isinstance(self.n, int)
        # With more rows than lanes, most rows are the pivot of none.
        with self.code.when(lanes.any()) if self.n > self.lanes else nullcontext():
            self.each(0, self.n + 1, column)

    def _cholesky(self) -> Value:
        n, least = self.n, self.size(lower=True) * _DOUBTFUL + _TINY

        def step(k: Value, doubts: Value) -> list[Value]:
            pivot = self[k, k]
            self[k, k] = root = pivot.intrinsic("sqrt")
            self.scale(k, 1 / root, k + 1, n)
            self.each(k + 1, n, lambda j: self.subtract(j, k, self[j, k], j, n))
            return [doubts | pivot.compare("ule", least)]

        return self.rows.fold(0, n, step, self._none())[0]

    def _solve(self, *, is_triangular: bool) -> None:
        n, x = self.n, self.code.integer(self.n) + 1

        def eliminate(k: Value) -> None:
            self[k, x] = found = self[k, x] / self[k, k]
            self.subtract(x, k, found, 0, k)

        def column(j: Value) -> None:
            def start(i: Value) -> None:
                source = (
                    i if is_triangular else self[i, n].cast("fptosi", "i32").cast("sext", "i64")
                )
                self[i, x] = self.read(1, source, j)

            self.each(0, n, start)
            self.substitute(x, is_unit=not is_triangular)
            if not is_triangular:
                self.backwards(eliminate)
            self.each(0, n, lambda i: self.write(self[i, x], i, j))

        self.each(0, self.rows.shapes[1][1], column)


class _Lapack(_Matrices):
    """One matrix, in the workspace. Fortran takes pointers, and `cells` has what they point to."""

    def __init__(self, rows: Rows, number: Value, cells: Value) -> None:
        super().__init__(rows, rows.workspace(), [number])
        self._cells, self._used = cells, 0
        self._m = rows.shapes[1][1] if len(rows.shapes) > 3 else 0
        self._sides = self._column(self.code.integer(self.n) + 1)
        self._pivots = self._column(self.code.integer(self.n) + self._m + 2)

    def _column(self, j: Value) -> Value:
        return self._position(0, j)[0]

    def _cell(self, value: Value | int | str) -> Value:
        if isinstance(value, str):
            value = self.code.constant(ord(value), "i8")
        elif isinstance(value, int) or value.element == "i64":
            value = self.code.integer(value).cast("trunc", "i32")
        cell, self._used = self.code.offset(self._cells, self._used, "i64"), self._used + 1
        self.code.store(value, cell)
        return cell

    def _failed(self, info: Value) -> Value:
        return self.rows.get(info, 0, "i32").compare("ne", 0)

    def run(self, routine: str) -> None:
        rows, a, pivots = self.rows, self.memory, self._pivots
        self.load()
        n, m, info = map(self._cell, (self.n, self._m, 0))
        step = self._cell(self.code.integer(self.n).intrinsic("smax", 1))
        if routine == "cholesky":
            rows.call(rows.function(0), self._cell("L"), n, a, step, info)
            rows.fail_if(self._failed(info))
            self.write_lower()
        elif routine == "substitute":
            how = *map(self._cell, "LLNN"), n, m, self._cell(self.number(1))
            self._solve(rows.function(0), *how, a, step, self._sides, step)
        elif routine == "solve":
            rows.call(rows.function(0), n, n, a, step, pivots, info)
            rows.fail_if(self._failed(info) & self.code.integer(self._m).compare("sgt", 0))
            self._solve(
                rows.function(1), self._cell("N"), n, m, a, step, pivots, self._sides, step, info
            )
        else:
            rows.call(rows.function(0), n, n, a, step, pivots, info)
            (sign,) = rows.fold(0, self.n, self._exchanged, self.number(1))
            getattr(self, f"write_{routine}")(sign)

    def _exchanged(self, k: Value, sign: Value) -> list[Value]:
        i = self.rows.get(self._pivots, k, "i32").cast("sext", "i64") - 1
        self[k, self.n], self[i, self.n] = self[i, self.n], self[k, self.n]
        return [i.compare("eq", k).choose(sign, -sign)]

    def _solve(self, function: Value, *arguments: Value) -> None:
        first = self.code.integer(self.n) + 1

        def each(body: Callable[[Value, Value], None]) -> None:
            self.each(0, self._m, lambda j: self.each(0, self.n, lambda i: body(i, j)))

        each(lambda i, j: self.__setitem__((i, first + j), self.read(1, i, j)))
        self.rows.call(function, *arguments)
        each(lambda i, j: self.write(self[i, first + j], i, j))


def factorize(rows: Rows) -> None:
    code, routine, n = rows.code, rows.kernel.routine, rows.shapes[0][0]
    cells = rows.stack("i64", 16)
    if not rows.kernel.across_rows:
        rows.each(rows.start, rows.stop, lambda row: _Lapack(rows, row, cells).run(routine))
        return
    assert isinstance(n, int)
    lanes = rows.machine.vector_bytes // 8
    memory, flags = rows.stack("double", n * (n + 2) * lanes), rows.stack("i8", lanes)

    def vector(numbers: list[Value]) -> None:
        first, doubts = numbers[0], _Vector(rows, memory, numbers).run(routine)

        def again(k: Value) -> None:
            with code.when(rows.get(flags, k, "i8").compare("ne", 0)):
                _Lapack(rows, first + k, cells).run(routine)

        if routine != "substitute":
            with code.when(doubts.any(), rarely=True):
                rows.set(flags, 0, doubts.cast("zext", "i8"))
                rows.each(0, (rows.stop - first).intrinsic("smin", lanes), again)

    rows.in_vectors(rows.start, rows.stop, lanes, vector)
