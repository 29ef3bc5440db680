import inspect

import pytest

import oarlock as ol
from oarlock.autograd import detect_anomaly
from tests.modes import both_modes


def masked_root(x):
    root = ol.sqrt(x)
    return ol.sum(ol.where(x > 0, root, 0.0))


ROOT_LINE = f"test_anomaly.py:{inspect.getsourcelines(masked_root)[1] + 1}$"


@both_modes
def test_names_the_forward_line(run):
    x, f = ol.tensor([4.0, -1.0], requires_grad=True), run(masked_root)
    assert ol.isnan(ol.autograd.grad(f(x), x)[0]).tolist() == [False, True]
    with detect_anomaly(), pytest.raises(RuntimeError, match=f"of sqrt .*{ROOT_LINE}"):
        f(x).backward()
    with detect_anomaly(), pytest.raises(RuntimeError, match=ROOT_LINE):
        run(ol.func.vmap(ol.func.grad(masked_root)))(x.detach())
    assert ol.isnan(ol.autograd.grad(f(x), x)[0]).any()


def test_a_second_derivative_blames_the_forward_line():
    def root(x):
        return ol.sqrt(x)

    line = root.__code__.co_firstlineno + 1
    x = ol.tensor(0.0, requires_grad=True)
    with detect_anomaly():
        (slope,) = ol.autograd.grad(root(x), x, create_graph=True)
        with pytest.raises(RuntimeError, match=f"test_anomaly.py:{line}$"):
            (0 * slope).backward()


def test_finite_gradients_are_unchanged():
    with detect_anomaly():
        assert ol.func.grad(masked_root)(ol.tensor([4.0, 1.0])).tolist() == [0.25, 0.5]


def test_says_so_if_the_forward_pass_ran_outside():
    y = masked_root(ol.tensor([-1.0], requires_grad=True))
    with detect_anomaly(), pytest.raises(RuntimeError, match="before detect_anomaly was entered"):
        y.backward()


def test_is_refused_inside_a_compiled_function():
    def f(x):
        with detect_anomaly():
            return ol.func.grad(masked_root)(x)

    with pytest.raises(RuntimeError, match="enter it around the call"):
        ol.compile(f)(ol.ones(2))
