"""Renders the sort that `kernels/cpu/buckets.py` lays out, and the walk over what it has sorted."""

from collections.abc import Callable

from oarlock.backends.cpu.codegen.addresses import known, pointer, terms
from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.ir import dtypes
from oarlock.kernels.ir.kernel import Bucketed, BucketSort


class _Layout:
    def __init__(self, code: Code, bucketed: Bucketed) -> None:
        self._code, self._buffer = code, code.argument(bucketed.buffer.number, "ptr")
        self.stride = code.integer(known(code, bucketed.stride))
        # The least shift that takes the last row to a bucket.
        last = (code.integer(known(code, bucketed.rows)) - 1).intrinsic("smax", 0)
        name = "llvm.ctlz.i64"
        code.declarations[name] = f"declare i64 @{name}(i64, i1)"
        bits = 64 - code.pure(f"call i64 @{name}({last}, i1 false)", last)
        self.shift = (bits - (bucketed.buckets.bit_length() - 1)).intrinsic("smax", 0)
        self._buckets = bucketed.buckets

    def bound(self, part: Value, bucket: Integer) -> Value:
        """Points to where a bucket starts among its part's positions, or the one before it ends."""
        start = self._code.offset(self._buffer, part * self.stride, "i64")
        return self._code.offset(start, bucket, "i64")

    def position(self, part: Value, number: Value) -> Value:
        return self._code.offset(self.bound(part, self._buckets + 1), number, "i64")


def _each(code: Code, start: Integer, stop: Integer, body: Callable[[Value], object]) -> None:
    def step(i: Integer, _: list[Value]) -> list[Value]:
        body(code.integer(i))
        return []

    code.loop(start, stop, 1, step)


def render_sort(kernel: BucketSort) -> Code:
    """A counting sort. A bucket's count becomes its start, and moves on to its end as it fills."""
    code, buckets = Code(), kernel.target.buckets
    layout = _Layout(code, kernel.target)
    length, share = known(code, kernel.length), layout.stride - (buckets + 1)

    def sort(part: Value) -> None:
        start = part * share
        stop = (start + share).intrinsic("smin", length)

        def advanced(at: Value) -> Value:
            row = pointer(code, kernel.source, dtypes.int64, terms(code, kernel.source, [at]))
            counter = layout.bound(part, (code.load(row, "i64") >> layout.shift) + 1)
            before = code.load(counter, "i64", changing=True)
            code.store(before + 1, counter)
            return before

        def accumulate(bucket: Value, totals: list[Value]) -> list[Value]:
            count = code.load(counter := layout.bound(part, bucket), "i64", changing=True)
            code.store(totals[0], counter)
            return [totals[0] + count]

        zero = code.integer(0)
        _each(code, 0, buckets + 1, lambda bucket: code.store(zero, layout.bound(part, bucket)))
        _each(code, start, stop, advanced)
        code.loop(1, buckets + 1, 1, accumulate, [zero])
        _each(code, start, stop, lambda at: code.store(at, layout.position(part, advanced(at))))

    _each(code, code.begin, code.end, sort)
    return code


def each_position(code: Code, bucketed: Bucketed, body: Callable[[Value], object]) -> None:
    """Calls `body` for each position in the buckets that meet the kernel's rows."""
    layout = _Layout(code, bucketed)
    buckets = code.begin >> layout.shift, (code.end - 1 >> layout.shift) + 1

    def walk(part: Value) -> None:
        start, stop = (code.load(layout.bound(part, bucket), "i64") for bucket in buckets)
        _each(code, start, stop, lambda i: body(code.load(layout.position(part, i), "i64")))

    _each(code, 0, known(code, bucketed.parts), walk)
