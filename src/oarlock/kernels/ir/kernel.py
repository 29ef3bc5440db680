"""The kernel IR that back ends render, and how a group of fused ops becomes a kernel.

A kernel is a plain value, so equal kernels are built once. It names no buffer and no symbolic
size: those are its numbered arguments. It is called for a range of rows, and its first loop
takes `extents[0]` steps for each row.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.loops import Op, View, per_row, whole
from oarlock.kernels.passes.fusion import inner_axes
from oarlock.primitives.scans import carried


class Argument(NamedTuple):
    number: int


Index: TypeAlias = int | Argument


class Access(NamedTuple):
    """A `View` in a kernel. Lookups are (instruction, scale). An iota has no buffer."""

    buffer: Argument | None
    offset: Index
    strides: tuple[Index, ...]
    lookups: tuple[tuple[int, Index], ...]


class Instruction(NamedTuple):
    """A function of earlier instructions, or a "load", "literal" or "passed" value in `detail`."""

    name: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: Any = None


class Totals(NamedTuple):
    """A thread's buffer of spilled rows. As a kernel, it gives those rows their totals back."""

    buffer: Argument
    width: Index
    first_entry: Index


class Spill(NamedTuple):
    """A write's `counts` take one term for each step of loop `level`; deeper ones walk a row."""

    level: int
    counts: Access
    totals: Totals


class Write(NamedTuple):
    """Where results go, and with which function those that meet are combined, in dtype `wide`.

    A "set" combines only among its own loop's results, an "update" with the buffer too, and a
    "scan" writes every running result along the last loop.
    """

    mode: str
    combine: str
    dtype: DType
    wide: DType
    operands: tuple[int, ...]
    target: Access
    is_partial: bool = False  # as for an op
    spill: Spill | None = None


class Loop(NamedTuple):
    """With `owner`, all loops run whole, for the points where that instruction is in the range."""

    extents: tuple[Index, ...]
    body: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    owner: int | None = None


class Product(NamedTuple):
    """c = a @ b over the axes that `axes` spells. It adds to c when the first of them is k."""

    axes: str
    dtype: DType
    extents: tuple[Index, ...]
    a: Access
    b: Access
    c: Access
    blas: Argument | None


Kernel: TypeAlias = Loop | Product | Totals


class Fault(NamedTuple):
    """As an argument: where this thread reports a bad index."""


class Routine(NamedTuple):
    """As an argument: the address of a library's matrix product."""

    dtype: DType


class Passed(NamedTuple):
    """As an argument: a number that kernels should not differ by."""

    value: int


class CheckNumber(NamedTuple):
    """As an argument: which of a program's index checks a fault is reported for."""

    value: int


class Accumulator(NamedTuple):
    """As an argument: this thread's own row of a private op's buffer."""

    op: Op


class Arguments:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self._known: dict[Any, Argument] = {}

    def of(self, value: Any) -> Argument:
        key = type(value), value
        if key not in self._known:
            self._known[key] = Argument(len(self.values))
            self.values.append(value)
        return self._known[key]

    def index(self, size: Size) -> Index:
        return size if isinstance(size, int) else self.of(size)

    def access(self, buffer: Any, view: View, lookups: Sequence[int] = ()) -> Access:
        scales = [self.index(scale) for _, scale in view.lookups]
        return Access(
            None if buffer is None else self.of(buffer),
            self.index(view.offset),
            tuple(map(self.index, view.strides)),
            tuple(zip(lookups, scales)),
        )

    def extents(self, domain: Shape, rows: Size | None) -> tuple[Index, ...]:
        first = domain[0] if rows is None else per_row(domain[0], rows)
        return tuple(map(self.index, (first, *domain[1:])))


def _destination(op: Op) -> Any:
    return Accumulator(op) if op.private else op.into or op


def make_kernel(
    group: Sequence[Op], rows: Size, is_kept: Callable[[Op], bool]
) -> tuple[Kernel, list[Any]]:
    """The kernel, and what each argument is: an op's buffer, a size or one of the classes above."""
    arguments, op = Arguments(), group[0]
    if op.kind != "product":
        return _loop(group, rows, is_kept, arguments), arguments.values
    assert op.target is not None
    a, b = (arguments.access(view.op, view) for view in op.operands)
    c = arguments.access(_destination(op), op.target)
    blas = arguments.of(Routine(op.dtype)) if op.detail == "blas" else None
    extents = arguments.extents(op.domain, rows)
    return Product(op.name, op.dtype, extents, a, b, c, blas), arguments.values


class Body:
    """The instructions of a group of ops, over the loops that `arrange` makes of their domain."""

    def __init__(self, arguments: Arguments, arrange: Callable[[View], View]) -> None:
        self.instructions: dict[Instruction, int] = {}
        self._arguments, self._arrange = arguments, arrange
        self._results: dict[Op, int] = {}

    def emit(self, *fields: Any) -> int:
        return self.instructions.setdefault(Instruction(*fields), len(self.instructions))

    def access(self, buffer: Any, view: View) -> Access:
        lookups = [self.read(index) for index, _ in view.lookups]
        return self._arguments.access(buffer, self._arrange(view), lookups)

    def read(self, view: View) -> int:
        op = view.op
        if op in self._results:
            return self._results[op]
        if op.kind == "literal":
            return self.emit("literal", op.dtype, (), op.detail)
        if op.kind == "passed":
            return self.emit("passed", op.dtype, (), self._arguments.of(op))
        return self.emit("load", op.dtype, (), self.access(None if op.kind == "iota" else op, view))

    def map(self, op: Op) -> int:
        of, views = self._arguments.of, op.operands
        detail: Any = None
        if op.name == "index":
            detail = of(Fault()), of(CheckNumber(op.detail))
        elif op.name == "search":
            (length, right), views = op.detail, views[:1]
            rows = self.access(op.operands[1].op, op.operands[1])
            detail = rows, self._arguments.index(length), right
        operands = tuple(map(self.read, views))
        is_copy = op.name == "copy"
        self._results[op] = (
            operands[0] if is_copy else self.emit(op.name, op.dtype, operands, detail)
        )
        return self._results[op]


def written(group: Sequence[Op], is_kept: Callable[[Op], bool]) -> dict[Op, View]:
    """The ops whose results reach memory, and where each puts them."""
    return {op: op.target or whole(op) for op in group if op.kind != "map" or is_kept(op)}


def merged_loops(
    group: Sequence[Op], targets: Iterable[View], inner: Sequence[int], merges_inner: bool
) -> tuple[Callable[[View], View], int]:
    """Orders the group's axes with `inner` last, and merges those that every view walks as one.

    Returns what does that to a view, and how many of the loops are inner ones.
    """
    domain, inside = group[0].domain, set(group)
    views = [*(view for op in group for view in op.operands if view.op not in inside), *targets]
    order = [axis for axis in range(len(domain)) if axis not in inner] + list(inner)
    axes, shape = [order[0]], [domain[order[0]]]
    for axis in order[1:]:
        apart = axis in inner and not (merges_inner and axes[-1] in inner)
        if not apart and all(view.runs_on(axes[-1], axis) for view in views):
            axes[-1], shape[-1] = axis, shape[-1] * domain[axis]
        else:
            axes.append(axis)
            shape.append(domain[axis])
    return lambda view: view.arranged(axes, tuple(shape)), sum(axis in inner for axis in axes)


def _loop(
    group: Sequence[Op], rows: Size, is_kept: Callable[[Op], bool], arguments: Arguments
) -> Loop:
    targets = written(group, is_kept)
    inner = next((own for op in group if (own := inner_axes(op)) is not None), ())
    scans = any(op.kind == "scan" for op in group)
    arrange, _ = merged_loops(group, targets.values(), inner, not scans)
    body, writes = Body(arguments, arrange), []
    for op in group:
        views = op.operands if op.spill is None else op.operands[:1]
        operands = (body.map(op),) if op.kind == "map" else tuple(map(body.read, views))
        if op.kind == "map":
            mode, combine, wide = "set", "copy", op.dtype
        elif op.kind == "scan":
            mode, combine, wide = "scan", op.name, carried(op.dtype)
        else:
            updates = op.private or (op.into is not None and op.name != "copy")
            wide = op.dtype if op.detail is None else op.detail
            mode, combine = "update" if updates else "set", op.name
        if op in targets:
            target = body.access(_destination(op), targets[op])
            write = Write(mode, combine, op.dtype, wide, operands, target, op.is_partial)
            if op.spill is not None:
                counts = op.operands[1]
                buffer = Accumulator(op.spill) if counts.op is op.spill else counts.op
                walked = arrange(targets[op])
                is_single = same(op.spill.detail.width, 1)
                level = len(walked.shape) - 1 if is_single else walked.last_colliding_axis()
                spill = Spill(level, body.access(buffer, counts), _totals(op.spill, arguments))
                write = write._replace(spill=spill)
            writes.append(write)

    owned = group[0].owned_rows is not None
    domain = arrange(next(iter(targets.values()))).shape
    extents = arguments.extents(domain, None if owned else rows)
    owner = writes[0].target.lookups[-1][0] if owned else None
    return Loop(extents, tuple(body.instructions), tuple(writes), owner)


def _totals(spill: Op, arguments: Arguments) -> Totals:
    return Totals(arguments.of(Accumulator(spill)), *map(arguments.index, spill.detail))


def totals_kernel(spill: Op) -> tuple[Kernel, list[Any]]:
    arguments = Arguments()
    return _totals(spill, arguments), arguments.values


def fill_kernel(op: Op, value: Any, count: Size) -> tuple[Kernel, list[Any]]:
    """A kernel that, called for one row, sets the start of this thread's buffer to `value`."""
    arguments = Arguments()
    target = Access(arguments.of(Accumulator(op)), 0, (1,), ())
    extent = arguments.of(Passed(count) if isinstance(count, int) else count)
    literal = Instruction("literal", op.dtype, (), value.tobytes())
    write = Write("set", "copy", op.dtype, op.dtype, (0,), target)
    return Loop((extent,), (literal,), (write,)), arguments.values
