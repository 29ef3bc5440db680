"""The transformations nest in any order, with each other and with `compile`."""

from itertools import product

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.stories import assert_alike

# Each turns a function from 2 numbers to 2 numbers into another such function.
TRANSFORMATIONS = {
    "grad": lambda xp, f: xp.func.grad(lambda x: (f(x) * x).sum()),
    "jvp": lambda xp, f: lambda x: xp.func.jvp(f, (x,), (x.flip(0),))[1],
    "vmap": lambda xp, f: lambda x: xp.func.vmap(f)(xp.stack([x, x / 2, -x])).sum(0),
    "compile": lambda xp, f: f if xp is torch else ol.compile(f),
    "vjp": lambda xp, f: lambda x: xp.func.vjp(f, x)[1](x * x)[0],
    "jacrev": lambda xp, f: lambda x: xp.func.jacrev(f)(x)[0],
    "jacfwd": lambda xp, f: lambda x: xp.func.jacfwd(f)(x)[1],
    "hessian": lambda xp, f: lambda x: xp.func.hessian(f)(x)[0, 1],
}
BASIC = list(TRANSFORMATIONS)[:4]


def nested(xp, order):
    """The result at two points, and by `backward` the gradient of a weight that `f` captures."""
    weight = xp.tensor([[0.5, -1.0], [0.75, 0.25]], dtype=xp.float64, requires_grad=True)

    def f(x):
        return xp.sin(weight @ x) * x.flip(0)

    for name in reversed(order):
        f = TRANSFORMATIONS[name](xp, f)
    results = [f(xp.asarray(x)) for x in np.array([[0.3, -0.8], [1.1, 0.4]])]
    (results[0] @ results[1]).backward()
    return results, weight.grad


@pytest.mark.parametrize(
    "order", [*product(TRANSFORMATIONS, repeat=2), *product(BASIC, repeat=3)], ids="-".join
)
def test_matches_pytorch(order):
    assert_alike(nested(ol, order), nested(torch, order))
