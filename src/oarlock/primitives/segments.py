"""The extreme of each segment of a vector, which the other primitives could find only by a sort."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import Factors
from oarlock.ir.primitive import Primitive, Spec
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import all_batched, full, reshaped
from oarlock.primitives.scans import COMBINERS, identity


def segment_sum(values: Value, slots: Value, size: Size) -> Value:
    """For each of `size` slots, the sum of the `values` sent to it."""
    return index_put(full((size,), 0, values.dtype), values, slots, axis=0, accumulate=True)


class SegmentExtreme(Primitive):
    """The max or min of the `values` sent to each slot. The caller keeps `slots` in [0, size).

    A slot that gets no value holds the identity. Ties share the derivative.
    """

    def infer(self, values: Value, slots: Value, *, op: str, size: Size) -> Spec:
        return Spec((size,), COMBINERS[op].result_dtype(values))

    def reference(self, values: Any, slots: Any, *, op: str, size: int) -> Any:
        out = np.full(size, identity(op, values.dtype))
        ufunc: Any = COMBINERS[op].reference
        ufunc.at(out, slots, values)
        return out

    def jvp(
        self,
        tangents: Sequence[Value],
        out: Value,
        values: Value,
        slots: Value,
        *,
        op: str,
        size: Size,
    ) -> Value:
        wins = ew.or_(ew.eq(values, gather(out, slots, axis=0)), ew.ne(values, values))
        count = segment_sum(converted(wins, dtypes.int64), slots, size)
        total = segment_sum(ew.select(wins, tangents[0], 0), slots, size)
        return ew.div(total, converted(ew.maximum(count, 1), values.dtype))

    def batch(self, mapped: Sequence[bool], *operands: Value, op: str, size: Size) -> Value:
        values, slots = all_batched(mapped, operands)
        examples = values.shape[0]
        slots = ew.add(slots, ew.mul(positions(examples, 0, 2), size))
        values, slots = (reshaped(part, (numel(part.shape),)) for part in (values, slots))
        out = segment_extreme(values, slots, op=op, size=examples * size)
        return reshaped(out, (examples, size))

    def shard(self, out: Value, values: Value, slots: Value, *, op: str, size: Size) -> Factors:
        return Factors([[0], [0]], [None], combine=op)


segment_extreme = SegmentExtreme("segment_extreme")
