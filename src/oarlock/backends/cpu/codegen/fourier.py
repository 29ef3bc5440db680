"""Renders a Fourier transform, as calls of one of NumPy's loops around pocketfft.

A loop takes the addresses of a signal, a factor and a result; the counts of signals, of points in
each and of points in a result; and the steps in bytes between signals, factors and results, and
between the points of a signal and of a result.
"""

from oarlock.backends.cpu.codegen import elements
from oarlock.backends.cpu.codegen.addresses import known
from oarlock.backends.cpu.codegen.code import Integer, Value
from oarlock.backends.cpu.codegen.rows import Rows

# A loop that runs out of memory says nothing, and leaves this. No arithmetic gives such a NaN.
_UNWRITTEN = {4: 0x7FA5C3E1, 8: 0x7FF5A3C1E7B9D24F}


def transform(rows: Rows) -> None:
    code, kernel, dtype = rows.code, rows.kernel, rows.kernel.dtype
    (given, signals, _), (made, _, _) = rows.shapes
    element, bits = elements.in_memory(dtype), f"i{8 * dtype.itemsize}"
    one, addresses = rows.stack(element), rows.stack("ptr", 3)
    counts, steps = rows.stack("i64", 3), rows.stack("i64", 5)
    function, data = rows.function(0), rows.function(1)
    if kernel.routine == "rfft":
        is_odd = (code.integer(given) & 1).compare("ne", 0)
        function, data = (is_odd.choose(rows.function(2 + i), rows.function(i)) for i in range(2))

    def run(row: Value, count: Integer, across: int) -> None:
        """For `count` signals along the axis `across`."""
        source, target, count = (
            kernel.operands[0].strides,
            kernel.result.strides,
            code.integer(count),
        )
        with code.when(count.compare("sgt", 0) & code.integer(made).compare("sgt", 0)):
            rows.set(one, 0, code.constant(1, element))
            for i, x in enumerate([rows.operand_at(0, row), one, rows.result_at(dtype, row)]):
                rows.set(addresses, i, x)
            for i, size in enumerate([count, given, made]):
                rows.set(counts, i, code.integer(size))
            for i, stride in enumerate([source[across], 0, target[across], source[1], target[1]]):
                rows.set(steps, i, code.integer(known(code, stride)) * dtype.itemsize)
            position: list[Integer] = [row, 0, count - 1] if across else [row + count - 1]
            last = rows.result_at(dtype, *position)
            code.store(mark := code.constant(_UNWRITTEN[dtype.itemsize], bits), last)
            rows.call(function, addresses, counts, steps, data)
            rows.fail_if(rows.get(last, 0, bits).compare("eq", mark))

    if isinstance(signals, int) and signals == 1:
        run(rows.start, rows.stop - rows.start, 0)
    else:
        rows.each(rows.start, rows.stop, lambda row: run(row, signals, 2))
