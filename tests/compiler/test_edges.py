"""Compiled and eager results at signed zeros, infinities, NaN and the ends of integer ranges."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import oarlock as ol
from oarlock.backends import numpy
from oarlock.backends.cpu import single
from oarlock.backends.cpu.codegen.functions import has_function
from oarlock.compiler.passes.simplify import simplify
from oarlock.ir import dtypes
from oarlock.ir.primitive import Primitive
from oarlock.primitives.elementwise import Elementwise
from tests.graphs import graph_of, normal, primitives_in
from tests.modes import both_modes


def assert_alike(found, expected):
    """Within rounding, with NaN in the same places and every other sign the same."""
    assert found.dtype == expected.dtype
    if expected.dtype not in dtypes.FLOATING:
        return np.testing.assert_array_equal(found, expected)
    limits = ml_dtypes.finfo(expected.dtype)
    found, expected = found.astype(float), expected.astype(float)
    least = float(limits.smallest_subnormal)
    np.testing.assert_allclose(found, expected, rtol=8 * float(limits.eps), atol=2 * least)
    numbers = ~np.isnan(expected)
    return np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@both_modes
def test_adding_zeros_clears_the_sign_of_a_zero(run, device):
    angle = run(lambda y: ol.atan2(y + ol.zeros(1, device=device), ol.full_like(y, -1)))
    assert angle(ol.tensor([-0.0], device=device)).item() == pytest.approx(math.pi)


def slope(f, x):
    return ol.func.grad(lambda v: f(v).sum())(x)


def scattered_product(x, base):
    index = ol.zeros(x.shape[0], dtype=ol.int64, device=x.device)
    ones = x.new_ones((2, 4))
    return ol.index_add(x.new_full((2, 4), base), 0, index, x.sign() @ ones)


REWRITTEN = {
    "plus 0": lambda x: (x + ol.zeros_like(x), ol.zeros_like(x) + x, x + 0),
    "plus -0": lambda x: (x + ol.full_like(x, -0.0), x + -0.0),
    "minus zeros": lambda x: (x - ol.zeros_like(x), x - ol.full_like(x, -0.0), 0 - x),
    "behind a sum": lambda x: ((1 / (x + ol.zeros_like(x))).sum(1),),
    "read in two ways": lambda x: ((x * 1 + ol.zeros_like(x)).exp(), x + ol.zeros_like(x)),
    "times 1": lambda x: (x * 1, x / 1, x * 0, x - x, ol.neg(-x)),
    "powers": lambda x: tuple(x**e for e in (-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3)),
    "padded cotangents": lambda x: (
        1 / slope(lambda v: v[:, :1] * x[:, :1] + v[:, 1:] * x[:, 1:], ol.ones_like(x)),
    ),
    "one term": lambda x: (x[:, :1].sum(1), x[:, :1].mean(1), x[:, :1] @ x[:, :1].T),
    "reductions": lambda x: (x.sum(1), x.prod(1), ol.argmax(x, axis=1), x @ x.T),
    "scans": lambda x: (x.cumsum(1), x.cumprod(1), ol.logcumsumexp(x, 1)),
    "scattered products": lambda x: (scattered_product(x, 0.0), scattered_product(x, -0.0)),
    "conversions": lambda x: (x.half().float(), x.bool().float(), x.bfloat16().half()),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_rewrites_keep_every_corner(name):
    pairs = itertools.product([0.0, -0.0, math.nan, math.inf, -math.inf, 1.0, -2.0], repeat=2)
    x = ol.tensor(list(pairs))
    for found, expected in zip(ol.compile(REWRITTEN[name])(x), REWRITTEN[name](x), strict=True):
        assert_alike(found.numpy(), expected.numpy())


def test_zeros_are_dropped_where_no_result_could_show_them():
    def function(x, w):
        return ol.tanh((x + ol.zeros_like(x)) * x) @ w, (x + ol.zeros_like(x)).sum(0)

    assert not primitives_in(simplify(graph_of(function, *normal((3, 3), (3, 3)))))["add"]


def edges(dtype):
    if dtype == dtypes.bool_:
        return np.array([False, True])
    if dtype in dtypes.INTEGER:
        low, high, bits = (getattr(np.iinfo(dtype), name) for name in ("min", "max", "bits"))
        values = [0, 1, 2, 7, bits - 1, bits, -1, -2, -3, low, low + 1, high, high // 2 + 1]
        return np.array([value for value in values if low <= value], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2.5, 3, 88.5, 104, 710, limits.max]
    sizes = np.array([*map(float, sizes), math.inf])
    return np.array([*sizes, *-sizes, math.nan]).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", "float16", "float32"])
def test_generated_functions_follow_their_references(dtype):
    dtype = np.dtype(dtype)
    for name, primitive in Primitive.registry.items():
        if type(primitive) is not Elementwise or name == "random_bits":
            continue
        if dtype in primitive.accepts and has_function(name, dtype):
            operands = [x.ravel() for x in np.meshgrid(*[edges(dtype)] * len(primitive.partials))]
            expected = numpy.run(primitive, operands, {})
            found = single.run(primitive, operands, {}, expected.shape)
            if name in ("maximum", "minimum"):  # NumPy's choice of zero differs between processors
                found, expected = (np.where(x == 0, dtype.type(0), x) for x in (found, expected))
            assert_alike(found, expected)
