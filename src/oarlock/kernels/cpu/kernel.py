"""Makes the kernels that a CPU runs, each with the arguments of one call."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.ir.shapes import Shape, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.arguments import (
    Accumulator,
    Arguments,
    CheckNumber,
    Copies,
    Fault,
    Function,
    Operand,
    Passed,
    Routine,
)
from oarlock.kernels.ir.kernel import (
    Access,
    Bucketed,
    BucketSort,
    Constant,
    Gemm,
    Index,
    Kernel,
    Loop,
    Mode,
    RowLoop,
    Spill,
    Totals,
    Write,
)
from oarlock.kernels.ir.loops import (
    Buckets,
    Combining,
    Map,
    Matmul,
    Op,
    Reduce,
    Rowwise,
    Scan,
    Scatter,
    SpillBuffer,
)
from oarlock.kernels.ir.rows import owned_rows, per_row
from oarlock.kernels.passes.bodies import Body, merged_loops, written
from oarlock.kernels.passes.fusion import inner_axes


@dataclass
class KernelCall:
    kernel: Kernel
    arguments: list[Operand]
    ops: Sequence[Op] = ()  # that it computes


def make_call(group: Sequence[Op], rows: Size, is_kept: Callable[[Op], bool]) -> KernelCall:
    """The call that computes a fused group. A map's result reaches memory only if it `is_kept`."""
    arguments, op = Arguments(), group[0]
    if isinstance(op, Buckets):
        (index,) = op.operands
        source = arguments.access(index.op, index), arguments.index(index.shape[0])
        return KernelCall(BucketSort(*source, _bucketed(op, arguments)), arguments.values, group)
    if isinstance(op, Rowwise):
        return KernelCall(_row_loop(op, rows, arguments), arguments.values, group)
    if not isinstance(op, Matmul):
        return KernelCall(_loop(group, rows, is_kept, arguments), arguments.values, group)
    a, b = (arguments.access(view.op, view) for view in op.operands)
    c = arguments.access(_destination(op), op.target)
    blas = arguments.of(Routine(op.dtype)) if op.by_library else None
    kernel = Gemm(op.axes, op.dtype, _extents(op.domain, rows, arguments), a, b, c, blas)
    return KernelCall(kernel, arguments.values, group)


def _destination(op: Op) -> Op | Accumulator:
    return Accumulator(op) if op.per_chunk else op.into or op


def _extents(domain: Shape, rows: Size | None, arguments: Arguments) -> tuple[Index, ...]:
    first = domain[0] if rows is None else per_row(domain[0], rows)
    return tuple(map(arguments.index, (first, *domain[1:])))


def _loop(
    group: Sequence[Op], rows: Size, is_kept: Callable[[Op], bool], arguments: Arguments
) -> Loop:
    targets = written(group, is_kept)
    inner = next((own for op in group if (own := inner_axes(op)) is not None), ())
    scans = any(isinstance(op, Scan) for op in group)
    arrange, _ = merged_loops(group, targets.values(), inner, not scans)
    body, writes = Body(arguments, arrange), []
    holders: dict[Hashable, Op] = {}  # of the counts, which scatters with one index share
    for op in group:
        if isinstance(op, Map):
            value = body.map(op)
            if op in targets:
                target = body.access(_destination(op), targets[op])
                writes.append(Write(Mode.SET, "copy", op.dtype, op.dtype, (value,), target))
            continue
        assert isinstance(op, Combining)
        buffer = op.spill if isinstance(op, Scatter) else None
        operands = tuple(map(body.read, op.operands if buffer is None else op.operands[:1]))
        target, spill = body.access(_destination(op), op.target), None
        if buffer is not None:
            counts, walked = op.operands[1], arrange(op.target)
            level = len(walked.shape) - 1 if same(buffer.width, 1) else walked.last_colliding_axis()
            holder = holders.setdefault((level, *counts[1:]), counts.op)
            where = body.access(Accumulator(holder) if buffer.pool is None else holder, counts)
            spill = Spill(level, where, _totals(buffer, arguments))
        is_partial = isinstance(op, Reduce) and op.is_partial
        how = _mode(op), op.combiner, op.dtype, op.accumulator
        writes.append(Write(*how, operands, target, is_partial, spill))

    first = group[0]
    owned = owned_rows(first) is not None
    domain = arrange(next(iter(targets.values()))).shape
    extents = _extents(domain, None if owned else rows, arguments)
    if first.operands[0].op.per_chunk:  # it combines the copies, whose number is chosen later
        extents = *extents[:-1], arguments.of(Copies(first.operands[0].op))
    owner = writes[0].target.lookups[-1][0] if owned else None
    buckets = first.buckets if isinstance(first, Scatter) else None
    bucketed = _bucketed(buckets, arguments) if buckets else None
    return Loop(extents, tuple(body.instructions), tuple(writes), owner, bucketed)


def _row_loop(op: Rowwise, rows: Size, arguments: Arguments) -> RowLoop:
    reported: tuple[Operand, ...] = () if op.check is None else (Fault(), CheckNumber(op.check))
    return RowLoop(
        op.routine,
        op.operands[0].op.dtype,
        arguments.index(per_row(op.domain[0], rows)),
        operands=tuple(arguments.access(view.op, view) for view in op.operands),
        result=arguments.access(op, op.target),
        shapes=tuple(tuple(map(arguments.index, x.shape[1:])) for x in (*op.operands, op.target)),
        functions=tuple(arguments.of(Function(name)) for name in op.functions),
        across_rows=op.across_rows,
        report=tuple(map(arguments.of, reported)),
    )


def _bucketed(op: Buckets, arguments: Arguments) -> Bucketed:
    parts, stride, rows = map(arguments.index, (*op.shape, op.rows))
    return Bucketed(arguments.of(op), parts, stride, rows, op.count)


def _mode(op: Combining) -> Mode:
    if isinstance(op, Scan):
        return Mode.SCAN
    updates = op.per_chunk or (isinstance(op, Scatter) and op.combiner != "copy")
    return Mode.UPDATE if updates else Mode.SET


def _totals(spill: SpillBuffer, arguments: Arguments) -> Totals:
    buffer = arguments.of(Accumulator(spill))
    pool = arguments.of(spill.pool) if spill.pool else None
    return Totals(buffer, arguments.index(spill.width), arguments.index(spill.first_entry), pool)


def totals_call(spill: SpillBuffer) -> KernelCall:
    arguments = Arguments()
    return KernelCall(_totals(spill, arguments), arguments.values)


def fill_call(op: Op, value: np.generic, count: Size) -> KernelCall:
    """Called for one row, it sets the start of this chunk's buffer to `value`."""
    arguments = Arguments()
    target = Access(arguments.of(Accumulator(op)), 0, (1,), ())
    extent = arguments.of(Passed(count) if isinstance(count, int) else count)
    write = Write(Mode.SET, "copy", op.dtype, op.dtype, (0,), target)
    kernel = Loop((extent,), (Constant(op.dtype, value.tobytes()),), (write,))
    return KernelCall(kernel, arguments.values)
