"""Functions that combine a value into a buffer. WGSL cannot pass a buffer, so each has its own."""

from oarlock.backends.webgpu.elements import in_variables
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

_BUILT_IN = {"add": "atomicAdd", "maximum": "atomicMax", "minimum": "atomicMin"}

_DIRECT = "    {built_in}(&{buffer}[at], value);"
_WITH_CARRY = """\
    let old = atomicAdd(&{buffer}[2 * at], value.x);
    atomicAdd(&{buffer}[2 * at + 1], value.y + u32(old + value.x < old));"""
_BY_EXCHANGE = """\
    var old = atomicLoad(&{buffer}[at]);
    loop {{
        let combined = as_bits(f32_{name}(as_real(old), value));
        if combined == old {{ break; }}
        let found = atomicCompareExchangeWeak(&{buffer}[at], old, combined);
        if found.exchanged {{ break; }}
        old = found.old_value;
    }}"""
# What is lost goes back into the total before it is large enough to lose digits of its own.
_COMPENSATED = """\
fn rounded_add_{buffer}(at: i32, value: f32) -> vec2f {{
    var old = atomicLoad(&{buffer}[at]);
    var total: f32;
    loop {{
        total = kept(as_real(old) + value);
        let found = atomicCompareExchangeWeak(&{buffer}[at], old, as_bits(total));
        if found.exchanged {{ break; }}
        old = found.old_value;
    }}
    let is_less = magnitude(value) < (old & ~SIGN);
    let larger = select(value, as_real(old), is_less);
    let lost = kept(select(as_real(old), value, is_less) - kept(total - larger));
    return vec2f(total, select(0.0, lost, is_finite(total)));
}}
fn compensated_add_{buffer}(at: i32, value: f32) {{
    let sum = rounded_add_{buffer}(at, value);
    if is_zero(sum.y) {{ return; }}
    let lost = rounded_add_{buffer}(at + 1, sum.y).x;
    if magnitude(lost) > magnitude(sum.x * power_of_two(-20)) {{
        let rest = rounded_add_{buffer}(at, as_real(atomicExchange(&{buffer}[at + 1], SIGN))).y;
        rounded_add_{buffer}(at + 1, rest);
    }}
}}"""
_REPORT = """\
fn report_{buffer}(at: i32, check: i32, value: vec2u) {{
    if atomicExchange(&{buffer}[at], 1u) == 0u {{
        atomicStore(&{buffer}[at + 1], u32(check));
        atomicStore(&{buffer}[at + 2], value.x);
        atomicStore(&{buffer}[at + 3], value.y);
    }}
}}"""
_BODIES = {
    dtypes.int32: _DIRECT,
    dtypes.uint32: _DIRECT,
    dtypes.float32: _BY_EXCHANGE,
    dtypes.int64: _WITH_CARRY,
    dtypes.uint64: _WITH_CARRY,
}


def has_atomic(name: str, dtype: DType) -> bool:
    return dtype in _BODIES and (name in _BUILT_IN if dtype.itemsize == 4 else name == "add")


def element(dtype: DType) -> str:
    return "atomic<i32>" if dtype == dtypes.int32 else "atomic<u32>"


def combiner(name: str, buffer: str, dtype: DType) -> str:
    """The function `<name>_<buffer>`."""
    if name == "compensated_add":
        return _COMPENSATED.format(buffer=buffer)
    body = _BODIES[dtype].format(name=name, built_in=_BUILT_IN[name], buffer=buffer)
    return f"fn {name}_{buffer}(at: i32, value: {in_variables(dtype)}) {{\n{body}\n}}"


def reporter(buffer: str) -> str:
    """The function `report_<buffer>`."""
    return _REPORT.format(buffer=buffer)
