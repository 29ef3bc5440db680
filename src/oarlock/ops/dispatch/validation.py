"""Errors that depend on a tensor's values.

An index out of range is the one error that a compiled program raises from its data, so every such
check is spelled as a lookup. Eagerly on the CPU, the error is reworded.
"""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather


def checked_indices(chosen: Value, size: Size, valid: Value, complaint: str) -> Value:
    """Indices below `size`, if `valid` holds throughout."""
    try:
        return gather(iota(size=size), ew.select(valid, chosen, size), axis=0)
    except IndexError:
        raise ValueError(complaint) from None


def checked(x: Value, valid: Value, complaint: str) -> Value:
    """`x`, if `valid` holds throughout. Whatever reads the result depends on the check."""
    ones = checked_indices(converted(valid, dtypes.int64), 2, valid, complaint)
    return ew.select(ew.eq(ones, 1), x, 1)
