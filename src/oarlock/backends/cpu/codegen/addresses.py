"""Turns a kernel's arguments and accesses into values and pointers."""

from collections.abc import Sequence
from operator import attrgetter

from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.backends.cpu.codegen.elements import in_memory
from oarlock.ir.dtypes import DType
from oarlock.kernels.ir.kernel import Access, Argument, Index


def known(code: Code, index: Index) -> Integer:
    return code.argument(index.number, "i64") if isinstance(index, Argument) else index


def times(a: Integer, b: Integer) -> Integer:
    if isinstance(a, int) and a in (0, 1):
        return b if a else 0
    if isinstance(b, int) and b in (0, 1):
        return a if b else 0
    return a * b


def plus(a: Integer, b: Integer) -> Integer:
    return b if isinstance(a, int) and not a else a if isinstance(b, int) and not b else a + b


def terms(code: Code, access: Access, counters: Sequence[Integer]) -> list[Integer]:
    """What adds up to the position, short of lookups. Loops not yet entered count as 0."""
    steps = [times(i, known(code, stride)) for i, stride in zip(counters, access.strides)]
    return [known(code, access.offset), *steps]


def pointer(code: Code, access: Access, dtype: DType, parts: Sequence[Integer]) -> Value:
    """Outer loops' parts are added first, and constants last, where instructions hold them."""
    assert access.buffer is not None
    result, element = code.argument(access.buffer.number, "ptr"), in_memory(dtype)
    for part in sorted([x for x in parts if isinstance(x, Value)], key=attrgetter("depth")):
        result = code.offset(result, part, element)
    return code.offset(result, sum([x for x in parts if isinstance(x, int)]), element)
