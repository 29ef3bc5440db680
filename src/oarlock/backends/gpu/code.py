"""Writes a kernel's statements, in what GPU languages have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from oarlock.backends.gpu.dialect import Dialect
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.ir.kernel import Index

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

    def __str__(self) -> str:
        return "\n".join(self._lines)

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
