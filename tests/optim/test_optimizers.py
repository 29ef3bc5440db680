import copy
import inspect

import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.optim.problems import converted, copy_parameters, problem
from tests.stories import assert_alike, same_as_pytorch

WITH_ALL_STATE = [
    {"name": "SGD", "momentum": 0.9, "dampening": 0.3},
    {"name": "Adam", "lr": 0.2, "betas": (0.0, 0.5), "eps": 0.1, "amsgrad": True},
    {"name": "AdamW", "lr": 0.1},
    {"name": "RMSprop", "momentum": 0.5, "centered": True, "alpha": 0.8, "eps": 0.1},
]
CASES = [
    *WITH_ALL_STATE,
    *({**case, "dtype": "complex128"} for case in WITH_ALL_STATE),
    *({"name": case["name"], "dtype": "float32"} for case in WITH_ALL_STATE),
    *({"name": case["name"], "maximize": True, "weight_decay": 0.1} for case in WITH_ALL_STATE),
    {"name": "SGD", "lr": 0.05, "momentum": 0.8, "nesterov": True, "foreach": True},
    {"name": "Adam", "weight_decay": 0.1, "decoupled_weight_decay": True},
    {"name": "AdamW", "weight_decay": 0, "amsgrad": True},
]
each_optimizer = pytest.mark.parametrize("case", WITH_ALL_STATE, ids=lambda case: case["name"])


@pytest.mark.parametrize("case", CASES, ids=str)
@both_modes
@same_as_pytorch
def test_twenty_steps_and_the_state(xp, run, case):
    params, optimizer, step = problem(xp, **case)
    step, losses = run(step) if xp is ol else step, []
    for _ in range(20):
        losses.append(step())
        optimizer.param_groups[1]["lr"] *= 0.9
    assert not hasattr(step, "stats") or step.stats().traces == 1
    return losses, params, optimizer.state_dict()


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "LBFGS"])
def test_signatures(name):
    ours, theirs = (
        [(x.name, x.kind, x.default) for x in inspect.signature(kind).parameters.values()]
        for kind in (getattr(ol.optim, name), getattr(torch.optim, name))
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "case", [{"name": "SGD", "dampening": 0.5}, {"name": "RMSprop", "momentum": 0.1}], ids=str
)
@both_modes
@same_as_pytorch
def test_momentum_is_turned_on_and_off(xp, run, case):
    params, optimizer, step = problem(xp, **case)
    step = run(step) if xp is ol else step
    for momentum in (case.get("momentum", 0), 0.5, 0.9, 0, 0.0, 0.7, 0.7):
        optimizer.param_groups[0]["momentum"] = momentum
        step()
    return params, optimizer.state_dict()


@both_modes
@same_as_pytorch
def test_options_change_between_steps(xp, run):
    params, optimizer, step = problem(xp, "SGD", lr=1, momentum=0.5)
    step = run(step) if xp is ol else step
    for change in ({}, {"nesterov": True}, {"maximize": True}, {"weight_decay": 0.25}, {"lr": 2}):
        optimizer.param_groups[0].update(change)
        step()
    return params


@both_modes
@same_as_pytorch
def test_named_parameters_and_a_late_group(xp, run):
    a, b = (xp.ones(2, dtype=xp.float64, requires_grad=True) for _ in range(2))
    optimizer = xp.optim.Adam([("a", a)], lr=0.1)

    def step():
        optimizer.zero_grad(set_to_none=False)
        (a * a * b).sum().backward()
        optimizer.step()

    step = run(step) if xp is ol else step
    step(), step()
    optimizer.add_param_group({"params": [("b", b)], "lr": 0.3})
    step(), step()
    return a, b, optimizer.state_dict()


@each_optimizer
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(("source", "target"), [(torch, ol), (ol, torch)], ids=["from", "to"])
def test_state_moves_between_oarlock_and_pytorch(case, steps, source, target):
    first, first_optimizer, first_step = problem(source, **case)
    second, optimizer, step = problem(target, case["name"])
    for _ in range(steps):
        first_step()
    step()
    optimizer.load_state_dict(converted(target, first_optimizer.state_dict()))
    copy_parameters(target, second, first)
    results = {source: [first_step(), first_step(), first], target: [step(), step(), second]}
    assert_alike(results[ol], results[torch])


@each_optimizer
def test_a_compiled_step_goes_back_to_a_copied_state(case):
    params, optimizer, step = problem(ol, **case)
    step = ol.compile(step)
    step()
    weights, state = converted(ol, [params, optimizer.state_dict()])
    expected = [step().item() for _ in range(3)]
    optimizer.param_groups[0]["lr"] = 5.0
    for _ in range(2):  # the first run must not have changed `state`
        optimizer.load_state_dict(state)
        copy_parameters(ol, params, weights)
        assert [step().item() for _ in range(3)] == expected
    assert step.stats().traces == 1


@each_optimizer
@both_modes
def test_a_differentiable_step(run, case):
    options = {key: value for key, value in case.items() if key != "name"}

    def train(start):
        x = start.clone()
        optimizer = getattr(ol.optim, case["name"])([x], **options, differentiable=True)
        for _ in range(2):
            x.grad = ol.sin(x.clone())
            optimizer.step()
        return x

    start = ol.tensor([0.5, -1.0], dtype=ol.float64, requires_grad=True)
    assert ol.autograd.gradcheck(run(train), [start])


@both_modes
@same_as_pytorch
def test_a_users_optimizer_follows_a_schedule(xp, run):
    class Signum(xp.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.5, "repeats": 2})

        @xp.no_grad()
        def step(self):
            for group in self.param_groups:
                for x in group["params"] * group["repeats"]:
                    x -= group["lr"] * x.grad.sign()

    x = xp.ones(2, dtype=xp.float64, requires_grad=True)
    x.grad = xp.ones_like(x)
    optimizer = Signum([x])
    schedule = xp.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = run(optimizer.step) if xp is ol else optimizer.step
    for repeats in (2, 2, 2, 3, 3):
        optimizer.param_groups[0]["repeats"] = repeats
        step()
        schedule.step()
    assert not hasattr(step, "stats") or step.stats().traces == 2
    return x


@same_as_pytorch
def test_a_closure_runs_first_with_gradients_on(xp):
    x = xp.ones(2, dtype=xp.float64, requires_grad=True)

    def closure():
        (loss := (x * x).sum()).backward()
        return loss

    with xp.no_grad():
        return xp.optim.AdamW([x]).step(closure), x


def test_a_deep_copy_is_independent():
    params, optimizer, step = problem(ol, "SGD")
    step()
    copies, twin = copy.deepcopy((params, optimizer))
    twin.param_groups[0]["momentum"] = 0.5
    assert "momentum_buffer" in twin.state[copies[0]]
    assert optimizer.state[params[0]] == {}


def test_half_parameters_keep_float32_state():
    x = ol.ones(2, dtype=ol.float16, requires_grad=True)
    optimizer = ol.optim.AdamW([x], lr=0.25, weight_decay=0)
    (1e-4 * x).sum().backward()  # its square is 0 in float16
    optimizer.step()
    assert x.tolist() == [0.75, 0.75]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s["state"][1].update(exp_avg=ol.zeros(5)), "parameter 1 has exp_avg of shape"),
        (lambda s: s["state"][1].pop("exp_avg"), r"parameter 1 has \['step', 'exp_avg_sq'\]"),
        (lambda s: s["param_groups"].pop(), r"groups of \[1\] parameters"),
        (lambda s: s["param_groups"][1].update(lr=-1), "lr must be"),
    ],
)
def test_a_failed_load_changes_nothing(damage, message):
    _, optimizer, _ = problem(ol, "AdamW", lr=0.5)
    _, other, step = problem(ol, "AdamW")
    step()
    damage(saved := other.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert [state["step"].item() for state in optimizer.state.values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: ol.optim.SGD([]), ValueError, "empty list"),
        (lambda x: ol.optim.SGD(x), TypeError, "ordered iterable"),
        (lambda x: ol.optim.SGD([{"lr": 1}]), TypeError, 'the key "params"'),
        (lambda x: ol.optim.SGD([x, x]), ValueError, "more than once"),
        (lambda x: ol.optim.SGD([2 * x]), ValueError, "computed tensor"),
        (lambda x: ol.optim.SGD([x], nesterov=True), ValueError, "nesterov needs momentum"),
        (lambda x: ol.optim.RMSprop([x], alpha=-1), ValueError, "RMSprop: alpha must be"),
        (lambda x: ol.optim.AdamW([x], ol.tensor(1.0)), ValueError, "AdamW: lr must be"),
        (lambda x: ol.optim.Adam([x], 1, (0.9, 1)), ValueError, "betas must be"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(ol.ones(2, requires_grad=True))
