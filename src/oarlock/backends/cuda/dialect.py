"""CUDA C. Whatever takes more than one expression is in `functions.cuh`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends.gpu.dialect import Dialect
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.target import GROUP

ENTRY = "oarlock_kernel"
HEADER = "functions.cuh"

# In these, T is the first operand's type, and U the unsigned one in which its arithmetic wraps.
_ORDERED = {
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "maximum": "ol::maximum<{T}>({0}, {1})",
    "minimum": "ol::minimum<{T}>({0}, {1})",
}
_BITWISE = {**_ORDERED, "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "abs": "{0}"}
_BOOL = _BITWISE | {"not": "!{0}", "add": "{0} | {1}", "mul": "{0} & {1}", "fma": "{0} & {1} | {2}"}
_UNSIGNED = _BITWISE | {
    "not": "~{0}",
    "neg": "{U}(0) - {U}({0})",
    "add": "{U}({0}) + {U}({1})",
    "sub": "{U}({0}) - {U}({1})",
    "mul": "{U}({0}) * {U}({1})",
    "fma": "{U}({0}) * {U}({1}) + {U}({2})",
    "sign": "{0} != 0",
    "pow": "ol::unsigned_power<{U}>({0}, {1})",
    "gcd": "ol::gcd<{U}>({0}, {1})",
    "floor_divide": "{1} ? {0} / {1} : 0",
    "remainder": "{1} ? {0} % {1} : 0",
    "shift_left": "{U}({1}) < {bits} ? {U}({0}) << {1} : 0",
    "shift_right": "{U}({1}) < {bits} ? {0} >> {1} : 0",
}
_SIGNED = _UNSIGNED | {
    "abs": "ol::magnitude<{U}>({0})",
    "sign": "({0} > 0) - ({0} < 0)",
    "pow": "ol::signed_power<{U}, {T}>({0}, {1})",
    "gcd": "ol::gcd(ol::magnitude<{U}>({0}), ol::magnitude<{U}>({1}))",
    "floor_divide": "ol::signed_quotient<{U}, {T}>({0}, {1})",
    "remainder": "ol::signed_remainder<{T}>({0}, {1})",
    "shift_right": "{0} >> ({U}({1}) < {bits} ? {1} : {bits} - 1)",
}
_FROM_LIBRARY = (
    "sqrt floor rint exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh "
    "atanh erf erfc"
)
_REAL = {
    **_ORDERED,
    **{name: f"::{name}{{f}}({{0}})" for name in _FROM_LIBRARY.split()},
    **{
        name: f"::{name}{{f}}({{0}}, {{1}})" for name in ("atan2", "hypot", "copysign", "nextafter")
    },
    "neg": "-{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "::fma{f}({0}, {1}, {2})",
    "abs": "::fabs{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "pow": "{1} == 2 ? {0} * {0} : ::pow{f}({0}, {1})",
    "floor_divide": "ol::real_quotient<{T}>({0}, {1})",
    "remainder": "ol::real_remainder<{T}>({0}, {1})",
    "sigmoid": "ol::sigmoid<{T}>({0})",
    "logaddexp": "ol::logaddexp<{T}>({0}, {1})",
    "erfinv": "::erfinv{f}({0} + 0)",  # the reference drops the sign of -0
    "exponent": "ol::exponent<{T}>({0})",
    "log2": "ol::binary_log<{T}>({0})",
    "log10": "ol::decimal_log({0})",
    "lgamma": "::lgamma(double({0}))",  # lgammaf loses most of its digits between -10 and -2
}
_NEXT_HALF = "ol::from_{name}(ol::next_half({0}, {1}, ol::to_{name}({0})))"
_BY_DTYPE: dict[DType, dict[str, str]] = {
    dtypes.bool_: _BOOL,
    **dict.fromkeys(dtypes.UNSIGNED, _UNSIGNED),
    dtypes.uint64: _UNSIGNED | {"random_bits": "ol::threefry({0}, {1})"},
    **dict.fromkeys(dtypes.SIGNED, _SIGNED),
    **dict.fromkeys(dtypes.FLOATING, _REAL),
    **dict.fromkeys(dtypes.HALF, _REAL | {"nextafter": _NEXT_HALF}),
}


def _in_variables(dtype: DType) -> str:
    if dtype in dtypes.FLOATING:
        return "double" if dtype == dtypes.float64 else "float"
    return "bool" if dtype == dtypes.bool_ else f"{dtype.kind}{8 * dtype.itemsize}"


def _in_memory(dtype: DType) -> str:
    return (
        "u8" if dtype == dtypes.bool_ else "u16" if dtype in dtypes.HALF else _in_variables(dtype)
    )


def _wrapping(dtype: DType) -> str:
    return "u64" if dtype.itemsize == 8 else "u32"


def _cast(value: str, dtype: DType) -> str:
    if dtype in dtypes.HALF:
        return f"ol::from_{dtype}(ol::to_{dtype}(float({value})))"
    return f"{_in_variables(dtype)}({value})"


def _converted(x: str, source: DType, dtype: DType) -> str:
    if (source, dtype) == (dtypes.float64, dtypes.float16):  # through float it would round twice
        return f"ol::from_float16(ol::to_float16({x}))"
    if source in dtypes.FLOATING and dtype in dtypes.INTEGER:
        whole = "i64" if dtype in (dtypes.int64, dtypes.uint32) else "i32"
        x = f"ol::truncated_u64({x})" if dtype == dtypes.uint64 else f"ol::truncated<{whole}>({x})"
    return _cast(x, dtype)


class CudaC(Dialect):
    index = dtypes.int64
    group = "(i64(blockIdx.y) * gridDim.x + blockIdx.x)"
    lane = "i64(threadIdx.x)"
    barrier = full_barrier = "__syncthreads();"

    def __init__(self) -> None:
        self._shared: list[str] = []
        self._first = ""

    def _word(self, argument: int) -> str:
        return f"kernel_arguments.words[{self._first}{argument}]"

    def _buffer(self, argument: int, element: str) -> str:
        return f"ol::buffer<{element}>({self._word(argument)})"

    @contextmanager
    def arguments_from(self, first: str) -> Iterator[None]:
        self._first = f"{first} + "
        yield
        self._first = ""

    @staticmethod
    def has_function(name: str, dtype: DType) -> bool:
        return dtype in _BY_DTYPE and (name in ("select", "convert") or name in _BY_DTYPE[dtype])

    @staticmethod
    def has_atomic(name: str, dtype: DType) -> bool:
        return name in ("add", "maximum", "minimum") and dtype in _BY_DTYPE and dtype.itemsize >= 4

    def apply(self, name: str, operands: Sequence[str], source: DType, dtype: DType) -> str:
        if name == "select":
            return "({} ? {} : {})".format(*operands)
        if name == "convert":
            return _converted(operands[0], source, dtype)
        value = _BY_DTYPE[source][name].format(
            *operands,
            T=_in_variables(source),
            U=_wrapping(source),
            bits=8 * source.itemsize,
            f="f" * (source != dtypes.float64),
            name=source.name,
        )
        return _cast(value, dtype)

    def variable(self, name: str, dtype: DType, value: str) -> str:
        return f"{_in_variables(dtype)} {name} = {value};"

    def shared(self, name: str, dtype: DType, count: int) -> None:
        self._shared.append(f"__shared__ {_in_variables(dtype)} {name}[{count}];\n")

    def literal(self, value: Any) -> str:
        dtype = value.dtype
        if dtype not in dtypes.FLOATING:
            number = int(value)
            digits = f"{number}LL" if abs(number) < 1 << 63 else f"{number % (1 << 64):#x}ULL"
            return _cast(digits, dtype)
        wide = value.astype(dtypes.working(dtype))
        if not np.isfinite(wide) or 0 < abs(wide) < np.finfo(wide.dtype).tiny:
            bits = wide.view(f"u{wide.itemsize}")
            return f"ol::real_of({_wrapping(dtype)}({bits:#x}))"
        return f"({float(wide)!r}{'f' * (dtype != dtypes.float64)})"

    def size(self, argument: int) -> str:
        return f"i64({self._word(argument)})"

    def passed(self, argument: int, dtype: DType) -> str:
        if dtype in dtypes.FLOATING:
            return f"ol::real_of({_wrapping(dtype)}({self._word(argument)}))"
        return _cast(self._word(argument), dtype)

    def load(self, buffer: int, position: str, dtype: DType) -> str:
        element = f"{self._buffer(buffer, _in_memory(dtype))}[{position}]"
        if dtype in dtypes.HALF:
            return f"ol::from_{dtype}({element})"
        return f"bool({element})" if dtype == dtypes.bool_ else element

    def store(self, buffer: int, position: str, value: str, dtype: DType) -> str:
        stored = f"ol::to_{dtype}({value})" if dtype in dtypes.HALF else value
        return f"{self._buffer(buffer, _in_memory(dtype))}[{position}] = {stored};"

    def atomic(self, name: str, buffer: int, position: str, value: str, dtype: DType) -> str:
        element = _in_variables(dtype)
        if dtype in dtypes.INTEGER:
            function = f"atomic{name[:3].title()}"
            element = _wrapping(dtype) if name == "add" else element
        elif name == "add":
            function = "atomicAdd" if dtype == dtypes.float64 else "ol::atomic_add"
        else:
            function = f"ol::atomically<{element}, ol::{name}<{element}>>"
        return f"{function}({self._buffer(buffer, element)} + ({position}), {element}({value}));"

    def report(self, faults: int, check: str, value: str) -> str:
        return f"ol::report({self._buffer(faults, 'u32')}, {check}, {value});"

    def has_failed(self, faults: int) -> str:
        return f"({self._buffer(faults, 'u32')}[0] != 0)"

    def source(self, statements: str, arguments: int) -> str:
        words = f"ol::Arguments<{max(arguments, 1)}>"
        return (
            f'#include "{HEADER}"\n'
            # Without the 1, the assembler spills registers to fit more workgroups at once.
            f'extern "C" __global__ void __launch_bounds__({GROUP}, 1)\n'
            f"{ENTRY}(const __grid_constant__ {words} kernel_arguments) {{\n"
            "using ol::min;\n"  # CUDA's own is ambiguous between an index and a plain number
            f"{''.join(self._shared)}{statements}\n}}\n"
        )
