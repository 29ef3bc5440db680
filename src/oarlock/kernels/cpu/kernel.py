"""Makes the kernels that a CPU runs, each with the arguments of one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.ir.shapes import Shape, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.arguments import Accumulator, Arguments, Operand, Passed, Routine
from oarlock.kernels.ir.kernel import (
    Access,
    Constant,
    Gemm,
    Index,
    Kernel,
    Loop,
    Mode,
    Spill,
    Totals,
    Write,
)
from oarlock.kernels.ir.loops import Combining, Map, Matmul, Op, Reduce, Scan, Scatter, SpillBuffer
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
    if not isinstance(op, Matmul):
        return KernelCall(_loop(group, rows, is_kept, arguments), arguments.values, group)
    a, b = (arguments.access(view.op, view) for view in op.operands)
    c = arguments.access(_destination(op), op.target)
    blas = arguments.of(Routine(op.dtype)) if op.by_library else None
    kernel = Gemm(op.axes, op.dtype, _extents(op.domain, rows, arguments), a, b, c, blas)
    return KernelCall(kernel, arguments.values, group)


def _destination(op: Op) -> Op | Accumulator:
    return Accumulator(op) if op.per_thread else op.into or op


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
            where = body.access(Accumulator(buffer) if counts.op is buffer else counts.op, counts)
            spill = Spill(level, where, _totals(buffer, arguments))
        is_partial = isinstance(op, Reduce) and op.is_partial
        how = _mode(op), op.combiner, op.dtype, op.accumulator
        writes.append(Write(*how, operands, target, is_partial, spill))

    owned = owned_rows(group[0]) is not None
    domain = arrange(next(iter(targets.values()))).shape
    extents = _extents(domain, None if owned else rows, arguments)
    owner = writes[0].target.lookups[-1][0] if owned else None
    return Loop(extents, tuple(body.instructions), tuple(writes), owner)


def _mode(op: Combining) -> Mode:
    if isinstance(op, Scan):
        return Mode.SCAN
    updates = op.per_thread or (isinstance(op, Scatter) and op.combiner != "copy")
    return Mode.UPDATE if updates else Mode.SET


def _totals(spill: SpillBuffer, arguments: Arguments) -> Totals:
    buffer = arguments.of(Accumulator(spill))
    return Totals(buffer, arguments.index(spill.width), arguments.index(spill.first_entry))


def totals_call(spill: SpillBuffer) -> KernelCall:
    arguments = Arguments()
    return KernelCall(_totals(spill, arguments), arguments.values)


def fill_call(op: Op, value: np.generic, count: Size) -> KernelCall:
    """Called for one row, it sets the start of this thread's buffer to `value`."""
    arguments = Arguments()
    target = Access(arguments.of(Accumulator(op)), 0, (1,), ())
    extent = arguments.of(Passed(count) if isinstance(count, int) else count)
    write = Write(Mode.SET, "copy", op.dtype, op.dtype, (0,), target)
    kernel = Loop((extent,), (Constant(op.dtype, value.tobytes()),), (write,))
    return KernelCall(kernel, arguments.values)
