import inspect

import optree
import pytest
import torch

import oarlock as ol
from oarlock.optim import lr_scheduler
from tests.modes import both_modes
from tests.optim.problems import problem
from tests.stories import assert_alike

pytestmark = pytest.mark.filterwarnings("ignore:.*(`lr_scheduler.step|The epoch parameter)")

METRICS = [5, 4, 4, 3.9, 4.5, 6, 6.1, 2, 2, 2, 1.95, 7, 7, 7, 7, float("nan"), 1, 1, 1, 1]


class Decay:
    def __init__(self):
        self.factor = 1.0

    def __call__(self, epoch):
        self.factor *= 0.9
        return self.factor


def in_turn(s, o):
    parts = [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 5), s.ExponentialLR(o, 0.9)]
    parts += [s.MultiStepLR(o, [0, 2]), s.LambdaLR(o, lambda n: 1 / (n + 2)), s.StepLR(o, 2)]
    return s.SequentialLR(o, parts, [3, 7, 10, 13, 16])


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multistep": lambda s, o: s.MultiStepLR(o, [9, 0, 4, 4], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "linear": lambda s, o: s.LinearLR(o),
    "linear to 0": lambda s, o: s.LinearLR(o, 1.0, 0.0, 12),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 6, eta_min=1e-4),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: min(1, n / 4), Decay()]),
    "sequential": in_turn,
    "cycle": lambda s, o: s.OneCycleLR(o, [0.1, 0.2], 20, base_momentum=0),
    "cycle of three phases": lambda s, o: s.OneCycleLR(
        o, 0.1, None, 3, 7, 0.25, "linear", max_momentum=[0.9, 0.99], three_phase=True
    ),
    "cycle without momentum": lambda s, o: s.OneCycleLR(
        o, 0.1, 25, cycle_momentum=False, div_factor=5, final_div_factor=7
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, threshold=0.05, eps=1e-5),
    "plateau of a maximum": lambda s, o: s.ReduceLROnPlateau(
        o, "max", 0.5, 1, 0.2, "abs", cooldown=2, min_lr=[3e-4, 0]
    ),
}
each_schedule = pytest.mark.parametrize("name", SCHEDULES)


def scheduled(xp, name, optimizer_name="SGD"):
    params, optimizer, step = problem(xp, optimizer_name)
    return params, optimizer, step, SCHEDULES[name](xp.optim.lr_scheduler, optimizer)


def advance(schedule, epoch):
    schedule.step(*[METRICS[epoch]] * (type(schedule).__name__ == "ReduceLROnPlateau"))
    return list(schedule.get_last_lr())


def assert_same_numbers(ours, theirs):
    (ours, our_nesting), (theirs, their_nesting) = map(optree.tree_flatten, (ours, theirs))
    assert our_nesting == their_nesting
    assert ours == pytest.approx(theirs, rel=1e-12, abs=1e-17)


@pytest.mark.parametrize(
    ("name", "optimizer_name"),
    [*((name, "SGD") for name in SCHEDULES), ("cycle", "AdamW"), ("cycle", "RMSprop")],
)
@both_modes
def test_twenty_steps_in_one_trace(run, name, optimizer_name):
    def train(xp):
        params, optimizer, step, schedule = scheduled(xp, name, optimizer_name)
        step, rates = run(step) if xp is ol else step, []
        for epoch in range(20):
            step()
            rates.append(advance(schedule, epoch))
        assert not hasattr(step, "stats") or step.stats().traces == 1
        return params, [rates, optimizer.state_dict()["param_groups"]]

    ours, theirs = train(ol), train(torch)
    assert_same_numbers(ours[1], theirs[1])
    assert_alike(ours[0], theirs[0])


@each_schedule
@pytest.mark.parametrize(
    ("source", "target"), [(torch, ol), (ol, torch), (ol, ol)], ids=["from", "to", "within"]
)
def test_state_moves_through_a_file(tmp_path, name, source, target):
    _, first_optimizer, _, first = scheduled(source, name)
    _, optimizer, _, second = scheduled(target, name)
    for epoch in range(8):
        advance(first, epoch)
    ol.save([first_optimizer.state_dict(), first.state_dict()], tmp_path / "state")
    optimizer_state, state = ol.load(tmp_path / "state")
    optimizer.load_state_dict(optimizer_state)
    if target is torch and name == "sequential":  # PyTorch needs a Counter to jump to epoch 0
        state["_schedulers"][3] = first.state_dict()["_schedulers"][3]
    second.load_state_dict(state)
    resumed, unbroken = ([advance(x, epoch) for epoch in range(8, 20)] for x in (second, first))
    assert_same_numbers(resumed, unbroken)
    assert source is not target or resumed == unbroken


def test_schedules_combine_jump_and_resume():
    def rates(xp):
        s, (_, o, _) = xp.optim.lr_scheduler, problem(xp, "SGD")
        makers = [
            lambda **k: s.StepLR(o, 2, 0.5, **k),
            lambda **k: s.MultiStepLR(o, [1, 5], **k),
            lambda **k: s.ExponentialLR(o, 0.9, **k),
            lambda **k: s.LinearLR(o, total_iters=9, **k),
            lambda **k: s.CosineAnnealingLR(o, 9, **k),
        ]
        schedules = [make() for make in makers]
        found = [advance(x, 0) for _ in range(4) for x in schedules]
        for x, make in zip(schedules, makers):
            x.step(6)
            resumed = make(last_epoch=3)
            found += [x.get_last_lr(), resumed.get_last_lr(), advance(resumed, 0)]
        return found

    assert_same_numbers(rates(ol), rates(torch))


def test_sequences_nest():
    _, o, _ = problem(ol, "SGD", lr=1)

    def pair():
        parts = [lr_scheduler.ExponentialLR(o, 0.5), lr_scheduler.ExponentialLR(o, 0.25)]
        return lr_scheduler.SequentialLR(o, parts, [2])

    schedule = lr_scheduler.SequentialLR(o, [pair(), pair()], [4])
    rates = [schedule.get_last_lr()[0], *(advance(schedule, 0)[0] for _ in range(7))]
    assert rates == [1, 0.5, 1, 0.25] * 2


@pytest.mark.parametrize("name", lr_scheduler.__all__)
def test_signatures(name):
    ours, theirs = (
        [(x.name, x.default) for x in inspect.signature(getattr(s, name)).parameters.values()]
        for s in (lr_scheduler, torch.optim.lr_scheduler)
    )
    assert ours == theirs


@each_schedule
def test_a_step_inside_a_compiled_function_is_the_eager_one(name):
    ours, theirs = (scheduled(ol, name)[-1] for _ in range(2))
    step = ol.compile(advance)
    for epoch in range(12):
        assert step(ours, epoch) == advance(theirs, epoch)
    assert ours.state_dict() == theirs.state_dict()


def test_a_compiled_function_reads_the_rate_and_sets_it():
    _, optimizer, _, schedule = scheduled(ol, "step")
    group = optimizer.param_groups[0]
    read, ask = ol.compile(lambda: group["lr"]), ol.compile(lambda: schedule.get_last_lr()[0])
    for _ in range(4):
        assert advance(schedule, 0)[0] == read() == ask()
    assert read.stats().traces == 1
    halve, first = ol.compile(lambda: group.update(lr=group["lr"] / 2)), group["lr"]
    halve(), halve()
    assert (group["lr"], halve.stats().traces) == (first / 4, 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, o: s.StepLR(o, 0), "StepLR: step_size"),
        (lambda s, o: s.LinearLR(o, 0), "start_factor"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 values for 2 groups"),
        (lambda s, o: s.SequentialLR(o, [s.LinearLR(o)], [3]), "milestone"),
        (lambda s, o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), "cannot hold"),
        (lambda s, o: s.OneCycleLR(o, 1), "give total_steps"),
        (lambda s, o: s.OneCycleLR(o, 1, 5).step(6), "past total_steps=5"),
        (lambda s, o: s.ReduceLROnPlateau(o, factor=1), "factor"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(s.LinearLR(o).state_dict()), "lacks"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(lr_scheduler, problem(ol, "SGD")[1])
