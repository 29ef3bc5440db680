"""Cuts fused groups to fit in a kernel, and finds what each such *fusion* needs of the others.

%1 = Matmul(x[r, k], w[k, c])          %2 needs %1 row by row, so one kernel can run both.
%2 = tanh(%1[r, c])               ->
%3 = mul(%2[i[e], c], 2)               %3 needs %2 whole, so it waits for a later launch.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.gpu.kernel import (
    AllPassed,
    Made,
    leader_of,
    make_grid,
    make_tiles,
    walk_of,
)
from oarlock.kernels.gpu.target import Target
from oarlock.kernels.ir.arguments import Arguments
from oarlock.kernels.ir.loops import Join, Matmul, Op, Scatter, View
from oarlock.kernels.passes.bodies import written

MOST_OPS = 128  # in one fusion; the time to build one grows faster than its length
_MOST_BUFFERS = 48  # each address takes two of a thread's 255 registers
_MOST_TOTALS = 32  # and so may each total, through its whole walk
_WIDEST_ROW = 2048  # steps; a wider one would keep a workgroup long while others have nothing
SMALL_MATRIX = 128 * 128  # elements
_PRODUCT_OPS = 24  # what a product's code counts as


@dataclass(eq=False)
class Fusion:
    ops: Sequence[Op]
    kept: set[Op]  # what others read
    commits: bool
    rows: Size | None = None  # if a workgroup can take any range of them
    points: int = 0  # in a row
    width: int = 0  # a row's steps
    sources: dict["Fusion", bool] = field(default_factory=dict)  # and whether it is row by row
    reads: list[View] = field(init=False)  # of buffers
    writes: list[tuple[Op, View]] = field(init=False)  # each buffer, and where in it

    def __post_init__(self) -> None:
        inside = set(self.ops)
        self.reads = [view for op in self.ops for view in op.reads if view.op not in inside]
        targets = written(self.ops, self.kept.__contains__)
        self.writes = [(op.into or op, view) for op, view in targets.items()]

    @property
    def product(self) -> Matmul | None:
        return self.ops[0] if isinstance(self.ops[0], Matmul) else None

    @property
    def length(self) -> int:
        """Of its code."""
        return _PRODUCT_OPS if self.product else len(self.ops)

    def make(self, arguments: Arguments) -> Made:
        if self.product:
            return make_tiles(self.product, arguments)
        return make_grid(self.ops, self.kept.__contains__, arguments, self.commits)

    def row_width(self, view: View, buffer: Op) -> int | None:
        """The length of each row's own part of the buffer, if the view keeps to that.

        No address is out of bounds, so parts that tile the buffer exactly cannot overlap.
        """
        step = view.strides[1 if self.product else 0]
        if self.rows is None or view.lookups or not isinstance(step, int):
            return None
        return step if same(step * self.rows, buffer.size) else None


def _sources(op: Op) -> set[Op]:
    return {view.op for view in op.reads}


class Cutter:
    """`results` are read once all `ops` have run."""

    def __init__(self, ops: Sequence[Op], results: Sequence[Op], target: Target, eager: bool):
        self._target, self._arguments = target, AllPassed if eager else Arguments
        self._readers = Counter(x for op in ops for x in _sources(op))
        self._readers.update(results)

    def fusions(self, group: Sequence[Op], commits: bool = False) -> Iterator[Fusion]:
        """The group in order, as the longest runs that fit."""
        while group and not isinstance(group[0], Join):
            fusion = self._fusion(group[: self._fitting(group[:MOST_OPS])], commits)
            while len(fusion.ops) > 1 and self._words(fusion) > self._target.most_arguments:
                fusion = self._fusion(
                    group[: self._fitting(group[: len(fusion.ops) // 2])], commits
                )
            yield fusion
            group = group[len(fusion.ops) :]

    def _fusion(self, ops: Sequence[Op], commits: bool) -> Fusion:
        inside = Counter(x for op in ops for x in _sources(op))
        return Fusion(ops, {op for op in ops if inside[op] < self._readers[op]}, commits)

    def _words(self, fusion: Fusion) -> int:
        fusion.make(arguments := self._arguments())
        return len(arguments.values)

    def _fitting(self, group: Sequence[Op]) -> int:
        """How many of the first ops have few enough buffers and totals."""
        room = min(self._target.most_buffers, _MOST_BUFFERS) - 1  # one is for faults
        loaded: set[Op] = set()
        unread: dict[Op, int] = {}  # by ops after this one
        stored, totals, fits = 0, 0, 1
        for count, op in enumerate(group, 1):
            for source in _sources(op):
                if source in unread:
                    unread[source] -= 1
                    stored -= not unread[source]
                else:
                    loaded.add(source)
            unread[op], stored = self._readers[op], stored + 1
            totals += bool(walk_of(op).axes)
            if len(loaded) + stored <= room and totals <= _MOST_TOTALS:
                fits = count
        return fits


def find_rows(fusion: Fusion, has_loop: Callable[[Op], bool]) -> None:
    """Note its rows, if it could be part of a row tile."""
    if (op := fusion.product) is not None:
        batch, rows, k, n = op.domain
        is_whole = not op.by_library and op.parts is None and same(batch, 1)
        if is_whole and isinstance(k, int) and isinstance(n, int) and k * n <= SMALL_MATRIX:
            fusion.rows, fusion.points, fusion.width = rows, n, n
        return
    domain, walk = fusion.ops[0].domain, walk_of(leader_of(fusion.ops))
    if 0 in walk.axes or walk.parts is not None or any(map(has_loop, fusion.ops)):
        return
    points = numel(size for axis, size in enumerate(domain) if axis and axis not in walk.axes)
    # A team's first thread walks the others' totals, one kind after another.
    turns = sum(bool(walk_of(op).axes) for op in fusion.ops) if walk.team > 1 else 1
    width = numel(domain[1:]) * turns
    if isinstance(width, int) and isinstance(points, int) and 0 < width <= _WIDEST_ROW:
        fusion.rows, fusion.points, fusion.width = domain[0], points, width


def link(fusions: Sequence[Fusion]) -> None:
    """Fill in their `sources`."""
    home = {op: fusion for fusion in fusions for op in fusion.ops}

    def writes_rows(op: Op) -> bool:
        is_atomic = isinstance(op, Scatter) and op.combiner != "copy"
        if is_atomic or home[op].rows is None:
            return False
        return op.target is None or home[op].row_width(op.target, op.into or op) is not None

    def follow(fusion: Fusion, source: Op, by_row: bool) -> None:
        for op in source.after if isinstance(source, Join) else [source]:
            if (earlier := home.get(op)) is not None:
                is_near = by_row and writes_rows(op) and same(earlier.rows, fusion.rows)  # type: ignore[arg-type]
                fusion.sources[earlier] = is_near and fusion.sources.get(earlier, True)

    for fusion in fusions:
        for view in fusion.reads:
            follow(fusion, view.op, fusion.row_width(view, view.op) is not None)
        for op in fusion.ops:
            for source in op.after:
                follow(fusion, source, writes_rows(op))
