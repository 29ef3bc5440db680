"""Each of the dialect's spellings gives what NumPy does, and NVRTC accepts it."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from oarlock.backends.cpu.codegen import functions
from oarlock.backends.cuda import nvrtc
from oarlock.backends.cuda.dialect import CudaC
from oarlock.backends.gpu.code import Code, Variable
from oarlock.backends.gpu.driver import Pointer
from oarlock.ir import dtypes
from oarlock.ir.primitive import Primitive
from oarlock.primitives.elementwise import Elementwise

REAL = sorted(dtypes.ALL - dtypes.COMPLEX, key=str)
ELEMENTWISE = {name: p for name, p in Primitive.registry.items() if isinstance(p, Elementwise)}
ROUNDED_ONCE = {"neg", "abs", "add", "sub", "mul", "div", "sqrt", "floor", "rint", "sign"}
ROUNDED_ONCE |= {"copysign", "nextafter", "remainder", "floor_divide", "select"}
pytestmark = pytest.mark.usefixtures("quietly")


@pytest.fixture
def quietly():
    with np.errstate(all="ignore"):
        yield


def corners(dtype):
    if dtype == dtypes.bool_:
        return np.array([False, True])
    random = np.random.default_rng(0)
    if dtype in dtypes.INTEGER:
        info = np.iinfo(dtype)
        small = [0, 1, 2, 3, 6, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65]
        edges = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
        spread = random.integers(info.min, info.max, 9, dtype)
        return np.concatenate(
            [np.array([*small, *np.negative(small)]).astype(dtype), edges, spread]
        )
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-4, 0.1, 0.5, 1 - info.epsneg, 1, 1.5, 2, 2.5]
    sizes += [3, 8, 10, 100, 1000, info.max, np.inf, *random.uniform(0, 9, 6)]
    sizes = np.array(sizes, np.float64)
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def pairs(dtype):
    return [x.ravel() for x in np.meshgrid(corners(dtype), corners(dtype))]


class Bench:
    """Builds one kernel, in which thread i works on element i of each array."""

    def __init__(self, driver, count):
        self.driver, self.count, self.arguments, self.results = driver, count, [], []
        self.dialect = CudaC()
        self.code = Code(self.dialect)
        self.i = self.code.position(f"{CudaC.group} * 256 + {CudaC.lane}")
        self.code.leave_if(f"{count} <= {self.i}")

    def argument(self, value):
        if isinstance(value, np.ndarray):
            memory = self.driver.allocate(value.size, value.dtype)
            self.driver.write(memory, value)
            value = Pointer(memory, 0, value.dtype)
        self.arguments.append(value)
        return len(self.arguments) - 1

    def load(self, array):
        return self.code.let(
            array.dtype, self.dialect.load(self.argument(array), self.i, array.dtype)
        )

    def output(self, initial):
        self.results.append((number := self.argument(initial), initial.size))
        return number

    def store(self, x):
        buffer = self.output(np.zeros(self.count, x.dtype))
        self.code.line(self.dialect.store(buffer, self.i, x.name, x.dtype))

    def run(self):
        source = self.dialect.source(str(self.code), len(self.arguments))
        assert nvrtc.compiled(source, 75).startswith(b"\x7fELF")
        kernel = self.driver.build(self.dialect, source)
        self.driver.launch(kernel, self.arguments, -(-self.count // 256))
        return [self.driver.read(self.arguments[number], size) for number, size in self.results]


def assert_same(actual, expected, what, ulps=0, signs=True):
    assert actual.dtype == expected.dtype, what
    if actual.dtype not in dtypes.FLOATING:
        np.testing.assert_array_equal(actual, expected, what)
        return
    info = ml_dtypes.finfo(actual.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    bounds = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
    np.testing.assert_allclose(actual, expected, *bounds, err_msg=what)
    differs = (np.signbit(actual) != np.signbit(expected)) & ~np.isnan(expected)
    assert not (signs and differs.any()), what


def test_it_has_every_function_that_the_cpu_generates():
    for dtype, (name, primitive) in itertools.product(REAL, ELEMENTWISE.items()):
        needed = functions.has_function(name, dtype)
        needed |= name in ("erfinv", "exponent", "nextafter", "pow", "gcd")
        if needed and dtype in primitive.accepts:
            assert CudaC.has_function(name, dtype), (name, dtype)


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_functions_follow_their_references(cuda, dtype):
    x, y = pairs(dtype)
    bench, expected = Bench(cuda, x.size), {}
    arrays = [np.arange(x.size) % 3 == 0, x, y]
    loaded = [bench.load(array) for array in arrays]
    for name, primitive in ELEMENTWISE.items():
        if name != "convert" and dtype in primitive.accepts and CudaC.has_function(name, dtype):
            used = slice(name != "select", 1 + min(len(primitive.partials), 2))
            expected[name] = primitive.reference(*arrays[used])
            bench.store(bench.code.apply(name, *loaded[used], dtype=expected[name].dtype))
    assert len(expected) > 10
    for actual, (name, values) in zip(bench.run(), expected.items()):
        ulps = 0 if name in ROUNDED_ONCE else 1 if dtype in dtypes.HALF else 6
        if (name, dtype) == ("erfc", dtypes.float64):  # SciPy's loses x * x units in the last place
            values = np.vectorize(math.erfc)(x)
        if (name, dtype) == ("lgamma", dtypes.float64):  # SciPy's has no digit right so near to 1
            values = np.where(x == 1 - 2**-53, np.euler_gamma * 2**-53, values)
        if name == "exponent":  # which C leaves open for these
            values = np.where(np.isfinite(x), values, 0)
        if name == "nextafter":  # NumPy's dtypes disagree on the way from 0 to -0
            actual = np.where((x == 0) & (y == 0) & (actual == 0), values, actual)
        assert_same(actual, values, name, ulps, signs=name not in ("maximum", "minimum"))


def test_conversions_follow_numpy(cuda):
    ties = 1 + np.outer([2**-11, 2**-8, 3 * 2**-11, 3 * 2**-8], [1, 1 + 2**-9, 1 + 2**-30]).ravel()
    large = np.array([65519, 65520, 2**31 - 128, 2**32 - 256, 2**62, 2**63, 2**64 - 2**40], float)
    bench, cases = Bench(cuda, 70), []
    for source in REAL:
        extra = np.concatenate([ties, large]).astype(source) if source in dtypes.FLOATING else []
        x = np.resize(np.array([*corners(source), *extra], source), 70)
        loaded = bench.load(x)
        for dtype in REAL:
            bench.store(bench.code.apply("convert", loaded, dtype=dtype))
            cases.append((x, dtype))
    for actual, (x, dtype) in zip(bench.run(), cases):
        defined = np.ones(x.size, bool)
        if x.dtype in dtypes.FLOATING and dtype in dtypes.INTEGER:
            wide, info = x.astype(np.float64), np.iinfo(dtype)
            defined = (wide > info.min - 1) & (wide < info.max + 1)
        assert_same(actual[defined], x.astype(dtype)[defined], f"{x.dtype} to {dtype}")


def test_literals_and_passed_values_keep_their_bits(cuda):
    bench, expected = Bench(cuda, 1), []
    for dtype in REAL:
        values = corners(dtype)
        buffer = bench.output(np.zeros_like(values))
        for i, value in enumerate(values):
            bench.code.line(
                bench.dialect.store(buffer, i, bench.code.literal(value, dtype).name, dtype)
            )
        expected.append(values)
    for value in (np.int64(-(2**62) - 1), np.float64(-0.1), np.float32(-0.1)):
        word = bench.argument(int(value.view(f"i{value.itemsize}")))
        bench.store(bench.code.let(value.dtype, bench.dialect.passed(word, value.dtype)))
        expected.append(np.array([value]))
    for actual, values in zip(bench.run(), expected):
        assert_same(actual, values, str(values.dtype))


def test_only_fma_rounds_a_product_and_a_sum_once(cuda):
    bench, expected = Bench(cuda, 1), []
    for dtype in REAL:
        step = float(ml_dtypes.finfo(dtype).eps) if dtype in dtypes.FLOATING else 0
        x, y, z = (bench.load(np.array([v]).astype(dtype)) for v in (1 + step, 1 - step, -1))
        bench.store(bench.code.apply("fma", x, y, z))
        bench.store(bench.code.apply("add", bench.code.apply("mul", x, y), z))
        expected += (
            [1, 1] if dtype == dtypes.bool_ else [dtype.type(-step * step if step else 0), 0]
        )
    assert [result[0] for result in bench.run()] == expected


def test_logarithms_are_exact_at_powers_of_their_base(cuda):
    bench, powers = Bench(cuda, 11), np.arange(11)
    for dtype, base in itertools.product((dtypes.float32, dtypes.float64), (2, 10)):
        bench.store(bench.code.apply(f"log{base}", bench.load((base**powers).astype(dtype))))
    assert [result.tolist() for result in bench.run()] == [powers.tolist()] * 4


def test_atomics_combine_every_value(cuda):
    bench, expected = Bench(cuda, 1200), []
    places = np.arange(1200) % 6
    for dtype, name in itertools.product(REAL, ("add", "maximum", "minimum")):
        assert CudaC.has_atomic(name, dtype) == (dtype.itemsize >= 4)
        if dtype.itemsize >= 4:
            values = np.random.default_rng(1).integers(-99, 99, 1200).astype(dtype)
            initial = np.zeros(6, dtype)
            if dtype in dtypes.FLOATING:
                values[places == 0] *= np.finfo(dtype).smallest_subnormal
                values[[601, 602, 603]], initial[4] = (np.nan, np.inf, -np.nan), np.nan
            else:
                values[places == 0] = np.iinfo(dtype).max
            value, buffer = bench.load(values), bench.output(initial)
            bench.code.line(bench.dialect.atomic(name, buffer, f"{bench.i} % 6", value.name, dtype))
            getattr(np, name).at(initial, places, values)
            expected.append((initial, f"{name} of {dtype}"))
    for actual, (values, what) in zip(bench.run(), expected):
        assert_same(actual, values, what)


def test_threads_meet_at_a_barrier(cuda):
    bench, x = Bench(cuda, 512), np.arange(512.0)
    bench.dialect.shared("row", x.dtype, 256)
    bench.code.set(f"row[{CudaC.lane}]", bench.load(x))
    bench.code.line(CudaC.barrier)
    bench.store(Variable(f"row[min(255 - {CudaC.lane}, 255)]", x.dtype))
    assert bench.run()[0].tolist() == x.reshape(2, 256)[:, ::-1].ravel().tolist()


def test_one_of_many_reports_is_kept_whole(cuda):
    bench = Bench(cuda, 600)
    faults = bench.output(np.zeros(4, np.uint32))
    bench.code.line(bench.dialect.report(faults, bench.i, f"-5000000000LL * ({bench.i} + 1)"))
    (words,) = bench.run()
    assert (words[0], words[2:].view(np.int64)[0]) == (1, -5_000_000_000 * (int(words[1]) + 1))
