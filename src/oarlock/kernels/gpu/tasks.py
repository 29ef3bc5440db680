"""Makes a chain of fusions into *tasks*, where a workgroup takes a tile of rows through them.

%1 = gather(h[i[e], k])                  for each 32 edges:
%2 = Matmul(%1[e, k], w[k, c])     ->        %1 in shared memory, barrier
%3 = Scatter add(%2) at [j[e]]               %2 in shared memory, barrier, %3
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import estimate
from oarlock.kernels.gpu.fusions import Fusion
from oarlock.kernels.gpu.kernel import (
    SIDE,
    TILE,
    Grid,
    Local,
    Made,
    RowTiles,
    Tiles,
    largest,
    shared_bytes,
    shared_elements,
    tiles_in,
)
from oarlock.kernels.gpu.target import GROUP, Target
from oarlock.kernels.ir.arguments import Arguments, Fault, Operand
from oarlock.kernels.ir.loops import Op

MOST_OPS = 384  # in one kernel
_MOST_FUSIONS = 16
_TILE_STEPS = 2048  # of a tile's widest fusion
_ENOUGH_GROUPS = 256  # to occupy a GPU


class _Place(NamedTuple):
    """Of a buffer in shared memory, from one fusion to another."""

    start: int
    width: int
    first: int
    last: int


class Task:
    """One fusion, or several as row tiles. Its `locals` never reach memory."""

    def __init__(
        self, fusions: Sequence[Fusion], height: int = 0, locals: dict[Op, _Place] | None = None
    ) -> None:
        self.fusions, self.height, self.locals = fusions, height, locals or {}
        self.length = sum(fusion.length for fusion in fusions)

    def make(self, arguments: Arguments) -> Made:
        made = [fusion.make(arguments) for fusion in self.fusions]
        if len(made) == 1:
            return made[0]
        rows, height = self.fusions[0].rows, self.height
        assert rows is not None
        tiles = RowTiles(
            arguments.index(rows),
            height,
            tuple((_in_tile(x, height), fusion.points) for x, fusion in zip(made, self.fusions)),
            tuple(Local(arguments.of(op), op.dtype, *x[:2]) for op, x in self.locals.items()),
        )
        return Made(tiles, tiles_in(rows, height), [size for x in made for size in x.longest])

    @cached_property
    def alone(self) -> tuple[Made, list[Operand]]:
        """With arguments of its own, which leave the first place free."""
        arguments = Arguments()
        arguments.values.append(0)
        return self.make(arguments), arguments.values

    @cached_property
    def buffers(self) -> set[Operand]:
        return _buffers(self.alone[1]) - self.locals.keys()


def _in_tile(made: Made, height: int) -> Grid | Tiles:
    assert isinstance(made.work, Grid | Tiles)
    return made.work._replace(height=height) if isinstance(made.work, Tiles) else made.work


def _buffers(values: Sequence[Operand]) -> set[Operand]:
    return {x for x in values if isinstance(x, Fault) or (isinstance(x, Op) and x.has_buffer)}


class Tiler:
    """The `results` must reach memory."""

    def __init__(self, fusions: Sequence[Fusion], results: Collection[Op], target: Target) -> None:
        self._results, self._target = results, target
        self._singles = {fusion: Task([fusion]) for fusion in fusions}
        self._users: dict[Op, set[Fusion]] = defaultdict(set)
        for fusion in fusions:
            for op in (*(view.op for view in fusion.reads), *(op for op, _ in fusion.writes)):
                self._users[op].add(fusion)

    def tasks(self, chain: Sequence[Fusion]) -> Iterator[Task]:
        """The chain in order, as the longest runs that fit in a kernel."""
        while chain:
            runs = (self._tiled(chain[:n]) for n in range(min(len(chain), _MOST_FUSIONS), 1, -1))
            task = next(filter(None, runs), self._singles[chain[0]])
            yield task
            chain = chain[len(task.fusions) :]

    def _tiled(self, fusions: Sequence[Fusion]) -> Task | None:
        target, singles = self._target, [self._singles[fusion] for fusion in fusions]
        words = sum(len(task.alone[1]) for task in singles)
        if sum(task.length for task in singles) > MOST_OPS or words >= target.most_arguments:
            return None
        height = _height(fusions)
        needs = largest([shared_elements(_in_tile(x.alone[0], height)) for x in singles])
        if shared_bytes(needs) > target.shared_bytes:
            return None
        locals = self._locals(fusions, height, needs)
        named = set[Operand]().union(*(task.buffers for task in singles)) - locals.keys()
        return Task(fusions, height, locals) if len(named) <= target.most_buffers else None

    def _locals(
        self, fusions: Sequence[Fusion], height: int, needs: dict[DType, int]
    ) -> dict[Op, _Place]:
        """As many as fit after the fusions' own `needs`, each as low in its array as it can lie."""
        numbers, ends = dict(zip(fusions, count())), needs
        widths = {
            op: fusion.row_width(view, op) for fusion in fusions for op, view in fusion.writes
        }
        places: dict[Op, _Place] = {}
        for op, width in widths.items():
            if not width or op in self._results or not self._users[op] <= numbers.keys():
                continue
            used = [numbers[fusion] for fusion in self._users[op]]
            first, last, start = min(used), max(used), needs.get(op.dtype, 0)
            for other in sorted(x for y, x in places.items() if y.dtype == op.dtype):
                meets = other.first <= last and first <= other.last
                if meets and other.start < start + height * width:
                    start = max(start, other.start + height * other.width)
            grown = largest([ends, {op.dtype: start + height * width}])
            if shared_bytes(grown) <= self._target.shared_bytes:
                places[op], ends = _Place(start, width, first, last), grown
        return places


def _height(fusions: Sequence[Fusion]) -> int:
    """A few steps for each thread, unless that would leave most of the GPU without a tile."""
    assert fusions[0].rows is not None
    rows, widest = estimate(fusions[0].rows), max(fusion.width for fusion in fusions)
    lowest, height = (SIDE, TILE) if any(fusion.product for fusion in fusions) else (1, GROUP)
    while height > lowest and height * widest > (
        _TILE_STEPS if rows >= height * _ENOUGH_GROUPS else GROUP
    ):
        height //= 2
    return height
