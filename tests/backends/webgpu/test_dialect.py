"""Constants, arguments, shared arrays, atomics and faults in kernels."""

import re
from itertools import pairwise

import numpy as np
import pytest

from oarlock.backends.gpu.driver import Check
from oarlock.backends.webgpu import library
from oarlock.backends.webgpu.dialect import WGSL
from oarlock.ir import dtypes
from oarlock.kernels.gpu.target import GROUP
from tests.backends.webgpu.kernels import PRIMITIVES, built, driver, evaluated, run, uploaded
from tests.backends.webgpu.values import REAL, assert_nowhere, corners, differences, pairs


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_literals_and_choices_keep_their_bits(dtype):
    w, values = WGSL(), corners(dtype)
    keeps = np.arange(values.size) % 2 == 0
    choice = w.apply("select", ["x0", "x1", w.literal(values[1])], dtypes.bool_, dtype)
    texts = [choice, *map(w.literal, values)]
    chosen, *constants = evaluated([(text, dtype) for text in texts], keeps, values)
    assert not differences(chosen, np.where(keeps, values, values[1])).any()
    assert not differences(np.array(constants)[:, 0], values).any()


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_fma_is_a_product_and_a_sum(dtype):
    x, y, z = np.random.default_rng(0).integers(-15, 16, (3, 100)).astype(dtype)
    text = WGSL().apply("fma", ["x0", "x1", "x2"], dtype, dtype)
    np.testing.assert_array_equal(evaluated([(text, dtype)], x, y, z)[0], x * y + z)


def test_no_algebra_that_assumes_finite_numbers_is_applied():
    w, f = WGSL(), dtypes.float32

    def call(name, *operands):
        return w.apply(name, operands, f, f)

    def converted(x, *path):
        for source, dtype in pairwise(path):
            x = w.apply("convert", [x], source, dtype)
        return x

    zero, large, inf = (w.literal(np.float32(v)) for v in (0, 1e8, np.inf))
    x = np.array([0, -0.0, 1, -3, np.inf, -np.inf, np.nan], f)
    n = np.full(x.size, 2**24 + 1, np.int32)
    with np.errstate(all="ignore"):
        cases = {
            call("mul", "x0", zero): x * 0,
            call("add", "x0", zero): x + 0,
            call("sub", zero, "x0"): 0 - x,
            call("sub", "x0", "x0"): x - x,
            call("add", "x0", call("neg", "x0")): x - x,
            call("sub", inf, inf): x * np.nan,
            call("div", "x0", "x0"): x / x,
            call("div", "x0", zero): x / 0,
            call("sub", call("add", "x0", large), large): x + 1e8 - 1e8,
            call("mul", "x0", converted("(x1 < 0)", dtypes.bool_, f)): x * 0,
            call("mul", "x0", call("sign", zero)): x * 0,
            call("mul", "x0", converted("i32(0)", dtypes.int32, f)): x * 0,
            call("mul", "x0", converted(w.literal(np.int64(0)), dtypes.int64, f)): x * 0,
            call("mul", "x0", converted(w.literal(np.float64(0)), dtypes.float64, f)): x * 0,
        }
    for text, found in zip(cases, evaluated([(text, f) for text in cases], x, n)):
        assert_nowhere(differences(found, cases[text]), text, x, found)
    there_and_back = converted("x0", dtypes.int32, f, dtypes.int32)
    assert evaluated([(there_and_back, dtypes.int32)], n)[0][0] == 2**24


def test_integer_constants_may_overflow_and_be_divided_by_zero():
    w, i = WGSL(), dtypes.int32
    most, zero = w.literal(np.int32(2**31 - 1)), w.literal(np.int32(0))
    texts = [w.apply("add", [most, most], i, i), w.apply("floor_divide", [most, zero], i, i)]
    assert np.ravel(evaluated([(text, i) for text in texts], np.zeros(1, i))).tolist() == [-2, 0]


@pytest.mark.parametrize(
    "value", [np.int64(-(2**40) - 3), np.float64(-np.pi), np.float32(-np.inf)], ids=repr
)
def test_a_value_is_passed_as_its_bits(value):
    w, out = WGSL(), uploaded(np.zeros(1, value.dtype))
    kernel = built(w, w.store(1, "i", w.passed(2, value.dtype), value.dtype), 3)
    run(kernel, 1, out, int(value.view(f"i{value.itemsize}")))
    assert driver().read(out, 1)[0] == value


def test_a_view_may_run_backward_and_share_its_block_with_another():
    w, i64, block = WGSL(), dtypes.int64, uploaded(np.arange(8))
    kernel = built(w, w.store(1, "i", w.load(2, f"i * {w.size(4)}", i64), i64), 5)
    run(kernel, 3, block._replace(start=1), block._replace(start=7), block, -1)
    assert driver().read(block, 8).tolist() == [0, 7, 6, 5, 4, 5, 6, 7]


@pytest.mark.parametrize("dtype", [dtypes.bool_, dtypes.float16, dtypes.int64], ids=str)
def test_a_workgroup_shares_an_array(dtype):
    w, x = WGSL(), pairs(dtype)[1][-2 * GROUP :]
    w.shared("tile", dtype, GROUP)
    statements = [
        f"tile[{w.lane}] = {w.load(1, 'i', dtype)};",
        w.barrier,
        w.store(1, "i", f"tile[{GROUP - 1} - {w.lane}]", dtype),
    ]
    run(built(w, "\n".join(statements), 2), x.size, both := uploaded(x))
    assert not differences(driver().read(both, x.size), x.reshape(2, -1)[:, ::-1].ravel()).any()


ATOMICS = [
    *[(name, dtype) for name in ("add", "maximum", "minimum") for dtype in ("f4", "i4", "u4")],
    ("add", "i8"),
    ("add", "u8"),
]


@pytest.mark.parametrize(("name", "code"), ATOMICS)
def test_atomics_lose_nothing_however_many_threads_meet(name, code):
    w, rng, dtype, count = WGSL(), np.random.default_rng(0), np.dtype(code), 1 << 17
    slots = np.minimum(rng.integers(0, 50, count), 4).astype(np.int32)
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype == dtypes.float32:
        values = rng.integers(-99, 100, count).astype(dtype)
        values[:4], slots[:4] = [np.nan, np.inf, -np.inf, np.inf], [0, 1, 1, 2]
    expected = np.ones(6, dtype)
    totals = uploaded(expected)
    assert w.has_atomic(name, dtype)
    statement = w.atomic(name, 1, w.load(2, "i", slots.dtype), w.load(3, "i", dtype), dtype)
    run(built(w, statement, 4), count, totals._replace(start=1), uploaded(slots), uploaded(values))
    with np.errstate(invalid="ignore"):
        getattr(np, name).at(expected[1:], slots, values)
    np.testing.assert_array_equal(driver().read(totals, 6), expected)


def test_atomics_that_two_words_cannot_do_are_not_offered():
    assert not WGSL.has_atomic("maximum", dtypes.int64)
    assert not WGSL.has_atomic("add", dtypes.float64)


def test_one_fault_is_reported_whole_and_later_kernels_see_it():
    w, later, device = WGSL(), WGSL(), driver()
    report = built(w, w.report(1, w.size(2), "vec2u(u32(i + 1), u32(i + 1))"), 3)
    look = built(later, later.store(2, "i", later.has_failed(1), dtypes.bool_), 3)
    seen = uploaded(np.array([True, False]))
    first = device.expect([Check(size, lambda error: error) for size in (5, 7)])
    run(look, 1, device.faults, seen)
    run(report, 10_000, device.faults, first + 1)
    run(look, 1, device.faults, seen._replace(start=1))
    assert device.read(seen, 2).tolist() == [False, True]
    with pytest.raises(IndexError, match=r"\b7\b") as caught:
        device.raise_fault()
    high, low = divmod(int(re.search(r"\d{10,}", str(caught.value))[0]), 1 << 32)
    assert high == low


def test_the_functions_said_to_loop_are_those_that_do():
    w, found = WGSL(), set()
    for dtype in REAL:
        for name in filter(
            lambda name: w.has_function(name, dtype), PRIMITIVES.keys() - {"select"}
        ):
            if re.search(
                r"\b(for|while|loop)\b", library.needed_by(w.apply(name, "x", dtype, dtype))
            ):
                assert dtype in dtypes.INTEGER
                found.add(name)
    assert found == WGSL.looping


def test_a_source_has_only_the_functions_that_it_needs():
    w, f = WGSL(), dtypes.float32
    source = w.source(w.store(0, "0", w.apply("abs", [w.load(0, "0", f)], f, f), f), 1)
    assert set(re.findall(r"fn (\w+)", source)) == {
        "main",
        "f32_abs",
        "as_bits",
        "as_real",
        "magnitude",
    }
