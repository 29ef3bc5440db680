"""What cannot be followed."""

import datetime
import itertools
import random
import time
import types

import numpy as np

from tests.capture.habits.form import habit, points


@habit(refused="an iterator")
def the_next_batch(xp, run):
    batches = itertools.cycle([points(xp, 0), points(xp, 1)])
    step = run(lambda: next(batches).sum())
    yield step(), step()


@habit(refused="an iterator")
def a_generator_of_weights(xp, run):
    weights = (0.5**i for i in range(9))
    step = run(lambda x: x * weights.__next__())
    yield step(points(xp)), step(points(xp))


@habit(refused="a random generator")
def a_coin_toss(xp, run):
    random.seed(0)
    step = run(lambda x: x * random.uniform(0, 1))
    yield step(points(xp)), step(points(xp))


@habit(refused="a random generator")
def noise_from_numpy(xp, run):
    np.random.seed(0)
    step = run(lambda x: x * np.random.rand())
    yield step(points(xp)), step(points(xp))


@habit(refused="a random generator")
def a_sampler_with_its_own_generator(xp, run):
    sampler = types.SimpleNamespace(rng=np.random.default_rng(0))
    step = run(lambda x: x * sampler.rng.normal())
    yield step(points(xp)), step(points(xp))


@habit(refused="the clock")
def a_time_limit(xp, run):
    step = run(lambda x: x * (time.time() > 0) * (datetime.datetime.now().year > 0))
    yield step(points(xp))
