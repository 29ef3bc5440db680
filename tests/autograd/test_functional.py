"""`autograd.functional` and `is_grads_batched` give PyTorch's results."""

import numpy as np
import optree
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.stories import same_as_pytorch


def inputs_of(xp):
    rng = np.random.default_rng(0)
    return tuple(xp.asarray(rng.normal(size=s)).requires_grad_() for s in ((2, 3), (3,), ()))


def several(x, y, unused):
    return (x * y).sin(), (x @ y).exp().sum(), y.new_ones(2)


def one(x, y, unused):
    return (x @ y).sin().sum() + y.sum()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"])
@same_as_pytorch
def test_values_and_their_derivatives(xp, name, create_graph):
    inputs, function = inputs_of(xp), one if "h" in name else several
    like = several(*inputs) if name == "vjp" else inputs
    v = [tuple(x.detach().cos() for x in like)] * (len(name) == 3)
    found = getattr(xp.autograd.functional, name)(function, inputs, *v, create_graph=create_graph)
    total = sum(x.square().sum() for x in optree.tree_leaves(found))
    assert total.requires_grad == create_graph
    return found, create_graph and xp.autograd.grad(total, inputs[:2])


@both_modes
@same_as_pytorch
def test_a_function_that_differentiates(xp, run):
    def force(x):
        return xp.autograd.grad(x.sin().prod(), x, create_graph=True)[0]

    def jacobian(x):
        return xp.autograd.functional.jacobian(force, x)

    return (run(jacobian) if xp is ol else jacobian)(inputs_of(xp)[1])


@same_as_pytorch
def test_a_batch_of_cotangents(xp):
    x, y, unused = inputs_of(xp)
    batch = xp.asarray(np.random.default_rng(1).normal(size=(4, 2, 3)))
    options = {"is_grads_batched": True, "create_graph": True, "allow_unused": True}
    found = xp.autograd.grad((x * y).sin(), (x, y, unused), batch, **options)
    return found, xp.autograd.grad(found[1].square().sum(), x)


def test_mistakes():
    inputs, functional = inputs_of(ol), ol.autograd.functional
    with pytest.raises(RuntimeError, match="strict=False"):
        functional.jacobian(one, inputs, strict=True)
    with pytest.raises(RuntimeError, match="one tensor of one element"):
        functional.hessian(several, inputs)
    with pytest.raises(RuntimeError, match="v must have the shapes"):
        functional.jvp(one, inputs, inputs[::-1])
    with pytest.raises(RuntimeError, match="needs a batch"):
        ol.autograd.grad(one(*inputs), inputs[0], is_grads_batched=True)
