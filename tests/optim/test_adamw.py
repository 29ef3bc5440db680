import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.stories import assert_alike, same_as_pytorch


def problem(xp, dtype="float64", **options):
    """Parameters, of which the last is unused, their optimizer, and a training step."""
    rng = np.random.default_rng(0)
    data = [rng.normal(size=n) + 1j * rng.normal(size=n) for n in ((2, 3), (), (2,))]
    params = [
        xp.asarray(np.array(x if "complex" in dtype else x.real, dtype)).requires_grad_()
        for x in data
    ]
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.3, "weight_decay": 0.5}]
    optimizer = xp.optim.AdamW(groups, **options)

    def step():
        optimizer.zero_grad()
        loss = (xp.abs(params[0] * params[1] - 1) ** 2).sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return params, optimizer, step


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 0.2, "betas": (0.0, 0.5), "eps": 0.1, "amsgrad": True},
        {"maximize": True, "weight_decay": 0},
        {"dtype": "float32"},
        {"dtype": "complex128"},
    ],
    ids=str,
)
@both_modes
@same_as_pytorch
def test_steps_with_a_changing_learning_rate(xp, run, options):
    params, optimizer, step = problem(xp, **options)
    step, losses = run(step) if xp is ol else step, []
    for _ in range(8):
        losses.append(step())
        optimizer.param_groups[1]["lr"] *= 0.8
    return losses, params


@both_modes
def test_resumes_from_pytorchs_checkpoint(run):
    theirs, their_optimizer, their_step = problem(torch, lr=0.1)
    ours, optimizer, step = problem(ol)
    step = run(step)
    for _ in range(3):
        their_step()
    step()
    saved = their_optimizer.state_dict()
    saved["state"] = {
        number: {name: ol.asarray(x.numpy()) for name, x in state.items()}
        for number, state in saved["state"].items()
    }
    optimizer.load_state_dict(saved)
    with ol.no_grad():
        for x, source in zip(ours, theirs):
            x.copy_(ol.asarray(source.detach().numpy()))
    assert_alike([step(), step(), ours], [their_step(), their_step(), theirs])


@same_as_pytorch
def test_a_closure_runs_first_with_gradients_on(xp):
    x = xp.ones(2, dtype=xp.float64, requires_grad=True)

    def closure():
        (loss := (x * x).sum()).backward()
        return loss

    with xp.no_grad():
        return xp.optim.AdamW([x]).step(closure), x


def test_half_parameters_keep_float32_state():
    x = ol.ones(2, dtype=ol.float16, requires_grad=True)
    optimizer = ol.optim.AdamW([x], lr=0.25, weight_decay=0)
    (1e-4 * x).sum().backward()  # its square is 0 in float16
    optimizer.step()
    assert x.tolist() == [0.75, 0.75]


def test_a_failed_load_changes_nothing():
    _, optimizer, _ = problem(ol, lr=0.5)
    _, other, step = problem(ol)
    step()
    saved = other.state_dict()
    saved["state"][1]["exp_avg"] = ol.zeros(5)
    with pytest.raises(ValueError, match="state of parameter 1"):
        optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert [state["step"].item() for state in optimizer.state.values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: ([],), ValueError, "empty list"),
        (lambda x: (x,), TypeError, "ordered iterable"),
        (lambda x: ([x, x],), ValueError, "more than once"),
        (lambda x: ([2 * x],), ValueError, "computed tensor"),
        (lambda x: ([x], -1), ValueError, "lr must be"),
        (lambda x: ([x], 1, (0.9, 1)), ValueError, "betas must be"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ol.optim.AdamW(*arguments(ol.ones(2, requires_grad=True)))
