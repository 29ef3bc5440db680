"""Running combinations along one axis. Their derivatives are all `linear_scan`s.

No rule divides by an element, so each is exact at zeros, at every order, in linear time.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Primitive, Spec, ZeroSign
from oarlock.ir.shapes import replaced, shapes_agree
from oarlock.primitives import elementwise as ew
from oarlock.primitives.collectives import Split
from oarlock.primitives.conversion import convert, converted
from oarlock.primitives.creation import number, positions
from oarlock.primitives.movement import all_batched, broadcasted, concat, narrow, slice_

COMBINERS = {
    "add": ew.add,
    "mul": ew.mul,
    "max": ew.maximum,
    "min": ew.minimum,
    "logaddexp": ew.logaddexp,
}


def identity(op: str, dtype: DType) -> Any:
    """The literal that `op` leaves every value unchanged by."""
    if op in ("add", "mul"):
        return dtype.type(op == "mul")
    return dtypes.extreme(dtype, highest=op == "min")


def carried(dtype: DType) -> DType:
    """The dtype of a long running total, whose rounding errors would otherwise pile up."""
    return dtypes.promote(dtype, dtypes.float64) if dtype in dtypes.INEXACT else dtype


def previous(x: Value, fill: Any, axis: int, reverse: bool) -> Value:
    """Each element's predecessor in the direction of a scan, and `fill` for the first."""
    return narrow(_after(x.dtype.type(fill), x, axis, reverse), axis, int(reverse), x.shape[axis])


def _after(first: Value, x: Value, axis: int, reverse: bool) -> Value:
    """`x` with one more element, which a scan meets first."""
    edge = broadcasted(first, replaced(x.shape, axis, 1))
    return concat(x, edge, axis=axis) if reverse else concat(edge, x, axis=axis)


def _last(x: Value, fill: Any, axis: int, reverse: bool) -> Value:
    """The element that a scan meets last, or `fill` if there is none."""
    padded = _after(x.dtype.type(fill), x, axis, reverse)
    return narrow(padded, axis, 0 if reverse else x.shape[axis], 1)


def _without_first(x: Value, dtype: DType, axis: int, reverse: bool) -> Value:
    return convert(narrow(x, axis, int(not reverse), x.shape[axis] - 1), dtype=dtype)


class Scan(Primitive):
    """y[i] = op(y[i-1], x[i]), from the last element if `reverse`."""

    has_slow_reference = True
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value, *, op: str, axis: int, reverse: bool) -> Spec:
        return Spec(x.shape, COMBINERS[op].result_dtype(x))

    def reference(self, x: Any, *, op: str, axis: int, reverse: bool) -> Any:
        ufunc: Any = COMBINERS[op].reference
        out = ufunc.accumulate(np.flip(x, axis) if reverse else x, axis, carried(x.dtype))
        return (np.flip(out, axis) if reverse else out).astype(x.dtype, order="C")

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, op: str, **way: Any) -> Value:
        (t,) = tangents
        if op == "add":
            return scan(t, op=op, **way)
        before = previous(out, identity(op, x.dtype), **way)
        if op == "mul":
            return linear_scan(x, ew.mul(before, t), **way)
        if op == "logaddexp":
            total = ew.select(ew.eq(out, -math.inf), 0, out)
            kept, new = ew.exp(ew.sub(before, total)), ew.exp(ew.sub(x, total))
            return linear_scan(kept, ew.mul(new, t), **way)
        record = ew.or_(ew.eq(x, out), ew.ne(x, x))
        return linear_scan(convert(ew.not_(record), dtype=x.dtype), ew.select(record, t, 0), **way)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return bool(params["op"] == "add")

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return () if params["op"] == "add" else super().reads(i, count, params)

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, reverse: bool, **params: Any
    ) -> Value:
        return scan(g, reverse=not reverse, **params)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **params: Any) -> Value:
        return scan(x, axis=axis + 1, **params)

    def shard(self, out: Value, x: Value, *, op: str, **way: Any) -> Factors:
        """The ranks share their totals, and each starts from that of the ranks before it."""
        axis, blank = way["axis"], identity(op, carried(x.dtype))

        def local(split: Split, own: Value) -> Value:
            own = converted(own, carried(x.dtype))
            totals = split.gathered(_last(scan(own, op=op, **way), blank, **way), axis)
            before = previous(scan(totals, op=op, **way), blank, **way)
            begun = _after(narrow(before, axis, split.group.index, 1), own, **way)
            return _without_first(scan(begun, op=op, **way), x.dtype, **way)

        return Factors([labels(x)], labels(x), (0,) * (op == "add"), special=(axis, local))


class LinearScan(Primitive):
    """y[i] = a[i] * y[i-1] + b[i], from the last element if `reverse`. The first `a` is unused."""

    has_slow_reference = True
    zero_sign = ZeroSign.PASSES

    def infer(self, a: Value, b: Value, *, axis: int, reverse: bool) -> Spec:
        if not shapes_agree(a.shape, b.shape):
            raise ValueError(f"shapes {a.shape} and {b.shape} differ")
        return Spec(b.shape, ew.div.result_dtype(a, b))

    def reference(self, a: Any, b: Any, *, axis: int, reverse: bool) -> Any:
        out = b.astype(carried(b.dtype), order="C")
        factors, y = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (a, out))
        for i in range(1, len(y)):
            y[i] += factors[i] * y[i - 1]
        return out.astype(b.dtype, copy=False)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, b: Value, **way: Any) -> Value:
        da, db = tangents
        by_a = None if da is None else ew.mul(da, previous(out, 0, **way))
        return linear_scan(a, ew.add_all(by_a, db), **way)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return i == 1

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (0,) if i else (-1, 0)

    def transpose(
        self, i: int, g: Value, out: Value, a: Value, b: Value, *, axis: int, reverse: bool
    ) -> Value:
        return linear_scan(previous(a, 0, axis, not reverse), g, axis=axis, reverse=not reverse)

    def batch(self, mapped: Sequence[bool], *operands: Value, axis: int, reverse: bool) -> Value:
        return linear_scan(*all_batched(mapped, operands), axis=axis + 1, reverse=reverse)

    def shard(self, out: Value, a: Value, b: Value, **way: Any) -> Factors:
        """A whole shard is one step of the same recurrence, so the ranks share those steps."""
        axis, size, wide = way["axis"], b.shape[way["axis"]], carried(b.dtype)

        def local(split: Split, a: Value, b: Value) -> Value:
            start, length = split.span
            places = ew.add(positions(length, axis, len(a.shape)), start)
            is_first = ew.eq(places, size - 1 if way["reverse"] else 0)
            a, b = ew.select(is_first, 0, converted(a, wide)), converted(b, wide)
            leads = ew.eq(
                number(size - start - length if way["reverse"] else start, dtypes.int64), 0
            )
            factor = ew.select(leads, 0, _last(scan(a, op="mul", **way), 1, **way))
            step = concat(factor, _last(linear_scan(a, b, **way), 0, **way), axis=axis)
            steps = split.gathered(step, axis, (2,) * split.group.size)
            parts = (
                slice_(steps, axis=axis, start=i, size=split.group.size, step=2) for i in (0, 1)
            )
            before = narrow(
                previous(linear_scan(*parts, **way), 0, **way), axis, split.group.index, 1
            )
            begun = linear_scan(_after(wide.type(0), a, **way), _after(before, b, **way), **way)
            return _without_first(begun, out.dtype, **way)

        return Factors([labels(a), labels(b)], labels(b), special=(axis, local))


scan = Scan("scan")
linear_scan = LinearScan("linear_scan")
