"""What a GPU back end must do: hold memory, and run kernels in the order that they are given."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

from oarlock.backends.gpu.dialect import Dialect
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.primitive import Primitive
from oarlock.kernels.gpu.target import Target
from oarlock.primitives.indexing import out_of_range

_MOST_UNREAD_CHECKS = 1 << 14

Queuer: TypeAlias = Callable[[Sequence[Any], Any], None]


class Pointer(NamedTuple):
    """As an argument: a buffer, whose position 0 is `start` elements into `memory`."""

    memory: Any
    start: int
    dtype: DType


class Call(NamedTuple):
    """A launch, by the places of its count of workgroups and its arguments among some values."""

    kernel: Any  # from `build`, or a `LibraryProduct`
    groups: int
    arguments: list[int]


class Check(NamedTuple):
    """What a kernel's report of a bad index refers to."""

    size: int
    failure: Callable[[IndexError], IndexError]


class Driver(ABC):
    """One open device. Work is queued, and only `read` and `wait` wait for it.

    Callers hold `lock` around each use.
    """

    name: str
    dialect: ClassVar[type[Dialect]]
    dtypes: ClassVar[frozenset[DType]]  # of tensors; within an operator, memory holds any dtype

    def __init__(self, description: str, target: Target) -> None:
        self.description, self.target = description, target
        self.lock = threading.RLock()
        self.kernels: dict[Any, Any] = {}  # what `build` gave, by kernel, the latest used last
        self.faults = Pointer(self.allocate(4, dtypes.uint32), 0, dtypes.uint32)
        self.faults_argument: Any = self.faults
        self._unread: list[Check] = []
        self._clear_faults()

    @abstractmethod
    def allocate(self, count: int, dtype: DType) -> Any:
        """Memory for `count` elements, which goes back to a pool when the object is collected.

        Raises a `MemoryError` or a `ValueError` that says what to do.
        """

    @abstractmethod
    def write(self, memory: Any, array: Any) -> None:
        """Copy a flat, contiguous NumPy array to the start of `memory`, after all queued work.

        The array may change as soon as this returns.
        """

    @abstractmethod
    def read(self, first: Pointer, count: int) -> Any:
        """A fresh, flat NumPy array of consecutive elements."""

    @abstractmethod
    def build(self, dialect: Dialect, source: str) -> Any:
        """A kernel for `launch`, from the source that `dialect` gave."""

    @abstractmethod
    def launch(self, kernel: Any, arguments: Sequence[int | Pointer], groups: int) -> None:
        """Queue at least `groups` workgroups of `GROUP` threads. Integers are signed."""

    @abstractmethod
    def submit(self) -> None:
        """Start what has been queued."""

    @abstractmethod
    def wait(self) -> None:
        """Return once all work is done."""

    def allocate_result(self, count: int, dtype: DType) -> Any:
        """Like `allocate`, for what may be given to the library that we work for."""
        return self.allocate(count, dtype)

    def scratch(self, sizes: Any) -> tuple[Any, Any]:
        """Arguments for buffers of an array's bytes, and what to keep until they are launched."""
        blocks = [self.allocate(size // 4, dtypes.uint32) for size in sizes.tolist()]
        return [Pointer(block, 0, dtypes.uint32) for block in blocks], None

    def arguments(self, arrays: Iterable[Any]) -> list[Any]:
        """Device arrays, as values for a sequence."""
        return [Pointer(x.base, x.offset // x.dtype.itemsize, x.dtype) for x in arrays]

    def build_all(self, sources: Sequence[tuple[Dialect, str]]) -> list[Any]:
        return [self.build(*source) for source in sources]

    def sequence(self, calls: Sequence[Call], count: int, slots: int) -> Queuer:
        """A function that queues those calls that have any workgroups.

        It takes `count` values, and then the `slots` more that `scratch` gave.
        """
        return partial(self._launch_all, calls)

    def _launch_all(self, calls: Sequence[Call], values: Sequence[Any], scratch: Any) -> None:
        values = [*values, *scratch]
        for kernel, groups, places in calls:
            if values[groups]:
                self.launch(kernel, [values[i] for i in places], values[groups])

    def address(self, memory: Any) -> int:
        """Where memory starts. A device that has no addresses puts every block at the same one."""
        return 1 << 40

    def is_foreign(self, memory: Any) -> bool:
        """Whether another library owns it, so that it may overlap any other block."""
        return False

    def routine(self, primitive: Primitive, dtype: DType) -> Callable[..., Any] | None:
        """A library's version of a primitive whose first operand has this dtype, if there is one.

        It takes contiguous device arrays and the parameters, and gives a fresh contiguous one.
        """
        return None

    def expect(self, checks: Sequence[Check]) -> int:
        """Note checks that kernels are about to make. Returns the number of the first."""
        if len(self._unread) > _MOST_UNREAD_CHECKS:
            self.raise_fault()
        self._unread += checks
        return len(self._unread) - len(checks)

    def raise_fault(self) -> None:
        """Wait for the kernels that check indices, and raise the first fault that they found."""
        if self._unread:
            unread, self._unread = self._unread, []
            words = self.read(self.faults, 4)
            if words[0]:
                self._clear_faults()
                size, failure = unread[words[1]]
                raise failure(out_of_range(int(words[2:].view(dtypes.int64)[0]), size))

    def _clear_faults(self) -> None:
        self.write(self.faults.memory, dtypes.uint32.type(0).repeat(4))
