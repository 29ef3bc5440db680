"""Primitives that combine the elements along axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, Value
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Discrete, Primitive, Spec, ZeroSign, is_costly
from oarlock.ir.shapes import Shape, numel, replaced
from oarlock.primitives import elementwise as ew
from oarlock.primitives.collectives import Split
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.movement import broadcasted, permute, reshaped
from oarlock.primitives.scans import COMBINERS, carried, identity, previous, scan

SHORT_SUM = 256  # longer float32 sums are carried in float64


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


class Reduce(Primitive):
    """Combines with add, mul, max or min along ascending `axes`. No elements give the identity."""

    has_slow_reference = True
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value, *, op: str, axes: tuple[int, ...]) -> Spec:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return Spec(shape, COMBINERS[op].result_dtype(x))

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        terms = numel([operands[0].shape[axis] for axis in params["axes"]])
        return is_costly(terms, self.infer(*operands, **params).shape)

    def reference(self, x: Any, *, op: str, axes: tuple[int, ...]) -> Any:
        dtype = dtypes.working(x.dtype)
        if op == "add" and math.prod(x.shape[axis] for axis in axes) > SHORT_SUM:
            dtype = carried(dtype)
        ufunc: Any = COMBINERS[op].reference
        return ufunc.reduce(x, axes, dtype, initial=identity(op, dtype)).astype(x.dtype)

    def jvp(
        self, tangents: Sequence[Value], out: Value, x: Value, *, op: str, axes: tuple[int, ...]
    ) -> Value:
        (t,) = tangents
        if op == "add":
            return reduce(t, op=op, axes=axes)
        if op == "mul":
            order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
            shape = (*out.shape, numel(x.shape[axis] for axis in axes))
            x, t = (reshaped(permute(v, axes=order), shape) for v in (x, t))
            last = len(out.shape)
            left, right = (
                previous(scan(x, op="mul", axis=last, reverse=reverse), 1, last, reverse)
                for reverse in (False, True)
            )
            return reduce(ew.mul(t, ew.mul(left, right)), op="add", axes=(last,))
        # Ties share the derivative.
        wins = ew.or_(ew.eq(x, reshaped(out, kept_shape(x.shape, axes))), ew.ne(x, x))
        count = reduce(converted(wins, dtypes.int64), op="add", axes=axes)
        total = reduce(ew.select(wins, t, 0), op="add", axes=axes)
        return ew.div(total, converted(ew.maximum(count, 1), x.dtype))

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return bool(params["op"] == "add")

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return {"add": (), "mul": (0,)}.get(params["op"], (-1, 0))

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, op: str, axes: tuple[int, ...]
    ) -> Value:
        return broadcasted(reshaped(g, kept_shape(x.shape, axes)), x.shape)

    def batch(self, mapped: Sequence[bool], x: Value, *, op: str, axes: tuple[int, ...]) -> Value:
        return reduce(x, op=op, axes=tuple(axis + 1 for axis in axes))

    def shard(self, out: Value, x: Value, *, op: str, axes: tuple[int, ...]) -> Factors:
        kept = [axis for axis in labels(x) if axis not in axes]
        return Factors([labels(x)], kept, linear=(0,) * (op == "add"), combine=op)


class ArgReduce(Discrete):
    """The first position of the max or min along a non-empty axis, or of the first NaN."""

    has_slow_reference = True
    zero_sign = ZeroSign.IGNORED

    def infer(self, x: Value, *, op: str, axis: int) -> Spec:
        COMBINERS[op].result_dtype(x)
        return Spec(replaced(x.shape, axis), dtypes.int64)

    def reference(self, x: Any, *, op: str, axis: int) -> Any:
        wide = x.astype(dtypes.working(x.dtype), copy=False)
        return (np.argmax if op == "max" else np.argmin)(wide, axis).astype(np.int64)

    def batch(self, mapped: Sequence[bool], x: Value, *, op: str, axis: int) -> Value:
        return argreduce(x, op=op, axis=axis + 1)

    def shard(self, out: Value, x: Value, *, op: str, axis: int) -> Factors:
        """A shard may be empty, so each offers the first of its elements that equal the best."""

        def local(split: Split, own: Value) -> Value:
            best = combined(split, reduce(own, op=op, axes=(axis,)), op)
            wins = ew.or_(
                ew.eq(own, reshaped(best, kept_shape(own.shape, [axis]))), ew.ne(own, own)
            )
            start, length = split.span
            places = ew.add(positions(length, axis, len(own.shape)), start)
            return reduce(ew.select(wins, places, x.shape[axis]), op="min", axes=(axis,))

        kept = [label for label in labels(x) if label != axis]
        return Factors([labels(x)], kept, combine="min", special=(axis, local))


def combined(split: Split, x: Value, op: str) -> Value:
    """Every rank's `x`, reduced here. MPI's own max and min may drop a NaN."""
    return reduce(split.stacked(x), op=op, axes=(len(x.shape),))


reduce = Reduce("reduce")
argreduce = ArgReduce("argreduce")
