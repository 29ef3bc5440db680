import math

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.optim.problems import converted, copy_parameters
from tests.stories import assert_alike, same_as_pytorch

WOLFE = {"line_search_fn": "strong_wolfe"}


def problem(xp, run=None, dtype="float64", **options):
    """Parameters, of which the last is unused; their optimizer; its step; the losses it met."""
    rng = np.random.default_rng(1)
    data = [rng.normal(size=n) + 1j * rng.normal(size=n) for n in ((4, 5), (), (2,))]
    params = [
        xp.asarray(np.array(x if "complex" in dtype else x.real, dtype)).requires_grad_()
        for x in data
    ]
    scales = xp.asarray(np.geomspace(0.1, 30, 20).reshape(4, 5))
    optimizer, losses = xp.optim.LBFGS(params, **options), []

    def evaluate():
        optimizer.zero_grad()
        squares = xp.abs(params[0] - params[1]) ** 2
        loss = (scales * squares + 0.1 * squares**2).sum() + xp.abs(params[1] - 3) ** 2
        loss.backward()
        return loss.detach()

    evaluate = run(evaluate) if run and xp is ol else evaluate

    def closure():
        losses.append(evaluate())
        assert not hasattr(evaluate, "stats") or evaluate.stats().traces == 1
        return losses[-1]

    return params, optimizer, lambda: optimizer.step(closure), losses


@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 1},
        {"lr": 0.5, "max_iter": 2, "max_eval": 9, "history_size": 3},
        {"max_eval": 2},
        {"tolerance_grad": 0.5},
        {"tolerance_change": 0.01},
        {"max_iter": 1, "dtype": "complex128"},
        {**WOLFE, "max_iter": 1},
        {**WOLFE, "max_iter": 1, "max_eval": 9, "lr": 30},
        {**WOLFE, "max_iter": 1, "max_eval": 9, "lr": 1e-3},
        {**WOLFE, "max_iter": 1, "max_eval": 2, "lr": 1e-3},
        {**WOLFE, "tolerance_change": 0.01, "dtype": "complex128"},
    ],
    ids=str,
)
@both_modes
def test_twenty_steps_try_the_same_points(run, options):
    def train(xp):
        params, optimizer, step, losses = problem(xp, run, **options)
        returned = [step() for _ in range(20)]
        state = optimizer.state_dict()["state"][0]
        numbers = [[x.tolist() for x in group] for group in (returned, losses)]
        numbers += [x.tolist() for x in params]
        return numbers, (state["n_iter"], state["func_evals"], len(state["ro"]))

    (ours, our_counts), (theirs, their_counts) = train(ol), train(torch)
    assert our_counts == their_counts
    for pair in zip(ours, theirs):
        # One rounding in the start moves PyTorch's own losses by up to 3e-10 of their size.
        np.testing.assert_allclose(*pair, rtol=1e-8)


def test_a_step_that_curves_downwards_is_forgotten():
    x = ol.tensor([0.1], requires_grad=True)
    optimizer = ol.optim.LBFGS([x], max_iter=3, max_eval=9)

    def closure():
        x.grad = -ol.sin(x.detach())
        return ol.cos(x.detach())

    optimizer.step(closure)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state_dict()["state"][0]["old_stps"] == []
    expected = 0.1
    for _ in range(3):
        expected += math.sin(expected)
    assert x.item() == pytest.approx(expected)


@pytest.mark.parametrize("lr", [0.01, 1, 7, 100])
@pytest.mark.parametrize("start", [-2.0, 0.3, 5.0])
@same_as_pytorch
def test_the_line_search_on_a_wavy_function(xp, lr, start):
    x = xp.tensor([start], dtype=xp.float64, requires_grad=True)
    optimizer, tried = xp.optim.LBFGS([x], lr, max_iter=1, max_eval=8, **WOLFE), []

    def closure():
        optimizer.zero_grad()
        (loss := (0.1 * x * x + xp.sin(3 * x) + xp.abs(x - 1)).sum()).backward()
        tried.append(x.detach().clone())
        return loss.item()

    optimizer.step(closure)
    return tried, x


@pytest.mark.parametrize(("source", "target"), [(torch, ol), (ol, torch)], ids=["from", "to"])
def test_state_moves_between_oarlock_and_pytorch(source, target):
    first, first_optimizer, first_step, _ = problem(source, max_iter=4, history_size=3, **WOLFE)
    second, optimizer, step, _ = problem(target)
    first_step()
    optimizer.load_state_dict(converted(target, first_optimizer.state_dict()))
    copy_parameters(target, second, first)
    results = {source: [first_step(), first], target: [step(), second]}
    assert_alike(results[ol], results[torch])
    first_optimizer.load_state_dict(converted(source, optimizer.state_dict()))
    results = {source: [first_step(), first], target: [step(), second]}
    assert_alike(results[ol], results[torch])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("history_size", [1, 7, 100])
def test_resumes_from_a_file_with_the_same_bits(tmp_path, dtype, history_size):
    options = {"max_iter": 11, "history_size": history_size, **WOLFE}
    first, first_optimizer, first_step, _ = problem(ol, None, dtype, **options)
    second, optimizer, step, _ = problem(ol, None, dtype)
    first_step()
    ol.save([first, first_optimizer.state_dict()], tmp_path / "state")
    weights, state = ol.load(tmp_path / "state")
    optimizer.load_state_dict(state)
    copy_parameters(ol, second, weights)
    first_step(), step()
    assert [x.tolist() for x in first] == [x.tolist() for x in second]


def test_the_line_search_backs_away_from_nan():
    x = ol.tensor(3.0, requires_grad=True)
    optimizer = ol.optim.LBFGS([x], lr=50, max_eval=100, **WOLFE)

    def closure():
        optimizer.zero_grad()
        (loss := x * ol.log(x)).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1 / math.e, rel=1e-3)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x, o: o.step(), TypeError, "needs a closure"),
        (lambda x, o: o.step(lambda: None), TypeError, "must return the loss"),
        (lambda x, o: ol.compile(lambda: o.step(x.sum))(), RuntimeError, "compile its closure"),
        (lambda x, o: o.add_param_group({"params": [x]}), ValueError, "only one group"),
        (lambda x, o: ol.optim.LBFGS([x], line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda x, o: ol.optim.LBFGS([x], history_size=0), ValueError, "history_size"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    x = ol.ones(2, requires_grad=True)
    with pytest.raises(error, match=message):
        mistake(x, ol.optim.LBFGS([x]))


def test_autocast_reaches_the_closure_and_not_the_search():
    def minimum(enabled):
        x = ol.tensor([1.5, -0.7, 0.3], requires_grad=True)
        optimizer = ol.optim.LBFGS([x], max_iter=6)

        def closure():
            assert ol.is_autocast_enabled("cpu") == enabled
            optimizer.zero_grad()
            loss = ol.sum(ol.cosh(x * ol.tensor([1.0, 2.0, 3.0])))
            loss.backward()
            return loss

        with ol.autocast("cpu", enabled=enabled):
            optimizer.step(closure)
        return x.tolist()

    assert minimum(True) == minimum(False)
