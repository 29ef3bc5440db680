"""Large tensors take generated code one operator at a time, and must get NumPy's results."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends import eager
from oarlock.backends.cpu import emission, single

LAYOUTS = {
    "contiguous": lambda x: x[:301, :259].copy(),
    "transposed": lambda x: x[:259, :301].copy().T,
    "sliced": lambda x: x[3:304, 5:264],
    "stepped": lambda x: x[:602:2, :518:2],
    "reversed": lambda x: x[300::-1, 258::-1],
    "repeated": lambda x: np.broadcast_to(x[0, :259], (301, 259)),
}
INDEX = np.random.default_rng(0).integers(-301, 301, 400)


def added_at(x):
    out = x.copy()
    np.add.at(out, INDEX[:301], x)
    return out


OPERATORS = {
    "tanh": (ol.tanh, np.tanh),
    "scaled": (lambda x: x * 3, lambda x: x * 3),
    "broadcast": (lambda x: x - x[:, :1], lambda x: x - x[:, :1]),
    "outer": (lambda x: x[:, :1] < x[0], lambda x: x[:, :1] < x[0]),
    "clone": (ol.clone, np.copy),
    "total": (ol.sum, np.sum),
    "columns": (lambda x: ol.sum(x, axis=0), lambda x: x.sum(0)),
    "rows": (lambda x: ol.max(x, axis=1), lambda x: x.max(1)),
    "argmin": (lambda x: ol.argmin(x, axis=0), lambda x: x.argmin(0)),
    "cumsum": (lambda x: ol.cumsum(x, 0), lambda x: x.cumsum(0)),
    "gram": (lambda x: x.T @ x, lambda x: x.T @ x),
    "matvec": (lambda x: x @ x[0], lambda x: x @ x[0]),
    "gather": (lambda x: x[ol.asarray(INDEX)], lambda x: x[INDEX]),
    "index_add": (lambda x: ol.index_add(x, 0, ol.asarray(INDEX[:301]), x), added_at),
}


@pytest.fixture
def generated(monkeypatch):
    """The results that generated code has made."""
    results, run = [], single.run
    monkeypatch.setattr(single, "run", lambda *args: results.append(run(*args)) or results[-1])
    return results


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPERATORS)
def test_every_layout_gives_numpys_result(name, layout, generated):
    x = LAYOUTS[layout](np.random.default_rng(1).normal(size=(610, 520)))
    ours, theirs = OPERATORS[name]
    result = np.asarray(ours(ol.asarray(x)))
    assert generated and generated[-1] is not None
    assert result.flags.c_contiguous
    np.testing.assert_allclose(result, theirs(x), rtol=1e-11, atol=1e-11, strict=True)


def test_a_new_size_builds_no_new_kernel(generated, monkeypatch):
    ol.sum(ol.exp(ol.ones((300, 300))), axis=1)
    monkeypatch.setattr(emission, "source", lambda *_: pytest.fail("a kernel was rendered"))
    for shape in (301, 257), (1000, 129), (5000, 3000):
        assert float(ol.sum(ol.exp(ol.zeros(shape)), axis=1)[-1]) == shape[1]


def test_size_alone_picks_the_route(generated, monkeypatch):
    small, large = ol.ones(eager.LARGE - 1), ol.ones(eager.LARGE)
    generated.clear()
    ol.exp(small)
    assert not generated
    ol.exp(large)
    assert len(generated) == 1
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    ol.exp(large)
    assert len(generated) == 1


def test_a_bad_index_is_the_same_error_on_both_routes():
    for rows in (3, eager.LARGE):
        with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 7"):
            ol.ones((7, 2))[ol.full((rows,), 7)]


def test_a_result_keeps_its_memory_while_a_view_lives():
    x = ol.arange(1 << 18, dtype=ol.float32)
    kept = np.asarray(x + 1)[5:8]
    for _ in range(4):
        x * 0
    assert kept.tolist() == [6, 7, 8]
