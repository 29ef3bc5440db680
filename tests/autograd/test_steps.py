"""An input that the output uses only through steps has a gradient of zeros, and is not unused."""

import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.stories import same_as_pytorch


def leaf(xp, *values):
    return xp.tensor(values, dtype=xp.float64, requires_grad=True)


@both_modes
@pytest.mark.parametrize("inside", [True, False], ids=["inside", "outside"])
@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc", "sign"])
def test_a_step_gives_zeros_to_all_before_it_and_to_nothing_else(run, inside, name):
    def forward(x, w, other):
        return getattr(ol, name)(ol.exp(x) * w).sum(), other * 2

    x, w, other = leaf(ol, 0.5, -1.5), leaf(ol, 2.0), leaf(ol, 1.0)
    if inside:
        run(lambda *args: forward(*args)[0].backward())(x, w, other)
    else:
        run(forward)(x, w, other)[0].backward()
    assert (x.grad.tolist(), w.grad.tolist(), other.grad) == ([0, 0], [0], None)


@both_modes
def test_zeros_pass_through_a_function_without_becoming_nan(run):
    x, other = leaf(ol, 0.0, 4.0), leaf(ol, 1.0)
    root, _ = run(lambda x, other: (ol.sqrt(x), other * 2))(x, other)
    ol.floor(root).sum().backward()
    assert (x.grad.tolist(), other.grad) == ([0, 0], None)


@both_modes
@pytest.mark.parametrize("name", ["relu", "abs"])
def test_a_piecewise_linear_network_trains_through_its_second_derivative(run, name):
    def step(xp, x, w, v):
        u = (getattr(xp, name)(x[:, None] * w) @ v).sum()
        (slope,) = xp.autograd.grad(u, x, create_graph=True)
        (curvature,) = xp.autograd.grad(slope.sum(), x, create_graph=True)
        alone = xp.autograd.grad((curvature**2).sum(), w, retain_graph=True)
        both = xp.autograd.grad(((curvature + slope) ** 2).sum(), [x, w, v])
        return [curvature.detach(), *alone, *both]

    data = (0.5, -1.5, 2.0), (1.0, -2.0), (3.0, 4.0)
    ours = run(lambda *args: step(ol, *args))(*[leaf(ol, *x) for x in data])
    theirs = step(torch, *[leaf(torch, *x) for x in data])
    assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


@both_modes
def test_the_slope_of_relu_uses_its_input_under_vmap(run):
    x = leaf(ol, 0.5, -1.5)
    (slope,) = ol.autograd.grad(run(ol.func.vmap(ol.relu))(x).sum(), x, create_graph=True)
    assert (slope.tolist(), ol.autograd.grad(slope.sum(), x)[0].tolist()) == ([1, 0], [0, 0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, ()) for name in ("relu6", "leaky_relu", "hardtanh", "hardshrink", "softshrink")],
        ("threshold", (0.1, 2.0)),
    ],
)
def test_piecewise_linear_activations_have_a_curvature_of_zero(name, options):
    x = leaf(ol, 0.75, -1.5)
    y = getattr(ol.nn.functional, name)(x, *options)
    (slope,) = ol.autograd.grad(y.sum(), x, create_graph=True)
    assert ol.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0]


@same_as_pytorch
def test_hooks_get_the_zeros(xp):
    x = leaf(xp, 1.0, 2.0)
    y = x * 2
    z = y * 3
    y.register_hook(lambda g: g + 1)
    z.retain_grad()
    xp.floor(z).sum().backward()
    return x.grad, z.grad


@same_as_pytorch
def test_a_function_passes_zeros_on_and_its_none_stays_none(xp):
    class Doubled(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x, ignored):
            return 2 * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g, None

    x, ignored = leaf(xp, 1.0), leaf(xp, 1.0)
    xp.sign(Doubled.apply(x, 1)).sum().backward()
    Doubled.apply(leaf(xp, 1.0), ignored).sum().backward()
    return x.grad, ignored.grad is None


def test_the_zeros_add_no_primitive(capsys):
    def slope(x):
        return ol.autograd.grad(ol.floor(ol.exp(x)).sum() + ol.sin(x).sum(), x)

    ol.decompose(slope, leaf(ol, 1.0, 2.0))
    printed = capsys.readouterr().out
    assert "cos" in printed and "exp" not in printed and "add" not in printed
