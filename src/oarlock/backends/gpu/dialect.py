"""All that differs between GPU languages. Loops, conditions and position arithmetic do not."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from oarlock.ir.dtypes import DType


class Dialect(ABC):
    """Spells one kernel, and remembers what its source will need around the statements.

    A kernel's arguments are 64-bit words, named by number: a size, a buffer or a passed value.
    Operands are names of variables, so an expression may repeat them. In a variable, a bool is the
    language's own, a half type is a float32 that has been rounded to it, and an integer of the
    dtype `index` is one that `+ - * / % < ==` and `min` work on. No dtype is complex.
    """

    index: ClassVar[DType]
    group: ClassVar[str]  # the workgroup's number, as an index; spare groups may follow the last
    lane: ClassVar[str]  # the thread's number in its workgroup, as an index
    barrier: ClassVar[str]  # the statement that makes shared arrays' writes visible
    full_barrier: ClassVar[str]  # and the workgroup's writes to buffers too
    looping: ClassVar[frozenset[str]] = frozenset()  # functions whose steps count toward a limit

    @staticmethod
    @abstractmethod
    def has_function(name: str, dtype: DType) -> bool:
        """Whether `apply` has an elementwise primitive whose first operand has this dtype."""

    @staticmethod
    @abstractmethod
    def has_atomic(name: str, dtype: DType) -> bool:
        """Whether `atomic` has "add", "maximum" or "minimum" for a dtype of 32 or 64 bits."""

    @abstractmethod
    def apply(self, name: str, operands: Sequence[str], source: DType, dtype: DType) -> str:
        """An elementwise primitive's result of `dtype`. Its first operand is of dtype `source`.

        Beside the primitives there is "fma", `x * y + z` in any dtype that has `mul` and `add`.
        """

    @abstractmethod
    def variable(self, name: str, dtype: DType, value: str) -> str:
        """The statement that declares a variable, which `name = ...;` may change."""

    @abstractmethod
    def shared(self, name: str, dtype: DType, count: int) -> None:
        """Declare an array for the workgroup, whose `name[i]` are like variables."""

    @abstractmethod
    def literal(self, value: Any) -> str:
        """A NumPy scalar."""

    @abstractmethod
    def size(self, argument: int) -> str:
        """A signed argument, as an index."""

    def arguments_from(self, first: str) -> AbstractContextManager[None]:
        """On a target that `has_pointers`: meanwhile, arguments count from that variable's."""
        raise NotImplementedError

    @abstractmethod
    def passed(self, argument: int, dtype: DType) -> str:
        """The int64, float64 or (in the low half) float32 whose bits an argument holds."""

    @abstractmethod
    def load(self, buffer: int, position: str, dtype: DType) -> str:
        """An element. A buffer has one dtype, and positions may be negative in a reversed view."""

    @abstractmethod
    def store(self, buffer: int, position: str, value: str, dtype: DType) -> str:
        """The statement that sets an element."""

    @abstractmethod
    def atomic(self, name: str, buffer: int, position: str, value: str, dtype: DType) -> str:
        """The statement that combines `value` into an element, which other threads may too.

        A kernel does nothing else with such a buffer. A target that cannot add float64 also has
        "compensated_add", which keeps what rounding loses in the next element.
        """

    @abstractmethod
    def report(self, faults: int, check: str, value: str) -> str:
        """The statement that reports the int64 `value` as failing the check of index `check`.

        `faults` is a buffer of four uint32. The one thread that changes the first from 0 to 1
        sets the others to the check, and the low and the high half of the value.
        On CUDA, a check below 0 is a failed assertion, since nobody will read the report.
        """

    @abstractmethod
    def has_failed(self, faults: int) -> str:
        """Whether an earlier kernel has reported a fault."""

    @abstractmethod
    def source(self, statements: str, arguments: int) -> str:
        """The whole text of the kernel, which has that many arguments."""
