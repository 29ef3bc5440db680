"""Generated functions against NumPy in a wider type, over each function's whole range."""

import math

import numpy as np
import pytest
import scipy.special

import oarlock as ol
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    "sigmoid": lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
    "erf": lambda x: scipy.special.erf(x.astype(float)),
    "erfc": lambda x: np.vectorize(math.erfc)(x.astype(float)),
}


def arguments(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bits = np.frombuffer(rng.bytes(20_000 * info.bits // 8), dtype)
    edge = np.log(info.max)
    positive = [
        np.abs(bits[np.isfinite(bits)]),
        *(rng.uniform(0, high, 20_000) for high in (1, 5, 30, 1.2 * edge, 10_000)),
        np.arange(3000) * np.pi / 2,
        [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal],
    ]
    x = np.concatenate(positive).astype(dtype)
    return np.concatenate([x, -x])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_within_the_documented_units_in_the_last_place(name, dtype):
    x = arguments(dtype)
    (found,) = Program(graph_of(getattr(ol, name), x))([x], [])
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.longdouble))
        nearest = exact.astype(dtype)
        error = np.abs(found - exact) / np.spacing(np.abs(nearest))
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(found[~finite], nearest[~finite])
    assert np.array_equal(np.signbit(found[x == 0]), np.signbit(nearest[x == 0]))
    worst = np.argmax(np.where(finite, error, 0))
    assert error[worst] <= (6 if name == "erfc" else 4), x[worst]
