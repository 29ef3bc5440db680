"""The two primitives that communicate. Their operands and results are each rank's own arrays.

Before a collective, the ranks check that all have come to the same one. In a trace it gets a
`mark` instead, which keeps it apart from every other and lets a program check once for all.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context
from oarlock.ir.mesh import Group, agree, signature
from oarlock.ir.placements import Factors, Lengths, Span, stacks
from oarlock.ir.primitive import Linear, Primitive, Spec, ZeroSign
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.primitives.elementwise import add
from oarlock.primitives.movement import all_batched, concat, dense, moved, narrow, reshaped

Spans: TypeAlias = tuple[
    tuple[Span, ...] | None, ...
]  # for each axis, each rank's; or None for all

_TRANSPOSED = {"all-gather": "reduce-scatter", "reduce-scatter": "all-gather"}


class Traffic(NamedTuple):
    """One collective, and the bytes that this rank sends in it."""

    kind: str
    ranks: int
    bytes: int


class _Logs(threading.local):
    open: tuple[list[Traffic], ...] = ()


logs = _Logs()


def note_decision(*facts: object) -> tuple[int, int] | None:
    """In a trace: how many choices have been made, and a checksum of them, with this one."""
    if (trace := context.trace) is None:
        return None
    count, earlier = trace.decisions
    trace.decisions = count + 1, signature(earlier, facts)
    return trace.decisions


class Collective(Primitive):
    is_collective = True
    zero_sign = ZeroSign.PASSES

    def __call__(self, *operands: Value, **params: Any) -> Value:
        mark = note_decision(self.name, params["group"].axes)
        return super().__call__(*operands, **params | {"mark": mark})

    def traffic(self, *operands: Any, **params: Any) -> tuple[str, Size]:
        """Its kind, and the bytes that this rank sends."""
        raise NotImplementedError

    def _begin(self, operands: Sequence[Any], sizes: object, params: dict[str, Any]) -> None:
        group = params["group"]
        if params["mark"] is None and group.world.size > 1:
            # Ranks in different groups may hold shards of different sizes.
            facts = self.name, group.axes, operands[0].dtype.name, group.is_world and sizes
            agree(group.mesh, signature(*facts))
        for log in logs.open:
            kind, sent = self.traffic(*operands, **params)
            log.append(Traffic(kind, group.size, int(sent)))

    def fill(self, out: Any, operands: Sequence[Any], params: dict[str, Any]) -> None:
        """The reference, into contiguous memory that the operands do not share."""
        out[...] = self.reference(*operands, **params)

    def shard(self, out: Value, *operands: Value, **params: Any) -> Factors:
        return stacks(0, out, *operands)


class AllReduce(Collective):
    """The operands end to end in one vector, summed over the ranks of `group`."""

    def infer(self, *parts: Value, group: Group, mark: Any) -> Spec:
        return Spec((sum(numel(x.shape) for x in parts),), add.result_dtype(*parts))

    def traffic(self, *parts: Value, group: Group, mark: Any) -> tuple[str, Size]:
        (size,), dtype = self.infer(*parts, group=group, mark=mark)
        # As a ring does it, and no algorithm does with less.
        return "all-reduce", size * _carrier(dtype).itemsize * 2 * (group.size - 1) // group.size

    def reference(self, *parts: Any, **params: Any) -> Any:
        out = np.empty(sum(x.size for x in parts), parts[0].dtype)
        self.fill(out, parts, params)
        return out

    def fill(self, out: Any, operands: Sequence[Any], params: dict[str, Any]) -> None:
        self._begin(operands, [x.shape for x in operands], params)
        np.concatenate(operands, axis=None, out=out)
        if params["group"].size > 1:
            flat = out.astype(_carrier(out.dtype), copy=False)
            params["group"].communicator.sum(flat)
            if flat is not out:
                out[...] = flat

    def jvp(self, tangents: Sequence[Value], out: Value, *parts: Value, **params: Any) -> Value:
        return self(*map(dense, tangents, parts), **params)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return ()

    def transpose(self, i: int, g: Value, out: Value, *parts: Value, **params: Any) -> Value:
        return reshaped(self(unpacked(g, parts)[i], **params), parts[i].shape)

    def batch(self, mapped: Sequence[bool], *parts: Value, **params: Any) -> Value:
        rows = [reshaped(x, (x.shape[0], numel(x.shape[1:]))) for x in all_batched(mapped, parts)]
        joined = concat(*rows, axis=1)
        return reshaped(self(joined, **params), joined.shape)


@cache
def _carrier(dtype: dtypes.DType) -> dtypes.DType:
    """MPI adds no bools, and small integers with or without saturation."""
    return dtypes.working(dtype) if dtype in dtypes.INEXACT else dtypes.widened(dtype)


def unpacked(flat: Value, parts: Sequence[Value]) -> list[Value]:
    """Views of a vector with the shapes of `parts`, which lie end to end in it."""
    sizes = [numel(x.shape) for x in parts]
    return [
        reshaped(narrow(flat, 0, start, size), x.shape)
        for x, start, size in zip(parts, accumulate(sizes, initial=0), sizes)
    ]


class Exchange(Collective):
    """Each rank of `group` holds a box of one array, and gets the box that it wants.

    Where boxes that are held overlap, their elements add up, so the transpose exchanges `have` and
    `want`. All-gather, reduce-scatter and all-to-all are cases of it, which `kind` names.
    """

    def infer(self, x: Value, *, group: Group, want: Spans, **_: Any) -> Spec:
        shape = (size if to is None else to[group.index][1] for size, to in zip(x.shape, want))
        return Spec(tuple(shape), x.dtype)

    def traffic(
        self, x: Value, *, group: Group, have: Spans, want: Spans, kind: str, mark: Any
    ) -> tuple[str, Size]:
        others = (rank for rank in range(group.size) if rank != group.index)
        boxes = (_overlap(x, have, group.index, want, rank) for rank in others)
        return kind, sum(numel(length for _, length in box) for box in boxes) * x.dtype.itemsize

    def reference(self, x: Any, **params: Any) -> Any:
        group, have, want = (params[name] for name in ("group", "have", "want"))
        self._begin([x], [[n for n, cut in zip(x.shape, have) if cut is None], have, want], params)
        shape: Any = self.infer(x, **params).shape
        own, ranks = group.index, range(group.size)
        leaving = [x[_key(_overlap(x, have, own, want, rank))] for rank in ranks]
        places = [_key(_overlap(x, want, own, have, rank)) for rank in ranks]
        out = np.zeros(shape, x.dtype)
        received = {r: np.empty_like(out[places[r]], order="C") for r in ranks if r != own}
        if group.size > 1:
            sent = {r: np.asarray(leaving[r], order="C") for r in ranks if r != own}
            group.communicator.exchange(
                *[{r: a for r, a in arrays.items() if a.size} for arrays in (sent, received)]
            )
        received[own] = leaving[own]
        if params["kind"] != "reduce-scatter":
            for rank in ranks:
                out[places[rank]] = received[rank]
            return out
        total = out.astype(dtypes.working(x.dtype), copy=False)
        for rank in ranks:
            total[places[rank]] += received[rank]
        return total.astype(x.dtype, copy=False)

    jvp, transposes, reads = Linear.jvp, Linear.transposes, Linear.reads

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, have: Spans, want: Spans, **params: Any
    ) -> Value:
        params["kind"] = _TRANSPOSED.get(params["kind"], params["kind"])
        return self(g, have=want, want=have, **params)

    def batch(
        self, mapped: Sequence[bool], x: Value, *, have: Spans, want: Spans, **params: Any
    ) -> Value:
        return self(x, have=(None, *have), want=(None, *want), **params)


def _overlap(x: Value, ours: Spans, own: int, theirs: Spans, rank: int) -> list[Span]:
    """The part of this rank's box that lies in another's, from the corner of this rank's."""
    box: list[Span] = []
    for size, a, b in zip(x.shape, ours, theirs):
        if a is None or b is None:
            box.append((0, size))
        else:
            (start, length), (other, count) = a[own], b[rank]
            first = size_max(other - start, 0)
            box.append((first, size_max(size_min(other + count - start, length) - first, 0)))
    return box


def _key(box: Sequence[Span]) -> Any:
    return (*(slice(start, start + length) for start, length in box), ...)


class Replica(Primitive):
    """In a trace, marks a value that must be the same on the ranks of `group`."""

    is_view = True
    zero_sign = ZeroSign.PASSES

    def __init__(self) -> None:
        self.name = "replica"  # not registered, since no transformation or back end meets it

    def infer(self, x: Value, *, group: Group) -> Spec:
        return Spec(x.shape, x.dtype)

    def reference(self, x: Any, *, group: Group) -> Any:
        return x


replica = Replica()
all_reduce = AllReduce("all_reduce")
exchange = Exchange("exchange")


def spans_of(lengths: Lengths) -> tuple[Span, ...]:
    return tuple(zip(accumulate(lengths, initial=0), lengths))


@dataclass(frozen=True)
class Split:
    """The `Shards` of a label along some mesh axes, with the collectives between them."""

    group: Group
    lengths: Lengths  # in the first operand that has the label
    result: Lengths | None

    @property
    def span(self) -> Span:
        return spans_of(self.lengths)[self.group.index]

    @property
    def result_span(self) -> Span:
        assert self.result is not None
        return spans_of(self.result)[self.group.index]

    def exchanged(
        self, x: Value, axis: int, have: Sequence[Span], want: Sequence[Span], kind: str
    ) -> Value:
        held, wanted = (
            tuple(tuple(spans) if i == axis else None for i in range(len(x.shape)))
            for spans in (have, want)
        )
        return exchange(x, group=self.group, have=held, want=wanted, kind=kind)

    def gathered(self, x: Value, axis: int, lengths: Lengths | None = None) -> Value:
        """Every rank's `x` end to end along an axis, which has size 1 unless `lengths` says."""
        lengths = lengths or (1,) * self.group.size
        whole = [(0, sum(lengths))] * self.group.size
        return self.exchanged(x, axis, spans_of(lengths), whole, "all-gather")

    def stacked(self, x: Value) -> Value:
        """Every rank's `x` along a new last axis."""
        return moved(self.gathered(reshaped(x, (1, *x.shape)), 0), 0, len(x.shape))
