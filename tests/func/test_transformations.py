import numpy as np
import pytest

import oarlock as ol
from oarlock import func
from tests.stories import same_as_pytorch


def numbers(xp, *shape):
    return xp.asarray(np.random.default_rng(shape).uniform(0.5, 1.5, shape))


@same_as_pytorch
def test_grad_by_nested_arguments_with_aux(xp):
    def f(weights, k, x, *, scale):
        y = weights["w"] @ x + weights["b"][0]
        return scale * (y**k).sum(), {"y": y}

    weights = {"w": numbers(xp, 2, 3), "b": [numbers(xp, 2), numbers(xp, 4)]}
    return [
        transform(f, argnums, has_aux=True)(weights, 3, numbers(xp, 3), scale=0.5)
        for transform in (xp.func.grad, xp.func.grad_and_value)
        for argnums in (0, -1, (2, 0))
    ]


@same_as_pytorch
def test_jvp_and_vjp_with_several_outputs(xp):
    def f(x, y):
        return (x * y.sin(), {"constant": xp.ones_like(y), "same": x}), x + 1

    x, y = numbers(xp, 2, 3), numbers(xp, 3)
    value, pull_back, aux = xp.func.vjp(f, x, y, has_aux=True)
    pushed = xp.func.jvp(f, (x, y), (x * x, -y), has_aux=True)
    return value, aux, pull_back(value), pull_back(pushed[1]), pushed


@pytest.mark.parametrize("name", ["jacrev", "jacfwd"])
@same_as_pytorch
def test_jacobians_nest_like_outputs_then_arguments(xp, name):
    def f(x, y):
        return {"product": x @ y, "total": x.sum() * y[0]}, 2 * y

    jacobian = getattr(xp.func, name)(f, argnums=(0, 1), has_aux=True)
    return jacobian(numbers(xp, 2, 3), numbers(xp, 3))


@same_as_pytorch
def test_hessian_blocks(xp):
    hessian = xp.func.hessian(lambda x, y: (x @ y).tanh().prod(), argnums=(0, 1))
    return hessian(numbers(xp, 2, 3), numbers(xp, 3))


@pytest.mark.parametrize("chunk_size", [None, 3])
@same_as_pytorch
def test_vmap_axes(xp, chunk_size):
    def f(pair, k):
        return pair["x"] @ pair["y"] * k, xp.ones(2)

    mapped = xp.func.vmap(f, ({"x": -1, "y": 0}, None), (1, 0), chunk_size=chunk_size)
    return mapped({"x": numbers(xp, 2, 3, 4), "y": numbers(xp, 4, 3)}, 2.0)


@same_as_pytorch
def test_per_example_gradients_of_a_module(xp):
    model = xp.nn.Sequential(xp.nn.Linear(3, 2), xp.nn.Tanh())
    before = list(model.parameters())

    def loss(weights, x):
        return xp.func.functional_call(model, weights, x).sum()

    weights = {"0.weight": numbers(xp, 2, 3), "0.bias": numbers(xp, 2)}
    found = xp.func.vmap(xp.func.grad(loss), (None, 0))(weights, numbers(xp, 5, 3))
    return found, [a is b for a, b in zip(before, model.parameters())]


@same_as_pytorch
def test_backward_through_transformations_reaches_captured_leaves(xp):
    w, x = numbers(xp, 3).requires_grad_(), numbers(xp, 4, 3)
    hessians = xp.func.vmap(xp.func.hessian(lambda x: (w * x).sum().sin()))(x)
    hessians.square().sum().backward()
    with xp.no_grad():
        slope = xp.func.grad(lambda x: (w * x * x).sum())(x)
    return w.grad, slope, slope.requires_grad


@same_as_pytorch
def test_writes_and_no_grad_inside(xp):
    def f(x):
        y = x.clone()
        y[1:] *= x[:-1]
        with xp.no_grad():
            constant = x * x
        return (y * y * constant).sum()

    return xp.func.vmap(xp.func.jacrev(xp.func.grad(f)))(numbers(xp, 2, 3))


def test_nested_derivatives_do_not_confuse_their_variables():
    one = ol.tensor(1.0)

    def forward(f):
        return lambda x: func.jvp(f, (x,), (one,))[1]

    for outer in (func.grad, forward):
        for inner in (func.grad, forward):
            assert outer(lambda x, d=inner: x * d(lambda y: x + y)(one))(one).item() == 1


def test_vmap_randomness():
    def draws(randomness):
        return func.vmap(lambda x: x + ol.rand(()), randomness=randomness)(ol.zeros(4)).tolist()

    assert (len(set(draws("same"))), len(set(draws("different")))) == (1, 4)
    with pytest.raises(RuntimeError, match="randomness='same'"):
        draws("error")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: func.grad(ol.sin)(x), TypeError, r"0-d tensor, not float32\[2, 3\]"),
        (lambda x: func.grad(ol.sum)(x > 0), TypeError, "by a tensor of bool"),
        (lambda x: func.grad(ol.sum)(1.0), TypeError, "must be tensors, not float"),
        (lambda x: func.grad(ol.sum, 1)(x), ValueError, "argnums=1, with 1 positional"),
        (lambda x: func.grad(ol.sum, has_aux=True)(x), TypeError, r"\(output, aux\)"),
        (lambda x: func.jvp(ol.sin, x, x), TypeError, "must be tuples"),
        (lambda x: func.jvp(ol.sin, (x,), (x[0],)), ValueError, r"shape \(3,\) where \(2, 3\)"),
        (lambda x: func.vmap(ol.add)(x, x.T), ValueError, r"differ in size: \[2, 3\]"),
        (lambda x: func.vmap(ol.sin, 2)(x), ValueError, "axis 2"),
        (lambda x: func.vmap(ol.sin, 0, None)(x), ValueError, "differs between examples"),
        (lambda x: func.vmap(lambda row: row[0].item())(x), RuntimeError, "many examples"),
        (lambda x: func.vmap(ol.zeros(3).add_)(x), RuntimeError, "that all share"),
        (lambda x: func.functional_call(ol.nn.Tanh(), {"w": x}, x), ValueError, r"\['w'\]"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(ol.ones(2, 3))
