"""The kernels that GPUs run, and how a group of fused ops becomes one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.gpu.target import GROUP
from oarlock.kernels.ir.kernel import (
    Argument,
    Arguments,
    Body,
    Fault,
    Index,
    Instruction,
    Write,
    merged_loops,
    written,
)
from oarlock.kernels.ir.loops import Op

TILE = 64  # the side of a workgroup's share of a product


class Grid(NamedTuple):
    """A thread for each point of `threads` and each of the `parts` or the `team`, to walk `serial`.

    A write's mode is "set" or "update" at each step, the first only where a second operand holds
    and the second atomically; "total" after the last step; or "scan". Part p puts its total p
    times the number of points further on, and a scan's "carry" is the total of part p - 1. A team
    is in one workgroup, and its first thread combines its totals.
    """

    threads: tuple[Index, ...]
    serial: tuple[Index, ...]
    parts: Index | None
    team: int
    sharing: str  # they take "runs" of steps, or turns as "neighbours" or as "strangers"
    body: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    unless_failed: Argument | None  # the faults, if a report there cancels the kernel


class Tiles(NamedTuple):
    """A product. Its arguments are a, b and c, then `TILE_SIZES`.

    Each part of k has its own dense result. The flags say along which side elements are adjacent.
    """

    dtype: DType
    a_along_k: bool
    b_along_k: bool


TILE_SIZES = "batch m k n parts a_0 a_batch a_m a_k b_0 b_batch b_k b_n".split()  # noqa: SIM905

GpuKernel: TypeAlias = Grid | Tiles


class Launch(NamedTuple):
    """Each argument is an op, a size, or one of the classes that `kernels.kernel` has for it."""

    kernel: GpuKernel
    arguments: list[Any]
    groups: Size
    longest: list[Size]  # what positions in the kernel count up to
    ops: Sequence[Op]


class AllPassed(Arguments):
    """Makes each size and stride an argument of its own, so that fewer kernels differ."""

    def index(self, size: Size) -> Index:
        self.values.append(size)
        return Argument(len(self.values) - 1)


def loops_of(op: Op) -> Any:
    """Ops fuse only if they walk the same axes in the same way."""
    return None if op.kind == "map" else (op.serial, op.kind, repr(op.parts), op.team)


def make_launch(
    group: Sequence[Op], is_kept: Callable[[Op], bool], arguments: Arguments, commits: bool
) -> Launch:
    if group[0].kind == "product":
        return _tiles(group[0])
    targets = written(group, is_kept)
    leader = next((op for op in group if op.serial), group[0])
    arrange, inner = merged_loops(group, targets.values(), leader.serial, merges_inner=True)
    body, writes = Body(arguments, arrange), []
    for op in group:
        mode, combine, wide, views = "set", op.name, op.detail, op.operands
        if op.kind == "map":
            combine, wide, operands = "copy", op.dtype, [body.map(op)]
        elif not op.serial:
            mode, wide = "set" if op.name == "copy" else "update", op.dtype
            operands = list(map(body.read, views))
        elif op.kind == "store" or not targets[op].varies(op.serial[0]):
            mode, operands = "total", list(map(body.read, views))
        elif op.parts is None:
            mode, operands = "scan", list(map(body.read, views))
        else:
            carry = body.emit("carry", wide, (), body.access(views[-1].op, views[-1]))
            mode, operands = "scan", [*map(body.read, views[:-1]), carry]
        if op in targets:
            target = body.access(op.into or op, targets[op])
            writes.append(Write(mode, combine, op.dtype, wide, tuple(operands), target))

    domain = arrange(next(iter(targets.values()))).shape
    points, steps = domain[: len(domain) - inner], domain[len(domain) - inner :]
    innermost = len(leader.domain) - 1 in leader.serial
    grid = Grid(
        tuple(map(arguments.index, points)),
        tuple(map(arguments.index, steps)),
        None if leader.parts is None else arguments.index(leader.parts),
        leader.team,
        "runs" if leader.kind == "scan" else "neighbours" if innermost else "strangers",
        tuple(body.instructions),
        tuple(writes),
        arguments.of(Fault()) if commits else None,
    )
    threads = numel(points) * (leader.team if leader.parts is None else leader.parts)
    groups = (threads + GROUP - 1) // GROUP
    return Launch(grid, arguments.values, groups, [threads, numel(steps)], group)


def _tiles(op: Op) -> Launch:
    (a, b), (batch, m, _, n) = op.operands, op.domain
    parts = 1 if op.parts is None else op.parts
    kernel = Tiles(op.dtype, same(a.strides[2], 1), same(b.strides[2], 1))
    sizes = *op.domain, parts, a.offset, *a.strides[:3], b.offset, b.strides[0], *b.strides[2:]
    groups = parts * batch * ((m + TILE - 1) // TILE) * ((n + TILE - 1) // TILE)
    return Launch(kernel, [a.op, b.op, op, *sizes], groups, [groups], [op])
