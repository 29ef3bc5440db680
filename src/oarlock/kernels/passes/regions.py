"""Groups ops into row-tile regions, and regions into phases that barriers separate.

A region is a set of ops whose first axes count the same rows (edges, points, tokens), where each
row needs only the same row of the others. It runs tile by tile, so what stays inside it never
leaves the cache. An op that is read in any other way is a *sink*: it must be whole, behind a
barrier, before its readers start. Sinks are scheduled here; `rematerialize` fills in the rest.

    %1 = tanh(x[r, c])
    %2 = Reduce add(%1[r, c]) per chunk          phase 0, n rows:  %2
    %3 = Reduce add(%2[t, c])              ->    phase 1, c rows:  %3
    %4 = sub(%1[r, c], %3[c])                    phase 2, n rows:  %4
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from oarlock.ir.shapes import same
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.loops import Input, Join, Map, Op, Scatter
from oarlock.kernels.ir.rows import MANY_ROWS, owned_rows, row_counts, walks_rows


@dataclass(eq=False)
class Region:
    phase: int
    rows: Size
    stored: list[Op]  # results that outlive a tile
    ready: set[Op] = field(default_factory=set)  # what no earlier region of these rows could run
    ops: list[Op] = field(default_factory=list)


class Dependencies:
    """For each op: its rows, what it reads row by row, and what it needs whole."""

    def __init__(self, ops: Sequence[Op], fewest_rows: int) -> None:
        self.ops = [op for op in ops if not isinstance(op, Input)]
        self.rows = row_counts(self.ops, fewest_rows)
        self.tileable: set[Op] = set()  # ops that write each row's results to that row alone
        self.by_row: dict[Op, list[Op]] = {}
        self.whole: dict[Op, list[Op]] = {}
        self.streams: dict[Op, list[Op]] = {}  # the inputs and sinks that it reads row by row
        tileable: dict[Op, bool] = {}  # by buffer, which may have many writers
        for op in self.ops:
            if (buffer := op.into or op) not in tileable:
                tileable[buffer] = self._writes_by_row(buffer)
            if tileable[buffer]:
                self.tileable.add(op)
            sources: dict[Op, bool] = {}
            self.streams[op] = []
            for source, by_row in self._edges(op):
                if by_row and source not in self.tileable:
                    self.streams[op].append(source)
                if not isinstance(source, Input):
                    sources[source] = by_row and sources.get(source, source in self.tileable)
            self.whole[op] = [source for source, by_row in sources.items() if not by_row]
            self.by_row[op] = [source for source, by_row in sources.items() if by_row]

    def _writes_by_row(self, op: Op) -> bool:
        writers = op.after if isinstance(op, Join) else [op]
        return isinstance(op, Map) or all(
            not (writer.per_chunk or owned_rows(writer) is not None)
            and writer.target is not None
            and same(self.rows[writer], self.rows[op])
            and (walks_rows(writer.target, op.size) or same(writer.domain[0], 1))
            for writer in writers
        )

    def _edges(self, op: Op) -> Iterator[tuple[Op, bool]]:
        for source in op.after:
            yield source, True
        rows, has_tiles = self.rows[op], owned_rows(op) is None
        is_single = same(rows, 1)  # one thread does it all, in one tile
        for view in op.reads:
            source = view.op
            alike = source not in self.tileable or same(self.rows[source], rows)
            yield source, has_tiles and alike and (is_single or walks_rows(view, source.size))


def schedule(needs: Dependencies, outputs: Sequence[Op]) -> list[Region]:
    """Regions in the order in which they run, each with its sinks.

    Long rows wait until some sink on the critical path needs them, and then run every sink that
    is ready. That makes the fewest passes over them.
    """
    sinks = {*outputs, *(source for sources in needs.whole.values() for source in sources)}
    # A weight's gradient is not needed until the end, but its copies should not be held so long.
    copied = {op for op in needs.ops if op.per_chunk and not isinstance(op, Scatter)}
    totals = {op for op, sources in needs.whole.items() if not copied.isdisjoint(sources)}
    sinks |= totals
    slack = _phases_after(needs)
    last = max(slack.values(), default=0)
    progress = _Progress(needs)
    unclaimed: dict[Size, set[Op]] = defaultdict(set)
    pending: dict[Size, list[Op]] = defaultdict(list)
    due: dict[Size, int] = {}
    regions: list[Region] = []
    for phase in range(last + 1):
        first = len(regions)
        for op in progress.runnable():
            rows = needs.rows[op]
            if owned_rows(op) is not None:  # any index may name its rows, so it is not tiled
                regions.append(Region(phase, rows, [op], {op}))
                continue
            unclaimed[rows].add(op)
            if op in sinks:
                pending[rows].append(op)
                is_long = not isinstance(rows, int) or rows >= 4 * MANY_ROWS
                waits = is_long and op not in totals
                due[rows] = min(due.get(rows, last), last - slack[op] if waits else phase)
        for rows in [rows for rows, latest in due.items() if latest <= phase]:
            regions.append(Region(phase, rows, pending.pop(rows), unclaimed.pop(rows)))
            del due[rows]
        for op in (op for region in regions[first:] for op in region.stored):
            progress.finish(op)
    assert not pending
    return regions


class _Progress:
    """Which ops have all that they need: by row what is runnable, and whole what is finished."""

    def __init__(self, needs: Dependencies) -> None:
        self._needs = needs
        self._missing = {op: len(needs.by_row[op]) + len(needs.whole[op]) for op in needs.ops}
        self._queue = deque(op for op, count in self._missing.items() if not count)
        self._readers: dict[tuple[Op, bool], list[Op]] = defaultdict(list)
        for op in needs.ops:
            for is_whole, sources in ((False, needs.by_row[op]), (True, needs.whole[op])):
                for source in sources:
                    self._readers[source, is_whole].append(op)

    def _provide(self, op: Op, is_whole: bool) -> None:
        for reader in self._readers.pop((op, is_whole), ()):
            self._missing[reader] -= 1
            if not self._missing[reader]:
                self._queue.append(reader)

    def finish(self, op: Op) -> None:
        self._provide(op, True)

    def runnable(self) -> Iterator[Op]:
        """Those that have become so since the last call."""
        while self._queue:
            op = self._queue.popleft()
            is_marker = _is_marker(self._needs, op)
            self._provide(op, is_marker)
            if not is_marker:
                yield op


def _is_marker(needs: Dependencies, op: Op) -> bool:
    """Whether `op` is a join that only marks when its separately scheduled parts are done."""
    return isinstance(op, Join) and op not in needs.tileable


def _phases_after(needs: Dependencies) -> dict[Op, int]:
    """How many barriers must still follow each op."""
    after = dict.fromkeys(needs.ops, 0)
    for op in reversed(needs.ops):
        for source in needs.by_row[op]:
            after[source] = max(after[source], after[op])
        for source in needs.whole[op]:
            after[source] = max(after[source], after[op] + (not _is_marker(needs, op)))
    return after
