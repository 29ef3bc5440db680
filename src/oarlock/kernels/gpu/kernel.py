"""The kernels that GPUs run, and how a group of fused ops becomes one."""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.gpu.target import GROUP
from oarlock.kernels.ir.arguments import Arguments, Fault, Operand
from oarlock.kernels.ir.kernel import Argument, Carry, Index, Instruction, Mode, Write
from oarlock.kernels.ir.loops import Combining, Map, Matmul, Op, Scan, Walk
from oarlock.kernels.passes.bodies import Body, merged_loops, written

TILE = 64  # the side of a workgroup's share of a product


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
    """A GEMM. Its arguments are a, b and c, then `TILE_SIZES`.

    Each part of k has its own dense result. The flags say along which side elements are adjacent.
    """

    dtype: DType
    a_along_k: bool
    b_along_k: bool


TILE_SIZES = "batch m k n parts a_0 a_batch a_m a_k b_0 b_batch b_k b_n".split()  # noqa: SIM905

GpuKernel: TypeAlias = Grid | Tiles


class Launch(NamedTuple):
    kernel: GpuKernel
    arguments: list[Operand]
    groups: Size
    longest: list[Size]  # what positions in the kernel count up to
    ops: Sequence[Op]


class AllPassed(Arguments):
    """Makes each size and stride an argument of its own, so that fewer kernels differ."""

    def index(self, size: Size) -> Index:
        self.values.append(size)
        return Argument(len(self.values) - 1)


def _walk(op: Op) -> Walk:
    return op.walk if isinstance(op, Combining) else Walk()


def loops_of(op: Op) -> Hashable:
    """Ops fuse only if they walk the same axes in the same way."""
    axes, parts, team = _walk(op)
    return None if isinstance(op, Map) else (axes, isinstance(op, Scan), repr(parts), team)


def make_launch(
    group: Sequence[Op], is_kept: Callable[[Op], bool], arguments: Arguments, commits: bool
) -> Launch:
    if isinstance(group[0], Matmul):
        return _tiles(group[0])
    targets = written(group, is_kept)
    leader = next((op for op in group if _walk(op).axes), group[0])
    walk = _walk(leader)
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
    grid = Grid(
        tuple(map(arguments.index, points)),
        tuple(map(arguments.index, steps)),
        None if walk.parts is None else arguments.index(walk.parts),
        walk.team,
        Sharing.BLOCKED if isinstance(leader, Scan) else in_turns,
        tuple(body.instructions),
        tuple(writes),
        arguments.of(Fault()) if commits else None,
    )
    threads = numel(points) * (walk.team if walk.parts is None else walk.parts)
    groups = (threads + GROUP - 1) // GROUP
    return Launch(grid, arguments.values, groups, [threads, numel(steps)], group)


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


def _tiles(op: Matmul) -> Launch:
    (a, b), (batch, m, _, n) = op.operands, op.domain
    parts = 1 if op.parts is None else op.parts
    kernel = Tiles(op.dtype, same(a.strides[2], 1), same(b.strides[2], 1))
    sizes = *op.domain, parts, a.offset, *a.strides[:3], b.offset, b.strides[0], *b.strides[2:]
    groups = parts * batch * ((m + TILE - 1) // TILE) * ((n + TILE - 1) // TILE)
    return Launch(kernel, [a.op, b.op, op, *sizes], groups, [groups], [op])
