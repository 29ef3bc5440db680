"""The kernels that GPUs run, and how a group of fused ops becomes a part of one."""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Size, never_negative
from oarlock.kernels.gpu.target import GROUP
from oarlock.kernels.ir.arguments import Arguments, Fault, Operand
from oarlock.kernels.ir.kernel import Access, Argument, Carry, Index, Instruction, Mode, Write
from oarlock.kernels.ir.loops import Combining, Map, Matmul, Op, Scan, View, Walk
from oarlock.kernels.passes.bodies import Body, merged_loops, written

TILE = 64  # the longest side of a workgroup's share of a product
SIDE = 16  # threads along each side of that
DEPTH = 16  # steps along k that it holds at a time


class Sharing(Enum):
    """How the threads of one point divide its steps."""

    BLOCKED = auto()  # each takes a run of steps
    ADJACENT = auto()  # they take turns, and lie side by side in the workgroup
    STRIDED = auto()  # they take turns, with the threads of other points between them


class Grid(NamedTuple):
    """A thread for each point of `threads` and each of the `parts` or the `team`, to walk `serial`.

    A write that sets does so only where a second operand holds, and one that updates is atomic.
    Part p puts its total p times the number of points further on. A team is in one workgroup, and
    its first thread combines its totals.
    """

    threads: tuple[Index, ...]
    serial: tuple[Index, ...]
    parts: Index | None
    team: int
    sharing: Sharing
    body: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    unless_failed: Argument | None  # the faults, if a report there cancels the kernel


class Tiles(NamedTuple):
    """A GEMM over batch, m, k and n, in which a workgroup makes `height` by `width` results.

    Each part of k has its own dense result. The flags say along which side elements are adjacent.
    """

    dtype: DType
    extents: tuple[Index, ...]
    parts: Index
    a: Access
    b: Access
    c: Argument
    a_along_k: bool
    b_along_k: bool
    height: int
    width: int


class Local(NamedTuple):
    """A buffer that is never in memory. A tile's rows of it lie in the shared array of `dtype`."""

    buffer: Argument
    dtype: DType
    start: int
    width: int  # of a row


class RowTiles(NamedTuple):
    """Each workgroup takes `height` rows through all the fusions, with a barrier after each."""

    rows: Index
    height: int
    fusions: tuple[tuple[Grid | Tiles, int], ...]  # each with its points in a row
    locals: tuple[Local, ...]


Work: TypeAlias = Grid | Tiles | RowTiles


class Share(NamedTuple):
    """Work for the next `groups` workgroups of a launch.

    With a `table`, it is done many times over. Each time has `width` arguments of its own, which
    start with its count of workgroups, and are the ones that `work` names.
    """

    work: Work
    groups: Index
    table: Argument | None = None
    width: int = 0


class Pack(NamedTuple):
    """A kernel of several shares, none of which needs another's results."""

    shares: tuple[Share, ...]


class LibraryProduct(NamedTuple):
    """Its arguments are those that `library_product` lists."""

    dtype: DType
    a_is_transposed: bool  # its columns are contiguous, and not its rows
    b_is_transposed: bool


GpuKernel: TypeAlias = Work | Pack | LibraryProduct


class AllPassed(Arguments):
    """Makes each size and stride an argument of its own, so that fewer kernels differ."""

    def index(self, size: Size) -> Index:
        self.values.append(size)
        return Argument(len(self.values) - 1)


def walk_of(op: Op) -> Walk:
    return op.walk if isinstance(op, Combining) else Walk()


def loops_of(op: Op) -> Hashable:
    """Ops fuse only if they walk the same axes in the same way."""
    axes, parts, team = walk_of(op)
    return None if isinstance(op, Map) else (axes, isinstance(op, Scan), repr(parts), team)


def leader_of(group: Sequence[Op]) -> Op:
    """The op whose walk the whole group takes."""
    return next((op for op in group if walk_of(op).axes), group[0])


class Made(NamedTuple):
    work: Work
    groups: Size
    longest: list[Size]  # what positions in the kernel count up to


def make_grid(
    group: Sequence[Op], is_kept: Callable[[Op], bool], arguments: Arguments, commits: bool
) -> Made:
    targets, leader = written(group, is_kept), leader_of(group)
    walk = walk_of(leader)
    arrange, inner = merged_loops(group, targets.values(), walk.axes, merges_inner=True)
    body, writes = Body(arguments, arrange), []
    for op in group:
        if isinstance(op, Combining):
            mode, operands = _combined(op, body)
            combiner, accumulator = op.combiner, op.accumulator
        else:
            assert isinstance(op, Map)
            mode, operands, combiner, accumulator = Mode.SET, [body.map(op)], "copy", op.dtype
        if op in targets:
            target = body.access(op.into or op, targets[op])
            writes.append(Write(mode, combiner, op.dtype, accumulator, tuple(operands), target))

    domain = arrange(next(iter(targets.values()))).shape
    points, steps = domain[: len(domain) - inner], domain[len(domain) - inner :]
    in_turns = Sharing.ADJACENT if len(leader.domain) - 1 in walk.axes else Sharing.STRIDED
    # The updates of a model's parameters differ only in length, and so become one kernel.
    extent = arguments.of if commits and not isinstance(arguments, AllPassed) else arguments.index
    grid = Grid(
        tuple(map(extent, points)),
        tuple(map(arguments.index, steps)),
        None if walk.parts is None else arguments.index(walk.parts),
        walk.team,
        Sharing.BLOCKED if isinstance(leader, Scan) else in_turns,
        tuple(body.instructions),
        tuple(writes),
        arguments.of(Fault()) if commits else None,
    )
    threads = numel(points) * (walk.team if walk.parts is None else walk.parts)
    return Made(grid, tiles_in(threads, GROUP), [threads, numel(steps)])


def _combined(op: Combining, body: Body) -> tuple[Mode, list[int]]:
    """The mode of the op's write, and its operands."""
    views = op.operands
    if not op.walk.axes:
        return Mode.SET if op.combiner == "copy" else Mode.UPDATE, list(map(body.read, views))
    if not (isinstance(op, Scan) and op.target.varies(op.walk.axes[0])):
        return Mode.TOTAL, list(map(body.read, views))
    if op.walk.parts is None:
        return Mode.SCAN, list(map(body.read, views))
    carry = body.emit(Carry(op.accumulator, body.access(views[-1].op, views[-1])))
    return Mode.SCAN, [*map(body.read, views[:-1]), carry]


def tiles_in(length: Size, tile: int) -> Size:
    return (length + tile - 1) // tile


def make_tiles(op: Matmul, arguments: Arguments) -> Made:
    (a, b), (batch, m, _, n) = op.operands, op.domain
    parts = 1 if op.parts is None else op.parts
    is_general = isinstance(arguments, AllPassed)
    height, width = (
        TILE if is_general or not isinstance(side, int) else min(-(-side // SIDE) * SIDE, TILE)
        for side in (m, n)
    )
    tiles = Tiles(
        op.dtype,
        tuple(map(arguments.index, op.domain)),
        arguments.index(parts),
        arguments.access(a.op, a),
        arguments.access(b.op, b),
        arguments.of(op),
        same(a.strides[2], 1),
        same(b.strides[2], 1),
        height,
        width,
    )
    groups = parts * batch * tiles_in(m, height) * tiles_in(n, width)
    return Made(tiles, groups, [groups, *op.domain])


def shared_elements(work: Work) -> dict[DType, int]:
    """The length of each shared array. A team's totals take turns in theirs."""
    if isinstance(work, Tiles):
        return {work.dtype: DEPTH * (work.height + work.width + 2)}
    if isinstance(work, Grid):
        totals = (x.accumulator for x in work.writes if x.mode is Mode.TOTAL and work.team > 1)
        return dict.fromkeys(totals, GROUP)
    ends = [{x.dtype: x.start + work.height * x.width} for x in work.locals]
    return largest([*(shared_elements(fusion) for fusion, _ in work.fusions), *ends])


def largest(needs: Sequence[dict[DType, int]]) -> dict[DType, int]:
    """Shared arrays that serve each of these in turn."""
    found: dict[DType, int] = {}
    for dtype, count in (item for need in needs for item in need.items()):
        found[dtype] = max(found.get(dtype, 0), count)
    return found


def shared_bytes(counts: dict[DType, int]) -> int:
    return sum(max(dtype.itemsize, 4) * count for dtype, count in counts.items())


def library_product(op: Matmul) -> tuple[LibraryProduct, list[Operand]]:
    """The arguments are c and its bytes, batch, m, k and n, and then four for each of a and b:

    its buffer, the bytes before its first element, its leading dimension and its batch stride.
    """
    (a, b), values = op.operands, list[Operand]([op, op.nbytes, *op.domain])

    def add(view: View, rows: int) -> bool:
        down, across = view.strides[rows : rows + 2]
        by_rows = same(across, 1) and never_negative(down - view.shape[rows + 1])
        first = view.offset * op.dtype.itemsize
        values.extend([view.op, first, down if by_rows else across, view.strides[0]])
        return not by_rows

    return LibraryProduct(op.dtype, add(a, 1), add(b, 2)), values
