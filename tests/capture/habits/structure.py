"""Switches and structure."""

import enum
import functools
import logging
import types

from tests.capture.habits.form import STEPS, annealed, habit, linear, points, trainer


@habit()
def a_phase_that_is_an_enum(xp, run):
    Phase = enum.Enum("Phase", "WARM MAIN")
    state = types.SimpleNamespace(phase=Phase.WARM)
    step = run(lambda x: x if state.phase is Phase.WARM else -x)
    for state.phase in [*Phase, *Phase]:
        yield step(points(xp))


@habit(3)
def a_set_of_active_terms(xp, run):
    active = {"data"}
    step = run(lambda x: x * ("pde" in active) + ("data" in active))
    for term in ("pde", "data", "pde"):
        yield step(points(xp))
        active ^= {term}


@habit()
def a_registry_of_functions(xp, run):
    registry, cfg = {"tanh": xp.tanh, "sin": xp.sin}, {"activation": "tanh"}
    step = run(lambda x: registry[cfg["activation"]](x))
    for cfg["activation"] in ("tanh", "sin", "tanh"):
        yield step(points(xp))


@habit(3)
def a_method_that_is_patched(xp, run):
    class Problem:
        def residual(self, x):
            return x

    problem = Problem()
    step = run(lambda x: problem.residual(x))
    yield step(points(xp))
    Problem.residual = lambda self, x: 2 * x
    yield step(points(xp))
    problem.residual = lambda x: 3 * x
    yield step(points(xp))


@habit()
def a_new_lambda_at_each_call(xp, run):
    step = run(lambda f, x: f(x))
    for i in range(STEPS):
        yield step((lambda w: lambda x: w * x)(0.5**i), points(xp))


@habit(3)
def a_plain_list_of_layers_that_grows(xp, run):
    layers = []
    step = run(lambda x: functools.reduce(lambda h, layer: layer(h), layers, x))
    for _ in range(3):
        yield step(points(xp))
        layers.append(linear(xp, 2, 2))


@habit()
def training_and_evaluation(xp, run):
    model = xp.nn.Sequential(linear(xp, 2, 3), xp.nn.BatchNorm1d(3))
    step = run(lambda x: model(x))
    for i in range(STEPS):
        model.train(i % 3 != 2)
        yield step(points(xp, i)), model[1].running_mean


@habit()
def a_mode_that_is_set_inside(xp, run):
    model = xp.nn.Sequential(linear(xp, 2, 3), xp.nn.BatchNorm1d(3))

    @run
    def validate(x):
        model.eval()
        return model(x)

    for i in range(3):
        model.train()
        yield validate(points(xp, i)), model.training, model[1].training


@habit()
def an_attribute_of_a_submodule(xp, run):
    model = xp.nn.Sequential(linear(xp), xp.nn.LeakyReLU(0.3))
    yield from annealed(xp, run, model, lambda v: setattr(model[1], "negative_slope", v))


@habit()
def a_layer_that_is_frozen_later(xp, run):
    model, _, step = trainer(xp, "SGD")
    step = run(step)
    for i in range(4):
        model.bias.requires_grad_(i < 2)
        yield step(points(xp, i)), model.bias


@habit()
def a_head_that_is_replaced(xp, run):
    model = xp.nn.Sequential(linear(xp, 2, 2), linear(xp, 2, 1))
    step = run(lambda x: model(x))
    yield step(points(xp))
    model[1] = linear(xp, 2, 3)
    yield step(points(xp))


@habit(4)
def a_size_as_a_key(xp, run):
    @run
    def step(x):
        n = x.shape[0]
        names = {"3": 1.0, "5": 2.0}
        weight = {3: 10.0, 5: 20.0}.get(n, 1.0) + (n in {5, 8}) + names.get(f"{n}", 0.0)
        return x.mean() * weight * (2 if isinstance(n, int) else 3)

    for rows in (3, 5, 3, 8, 9, 5):
        yield step(points(xp, 1, rows))


@habit()
def statistics_kept_only_when_debugging(xp, run):
    logger, kept = logging.getLogger("habits.statistics"), []

    @run
    def step(x):
        if logger.isEnabledFor(logging.DEBUG):
            kept.append(x.mean())

    for i in range(STEPS):
        logger.setLevel(logging.DEBUG if i % 2 else logging.INFO)
        step(points(xp, i))
    yield kept


@habit()
def a_cached_mask_of_the_inputs_width(xp, run):
    @functools.cache
    def mask(width):
        return xp.arange(width * 1.0)

    step = run(lambda x: x * mask(x.shape[1]))
    for i in range(3):
        yield step(points(xp, i)), mask(2)


@habit(STEPS)
def a_cached_method_whose_cache_is_cleared(xp, run):
    class Basis:
        @functools.cache  # noqa: B019
        def scale(self, width):
            return width * self.w

    basis = Basis()
    step = run(lambda x: basis.w * x * basis.scale(x.shape[1]))
    for i in range(STEPS):
        basis.w = 0.5**i
        Basis.scale.cache_clear()
        yield step(points(xp, i)), basis.scale(2)


@habit()
def a_cache_that_is_given_a_tensor(xp, run):
    doubled = functools.cache(lambda x: 2 * x)
    step = run(lambda x: doubled(x + 1))
    for i in range(3):
        yield step(points(xp, i))
