"""Finds the singular values and eigenvalues that a backward pass can reach.

Where values repeat, their vectors have no derivative, which must not spoil that of a result that
uses other vectors. A cotangent of 0 does not show that: `U * S @ Vh` gives none to the vectors of
a singular value of 0, and depends on them. What shows it is that the result does not *read* those
values, as `S[:1]` reads only the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from oarlock.autodiff.tape import Applied, AppliedSeveral, Entry
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import convert, real
from oarlock.primitives.factorizations import Decomposition, as_row, spectrum
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import View, copy, full


def values_read(entries: Sequence[Entry], roots: Collection[Entry]) -> dict[Entry, Value]:
    """For each decomposition among `entries`, a row that marks the values that the roots read."""
    wholes = [
        x for x in entries if type(x) is AppliedSeveral and isinstance(x.primitive, Decomposition)
    ]
    if not wholes:
        return {}
    readers: dict[Entry | None, list[Any]] = defaultdict(list)
    for entry in entries:
        for parent in entry.parents:
            readers[parent].append(entry)

    def reads(entry: Entry, shape: Any) -> Value:
        """How often each element is read. Only a move can read some and not others."""
        if entry in roots or not all(map(_is_move, readers[entry])):
            return full(shape, 1, dtypes.float32)
        return ew.add_all(full(shape, 0, dtypes.float32), *map(read_by, readers[entry]))

    def read_by(move: Any) -> Value:
        x, *indices, out = move.saved
        counts = reads(move, out.shape)
        if move.primitive in (convert, real):
            return counts
        like = full(x.shape, 0, dtypes.float32)
        return move.primitive.transpose(0, counts, out, like, *indices, **move.params)

    found: dict[Entry, Value] = {}
    for whole in wholes:
        if whole.saved is None:
            continue
        shape = whole.saved[-1].shape
        values = [x for x in readers[whole] if x.index == whole.count - 1]
        values += filter(_is_spectrum, readers[whole.parents[0]])
        with changed(device=whole.device):
            total = ew.add_all(full(shape, 0, dtypes.float32), *[reads(x, shape) for x in values])
            found[whole] = as_row(ew.ne(total, 0))
    return found


def _is_spectrum(entry: Entry) -> bool:
    return type(entry) is Applied and entry.primitive is spectrum


def _is_move(entry: Entry) -> bool:
    if type(entry) is not Applied or entry.saved is None:
        return False
    return isinstance(entry.primitive, View) or entry.primitive in (copy, convert, real, gather)
