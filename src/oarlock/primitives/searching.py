"""Primitives that find positions, and the sizes that data decides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, Wrapped, raw
from oarlock.ir.graph import Node
from oarlock.ir.placements import Factors, labels, stacks
from oarlock.ir.primitive import Discrete, Spec
from oarlock.ir.symbolic import Size
from oarlock.primitives.collectives import Split
from oarlock.primitives.conversion import converted
from oarlock.primitives.elementwise import abs_, lt
from oarlock.primitives.movement import all_batched, copy, narrow
from oarlock.primitives.reductions import reduce


def _comparable(x: Any) -> Any:
    return x.astype(dtypes.working(x.dtype), copy=False)


class ArgSort(Discrete):
    """The stable ascending order along the last axis, with NaN last."""

    has_slow_reference = True

    def infer(self, x: Value) -> Spec:
        lt.result_dtype(x)
        return Spec(x.shape, dtypes.int64)

    def reference(self, x: Any) -> Any:
        return np.argsort(_comparable(x), axis=-1, stable=True).astype(np.int64, copy=False)

    def batch(self, mapped: Sequence[bool], x: Value) -> Value:
        return argsort(x)

    def shard(self, out: Value, x: Value) -> Factors:
        return stacks(len(x.shape) - 1, out, x)


class SearchSorted(Discrete):
    """Where `values` [..., m] belong in the ascending rows `table` [..., n]."""

    def infer(self, table: Value, values: Value, *, right: bool) -> Spec:
        lt.result_dtype(table, values)
        return Spec(values.shape, dtypes.int64)

    def reference(self, table: Any, values: Any, *, right: bool) -> Any:
        table, values = _comparable(table), _comparable(values)
        out = np.empty(values.shape, np.int64)
        for row in np.ndindex(values.shape[:-1]):
            out[row] = np.searchsorted(table[row], values[row], "right" if right else "left")
        return out

    def batch(self, mapped: Sequence[bool], *operands: Value, right: bool) -> Value:
        return searchsorted(*all_batched(mapped, operands), right=right)

    def shard(self, out: Value, table: Value, values: Value, *, right: bool) -> Factors:
        return Factors([labels(table, [len(table.shape) - 1]), labels(values)], labels(out))


class Nonzero(Discrete):
    """The positions of the `size` true elements in each row of a mask."""

    def infer(self, mask: Value, *, size: Size) -> Spec:
        return Spec((*mask.shape[:-1], size), dtypes.int64)

    def reference(self, mask: Any, *, size: int) -> Any:
        return np.nonzero(mask)[-1].astype(np.int64).reshape(*mask.shape[:-1], size)

    def batch(self, mapped: Sequence[bool], mask: Value, *, size: Size) -> Value:
        return nonzero(mask, size=size)

    def shard(self, out: Value, mask: Value, *, size: Size) -> Factors:
        """The positions are sharded as the mask was, so that what they select is too."""
        last = len(mask.shape) - 1

        def cut(given: Any, even: Any) -> Any:
            return [given[0] or even(mask.shape[last])], even(size)

        def local(split: Split, mask: Value) -> Value:
            whole = nonzero(split.gathered(mask, last, split.lengths), size=size)
            return copy(narrow(whole, last, *split.result_span))

        return Factors([labels(mask)], labels(out), cuts={last: cut}, special=(last, local))


argsort = ArgSort("argsort")
searchsorted = SearchSorted("searchsorted")
nonzero = Nonzero("nonzero")


def as_run_time_size(count: Value) -> Size:
    """A non-negative 0-d int64 value as a size: an int eagerly, and a new symbol in a trace."""
    data = raw(abs_(count) if isinstance(count, Wrapped) else count)  # which sums a `Partial`
    if isinstance(count, Wrapped) and data.shape:
        raise RuntimeError(
            "under vmap, a result's shape cannot depend on the data; use ol.where to keep it fixed"
        )
    return data.builder.size_from(data) if isinstance(data, Node) else int(data)


def true_positions(mask: Value) -> Value:
    """The positions of the true elements of a 1-D mask."""
    count = reduce(converted(mask, dtypes.int64), op="add", axes=(0,))
    return nonzero(mask, size=as_run_time_size(count))
