"""Optimizers on a GPU take the steps that they take on the CPU."""

from functools import partial

import numpy as np
import pytest

import oarlock as ol
from tests.explanations import steps_of
from tests.modes import both_modes, compiled, eagerly

pytestmark = pytest.mark.only_on("webgpu", "cuda")

ELEMENTWISE = {
    "AdamW": partial(ol.optim.AdamW, lr=0.1, amsgrad=True),
    "SGD": partial(ol.optim.SGD, lr=0.1, momentum=0.9),
    "RMSprop": partial(ol.optim.RMSprop, momentum=0.5, centered=True),
}
LBFGS = partial(ol.optim.LBFGS, lr=0.2, max_iter=2)


def problem(make, run=eagerly):
    model = ol.nn.ParameterList([ol.nn.Parameter(ol.tensor([1.0, -2.0, 3.0]))])
    optimizer = make(model.parameters())

    def closure():
        optimizer.zero_grad()
        loss = (model[0] ** 2 * model[0] ** 2).mean()
        loss.backward()
        return loss.detach()

    return model, optimizer, run(lambda: optimizer.step(closure))


def after(steps, make):
    model, _, step = problem(make)
    for _ in range(steps):
        step()
    return model[0].tolist()


@pytest.mark.parametrize("make", ELEMENTWISE.values(), ids=ELEMENTWISE)
def test_a_compiled_step_stays_on_the_device(device, make):
    model, optimizer, step = problem(make, compiled)
    model.to(device)
    for _ in range(3):
        step()
    np.testing.assert_allclose(model[0].tolist(), after(3, make), 1e-5)
    assert {x.device for x in optimizer.state[model[0]].values()} == {device}
    assert step.stats().traces == 1
    assert steps_of(step.explain()) == [f"segment on {device}"]


@pytest.mark.parametrize("make", [ELEMENTWISE["AdamW"], LBFGS], ids=["AdamW", "LBFGS"])
def test_state_follows_a_model_that_moves(device, make):
    model, _, step = problem(make)
    for place in "cpu", device, "cpu":
        model.to(place)
        step()
    np.testing.assert_allclose(model[0].tolist(), after(3, make), 1e-4)


@both_modes
def test_a_step_uses_state_that_is_loaded_from_another_device(device, run):
    make = ELEMENTWISE["SGD"]
    first, old, step = problem(make)
    step()
    model, optimizer, step = problem(make, run)
    model.to(device)
    step()
    model.load_state_dict(first.state_dict())
    optimizer.load_state_dict(old.state_dict())
    step()
    np.testing.assert_allclose(model[0].tolist(), after(2, make), 1e-5)


def test_momentum_can_be_reset_while_a_gpu_is_open(monkeypatch):
    monkeypatch.setattr("oarlock.optim.elementwise.opened", {"webgpu"})
    x = ol.zeros(1, requires_grad=True)
    optimizer = ol.optim.SGD([x], lr=1.0, momentum=0.5)
    x.grad = ol.ones(1)
    optimizer.step()
    optimizer.state[x]["momentum_buffer"] = None
    optimizer.step()
    assert x.tolist() == [-2]
