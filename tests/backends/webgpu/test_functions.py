"""The functions whose results are exact or correctly rounded, against their references."""

import numpy as np
import pytest

from oarlock.backends.webgpu.dialect import WGSL
from oarlock.ir import dtypes
from tests.backends.webgpu.kernels import PRIMITIVES, applied, evaluated
from tests.backends.webgpu.values import (
    REAL,
    assert_nowhere,
    corners,
    differences,
    is_subnormal,
    pairs,
    scattered,
)

MOVES = "neg abs sign copysign eq ne lt le maximum minimum"
ARITHMETIC = "add sub mul div sqrt floor rint"
BITWISE = "not and or xor shift_left shift_right gcd random_bits"
OTHERS = "floor_divide remainder nextafter exponent"


def exact_functions(dtype):
    names = f"{MOVES} {ARITHMETIC}"
    if dtype != dtypes.float64:
        names += f" {BITWISE} {OTHERS}" + " pow" * (dtype in dtypes.INTEGER)
    return [PRIMITIVES[name] for name in names.split() if dtype in PRIMITIVES[name].accepts]


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_exact_functions_give_the_bits_of_their_references(dtype):
    x, y = pairs(dtype)
    primitives = exact_functions(dtype)
    for p, found in zip(primitives, applied([p.name for p in primitives], x, y)):
        operands = [x, y][: len(p.partials)]
        with np.errstate(all="ignore"):
            expected = p.reference(*operands).astype(found.dtype)
            wrong = differences(found, expected)
            if p.name in ("maximum", "minimum", "nextafter"):  # NumPy's choice of zero varies
                wrong &= x != y
        if p.name in f"{ARITHMETIC} floor_divide remainder".split():
            wrong &= ~np.any([is_subnormal(v) for v in (*operands, expected)], axis=0)
        assert_nowhere(wrong, p.name, *operands, found, expected)


@pytest.mark.parametrize("source", REAL, ids=str)
def test_conversions_round_and_wrap_as_numpys_do(source):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        parts = [scattered(dtype, 500, rng).astype(source) for dtype in REAL]
        parts += [corners(dtype).astype(source) for dtype in REAL]
        # Ties of each narrower format, and their neighbours.
        ties = [
            (1 + (2 * k + 1) * 2.0**-bits + nudge) * scale
            for k in range(2)
            for bits in (1, 2, 8, 11, 24)
            for nudge in (0, 2.0**-23, 2.0**-40, -(2.0**-40))
            for scale in (2.0**-149, 2.0**-24, 1, 2.0**15, 2.0**60)
        ]
        x = np.concatenate([*parts, np.array([*ties, 65519.99, 65520]).astype(source)])
    for some in (REAL[:7], REAL[7:]):
        expressions = [(WGSL().apply("convert", ["x0"], source, dtype), dtype) for dtype in some]
        for dtype, found in zip(some, evaluated(expressions, x)):
            with np.errstate(all="ignore"):
                expected = x.astype(dtype)
                wrong = differences(found, expected)
                if source in dtypes.FLOATING and dtype in dtypes.INTEGER:
                    whole, info = np.trunc(x.astype(np.float64)), np.iinfo(dtype)
                    wrong &= (whole >= info.min) & (whole < info.max + 1)
            assert_nowhere(wrong, f"conversion to {dtype}", x, found, expected)
