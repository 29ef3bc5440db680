"""Tensors and arrays that are swapped in."""

import types

import numpy as np

from tests.capture.habits.form import STEPS, habit, points, trainer


class Batch:
    def __init__(self, pos, weight=1.0):
        self.pos, self.weight = pos, weight


@habit(1)
def a_batch_whose_tensor_is_replaced(xp, run):
    batch, model = Batch(None), lambda batch: batch.pos.sum()
    step = run(lambda batch: model(batch))
    for i in range(3):
        batch.pos = i * xp.ones(2)
        yield step(batch)


@habit()
def a_new_batch_of_a_new_size(xp, run):
    step = run(lambda batch: batch.pos.sum(0) * batch.weight)
    for i in range(STEPS):
        batch = Batch(points(xp, i, 3 + i))
        batch.name = f"frame {i}"
        yield step(batch)


@habit(1)
def a_batch_that_the_model_writes_to(xp, run):
    @run
    def step(batch, extras):
        batch.lengths = (batch.pos**2).sum(1)
        extras["energy"] = batch.lengths.sum()
        del extras["scratch"]
        return batch

    for i in range(3):
        batch, extras = Batch(points(xp, i)), {"scratch": i}
        yield step(batch, extras) is batch, batch.lengths, extras


@habit()
def a_trainer_that_resamples_its_points(xp, run):
    class Trainer:
        def __init__(self):
            self.model, self.optimizer, _ = trainer(xp)
            self.w, self.points = 2.0, points(xp)

        def loss(self):
            return self.w * (self.model(self.points) ** 2).mean()

        def step(self):
            self.optimizer.zero_grad()
            (loss := self.loss()).backward()
            self.optimizer.step()
            return loss.detach()

    fit = Trainer()
    step = run(fit.step)
    for i in range(STEPS):
        yield step()
        fit.w, fit.points = 0.5**i, points(xp, i, 5 + i)


@habit(1)
def a_global_tensor_that_is_rebound(xp, run):
    w = xp.ones(2)
    step = run(lambda x: w * x)
    for _ in range(STEPS):
        yield step(points(xp))
        w = w - 0.1


@habit(4)
def a_numpy_array_changed_in_place(xp, run):
    weights = np.ones(2, np.float32)
    step = run(lambda x: x * xp.asarray(weights) + float(weights.sum()))
    for _ in range(4):
        yield step(points(xp))
        weights *= 0.5


@habit()
def numpy_points_that_are_resampled(xp, run):
    data = types.SimpleNamespace()
    step = run(lambda: xp.tensor(data.points, dtype=xp.float32).sum(0))
    for i in range(STEPS):
        data.points = np.cos(np.arange(2.0 * i + 4)).reshape(-1, 2)
        yield step()


@habit()
def a_counter_in_a_numpy_array(xp, run):
    visits = np.zeros(2)

    @run
    def step(x):
        visits[0] += 1
        return x * float(visits[0])

    for _ in range(2):
        yield step(points(xp)), visits


@habit()
def one_object_in_two_places(xp, run):
    first, second = {"n": 0.0}, {"n": 0.0}

    @run
    def step(a, b):
        a["n"] = 5.0
        return xp.ones(1) * b["n"]

    yield step(first, second), step(second, second)


@habit(3)
def batches_taken_in_turn_from_a_list(xp, run):
    batches, state = [points(xp, i) for i in range(5)], {"step": 0}

    @run
    def step():
        state["step"] += 1
        return batches[state["step"] % len(batches)].sum()

    for _ in range(12):
        yield step()


@habit()
def an_array_and_a_view_of_it(xp, run):
    totals = np.zeros(4)
    first = totals[:2]

    @run
    def step(x):
        totals[0] = 3
        first[1] += 1
        return x * float(first.sum())

    for i in range(3):
        totals[:] = 0
        yield step(points(xp, i)), totals
