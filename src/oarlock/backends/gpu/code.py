"""Writes a kernel's statements, in what GPU languages have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from oarlock.backends.gpu.dialect import Dialect
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.kernel import Local
from oarlock.kernels.ir.kernel import Argument, Index

_COMPARISONS = ("eq", "ne", "lt", "le")


class Variable(NamedTuple):
    name: str
    dtype: DType

    def __str__(self) -> str:
        return self.name


class Code:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._lines: list[str] = []
        self._numbers = count()
        self._depth = 1
        self._shared: dict[DType, int] = {}
        self._origins: dict[Argument | None, str] = {}  # of the buffers that are in shared memory

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def source(self, arguments: int) -> str:
        for dtype, length in self._shared.items():
            self.dialect.shared(self.shared(dtype, 0), dtype, length)
        return self.dialect.source(str(self), arguments)

    def shared(self, dtype: DType, length: int) -> str:
        """The workgroup's one array of a dtype, which is at least that long."""
        self._shared[dtype] = max(self._shared.get(dtype, 0), length)
        return f"shared_{dtype}"

    @contextmanager
    def holding(self, buffers: Sequence[Local], first: Any, rows: int) -> Iterator[None]:
        """Meanwhile, these rows of the buffers are in shared memory."""
        for buffer, dtype, start, width in buffers:
            name = self.shared(dtype, start + rows * width)
            self._origins[buffer] = f"{name}[{start} - {first} * {width}"
        yield
        self._origins.clear()

    def load(self, buffer: Argument | None, position: Variable, dtype: DType) -> str:
        assert buffer is not None
        if buffer in self._origins:
            return f"{self._origins[buffer]} + {position}]"
        return self.dialect.load(buffer.number, position.name, dtype)

    def store(self, buffer: Argument | None, position: Variable, value: Variable) -> None:
        assert buffer is not None
        if buffer in self._origins:
            self.set(self.load(buffer, position, value.dtype), value)
        else:
            self.line(self.dialect.store(buffer.number, position.name, value.name, value.dtype))

    def line(self, statement: str) -> None:
        self._lines.append("  " * self._depth + statement)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def steps(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Variable]:
        position = self.position(start)
        with self.block(f"while ({position} < {stop})"):
            yield position
            self.set(position, f"{position} + {step}")

    def leave_if(self, condition: str) -> None:
        with self.block(f"if ({condition})"):
            self.line("return;")

    def let(self, dtype: DType, expression: Any) -> Variable:
        variable = Variable(f"v{next(self._numbers)}", dtype)
        self.line(self.dialect.variable(variable.name, dtype, str(expression)))
        return variable

    def set(self, variable: Any, expression: Any) -> None:
        self.line(f"{variable} = {expression};")

    def position(self, expression: Any) -> Variable:
        return self.let(self.dialect.index, expression)

    def size(self, size: Index) -> str:
        if not isinstance(size, int):
            return self.dialect.size(size.number)
        return self.dialect.literal(self.dialect.index.type(size))

    def coordinates(self, flat: Any, extents: Sequence[Any]) -> list[Variable]:
        """The last changes fastest."""
        found = []
        for extent in extents[:0:-1]:
            found.append(self.position(f"{flat} % {extent}"))
            flat = self.position(f"{flat} / {extent}")
        return [self.position(flat), *found[::-1]] if extents else []

    def literal(self, value: Any, dtype: DType) -> Variable:
        return self.let(dtype, self.dialect.literal(dtype.type(value)))

    def apply(self, name: str, *operands: Variable, dtype: DType | None = None) -> Variable:
        """By default, the result has the dtype of the last operand, or is a comparison's."""
        if dtype is None:
            dtype = dtypes.bool_ if name in _COMPARISONS else operands[-1].dtype
        names = [x.name for x in operands]
        return self.let(dtype, self.dialect.apply(name, names, operands[0].dtype, dtype))

    def converted(self, x: Variable, dtype: DType) -> Variable:
        return x if x.dtype == dtype else self.apply("convert", x, dtype=dtype)
