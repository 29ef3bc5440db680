"""The loop IR: each `Op` is one loop nest, and reads others through strided `View`s.

Movement and gathers are not ops here. They have become the strides, offsets and lookups of views.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from oarlock.ir.dispatch import Params
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, estimate, numel, replaced, same, same_shape
from oarlock.ir.symbolic import Size
from oarlock.primitives.scans import COMBINERS, identity

_COMBINER_OPS = {primitive.name: op for op, primitive in COMBINERS.items()}


def neutral(function: str, dtype: DType) -> Any:
    """What a total that is combined with this elementwise function starts from."""
    return identity(_COMBINER_OPS[function], dtype)


_Class = TypeVar("_Class", bound=type)


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def _op(cls: _Class) -> _Class:
    return dataclass(slots=True, eq=False, repr=False, kw_only=True)(cls)  # type: ignore[return-value]


@_op
class Op:
    """Fills a contiguous buffer of `shape`, by reading `operands` at each point of `domain`."""

    has_buffer: ClassVar[bool] = True

    dtype: DType
    shape: Shape = ()
    domain: Shape = ()
    operands: tuple[View, ...] = ()
    target: View | None = None  # where each point's result goes, if not to the same position
    after: tuple[Op, ...] = ()  # earlier writes to the same buffer
    per_chunk: bool = False  # the buffer has a copy for each chunk of rows, along its first axis

    into: Op | None = field(init=False, default=None)  # whose buffer it writes, if not its own
    number: int = field(init=False, default=0)  # all that it needs have lower ones
    line: str = field(init=False, default="")
    reads: tuple[View, ...] = field(init=False)  # all views of buffers, those of indices too
    size: Size = field(init=False)  # of the buffer, in elements

    def __post_init__(self) -> None:
        pending, reads = list(self.operands), []
        if self.target is not None:
            pending += [index for index, _ in self.target.lookups]
        while pending:
            view = pending.pop()
            if view.lookups:
                pending += [index for index, _ in view.lookups]
            if view.op.has_buffer:
                reads.append(view)
        self.reads, self.size = tuple(reads), numel(self.shape)

    def __repr__(self) -> str:
        return f"%{self.number}:{type(self).__name__}{list(self.domain)}"

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    @property
    def likely_bytes(self) -> int:
        return estimate(self.size) * self.dtype.itemsize


@_op
class Input(Op):
    """A buffer that the caller has filled."""


@_op
class Table(Input):
    """A constant list of indices from 0 to below `bound`, none more than `repeats` times."""

    bound: int
    repeats: int


@_op
class ScalarInput(Op):
    """A 0-d input that a GPU's kernels get among their arguments."""

    has_buffer = False


@_op
class Literal(Op):
    has_buffer = False

    data: bytes


@_op
class Iota(Op):
    """Each element is its own position."""

    has_buffer = False


@_op
class Map(Op):
    """Applies an elementwise function. Its domain is its shape."""

    function: str


@_op
class CheckIndex(Map):
    """Wraps a negative index by the second operand. One out of range is reported, and becomes 0."""

    function: str = "index"
    check: int  # its position among the program's checks


@_op
class ExclusiveIndex(Map):
    """A copy of a valid index, of which no value occurs in two blocks of its positions."""

    function: str = "copy"
    block: int


@_op
class Search(Map):
    """Where the first operand belongs among `length` sorted elements that start at the second."""

    function: str = "search"
    length: Size
    right: bool


class Walk(NamedTuple):
    """How a GPU's threads share the axes that a reduction or a scan combines."""

    axes: tuple[int, ...] = ()
    parts: Size | None = None  # how many threads, each with a result of its own
    team: int = 1  # how many threads of a workgroup, for one result


@_op
class Combining(Op):
    """Elements meet through the elementwise function `combiner`, in the dtype `accumulator`."""

    target: View
    combiner: str
    accumulator: DType
    walk: Walk = Walk()


@_op
class Reduce(Combining):
    """Combines its operand along the axes that `target` does not vary along."""

    is_partial: bool = False  # a sum that is added to something else, and so starts from -0


@_op
class Scan(Combining):
    """Carries a total along the last axis. The combiner "linear" is y = a * y + b.

    On a GPU, a scan in parts keeps only each part's last total, if `target` does not vary along
    that axis. Otherwise its last operand holds what each part starts from.
    """


@_op
class Scatter(Combining):
    """Combines its first operand into a buffer at `target`; the combiner "copy" overwrites.

    With a `spill`, a second operand counts the terms that each slice gets. On a GPU, a second
    operand says which elements to write.
    """

    owned_rows: Size | None = None  # each chunk looks for the elements in its share of these rows
    buckets: Buckets | None = None  # where it looks, if not at them all; it is in `after` too
    spill: SpillBuffer | None = None
    block: int = 1  # rows that may write to the same places, and so must be in one chunk


@_op
class Buckets(Op):
    """Sorts the positions of an index by the range of rows that each names, part by part.

    A part's row of the buffer has the ends of its `count` buckets, after a 0, and then positions.
    """

    rows: Size  # that the index is below
    count: int  # a power of two


@_op
class Matmul(Op):
    """Multiplies matrices. `axes` spells the domain's with b, m, k and n.

    A letter repeats where one stride cannot walk that side of a matrix.
    """

    target: View
    axes: str
    by_library: bool  # BLAS, and not generated code
    parts: Size | None = None  # how many of a GPU's threads share k, each with its own result


@_op
class ExternCall(Op):
    """Leaves generated code: `primitive` fills the buffer from whole operands."""

    primitive: Any
    params: Params
    results: list[Op] = field(init=False, default_factory=list)  # other buffers that it fills


@_op
class ControlCall(ExternCall):
    """A loop or a branch, which runs its bodies' own plans to fill the `results`."""


@_op
class Join(Op):
    """Has no loop: it is the buffer that the scatters or the call in `after` have filled."""


@_op
class Workspace(Join):
    """Has no loop and no contents: it is memory for each row of a `Rowwise` op to work in."""


@_op
class Rowwise(Op):
    """A routine that makes each row of its buffer from that row of each operand, on a CPU.

    Its domain is the rows, and about how many cycles one takes.
    """

    target: View
    routine: str
    functions: tuple[str, ...] = ()  # of libraries, which it calls
    across_rows: bool = False  # whether vectors hold an element of each of several rows
    check: int | None = None  # its position among the program's checks, if it can fail


@_op
class SpillBuffer(Op):
    """Has no loop: it is where each chunk keeps the float64 totals of a long scatter-add."""

    has_buffer = False  # that another op fills

    width: Size  # of a slice, whose elements are adjacent; 1 if each element is counted
    first_entry: Size  # the words before it start at 0
    slices: Size
    terms: Size  # of all slices together
    pool: Op | None  # where the entries are, if all chunks take theirs from one buffer


class View(NamedTuple):
    """Element i is at `offset + sum(i * strides) + sum(index[i] * scale)` in the buffer of `op`.

    The last sum is over `lookups`, whose index views have the same shape. An iota has no buffer:
    its value is that position.
    """

    op: Op
    shape: Shape
    strides: Shape
    offset: Size = 0
    lookups: tuple[tuple[View, Size], ...] = ()

    def arranged(self, axes: Sequence[int | None], shape: Shape | None = None) -> View:
        """Reorder and drop axes. None makes one that the elements repeat along."""
        if shape is None:
            shape = tuple([1 if axis is None else self.shape[axis] for axis in axes])
        strides = tuple([0 if axis is None else self.strides[axis] for axis in axes])
        lookups = self.lookups and self._lookups(lambda index: index.arranged(axes, shape))
        return View(self.op, shape, strides, self.offset, lookups)

    def _lookups(self, change: Callable[[View], View]) -> tuple[tuple[View, Size], ...]:
        return tuple((change(index), scale) for index, scale in self.lookups)

    def broadcast(self, shape: Shape) -> View:
        own = [None if same(size, 1) else axis for axis, size in enumerate(self.shape)]
        return self.arranged([None] * (len(shape) - len(own)) + own, shape)

    def sliced(self, axis: int, start: Size, size: Size, step: int) -> View:
        stride = self.strides[axis]
        shape, strides = (
            replaced(self.shape, axis, size),
            replaced(self.strides, axis, stride * step),
        )
        lookups = self._lookups(lambda index: index.sliced(axis, start, size, step))
        return View(self.op, shape, strides, self.offset + start * stride, lookups)

    def flipped(self, axis: int) -> View:
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def diagonal(self) -> View:
        strides = (*self.strides[:-2], self.strides[-2] + self.strides[-1])
        return View(self.op, self.shape[:-1], strides, self.offset, self._lookups(View.diagonal))

    def windows(self, axis: int, shape: Shape, steps: Sequence[int]) -> View:
        end = axis + len(steps) // 2
        kept = [(a, 1) for a in range(len(self.shape))]
        own = zip([*range(axis, end)] * 2, steps)
        result = (*self.shape[:axis], *shape, *self.shape[end:])
        return self.restrided(result, [*kept[:axis], *own, *kept[end:]])

    def varies(self, axis: int) -> bool:
        if same(self.strides[axis], 0) and not any(i.varies(axis) for i, _ in self.lookups):
            return False
        return not same(self.shape[axis], 1)

    def runs_on(self, outer: int, inner: int) -> bool:
        """Whether two axes can be walked as one."""
        return same(self.strides[outer], self.strides[inner] * self.shape[inner]) and all(
            index.runs_on(outer, inner) for index, _ in self.lookups
        )

    def runs(self, axes: Sequence[int]) -> list[tuple[Size, int]]:
        """The fewest loops that walk these axes: each one's length, and its innermost axis."""
        runs: list[tuple[Size, int]] = []
        for axis in axes:
            if runs and self.runs_on(runs[-1][1], axis):
                runs[-1] = runs[-1][0] * self.shape[axis], axis
            else:
                runs.append((self.shape[axis], axis))
        return runs

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        runs = self.runs(unsqueezed_axes(self.shape))
        steps: list[tuple[int | None, Size]] = []
        filled: Size = 1
        for size in reversed(shape):
            steps.append((runs[-1][1] if runs else None, filled))
            filled = filled * size
            if len(runs) > 1 and same(filled, runs[-1][0]):
                runs.pop()
                filled = 1
        return self.restrided(shape, steps[::-1]) if len(runs) <= 1 else None

    def restrided(self, shape: Shape, steps: Sequence[tuple[int | None, Size]]) -> View:
        strides = tuple(0 if axis is None else self.strides[axis] * n for axis, n in steps)
        lookups = self._lookups(lambda index: index.restrided(shape, steps))
        return View(self.op, shape, strides, self.offset, lookups)

    def is_dense(self) -> bool:
        """Whether this is the whole buffer, in order."""
        axes, dense = unsqueezed_axes(self.shape), dense_strides(self.shape)
        return (
            self.is_plain()
            and same(numel(self.shape), self.op.size)
            and all(same(self.strides[axis], dense[axis]) for axis in axes)
        )

    def table_axes(self) -> dict[int, Size]:
        """The axes along which it looks rows up in a constant table, and the size of such a row."""
        tables = [(index, scale) for index, scale in self.lookups if isinstance(index.op, Table)]
        axes = range(len(self.shape))
        return {a: scale for x, scale in tables if not same(scale, 1) for a in axes if x.varies(a)}

    def is_plain(self) -> bool:
        """Whether strides alone address it in memory."""
        return not self.lookups and self.op.has_buffer

    def is_elementwise(self) -> bool:
        """Whether each element is read at the loop position that computed it."""
        op = self.op
        if not isinstance(op, Map) or self.lookups or not same_shape(self.shape, op.shape):
            return False
        steps = zip(self.shape, self.strides, dense_strides(self.shape))
        return all(same(stride, dense) or same(size, 1) for size, stride, dense in steps)

    def last_colliding_axis(self) -> int:
        """Later axes walk a slice, and two slices are either the same or apart."""
        return max(
            axis
            for axis, stride in enumerate(self.strides)
            if same(stride, 0) or any(index.varies(axis) for index, _ in self.lookups)
        )

    def extent(self) -> int:
        """About how many distinct elements it has."""
        return estimate(numel(size for axis, size in enumerate(self.shape) if self.varies(axis)))


def dense_strides(shape: Shape) -> Shape:
    strides: list[Size] = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def whole(op: Op, shape: Shape | None = None) -> View:
    shape = op.shape if shape is None else shape
    return View(op, shape, dense_strides(shape))


def unsqueezed_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not same(size, 1)]


def reachable(roots: Sequence[Op]) -> list[Op]:
    """The roots and all the ops that they need, in an order in which they can run."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        op = pending.pop()
        for source in (*(view.op for view in op.reads), *op.after):
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda op: op.number)
