"""The functions that round more than once, against their references in a wider type."""

import ml_dtypes
import numpy as np
import pytest

from oarlock.backends.cpu.codegen import functions as cpu_functions
from oarlock.backends.webgpu.dialect import WGSL
from oarlock.ir import dtypes
from tests.backends.webgpu.kernels import PRIMITIVES, applied
from tests.backends.webgpu.values import (
    REAL,
    assert_nowhere,
    differences,
    is_subnormal,
    pairs,
)

# The most units in the last place that a result is from the true value.
SINGLE = {
    **dict.fromkeys(["log2", "log10"], 1),
    **dict.fromkeys(["exp", "log", "log1p", "sin", "cos", "hypot", "erf"], 2),
    **dict.fromkeys(["expm1", "tanh", "sigmoid", "sinh", "cosh", "logaddexp"], 3),
    **dict.fromkeys(["asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"], 3),
    **dict.fromkeys(["tan", "erfc", "erfinv", "lgamma"], 4),
    "pow": 6,
}
DOUBLE = {"exp": 1, "sin": 1, "cos": 1, "log": 2, "tan": 3, "log1p": 4, "logaddexp": 4}
BOUNDS = {
    dtypes.float32: SINGLE,
    dtypes.float64: DOUBLE,
    **dict.fromkeys(dtypes.HALF, dict.fromkeys(SINGLE, 0.51)),
}


def hard_pairs(dtype, count=5000):
    rng = np.random.default_rng(1)
    small = rng.uniform(-1, 1, count) * 2.0 ** rng.integers(-30, 0, count)
    bases = rng.uniform(0, 4, count)
    nearest_to_right_angles = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    cases = [
        (1 + small, rng.uniform(-80, 80, count) / small),
        (small, small[::-1]),
        (small - 1, rng.integers(-40, 40, count)),
        (2 + small, rng.uniform(-120, 120, count)),
        (bases, rng.uniform(-87, 88, count) / np.log(bases)),
        (rng.uniform(-750, 750, count), bases),
        (np.arange(count) * np.pi / 2, bases),
        (nearest_to_right_angles, [1, 1]),
    ]
    with np.errstate(all="ignore"):
        hard = [np.concatenate(column).astype(dtype) for column in zip(*cases)]
        operands = [np.concatenate(both) for both in zip(pairs(dtype, count), hard)]
        # The C library's pow and hypot treat a signalling NaN unlike a quiet one.
        return [np.where(np.isnan(v), dtype.type(np.nan), v) for v in operands]


def errors(name, found, x, y):
    """In units in the last place. It is infinite where a special value is wrong."""
    info, primitive = ml_dtypes.finfo(x.dtype), PRIMITIVES[name]
    wide = np.longdouble if x.dtype == dtypes.float64 else np.float64
    operands = [x, y][: len(primitive.partials)]
    with np.errstate(all="ignore"):
        exact = primitive.reference(*[v.astype(wide) for v in operands])
        nearest, scale = exact.astype(x.dtype), np.abs(exact)
        # These two are sums that may cancel, so near their roots the bound is absolute.
        if name == "logaddexp":
            scale = np.maximum(scale, 1)
        if name == "lgamma":
            scale = np.where(x < 0, np.maximum(scale, 8), scale)
        unit = np.ldexp(wide(info.eps), np.frexp(np.maximum(scale, wide(info.tiny)))[1] - 1)
        error = np.abs(found.astype(wide) - exact) / unit
        is_special = ~np.isfinite(nearest) | ~np.isfinite(found) | (exact == 0)
        if name in ("logaddexp", "lgamma"):
            is_special &= exact != 0
        error = np.where(is_special, np.where(differences(found, nearest), np.inf, 0), error)
    return np.where(np.any([is_subnormal(v) for v in (*operands, nearest)], axis=0), 0, error)


@pytest.mark.parametrize("dtype", sorted(BOUNDS, key=str), ids=str)
def test_results_are_within_the_documented_units_in_the_last_place(dtype):
    if dtype == dtypes.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this system has nothing wider than float64 to compare with")
    x, y = hard_pairs(dtype)
    for (name, bound), found in zip(BOUNDS[dtype].items(), applied(BOUNDS[dtype], x, y)):
        error = errors(name, found, x, y)
        assert_nowhere(~(error <= bound), name, x, y, found, error)


def test_powers_and_logarithms_are_exact_where_they_can_be():
    base, power = (v.ravel() for v in np.mgrid[-60:61, -24:25].astype(np.float32))
    with np.errstate(all="ignore"):
        exact = base.astype(np.float64) ** power
        fits = exact.astype(np.float32) == exact
    np.testing.assert_array_equal(applied(["pow"], base, power)[0][fits], exact[fits])
    twos, tens = np.arange(-149, 128), np.arange(-37, 39)
    np.testing.assert_array_equal(applied(["log2"], (2.0**twos).astype(np.float32))[0], twos)
    np.testing.assert_array_equal(applied(["log10"], (10.0**tens).astype(np.float32))[0], tens)


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype != dtypes.float64], ids=str)
def test_all_that_the_cpu_generates_is_generated(dtype):
    names = [name for name, p in PRIMITIVES.items() if dtype in p.accepts]
    on_cpu = [name for name in names if cpu_functions.has_function(name, dtype)]
    assert [name for name in on_cpu if not WGSL.has_function(name, dtype)] == []


def test_what_is_not_generated_says_so():
    assert not WGSL.has_function("polygamma", dtypes.float32)
    assert not WGSL.has_function("erf", dtypes.float64)
    assert not WGSL.has_function("add", dtypes.complex64)
    with pytest.raises(NotImplementedError, match="no erf for float64"):
        WGSL().apply("erf", ["x"], dtypes.float64, dtypes.float64)
