"""cuFFT's and cuSOLVER's primitives keep the references' results, conventions and errors."""

import numpy as np
import pytest

from oarlock.backends import numpy
from oarlock.backends.cuda import routines
from oarlock.backends.gpu.memory import downloaded, uploaded
from oarlock.ir import dtypes
from oarlock.ir.primitive import Primitive
from oarlock.primitives.matrices import LinAlgError
from tests.primitives.samples import listed

DTYPES = sorted(dtypes.INEXACT - dtypes.HALF, key=str)


def matrices(dtype, *shape):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    x = real + 1j * imag if dtype in dtypes.COMPLEX else real
    return (x + 6 * np.eye(*shape[-2:])).astype(dtype)


def calls(dtype, *batch, n=3):
    a, tall, wide = (matrices(dtype, *batch, *shape) for shape in ((n, n), (n + 2, n), (n, n + 2)))
    yield from (("solve", [a, wide], {"part": part}) for part in ("all", "lower", "upper"))
    yield from ((name, [a[..., ::-1, :].copy()], {}) for name in ("det", "slogdet"))
    yield from (("qr", [tall], {}), ("qr", [wide], {}), ("complement", [tall], {}))
    yield from (("cholesky", [a], {}), ("spectrum", [a], {"of": "eigh"}))
    yield "spectrum", [wide], {"of": "svd"}
    if dtype in dtypes.COMPLEX:
        for axes in (), (0,), (1, 0):
            yield from (("fft", [tall], {"axes": axes, "inverse": way}) for way in (False, True))
        yield from (("irfft", [tall], {"axis": len(batch), "size": 2 * n + k}) for k in (2, 3))
    else:
        yield "rfft", [tall], {"axis": len(batch)}


def on_device(cuda, name, arrays, params):
    routine = cuda.routine(Primitive.registry[name], arrays[0].dtype)
    result = routine(*(uploaded(cuda, x) for x in arrays), **params)
    assert all(x.flags.c_contiguous for x in listed(result))
    return tuple(map(downloaded, result)) if type(result) is tuple else downloaded(result)


def check(cuda, name, arrays, params):
    expected = numpy.run(Primitive.registry[name], arrays, params)
    found = on_device(cuda, name, arrays, params)
    for ours, theirs in zip(listed(found), listed(expected), strict=True):
        close = 200 * np.finfo(theirs.dtype).eps
        np.testing.assert_allclose(ours, theirs, close, close, err_msg=name, strict=True)


@pytest.fixture
def without_the_host(monkeypatch):
    monkeypatch.delattr(routines, "_on_host")


@pytest.mark.parametrize("batch", [(), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ordinary_operands_stay_on_the_device(cuda, without_the_host, dtype, batch):
    for call in calls(dtype, *batch):
        check(cuda, *call)


@pytest.mark.parametrize(("batch", "n"), [((0,), 3), ((2,), 0)], ids=str)
def test_empty_operands(cuda, batch, n):
    for call in calls(dtypes.complex64, *batch, n=n):
        check(cuda, *call)


def test_a_matrix_that_is_not_finite_leaves_the_others_alone(cuda):
    for name, (a, *others), params in calls(dtypes.float64, 2):
        if name != "cholesky":
            a = a.copy()
            a[1, 0, 0] = np.nan
            check(cuda, name, [a, *others], params)


@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_singular_matrices(cuda, batch):
    a = np.ones((*batch, 2, 2))
    assert not on_device(cuda, "det", [a], {}).any()
    assert (np.stack(on_device(cuda, "slogdet", [a], {}), -1) == [0, -np.inf]).all()
    with pytest.raises(LinAlgError, match="the matrix is singular"):
        on_device(cuda, "solve", [a, a], {"part": "all"})
    with pytest.raises(LinAlgError, match="not positive definite"):
        on_device(cuda, "cholesky", [-a], {})


@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_complex_vectors_rebuild_their_matrix(cuda, without_the_host, batch):
    a = matrices(dtypes.complex128, *batch, 4, 3)
    u, v, s = on_device(cuda, "svd", [a], {})
    np.testing.assert_allclose(u * s[..., None, :] @ v.mT.conj(), a, atol=1e-12)
    a = a.mT.conj() @ a
    v, w = on_device(cuda, "eigh", [np.tril(a)], {})
    np.testing.assert_allclose(v * w[..., None, :] @ v.mT.conj(), a, atol=1e-11)


def test_real_vectors_are_left_to_lapack_whose_signs_they_have(cuda):
    for name in "eigh", "svd":
        assert cuda.routine(Primitive.registry[name], dtypes.float32) is None
