"""What a call passes to a kernel: buffers, sizes, and a few things that the runtime supplies."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.kernel import Access, Argument, Index
from oarlock.kernels.ir.loops import Op, View


class Fault(NamedTuple):
    """As an argument: where this thread reports a bad index."""


class Routine(NamedTuple):
    """As an argument: the address of a library's matrix product."""

    dtype: DType


class Function(NamedTuple):
    """As an argument: the address that a library has for this name."""

    name: str


class Passed(NamedTuple):
    """As an argument: a number that kernels should not differ by."""

    value: int


class CheckNumber(NamedTuple):
    """As an argument: which of a program's index checks a fault is reported for."""

    value: int


class Accumulator(NamedTuple):
    """As an argument: this chunk's own copy of a `per_chunk` buffer."""

    op: Op


class Copies(NamedTuple):
    """As an argument: how many copies a `per_chunk` buffer has."""

    op: Op


Operand: TypeAlias = (
    Op | Function | Size | Accumulator | Copies | Fault | Routine | Passed | CheckNumber
)


class Arguments:
    """Numbers a kernel's arguments as they are asked for. An op stands for its buffer."""

    def __init__(self) -> None:
        self.values: list[Operand] = []
        self._known: dict[tuple[type, Operand], Argument] = {}

    def of(self, value: Operand) -> Argument:
        key = type(value), value
        if key not in self._known:
            self._known[key] = Argument(len(self.values))
            self.values.append(value)
        return self._known[key]

    def index(self, size: Size) -> Index:
        return size if isinstance(size, int) else self.of(size)

    def access(
        self, buffer: Op | Accumulator | None, view: View, lookups: Sequence[int] = ()
    ) -> Access:
        scales = [self.index(scale) for _, scale in view.lookups]
        return Access(
            None if buffer is None else self.of(buffer),
            self.index(view.offset),
            tuple(map(self.index, view.strides)),
            tuple(zip(lookups, scales)),
        )
