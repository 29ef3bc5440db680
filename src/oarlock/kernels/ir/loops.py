"""The loop graph: each `Op` is one loop nest, and reads others through strided `View`s.

Movement and gathers are not ops here. They have become the strides, offsets and lookups of views.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, estimate, numel, replaced, same, same_shape
from oarlock.ir.symbolic import Size, exact_quotient, size_max
from oarlock.primitives.scans import COMBINERS, identity

Kind = Literal[
    "input",
    "passed",
    "literal",
    "iota",
    "map",
    "store",
    "scan",
    "product",
    "join",
    "pause",
    "spill",
]


_COMBINER_OPS = {primitive.name: op for op, primitive in COMBINERS.items()}


def neutral(function: str, dtype: DType) -> Any:
    """What a total that is combined with this elementwise function starts from."""
    return identity(_COMBINER_OPS[function], dtype)


@dataclass(slots=True, eq=False, repr=False)
class Op:
    """Fills a contiguous buffer of `shape`, by looping over `domain`.

    - A *map* applies the elementwise function `name`; its domain is its shape.
    - A *store* puts its operand at `target`, combined by `name` where several elements land.
    - A *scan* carries `name` along the last axis of its domain.
    - A *product* multiplies matrices; `name` spells its domain's axes with b, m, k and n.
      A letter repeats where one stride cannot walk that side of a matrix.
    - A *join* has no loop: it is the buffer that the stores in `after` have filled.
    - A *pause* leaves native code: the primitive and parameters in `detail` fill the buffer.
    - A *spill* has no loop: it is where each thread keeps the float64 totals of a long scatter-add.
    - A *passed* value is a 0-d input that a GPU's kernels get among their arguments.

    On a CPU, the domain's first axis is the one that threads and tiles divide.
    """

    number: int
    kind: Kind
    name: str
    dtype: DType
    shape: Shape
    domain: Shape
    operands: tuple[View, ...]
    line: str
    detail: Any = None
    target: View | None = None
    after: tuple[Op, ...] = ()  # earlier writes to the same buffer
    into: Op | None = None  # whose buffer it writes, if not its own
    private: bool = False  # each thread accumulates into its own row of the buffer
    owned_rows: Size | None = None  # each thread visits all, and writes only rows that it owns
    is_partial: bool = False  # a sum that is added to something else, and so starts from -0
    spill: Op | None = None  # with one, the second operand counts the terms that each row gets
    serial: tuple[int, ...] = ()  # on a GPU: the axes that one thread walks
    parts: Size | None = None  # on a GPU: how many threads share those, each with its own result
    team: int = 1  # on a GPU: how many threads of a workgroup share those, for one result

    def __repr__(self) -> str:
        return f"%{self.number}:{self.kind}.{self.name}{list(self.domain)}"

    @property
    def nbytes(self) -> Size:
        return numel(self.shape) * self.dtype.itemsize

    @property
    def has_buffer(self) -> bool:
        return self.kind not in ("passed", "literal", "iota", "spill")

    def reads(self) -> Iterator[View]:
        """The views of buffers that the loop loads from."""
        pending = [*self.operands, *(i for i, _ in (self.target.lookups if self.target else ()))]
        while pending:
            view = pending.pop()
            pending += [index for index, _ in view.lookups]
            if view.op.has_buffer:
                yield view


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

    def _with(self, shape: Shape, strides: Shape, offset: Size, method: str, *args: Any) -> View:
        lookups = tuple((getattr(index, method)(*args), scale) for index, scale in self.lookups)
        return View(self.op, shape, strides, offset, lookups)

    def arranged(self, axes: Sequence[int | None], shape: Shape | None = None) -> View:
        """Reorder and drop axes. None makes one that the elements repeat along."""
        if shape is None:
            shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        strides = tuple(0 if axis is None else self.strides[axis] for axis in axes)
        return self._with(shape, strides, self.offset, "arranged", axes, shape)

    def broadcast(self, shape: Shape) -> View:
        own = [None if same(size, 1) else axis for axis, size in enumerate(self.shape)]
        return self.arranged([None] * (len(shape) - len(own)) + own, shape)

    def sliced(self, axis: int, start: Size, size: Size, step: int) -> View:
        stride = self.strides[axis]
        shape, strides = (
            replaced(self.shape, axis, size),
            replaced(self.strides, axis, stride * step),
        )
        offset = self.offset + start * stride
        return self._with(shape, strides, offset, "sliced", axis, start, size, step)

    def flipped(self, axis: int) -> View:
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def diagonal(self) -> View:
        strides = (*self.strides[:-2], self.strides[-2] + self.strides[-1])
        return self._with(self.shape[:-1], strides, self.offset, "diagonal")

    def windows(self, axis: int, shape: Shape, steps: Sequence[int]) -> View:
        end = axis + len(steps) // 2
        kept = [(a, 1) for a in range(len(self.shape))]
        own = zip([*range(axis, end)] * 2, steps)
        result = (*self.shape[:axis], *shape, *self.shape[end:])
        return self.restrided(result, [*kept[:axis], *own, *kept[end:]])

    def varies(self, axis: int) -> bool:
        return not same(self.shape[axis], 1) and (
            not same(self.strides[axis], 0) or any(i.varies(axis) for i, _ in self.lookups)
        )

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
        return self._with(shape, strides, self.offset, "restrided", shape, steps)

    def is_dense(self) -> bool:
        """Whether this is the whole buffer, in order."""
        axes, dense = unsqueezed_axes(self.shape), dense_strides(self.shape)
        return (
            self.is_plain()
            and same(numel(self.shape), numel(self.op.shape))
            and all(same(self.strides[axis], dense[axis]) for axis in axes)
        )

    def is_plain(self) -> bool:
        """Whether strides alone address it in memory."""
        return not self.lookups and self.op.has_buffer

    def is_elementwise(self) -> bool:
        """Whether each element is read at the loop position that computed it."""
        return self.op.kind == "map" and same_shape(self.shape, self.op.shape) and self.is_dense()

    def walks_rows(self, count: Size) -> bool:
        """Whether each step of the first axis stays in its own slice of `count` elements.

        No address is out of bounds, so slices that tile the buffer exactly cannot overlap.
        """
        return same(self.strides[0] * self.shape[0], count)

    def last_colliding_axis(self) -> int:
        """Later axes walk a row, and two rows are either the same or apart."""
        return max(
            axis
            for axis, stride in enumerate(self.strides)
            if same(stride, 0) or any(index.varies(axis) for index, _ in self.lookups)
        )

    def extent(self) -> int:
        """About how many distinct elements it has."""
        return estimate(numel(size for axis, size in enumerate(self.shape) if self.varies(axis)))


def dense_strides(shape: Shape) -> Shape:
    strides: list[Size] = [1]
    for size in reversed(shape):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides[:-1]))


def whole(op: Op, shape: Shape | None = None) -> View:
    shape = op.shape if shape is None else shape
    return View(op, shape, dense_strides(shape))


def per_row(size: Size, rows: Size) -> Size:
    """`size / rows`, which is whole, although the form of the sizes may not show it."""
    quotient = exact_quotient(size, rows)
    return size // size_max(rows, 1) if quotient is None else quotient


def unsqueezed_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not same(size, 1)]


def reachable(roots: Sequence[Op]) -> list[Op]:
    """The roots and all the ops that they need, in an order in which they can run."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        op = pending.pop()
        for source in (*(view.op for view in op.reads()), *op.after):
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda op: op.number)
