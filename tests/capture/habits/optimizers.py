"""Optimizers and schedules."""

import collections
import copy

from tests.capture.habits.form import STEPS, annealed, habit, points, trainer


@habit(3)
def an_optimizer_whose_state_is_cleared(xp, run):
    _, optimizer, step = trainer(xp)
    step = run(step)
    for i in range(STEPS):
        yield step(points(xp, i))
        if i % 2:
            optimizer.state.clear()


@habit(3)
def momentum_that_is_reset(xp, run):
    model, optimizer, step = trainer(xp, "SGD", momentum=0.9, dampening=0.5)
    step = run(step)
    for i in range(STEPS):
        yield step(points(xp, i))
        if i == 1:
            optimizer.state[model.weight]["momentum_buffer"] = None
            optimizer.state[model.bias]["momentum_buffer"] = None
        if i == 3:
            optimizer.state = collections.defaultdict(dict)


@habit()
def a_new_optimizer_for_each_stage(xp, run):
    model, optimizer, _ = trainer(xp)

    @run
    def step(optimizer, x):
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        optimizer.step()

    for i in range(STEPS):
        optimizer = optimizer if i % 2 else xp.optim.Adam(model.parameters(), lr=0.1)
        step(optimizer, points(xp, i))
        yield model.weight


@habit(3)
def a_checkpoint_that_is_loaded_back(xp, run):
    model, optimizer, step = trainer(xp)
    step = run(step)
    step(points(xp))
    saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    for i in range(4):
        yield step(points(xp, i))
        if i == 1:
            model.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])


@habit(3)
def a_warm_up_that_sets_the_rate_inside(xp, run):
    _, optimizer, update = trainer(xp)
    state = {"step": 0}

    @run
    def step(x):
        state["step"] += 1
        for group in optimizer.param_groups:
            group["lr"] = 0.1 * state["step"] / 10
        return update(x)

    for i in range(STEPS):
        yield step(points(xp, i)), optimizer.param_groups[0]["lr"]


@habit(3)
def a_schedule_that_is_stepped_inside(xp, run):
    _, optimizer, update = trainer(xp)
    schedule = xp.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)

    @run
    def step(x):
        loss = update(x)
        schedule.step()
        return loss

    for i in range(STEPS):
        yield step(points(xp, i)), schedule.get_last_lr(), schedule.last_epoch


@habit()
def a_clipping_norm_that_is_annealed(xp, run):
    model, optimizer, _ = trainer(xp, "SGD")
    cfg = {"clip": 0.3}

    def step(x):
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        xp.nn.utils.clip_grad_norm_(model.parameters(), cfg["clip"])
        optimizer.step()
        return model.weight * 1

    yield from annealed(xp, run, step, lambda v: cfg.update(clip=v / 4))


@habit()
def a_one_cycle_schedule_that_is_stepped_inside(xp, run):
    _, optimizer, step = trainer(xp, "SGD", momentum=0.9)
    schedule = xp.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=50)
    both = run(lambda x: (step(x), schedule.step()))
    for i in range(STEPS):
        yield both(points(xp, i))
