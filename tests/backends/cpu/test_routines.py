"""Sorting, factorizations and the library's transforms run inside a program, as NumPy's do."""

import numpy as np
import pytest
import scipy.fft

import oarlock as ol
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of, normal


def native(function, *arrays, symbolic=()):
    program = Program(graph_of(function, *arrays, symbolic=symbolic))
    assert "reference" not in program.explain()
    return program


def awkward(dtype, *shape):
    """With many ties, both zeros, the extremes and NaN."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.choice(rng.integers(info.min, info.max, 40, dtype, endpoint=True), shape)
    pool = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, *rng.normal(size=40)]
    return rng.choice(pool, shape).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "int64", "float16", "float32", "float64"]
)
def test_sorting_is_stable_and_searching_agrees_with_it(dtype):
    def function(x):
        table = ol.sort(x)
        sides = [ol.searchsorted(table, x, side=side) for side in ("left", "right")]
        return ol.argsort(x), ol.argsort(x, descending=True), *sides, ol.searchsorted(table[0], x)

    program = native(function, awkward(dtype, 3, 50), symbolic=[50])
    for n in 0, 1, 15, 16, 17, 256, 257, 5000:
        x = awkward(dtype, 3, n)
        up, down, left, right, shared = program([x], [n])
        np.testing.assert_array_equal(up, np.argsort(x, stable=True))
        np.testing.assert_array_equal(down, n - 1 - np.argsort(x[:, ::-1], stable=True)[:, ::-1])
        for found, side in (left, "left"), (right, "right"):
            np.testing.assert_array_equal(found, [np.searchsorted(np.sort(y), y, side) for y in x])
        np.testing.assert_array_equal(shared, np.searchsorted(np.sort(x[0]), x))


def test_topk_joins_the_region_around_it():
    x, w = normal((3000, 16), (16, 24), dtype="float32")
    program = native(lambda x, w: ol.topk(x @ w, 3).values.sum(1), x, w)
    assert "1 regions" in program.explain()
    np.testing.assert_allclose(program([x, w], [])[0], np.sort(x @ w)[:, -3:].sum(1), atol=1e-4)


def test_nonzero_leaves_only_its_count_to_python():
    program = native(lambda x: ol.nonzero(x > 1), *normal((7, 9)), symbolic=[7])
    for (x,) in normal((700, 9)), normal((0, 9)), [np.zeros((4, 9))], [np.full((4, 9), 2.0)]:
        np.testing.assert_array_equal(program([x], [len(x)]), np.nonzero(x > 1))


def of_matrices(xp, a, b):
    spd = a @ a.mT + 1 * xp.eye(a.shape[-1], dtype=a.dtype)
    linalg = xp.linalg
    return (
        linalg.solve(a, b),
        linalg.inv(a),
        linalg.det(a),
        *linalg.slogdet(a),
        linalg.cholesky(spd),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n", "is_symbolic"), [(1, False), (4, False), (13, False), (37, True)])
def test_factorizations_agree_with_numpy(n, is_symbolic, dtype):
    arrays = normal((41, n, n), (41, n, 2), dtype=dtype)
    program = native(lambda *xs: of_matrices(ol, *xs), *arrays, symbolic=[41, n][: 1 + is_symbolic])
    assert ("library solve" in program.explain()) == is_symbolic
    for count in 0, 1, 9, 203:
        arrays = normal((count, n, n), (count, n, 2), dtype=dtype)
        for found, expected in zip(
            program(arrays, [count, n]), of_matrices(np, *arrays), strict=True
        ):
            close = 1e-11 if dtype == "float64" else 1e-4
            np.testing.assert_allclose(found, expected, close, close, strict=True)


def test_the_same_matrices_are_singular_as_eagerly():
    """Whether a pivot rounds to 0 depends on the order of the arithmetic."""
    rng, inverse, outcomes = np.random.default_rng(0), ol.compile(ol.linalg.inv), set()

    def outcome(function, a):
        try:
            return function(ol.asarray(a)).numpy()[3]
        except ol.linalg.LinAlgError as error:
            assert "the matrix is singular" in str(error)
            return None

    for _ in range(60):
        a = rng.normal(size=(5, 4, 4))
        a[3] = rng.integers(-9, 9, (4, 3)) @ rng.integers(-9, 9, (3, 4))
        found, expected = outcome(inverse, a), outcome(ol.linalg.inv, a)
        assert (found is None) == (expected is None)
        outcomes.add(found is None)
    assert outcomes == {False, True}


@pytest.mark.parametrize("n", [3, 40])
def test_a_failure_names_its_line_and_writes_nothing(n):
    @ol.compile
    def step(total, a):
        total += ol.linalg.cholesky(a).sum()

    total, a = ol.zeros(()), ol.eye(n).expand(20, n, n).clone()
    step(total, a)
    a[11, 1, 1] = -1
    with pytest.raises(ol.linalg.LinAlgError, match=r"not positive definite, at .*test_routines"):
        step(total, a)
    assert total.item() == 20 * n


@pytest.mark.parametrize("n", [4, 35])
def test_determinants_of_singular_and_endless_matrices_are_the_references(n):
    def function(a):
        return ol.linalg.det(a), *ol.linalg.slogdet(a), ol.func.grad(lambda a: a.det().sum())(a)

    (a,) = normal((9, n, n))
    a /= n**0.5
    a[1, :, 2], a[2], a[3, 1], a[4, :2], a[5, 1, 2] = 0, 0, 0, 0, np.nan
    with np.errstate(invalid="ignore"):
        for found, expected in zip(native(function, a)([a], []), function(ol.asarray(a))):
            np.testing.assert_allclose(found, expected.numpy(), 1e-9, 1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_transforms_of_any_length_run_along_any_axis(dtype):
    def function(fft, x):
        halves = [fft.rfft(x, axis=axis) for axis in range(3)]
        whole = fft.ifftn(halves[0] * 1j)
        return *halves, whole, fft.fft(whole, axis=1), fft.irfft(halves[1], x.shape[1], axis=1)

    program = native(
        lambda x: function(ol.fft, x), *normal((5, 6, 7), dtype=dtype), symbolic=[5, 6, 7]
    )
    assert "library irfft" in program.explain()
    for shape in (1, 1, 1), (4, 9, 2), (3, 211, 40):
        (x,) = normal(shape, dtype=dtype)
        for found, expected in zip(program([x], shape), function(scipy.fft, x), strict=True):
            close = 200 * np.finfo(dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(found, expected, 0, close, strict=True)
