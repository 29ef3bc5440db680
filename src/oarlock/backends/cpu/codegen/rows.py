"""What the routines of a `RowLoop` kernel share: elements, loops, the stack and calls."""

from collections.abc import Callable, Sequence

from oarlock.backends.cpu.codegen import elements
from oarlock.backends.cpu.codegen.addresses import known, pointer, terms, times
from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import RowLoop


class Rows:
    """Renders a routine for the rows from `start` to `stop`."""

    def __init__(self, kernel: RowLoop, machine: Machine) -> None:
        self.kernel, self.machine = kernel, machine
        self.code = code = Code()
        steps = known(code, kernel.steps)
        self.start, self.stop = (code.integer(times(x, steps)) for x in (code.begin, code.end))
        # Of each operand's row, and last of the result's.
        self.shapes = [[known(code, size) for size in shape] for shape in kernel.shapes]
        self._allocations = 0

    def each(self, start: Integer, stop: Integer, body: Callable[[Value], object]) -> None:
        def step(i: Value) -> list[Value]:
            body(i)
            return []

        self.fold(start, stop, step)

    def fold(
        self, start: Integer, stop: Integer, body: Callable[..., Sequence[Value]], *first: Value
    ) -> list[Value]:
        """`values = body(i, *values)` for each i."""
        code = self.code
        return code.loop(start, stop, 1, lambda i, values: body(code.integer(i), *values), first)

    def in_vectors(
        self, start: Integer, stop: Integer, lanes: int, body: Callable[[list[Value]], None]
    ) -> None:
        """Gives `body` a position for each lane. Spare lanes repeat the last."""
        last = self.code.integer(stop) - 1

        def vector(number: Value) -> None:
            body([(number * lanes + start + k).intrinsic("smin", last) for k in range(lanes)])

        self.each(0, (last - start + lanes).apply("udiv", lanes), vector)

    def operand_at(self, number: int, *position: Integer) -> Value:
        access = self.kernel.operands[number]
        return pointer(self.code, access, self.kernel.dtype, terms(self.code, access, position))

    def read(self, number: int, *position: Integer) -> Value:
        dtype = self.kernel.dtype
        stored = self.code.load(self.operand_at(number, *position), elements.in_memory(dtype))
        return elements.unpacked(stored, dtype)

    def result_at(self, dtype: DType, *position: Integer) -> Value:
        access = self.kernel.result
        return pointer(self.code, access, dtype, terms(self.code, access, position))

    def workspace(self) -> Value:
        """The first row's serves them all, since they take turns."""
        access = self.kernel.operands[-1]
        return pointer(self.code, access, dtypes.int64, terms(self.code, access, [self.start]))

    def stack(self, element: str, count: int = 1) -> Value:
        """Memory for the whole call. It must be asked for before any loop has been written."""
        self._allocations += 1  # in the text, or equal requests would get the same memory
        text = f"alloca {element}, i64 {max(count, 1)}, align 64 ; {self._allocations}"
        return self.code.pure(text, self.code.begin, element="ptr")

    def get(self, memory: Value, index: Integer, element: str, lanes: int = 1) -> Value:
        code = self.code
        return code.load(code.offset(memory, index, element), element, lanes, changing=True)

    def set(self, memory: Value, index: Integer, value: Value) -> None:
        self.code.store(value, self.code.offset(memory, index, value.element))

    def function(self, number: int) -> Value:
        return self.code.argument(self.kernel.functions[number].number, "ptr")

    def call(self, function: Value, *arguments: Value) -> None:
        self.code.effect(f"call void {function.text}({', '.join(map(str, arguments))})")

    def fail_if(self, condition: Value) -> None:
        """Reports the kernel's check, as for a bad index: unless an earlier check has failed."""
        code, (fault, check) = self.code, self.kernel.report
        record, number = code.argument(fault.number, "ptr"), code.argument(check.number, "i64")
        with (
            code.when(condition, rarely=True),
            code.when((self.get(record, 0, "i64") - 1).compare("uge", number)),
        ):
            self.set(record, 0, number + 1)
            self.set(record, 1, code.integer(0))
