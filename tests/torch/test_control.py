"""PyTorch's `cond`, `while_loop` and `scan`, against the same functions as Python's loops."""

from types import SimpleNamespace

import pytest
import torch
from torch._higher_order_ops.scan import scan

import oarlock.torch
from oarlock.ir.origin import TraceError
from tests.control.unrolled import Unrolled

THEIRS = SimpleNamespace(scan=scan, cond=torch.cond, while_loop=torch.while_loop)
torch.manual_seed(0)
LAYER = torch.nn.Linear(3, 3).double()


def recurrence(xp, x):
    def step(carry, row):
        h = torch.tanh(LAYER(carry["h"]) + row) * carry["h"].detach().cos()
        return {"h": h, "count": carry["count"] + 1}, h * row

    last, ys = xp.scan(
        step, {"h": torch.ones_like(x[0]), "count": torch.tensor(0)}, x, reverse=True
    )
    return ys + last["h"] * last["count"]


def branching(xp, x):
    total = x.sum()
    return xp.cond(total > 0, lambda x: total.sqrt() * LAYER(x), lambda x: (-total).log() * x, (x,))


def growing(xp, x):
    def step(h, t):
        return LAYER(h).sin() + h, t + 0.3 + h.square().mean() / 9

    h, t = xp.while_loop(lambda h, t: t < 2, step, (x, x.new_zeros(())))
    return h * t


def nested(xp, x):
    def step(h, row):
        h = xp.cond((h * row).sum() > 0, lambda: LAYER(h).cos(), lambda: h * row + x[0], ())
        return h, h.clone()

    return xp.scan(step, x[1], x)[1]


def derivatives(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    (force,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    loss = force.square().sum() + y.sum()
    return y, force, torch.autograd.grad(loss, [x, *LAYER.parameters()], materialize_grads=True)


@pytest.mark.parametrize("function", [recurrence, branching, growing, nested])
def test_values_and_two_derivatives(function):
    compiled = oarlock.torch.compile(lambda x: function(THEIRS, x))
    x = torch.randn(7, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    for given in x[:4], -x[:5] * 2, x[:6] / 3:
        expected = derivatives(lambda x: function(Unrolled(torch), x), given)
        torch.testing.assert_close(derivatives(compiled, given), expected)
    stats = oarlock.torch.stats(compiled)
    assert stats.traces == 2 and not stats.in_pytorch


def test_derivatives_inside_the_function():
    x = torch.randn(4, 3, dtype=torch.float64)
    compiled = oarlock.torch.compile(lambda x: derivatives(lambda x: nested(THEIRS, x), x))
    torch.testing.assert_close(compiled(x), derivatives(lambda x: nested(Unrolled(torch), x), x))


def test_a_python_integer_is_carried_as_one():
    def doubled(x):
        return torch.while_loop(lambda i, x: x.sum() < 20, lambda i, x: (i + 1, x * 2), (0, x))

    count, x = oarlock.torch.compile(doubled)(torch.ones(2))
    assert (type(count), count, x.tolist()) == (int, 4, [16, 16])


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda h, x: (h[:1] * x[0], x), RuntimeError, "the shape of carry 0 differs"),
        (lambda h, x: (h.double(), x), RuntimeError, "the dtype of carry 0 differs"),
        (lambda h, x: (h + torch.randn(3), x), TraceError, "cannot draw random numbers"),
        (lambda h, x: (h * x[0].item(), x), TraceError, "cannot read a tensor's values"),
        (lambda h, x: (h, x.mul_(2)), TraceError, "cannot compile a write"),
    ],
)
def test_what_a_step_cannot_do(step, error, message):
    with pytest.raises(error, match=message):
        oarlock.torch.compile(lambda x: scan(step, x[0], x))(torch.ones(2, 3))
