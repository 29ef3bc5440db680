"""The kernel IR that back ends render.

A kernel is a plain value, so equal kernels are built once. It names no buffer and no symbolic
size: those are its numbered arguments. A CPU's is called for a range of rows, and its first loop
takes `extents[0]` steps for each row.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar, NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType


class Argument(NamedTuple):
    number: int


Index: TypeAlias = int | Argument


class Access(NamedTuple):
    """A `View` in a kernel. Lookups are (instruction, scale). An iota has no buffer."""

    buffer: Argument | None
    offset: Index
    strides: tuple[Index, ...]
    lookups: tuple[tuple[int, Index], ...]


@dataclass(frozen=True, slots=True)
class _Leaf:
    operands: ClassVar[tuple[int, ...]] = ()

    dtype: DType


@dataclass(frozen=True, slots=True)
class Load(_Leaf):
    """An element, or where the access has no buffer, its position."""

    access: Access


@dataclass(frozen=True, slots=True)
class Carry(_Leaf):
    """On a GPU, the total of the part of a scan before this thread's."""

    access: Access


@dataclass(frozen=True, slots=True)
class Constant(_Leaf):
    data: bytes


@dataclass(frozen=True, slots=True)
class Scalar(_Leaf):
    """An argument's own value."""

    argument: Argument


@dataclass(frozen=True, slots=True)
class Apply:
    """An elementwise function of earlier instructions."""

    dtype: DType
    operands: tuple[int, ...]
    function: str


@dataclass(frozen=True, slots=True)
class InRange:
    """A `CheckIndex`, which reports `check` at `fault`."""

    dtype: DType
    operands: tuple[int, ...]
    fault: Argument
    check: Argument


@dataclass(frozen=True, slots=True)
class Bisect:
    """A `Search` of the `length` elements that start at `table`."""

    dtype: DType
    operands: tuple[int, ...]
    table: Access
    length: Index
    right: bool


Instruction: TypeAlias = Load | Carry | Constant | Scalar | Apply | InRange | Bisect


class Totals(NamedTuple):
    """A chunk's buffer of spilled slices. As a kernel, it gives them their totals back."""

    buffer: Argument
    width: Index
    first_entry: Index
    pool: Argument | None


class Spill(NamedTuple):
    """A write's `counts` take one term for each step of loop `level`; deeper ones walk a slice.

    Writes with the same `counts` count each term once, and spill together.
    """

    level: int
    counts: Access
    totals: Totals


class Mode(StrEnum):
    SET = auto()  # on a CPU, results of the same loop that meet are combined first
    UPDATE = auto()  # combines with what the buffer holds
    SCAN = auto()  # writes every running result along the last loop
    TOTAL = auto()  # on a GPU: writes the result of a thread's whole walk


class Write(NamedTuple):
    """Where results go, and how those that meet are combined."""

    mode: Mode
    combiner: str
    dtype: DType
    accumulator: DType
    operands: tuple[int, ...]
    target: Access
    is_partial: bool = False  # as for a `Reduce`
    spill: Spill | None = None


class Bucketed(NamedTuple):
    """The buffer of a `Buckets` op, whose `parts` are `stride` elements apart."""

    buffer: Argument
    parts: Index
    stride: Index
    rows: Index
    buckets: int


class BucketSort(NamedTuple):
    """Fills a range of the parts of `target`, from an index of `length` elements."""

    source: Access
    length: Index
    target: Bucketed


class Loop(NamedTuple):
    """With `owner`, all loops run whole, for the points where that instruction is in the range.

    With `bucketed` too, the first loop takes only the steps in the range's buckets.
    """

    extents: tuple[Index, ...]
    body: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    owner: int | None = None
    bucketed: Bucketed | None = None


class Gemm(NamedTuple):
    """c = a @ b over the axes that `axes` spells. It adds to c when the first of them is k."""

    axes: str
    dtype: DType
    extents: tuple[Index, ...]
    a: Access
    b: Access
    c: Access
    blas: Argument | None


SHORT_SORT = 256  # elements; a longer row is sorted in a workspace


class RowLoop(NamedTuple):
    """A `Rowwise` op, whose routine runs `steps` times for each row."""

    routine: str
    dtype: DType  # of the operands
    steps: Index
    operands: tuple[Access, ...]
    result: Access
    shapes: tuple[tuple[Index, ...], ...]  # of each of those in one step
    functions: tuple[Argument, ...]
    across_rows: bool
    report: tuple[Argument, ...]  # if it can fail: where that is reported, and as which check


Kernel: TypeAlias = RowLoop | Loop | Gemm | Totals | BucketSort
