"""Builds loops for a GPU, where no thread walks far and no workgroup waits for another.

A long reduction or scan is several ops. Threads of the first each take a part of the long axes, and
the next does the same with their results. The order of every sum but a scatter's is thus fixed.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, estimate, numel, same
from oarlock.ir.symbolic import Size, never_negative, size_max, size_min
from oarlock.kernels.gpu.fusions import SMALL_MATRIX
from oarlock.kernels.gpu.kernel import tiles_in
from oarlock.kernels.gpu.target import GROUP, Target
from oarlock.kernels.ir.loops import (
    Map,
    Matmul,
    Op,
    Reduce,
    ScalarInput,
    Scan,
    Scatter,
    View,
    Walk,
    unsqueezed_axes,
    whole,
)
from oarlock.kernels.lowering.building import (
    AnyOp,
    LoopBuilder,
    combining,
    loop_order,
    most_terms,
    or_one,
    restored,
)
from oarlock.kernels.lowering.contractions import suits_blas, summed
from oarlock.primitives.scans import COMBINERS, carried

_LONGEST_WALK = 256  # more steps than this are divided into parts
_PART = 64  # steps
_WARP = 32  # threads whose accesses a GPU merges
_MOST_PARTS = 1 << 16
_ANY_LENGTH = 1 << 31
_NARROW = 8  # a product with a shorter side would leave most of each tile idle
_PRODUCT_PART, _LONGEST_PRODUCT_PART = 512, 1 << 14  # steps along k
_BUSY = 1 << 20  # results that are enough to occupy a GPU


def _suits_library(view: View) -> bool:
    return suits_blas(view) and never_negative(view.strides[0])  # it may not walk backward


def atomic_dtype(dtype: DType) -> DType:
    """The dtype in which a scatter combines elements."""
    return dtypes.working(dtype) if dtype.itemsize > 2 or dtype in dtypes.HALF else dtypes.int32


class GridBuilder(LoopBuilder):
    """If `bounded`, no symbol will be more than twice its estimate."""

    def __init__(self, target: Target, bounded: bool) -> None:
        self._target, self._bounded = target, bounded
        super().__init__()

    def _longest(self, length: Size) -> int:
        return estimate(length) if isinstance(length, int) or self._bounded else _ANY_LENGTH

    def _split(self, length: Size, longest: int) -> tuple[Size, int]:
        """The number of parts, and their `longest`. The third op walks on, for up to 1024 steps."""
        parts = size_max(size_min(tiles_in(length, _PART), _MOST_PARTS), 1)
        most = min(-(-longest // _PART), _MOST_PARTS)
        return parts, most if longest > _MOST_PARTS else min(most, _LONGEST_WALK)

    def _team(self, longest: int, is_innermost: bool) -> int:
        """Threads that are next to each other should read elements that are."""
        if longest < (2 * _PART if self._bounded else _WARP):
            return 1
        return _WARP if is_innermost else GROUP // _WARP

    def add(self, op: AnyOp, *, shared: bool = True) -> AnyOp:
        views = [*op.operands, *filter(None, [op.target])]
        if sum(1 + len(view.lookups) for view in views) + 2 > self._target.most_buffers:
            operands = tuple(map(self._with_one_lookup, op.operands))
            op = replace(
                op, operands=operands, target=op.target and self._with_one_lookup(op.target)
            )
        return super().add(op, shared=shared)

    def _with_one_lookup(self, view: View) -> View:
        if len(view.lookups) < 2:
            return view
        still = (0,) * len(view.shape)
        terms = [
            self.map("mul", dtypes.int64, index, self.iota(view.shape, still, scale))
            for index, scale in view.lookups
        ]
        total = reduce(lambda a, b: self.map("add", dtypes.int64, a, b), terms)
        return view._replace(lookups=((total, 1),))

    def input(self, shape: Shape, dtype: DType, device: str = "cpu") -> View:
        if shape or device != "cpu":
            return super().input(shape, dtype)
        return whole(self.add(ScalarInput(dtype=dtype), shared=False))

    def reduce(self, view: View, how: str, axes: Sequence[int]) -> View:
        dtype, name = view.op.dtype, COMBINERS[how].name
        order = loop_order([view], unsqueezed_axes(view.shape))
        kept = [axis for axis in order if axis not in axes]
        outer = [axis for axis in range(len(view.shape)) if axis not in axes]
        if len(kept) == len(order):
            return self.of_one_term(view.arranged(outer), how)
        source, shape = view.arranged(order), tuple(view.shape[axis] for axis in kept)
        spots = [kept.index(axis) if axis in kept else None for axis in order]
        longest = self._longest(numel(view.shape[axis] for axis in axes))
        if how == "mul" and dtype in dtypes.FLOATING and longest > _LONGEST_WALK:
            total = self._reduced("guarded mul", carried(dtype), source, spots, shape, longest)
            result = self.converted(self.map("unguard", total.op.dtype, total), dtype)
        else:
            result = self._reduced(name, dtype, source, spots, shape, longest)
        final = tuple(view.shape[axis] for axis in outer)
        return restored(result, [outer.index(axis) for axis in kept], final)

    def _reduced(
        self,
        name: str,
        dtype: DType,
        source: View,
        spots: Sequence[int | None],
        shape: Shape,
        longest: int,
        wide: DType | None = None,
    ) -> View:
        """`spots` has each source axis's place in `shape`, or None if it is combined."""
        serial = tuple(axis for axis, spot in enumerate(spots) if spot is None)
        target = self.place(shape).arranged(spots, source.shape)
        wide = dtypes.working(dtype) if wide is None else wide
        team = self._team(longest, spots[-1] is None) if name != "guarded mul" else 1
        if longest <= _LONGEST_WALK or longest <= _PART * team:
            walk = Walk(serial, team=team)
            op = combining(Reduce, name, dtype, wide, shape or (1,), [source], target, walk=walk)
            return whole(self.add(op), shape)
        parts, longest = self._split(numel(source.shape[axis] for axis in serial), longest)
        stored, walk = (parts, *shape), Walk(serial, parts)
        op = self.add(combining(Reduce, name, wide, wide, stored, [source], target, walk=walk))
        wide = carried(wide) if name == "add" else wide  # the parts are few, so this costs little
        spots = [None, *range(len(shape))]
        return self._reduced(name, dtype, whole(op), spots, shape, longest, wide)

    def scanned(self, how: str, operands: Sequence[View], target: View, shape: Shape) -> Op:
        dtype, longest = operands[0].op.dtype, self._longest(target.shape[-1])
        return self._scanned(how, dtype, operands, target, shape, longest)

    def _scanned(
        self,
        how: str,
        dtype: DType,
        operands: Sequence[View],
        target: View,
        shape: Shape,
        longest: int,
    ) -> Op:
        """Each part's total, then a scan of those, and then each part from the total before it."""
        *outer, length = domain = target.shape
        is_exact = how in ("maximum", "minimum", "logaddexp")
        wide = dtypes.working(dtype) if is_exact else carried(dtype)
        walk = Walk((len(outer),))
        if longest <= _LONGEST_WALK:
            return self.add(combining(Scan, how, dtype, wide, shape, operands, target, walk=walk))
        parts, longest = self._split(length, longest)
        stored, walk = (parts, *outer), walk._replace(parts=parts)
        each_scan = self.place(tuple(outer)).arranged([*range(len(outer)), None], domain)

        def totals(name: str, *views: View) -> View:
            op = self.add(combining(Scan, name, wide, wide, stored, views, each_scan, walk=walk))
            return whole(op).arranged([*range(1, len(stored)), 0])

        guards = how in ("mul", "linear") and dtype in dtypes.FLOATING
        upper = f"guarded {how}" if guards else how
        found = [totals(upper if how == "mul" else how, *operands)]
        if len(operands) == 2:
            found.insert(0, totals("guarded mul", operands[0]))
        place = self.place(stored).arranged([*range(1, len(stored)), 0])
        before = self._scanned(upper, wide, found, place, stored, longest)
        if guards and how == "mul":
            guarded = (whole(before),)
            before = self.add(
                Map(function="unguard", dtype=wide, shape=stored, domain=stored, operands=guarded)
            )
        operands = [*operands, each_scan._replace(op=before)]
        return self.add(combining(Scan, how, dtype, wide, shape, operands, target, walk=walk))

    def scatter(self, base: View, source: View, target: View, rows: Size, how: str | None) -> View:
        dtype = base.op.dtype
        if how and atomic_dtype(dtype) != dtype:
            base, source = (self.converted(view, atomic_dtype(dtype)) for view in (base, source))
            return self.converted(self.scatter(base, source, target, rows, how), dtype)
        if how == "add" and self.is_long_sum(most_terms(target), dtype):
            return self.long_sums(base, source, target)
        start = self.part(base, self.place(base.shape))
        if how or not target.lookups:
            write = self.part(
                source, target, COMBINERS[how].name if how else "copy", after=(start,)
            )
            return self.join([start, write], base.shape)
        # The last write wins: find each element's latest, and make only those.
        index = self._target.index
        turn = self.converted(self.iota(target.shape), index)
        latest = self.scatter(self.literal(-1, index, base.shape), turn, target, rows, "max")
        wins = self.map("eq", dtypes.bool_, target._replace(op=latest.op), turn)
        loops = or_one(unsqueezed_axes(target.shape))
        source, wins, target = (view.arranged(loops) for view in (source, wins, target))
        write = combining(Scatter, "copy", dtype, dtype, (), [source, wins], target, after=(start,))
        return self.join([start, self.add(write, shared=False)], base.shape)

    def is_long_sum(self, terms: Size, dtype: DType) -> bool:
        return super().is_long_sum(self._longest(terms), dtype)

    def long_sums(
        self, base: View, source: View, target: View, loops: Sequence[int | None] = ()
    ) -> View:
        """Without float64, each total is a pair: its rounded value, and what rounding has lost."""
        if self._target.adds_float64:
            return super().long_sums(base, source, target, loops)
        dtype, rank, shape = base.op.dtype, len(base.shape), (*base.shape, 2)

        def halves(pairs: View) -> list[View]:
            return [pairs.sliced(rank, i, 1, 1).arranged(range(rank)) for i in range(2)]

        firsts = base, self.literal(-0.0, dtype, base.shape)
        starts = tuple(map(self.part, firsts, halves(self.place(shape))))
        doubled = target._replace(
            strides=tuple(2 * stride for stride in target.strides),
            offset=2 * target.offset,
            lookups=tuple((index, 2 * scale) for index, scale in target.lookups),
        )
        write = self.part(source, doubled, "compensated_add", loops, after=starts)
        return self.map("add", dtype, *halves(self.join([*starts, write], shape)))

    def overlap_add(self, source: View, shape: Shape, axis: int, steps: Sequence[int]) -> View:
        dtype = source.op.dtype
        source = self.converted(source, atomic_dtype(dtype))
        return self.converted(super().overlap_add(source, shape, axis, steps), dtype)

    def _is_small(self, m: Size, k: Size, n: Size) -> bool:
        """Whether a product is a narrow layer's, or its weights' gradient.

        Those are bound by memory and launches, so they gain more from fusion than from a library.
        """
        sizes = (size for size in (k * n, m * n) if isinstance(size, int))
        return not self._bounded and any(size <= SMALL_MATRIX for size in sizes)

    def product(self, a: View, b: View) -> View:
        dtype, (*batch, m, k), n = a.op.dtype, a.shape, b.shape[-1]
        count, is_narrow = numel(batch), min(map(self._longest, (m, k, n))) < _NARROW
        if dtype in dtypes.HALF and (is_narrow or dtype not in self._target.blas):
            a, b = (self.converted(view, dtypes.float32) for view in (a, b))
            return self.converted(self.product(a, b), dtype)
        if dtype not in dtypes.FLOATING or is_narrow:
            return summed(self, a, b, len(batch), 1)
        a, b = self.reshaped(a, (count, m, k)), self.reshaped(b, (count, k, n))
        is_ours = dtype not in dtypes.HALF and same(count, 1) and self._is_small(m, k, n)
        by_library = dtype in self._target.blas and not is_ours
        suits = _suits_library if by_library else View.is_plain
        a, b = (view if suits(view) else self.dense(view) for view in (a, b))
        shape, domain = (count, m, n), (count, m, k, n)
        parts = None
        if not by_library and self._longest(k) > _PRODUCT_PART:
            useful = size_min(tiles_in(k, _PRODUCT_PART), _BUSY // size_max(numel(shape), 1))
            parts = size_max(size_max(useful, tiles_in(k, _LONGEST_PRODUCT_PART)), 1)
            parts = None if same(parts, 1) else parts
        op = Matmul(
            axes="bmkn",
            by_library=by_library,
            dtype=dtype,
            shape=shape if parts is None else (parts, *shape),
            domain=domain,
            operands=(a.arranged([0, 1, 2, None], domain), b.arranged([0, None, 1, 2], domain)),
            target=self.place(shape).arranged([0, 1, None, 2], domain),
            parts=parts,
        )
        result = whole(self.add(op))
        if parts is not None:
            longest = min(self._longest(k) // _PRODUCT_PART, _BUSY // _NARROW**2)
            result = self._reduced("add", dtype, result, [None, 0, 1, 2], shape, longest)
        return self.reshaped(result, (*batch, m, n))
