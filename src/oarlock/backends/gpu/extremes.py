"""The extremes of segments of 64-bit integers, on a GPU whose atomics have 32 bits."""

from typing import Any

from oarlock.backends.gpu import single
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.indexing import gather
from oarlock.primitives.scans import identity
from oarlock.primitives.segments import segment_extreme


def _word_by_word(values: Value, slots: Value, *, op: str, size: Any) -> Value:
    """The extreme high word, and then the extreme low word among the values that have it."""
    dtype = values.dtype
    half = dtypes.int32 if dtype == dtypes.int64 else dtypes.uint32
    highs, lows = converted(ew.shift_right(values, 32), half), converted(values, dtypes.uint32)
    high = segment_extreme(highs, slots, op=op, size=size)
    lows = ew.select(ew.eq(highs, gather(high, slots, axis=0)), lows, identity(op, dtypes.uint32))
    low = segment_extreme(lows, slots, op=op, size=size)
    return ew.or_(ew.shift_left(converted(high, dtype), 32), converted(low, dtype))


def of_wide_integers(values: DeviceArray, slots: DeviceArray, **params: Any) -> Any:
    results = single.run(values.driver, _word_by_word, [values, slots], params)
    assert results is not None
    return results[0]
