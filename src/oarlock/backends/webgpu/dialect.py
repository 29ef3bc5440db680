"""Spells a kernel in WGSL.

Binding 0 is a uniform: a word that is always zero, then one for each argument. A buffer's word is
the position of its first element. The buffers that the kernel uses follow, in order of argument.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.webgpu import atomics, functions, library
from oarlock.backends.webgpu.elements import in_buffers, in_variables
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.kernels.gpu.target import GROUP

READ_ONLY, WRITABLE = "var<storage, read>", "var<storage, read_write>"

_ENTRY = f"""\
@compute @workgroup_size({GROUP})
fn main(
    @builtin(workgroup_id) group_id: vec3u,
    @builtin(num_workgroups) group_counts: vec3u,
    @builtin(local_invocation_index) lane_id: u32,
) {{
unknown_zero = arguments.zero.x;
let group_number = i32(group_id.y * group_counts.x + group_id.x);
let lane_number = i32(lane_id);"""


class WGSL(Dialect):
    index = dtypes.int32
    group = "group_number"
    lane = "lane_number"
    barrier = "workgroupBarrier();"
    full_barrier = "storageBarrier(); workgroupBarrier();"
    # Functions with a loop, of fewer than 100 steps, and only for integers.
    looping: ClassVar[frozenset[str]] = frozenset({"gcd", "pow"})

    def __init__(self) -> None:
        self.buffers: dict[int, str] = {}  # the type of the elements, by argument
        self.written: set[int] = set()  # the others are bound read-only
        self.sizes: set[int] = set()
        self.arguments = 0
        self._declarations: dict[str, None] = {}

    @staticmethod
    def has_function(name: str, dtype: DType) -> bool:
        return functions.has_function(name, dtype)

    @staticmethod
    def has_atomic(name: str, dtype: DType) -> bool:
        return atomics.has_atomic(name, dtype)

    def apply(self, name: str, operands: Sequence[str], source: DType, dtype: DType) -> str:
        return functions.apply(name, operands, source, dtype)

    def variable(self, name: str, dtype: DType, value: str) -> str:
        return f"var {name}: {in_variables(dtype)} = {value};"

    def shared(self, name: str, dtype: DType, count: int) -> None:
        self._declarations[f"var<workgroup> {name}: array<{in_variables(dtype)}, {count}>;"] = None

    def literal(self, value: Any) -> str:
        return functions.literal(value)

    def size(self, argument: int) -> str:
        self.sizes.add(argument)
        return _low_word(argument)

    def passed(self, argument: int, dtype: DType) -> str:
        word = f"arguments.word{argument}"
        return word if dtype.itemsize == 8 else f"bitcast<f32>({word}.x)"

    def load(self, buffer: int, position: str, dtype: DType) -> str:
        element = self._element(buffer, position, dtype)
        return f"({element} != 0u)" if dtype == dtypes.bool_ else element

    def store(self, buffer: int, position: str, value: str, dtype: DType) -> str:
        self.written.add(buffer)
        word = f"u32({value})" if dtype == dtypes.bool_ else value
        return f"{self._element(buffer, position, dtype)} = {word};"

    def atomic(self, name: str, buffer: int, position: str, value: str, dtype: DType) -> str:
        array = self._atomics(buffer, dtype)
        self._declarations[atomics.combiner(name, array, dtype)] = None
        return f"{name}_{array}({_low_word(buffer)} + ({position}), {value});"

    def report(self, faults: int, check: str, value: str) -> str:
        array = self._atomics(faults, dtypes.uint32)
        self._declarations[atomics.reporter(array)] = None
        return f"report_{array}({_low_word(faults)}, {check}, {value});"

    def has_failed(self, faults: int) -> str:
        array = self._atomics(faults, dtypes.uint32)
        return f"(atomicLoad(&{array}[{_low_word(faults)}]) != 0u)"

    def source(self, statements: str, arguments: int) -> str:
        self.arguments = arguments
        words = "".join(f", word{argument}: vec2u" for argument in range(arguments))
        lines = [
            f"struct Arguments {{ zero: vec2u{words} }}",
            "@group(0) @binding(0) var<uniform> arguments: Arguments;",
            *(
                f"@group(0) @binding({binding}) "
                f"{WRITABLE if argument in self.written else READ_ONLY} "
                f"buffer{argument}: array<{element}>;"
                for binding, (argument, element) in enumerate(sorted(self.buffers.items()), 1)
            ),
            *self._declarations,
            _ENTRY,
            statements,
            "}\n",
        ]
        text = "\n".join(lines)
        return f"{text}{library.needed_by(text)}\n"

    def _array(self, buffer: int, element: str) -> str:
        self.buffers[buffer] = element
        return f"buffer{buffer}"

    def _atomics(self, buffer: int, dtype: DType) -> str:
        self.written.add(buffer)  # even to be loaded
        return self._array(buffer, atomics.element(dtype))

    def _element(self, buffer: int, position: str, dtype: DType) -> str:
        return f"{self._array(buffer, in_buffers(dtype))}[{_low_word(buffer)} + ({position})]"


def _low_word(argument: int) -> str:
    return f"bitcast<i32>(arguments.word{argument}.x)"
