"""The forward Laplacian is the trace of the Hessian, whichever Jacobians stay sparse."""

import random

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.autodiff.laplacian import laplacian_level
from oarlock.nn import functional as F
from oarlock.tensor import wrap
from tests.graphs import normal

N = 7
X, W, OTHER = normal((N, 3), (8, 8), (N, 3))


def distances(xp, x):
    gaps = x[:, None] - x[None]
    return xp.sqrt((gaps**2).sum(-1) + 1)


def wave_function(xp, x):
    w = xp.asarray(W)
    pairs = xp.tanh(distances(xp, x)[..., None] @ w[:1])
    h = xp.tanh(x @ w[:3] + pairs.mean(1) @ w)
    return xp.linalg.slogdet(h[:, :N] * xp.exp(-(x**2).sum(1))[:, None] + xp.eye(N, dtype=x.dtype))[
        1
    ]


def written(xp, x):
    y = xp.sin(x)
    y[1:3] = x[4:6] * x[:2]
    return y * y


FUNCTIONS = {
    "pairs": lambda xp, x: (1 / distances(xp, x)).sum(),
    "wave function": wave_function,
    "attention": lambda xp, x: xp.softmax(x @ xp.sin(x).T, 1) @ x,
    "spins": lambda xp, x: xp.concat([xp.tanh(x[3:]), x[:3] ** 2]).prod(1) * x[2:5].sum(),
    "one particle": lambda xp, x: x[0, 1] * xp.sin(x[2] * x[0]).sum() / (2 + xp.cos(x[:, 0])),
    "indices": lambda xp, x: xp.exp(x[xp.asarray([1, 1, 4])] * x[:3]),
    "stacked determinants": lambda xp, x: xp.linalg.slogdet(xp.sin(x[:6]).reshape(2, 3, 3))[1],
    "solution": lambda xp, x: xp.linalg.solve(x[:3] + 3 * xp.eye(3, dtype=x.dtype), x[3:6]),
    "norms": lambda xp, x: xp.linalg.vector_norm(x, dim=1) * xp.logsumexp(x, 0).sum(),
    "complex": lambda xp, x: xp.real(xp.exp(1j * x) * xp.fft.fft(x, dim=0).conj()),
    "detached": lambda xp, x: x.detach() * x**2 + xp.maximum(x, xp.asarray(OTHER)) ** 3,
    "linear": lambda xp, x: 2 * x.T,
    "written": written,
}


def by_pytorch(function, x):
    """The value, the Jacobian and the Hessian's trace."""
    x, jacobian = torch.asarray(x), torch.func.jacrev(lambda x: function(torch, x))
    value = function(torch, x)
    hessian = torch.func.jacrev(jacobian)(x).reshape(*value.shape, x.numel(), x.numel())
    return value, jacobian(x), hessian.diagonal(0, -2, -1).sum(-1)


def assert_agree(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = (x.detach().numpy() for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-11, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_the_trace_of_pytorchs_hessian(name):
    found = ol.func.forward_laplacian(lambda x: FUNCTIONS[name](ol, x))(ol.asarray(X))
    assert_agree(found, by_pytorch(FUNCTIONS[name], X))


MOVES = (
    lambda xp, x, y: x.T,
    lambda xp, x, y: x.reshape(x.shape[1], x.shape[0]),
    lambda xp, x, y: xp.flip(x, (0,)) * x,
    lambda xp, x, y: xp.concat([x, xp.sin(x[:, :2])], 1)[:, :9],
    lambda xp, x, y: xp.concat([x[-1:], 0 * x[:1].detach(), x[:-1]])[:9],
    lambda xp, x, y: x[::2] / (2 + xp.sin(x[:1])),
    lambda xp, x, y: xp.sin(x[:, :1] - y[:, -1]),
    lambda xp, x, y: xp.sin(x[:, None, :1] * y[None]).sum(1),
    lambda xp, x, y: x - x.mean(0),
    lambda xp, x, y: xp.cumsum(x, 1) * xp.softmax(x, 1),
    lambda xp, x, y: xp.sin(x[:, :1] @ y[:1] + (x @ x.T).diagonal()[:, None]),
    lambda xp, x, y: xp.diag_embed(x[:, 0]) * xp.cos(y[0, 0]),
)


@pytest.mark.parametrize("seed", range(40))
def test_owners_follow_random_moves(seed):
    def function(xp, x):
        rng, values = random.Random(seed), [x]
        for _ in range(6):
            values.append(rng.choice(MOVES)(xp, values[-1], rng.choice(values)))
        return xp.sin(values[-1]).sum(1)

    (x,) = normal((12, 2))
    found = ol.func.forward_laplacian(lambda x: function(ol, x))(ol.asarray(x))
    assert_agree(found, by_pytorch(function, x))


def test_a_pair_has_six_directions_through_a_linear_layer():
    with laplacian_level(ol.asarray(X).value) as x:
        pairs = F.silu(F.linear(distances(ol, wrap(x))[..., None], ol.asarray(W[:, :1])))
        assert [slope.values.shape for slope in pairs.value.slopes] == [(3, N, N, 8)] * 2
        assert [slope.values.shape for slope in pairs.sum(1).value.slopes] == [(3 * N, N, 8)]


def traced(function):
    def hessian_trace(x):
        return ol.trace(ol.func.hessian(function)(x).reshape(x.size, x.size))

    return hessian_trace


def test_it_is_mapped_differentiated_and_compiled_for_any_count_of_walkers():
    def step(laplacian, scale, walkers):
        def loss(scale):
            return (
                ol.func.vmap(laplacian(lambda x: wave_function(ol, x * scale)))(walkers) ** 2
            ).sum()

        return ol.func.grad_and_value(loss)(scale)

    compiled = ol.compile(
        lambda s, walkers: step(ol.func.laplacian, s, walkers), dynamic={"walkers": 0}
    )
    for count in 5, 2:
        arguments = ol.asarray(OTHER[0]), ol.asarray(normal((count, N, 3))[0])
        assert_agree(compiled(*arguments), step(traced, *arguments))
    assert compiled.stats().traces == 1 and "reference" not in compiled.explain(*arguments)


def test_the_count_of_particles_may_be_symbolic():
    compiled = ol.compile(ol.func.laplacian(lambda x: FUNCTIONS["pairs"](ol, x)), dynamic={"x": 0})
    for x in X, X[:4]:
        assert_agree([compiled(ol.asarray(x))], by_pytorch(FUNCTIONS["pairs"], x)[2:])
    assert compiled.stats().traces == 1


@ol.custom_op(backward=lambda g, out, x: g * ol.cos(x))
def sine(x):
    return ol.sin(x)


INSIDE = {
    "custom_op": lambda x: sine(x * x[0]).sum(),
    "compile": lambda x: ol.compile(lambda y: ol.sin(y * x[0]))(x).sum(),
    "grad": lambda x: (ol.func.grad(lambda y: ol.sin(y * y[0]).sum())(x) ** 2).sum(),
    "vmap": lambda x: ol.func.vmap(lambda y: ol.sin(y * x).sum())(x).prod(),
    "laplacian": ol.func.laplacian(lambda x: ol.sin(x * x[0]).sum()),
    "scan": lambda x: ol.scan(lambda c, y: (ol.sin(c * y + x[0]), c), x[1], x)[1].sum(),
    "cond": lambda x: ol.cond(x[0, 0] > 0, lambda y: (y * x).sum(), lambda y: y.prod(), (x**2,)),
}


@pytest.mark.parametrize("name", INSIDE)
def test_what_runs_inside_it(name):
    function, x = INSIDE[name], ol.asarray(X[:4])
    expected = [traced(function)(x)]
    assert_agree([ol.func.laplacian(function)(x)], expected)
    assert_agree([ol.compile(ol.func.laplacian(function))(x)], expected)


@pytest.mark.only_on("webgpu", "cuda")
def test_a_gpu_gives_the_same(device):
    function, x = ol.func.laplacian(lambda x: (1 / distances(ol, x)).sum(1)), ol.asarray(X).float()
    np.testing.assert_allclose(function(x.to(device)).cpu(), function(x), 1e-4, 1e-5)


@pytest.mark.parametrize("x", [ol.ones(2, dtype=ol.int64), ol.ones(2) * 1j, [ol.ones(2)]])
def test_the_variable_is_one_real_tensor(x):
    with pytest.raises(TypeError, match="laplacian: the variable must be one tensor of real"):
        ol.func.laplacian(ol.sin)(x)
