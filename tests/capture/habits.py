"""What real training scripts do with Python state, spelled so that any front end can run it.

A habit takes a tensor library and a way to `run` a function: as it is, or compiled. It yields what
its script sees. `traces` is the most that any of its functions may need.
"""

import argparse
import collections
import configparser
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import sys
import threading
import time
import types
import typing
import weakref

import numpy as np

STEPS = 6
HABITS = {}


def habit(traces=2, refused=None):
    def register(function):
        HABITS[function.__name__] = types.SimpleNamespace(
            script=function, traces=traces, refused=refused
        )

    return register


def points(xp, i=0, rows=4):
    return xp.sin(xp.arange(rows * 2.0) + i).reshape(rows, 2)


def linear(xp, inputs=2, outputs=1):
    layer = xp.nn.Linear(inputs, outputs)
    with xp.no_grad():
        layer.weight.copy_(xp.cos(xp.arange(inputs * outputs * 1.0)).reshape(outputs, inputs))
        layer.bias.fill_(0.1)
    return layer


def trainer(xp, kind="Adam", **options):
    """A model, its optimizer, and a step that is not yet compiled."""
    model = linear(xp)
    optimizer = getattr(xp.optim, kind)(model.parameters(), lr=0.1, **options)

    def step(x):
        loss = (model(x) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, optimizer, step


def annealed(xp, run, function, change):
    """Call `function`, and between calls let `change` set a weight."""
    step = run(function)
    for i in range(STEPS):
        yield step(points(xp, i))
        change(0.5**i)


# Numbers behind names.


@habit()
def a_weight_in_a_dict(xp, run):
    w = {"pde": 2.0}
    yield from annealed(xp, run, lambda x: w["pde"] * x, lambda v: w.update(pde=v))


@habit()
def a_weight_in_nested_dicts_and_lists(xp, run):
    cfg = {"loss": {"terms": [{"weight": 2.0}, {"weight": 3.0}]}}
    last = cfg["loss"]["terms"][-1]
    yield from annealed(
        xp,
        run,
        lambda x: sum(term["weight"] * x for term in cfg["loss"]["terms"]),
        lambda v: last.update(weight=v),
    )


@habit(3)
def a_key_that_appears_later(xp, run):
    cfg = {}
    yield from annealed(xp, run, lambda x: cfg.get("w", 7.0) * x, lambda v: cfg.update(w=v))


@habit()
def a_term_that_is_switched_on_by_its_key(xp, run):
    cfg = {}
    yield from annealed(
        xp, run, lambda x: x * 2 if "aux" in cfg else x, lambda v: cfg.update(aux=v)
    )


@habit()
def keywords_from_a_dict(xp, run):
    options = {"scale": 2.0, "shift": 1.0}

    def affine(x, *, scale, shift):
        return scale * x + shift

    yield from annealed(xp, run, lambda x: affine(x, **options), lambda v: options.update(scale=v))


@habit()
def a_key_made_by_an_f_string(xp, run):
    w = {"w_energy": 2.0, "w_force": 3.0}
    yield from annealed(
        xp,
        run,
        lambda x: sum(w[f"w_{term}"] * x for term in ("energy", "force")),
        lambda v: w.update(w_force=v),
    )


def with_attribute(xp, run, cfg):
    yield from annealed(xp, run, lambda x: cfg.w * x, lambda v: setattr(cfg, "w", v))


@habit()
def an_argparse_namespace(xp, run):
    yield from with_attribute(xp, run, argparse.Namespace(w=2.0))


@habit()
def a_simple_namespace(xp, run):
    yield from with_attribute(xp, run, types.SimpleNamespace(w=2.0))


@habit()
def a_dataclass_with_slots(xp, run):
    yield from with_attribute(xp, run, dataclasses.make_dataclass("C", ["w"], slots=True)(2.0))


@habit()
def a_class_used_as_a_namespace(xp, run):
    class CFG:
        w = 2.0

    yield from with_attribute(xp, run, CFG)


@habit()
def a_config_module(xp, run):
    config = types.ModuleType("config")
    config.w = 2.0
    yield from with_attribute(xp, run, config)


@habit()
def a_dict_whose_items_are_attributes(xp, run):
    class AttrDict(dict):
        __getattr__ = dict.__getitem__
        __setattr__ = dict.__setitem__

    yield from with_attribute(xp, run, AttrDict(w=2.0))


@habit()
def a_dict_that_is_its_own_attributes(xp, run):
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    yield from with_attribute(xp, run, Bunch(w=2.0))


@habit()
def a_config_with_getattr(xp, run):
    class Config:
        def __init__(self):
            object.__setattr__(self, "_items", {"w": 2.0})

        def __getattr__(self, name):
            return self._items[name]

        def __setattr__(self, name, value):
            self._items[name] = value

    yield from with_attribute(xp, run, Config())


@habit()
def a_property(xp, run):
    class Weights:
        half = 1.0
        w = property(lambda self: 2 * self.half, lambda self, v: setattr(Weights, "half", v))

    yield from with_attribute(xp, run, Weights())


@habit(3)
def a_descriptor(xp, run):
    class Setting:
        value = 2.0

        def __get__(self, instance, owner):
            return self.value

        def __set__(self, instance, value):
            self.value = value

    class Config:
        w = Setting()

    yield from with_attribute(xp, run, Config())


@habit()
def a_thread_local(xp, run):
    local = threading.local()
    local.w = 2.0
    yield from with_attribute(xp, run, local)


@habit()
def an_attribute_of_a_function(xp, run):
    def schedule():
        pass

    schedule.w = 2.0
    yield from with_attribute(xp, run, schedule)


@habit()
def an_attribute_of_a_parameter(xp, run):
    weight = xp.nn.Parameter(xp.ones(1))
    weight.w = 2.0
    yield from with_attribute(xp, run, weight)


@habit(3)
def a_class_default_that_an_instance_overrides(xp, run):
    class Base:
        w = 2.0

    class Config(Base):
        pass

    yield from with_attribute(xp, run, Config())


@habit()
def an_attribute_by_a_computed_name(xp, run):
    cfg = types.SimpleNamespace(w_pde=2.0)
    yield from annealed(
        xp,
        run,
        lambda x: getattr(cfg, "_".join(["w", "pde"])) * x,
        lambda v: setattr(cfg, "w_pde", v),
    )


@habit()
def a_dotted_path(xp, run):
    cfg = types.SimpleNamespace(loss=types.SimpleNamespace(w=2.0))
    get = operator.attrgetter("loss.w")
    yield from annealed(
        xp,
        run,
        lambda x: functools.reduce(getattr, ["loss", "w"], cfg) * x + get(cfg),
        lambda v: setattr(cfg.loss, "w", v),
    )


@habit()
def a_config_copied_inside(xp, run):
    cfg = dataclasses.make_dataclass("C", ["w", "terms"])(2.0, [1.0])

    def step(x):
        twins = copy.copy(cfg), copy.deepcopy(cfg), dataclasses.replace(cfg, terms=[])
        return x * dataclasses.asdict(cfg)["w"] + vars(cfg)["w"] + sum(c.w for c in twins)

    yield from annealed(xp, run, step, lambda v: setattr(cfg, "w", v))


@habit()
def a_named_tuple_that_is_replaced(xp, run):
    class Weights(typing.NamedTuple):
        energy: float
        force: float

    held = [Weights(1.0, 2.0)]
    yield from annealed(
        xp,
        run,
        lambda x: held[0].force * x + held[0].energy,
        lambda v: held.append(held.pop()._replace(force=v)),
    )


@habit()
def a_chain_of_mappings(xp, run):
    defaults = collections.UserDict(w=2.0)
    cfg = collections.ChainMap({}, types.MappingProxyType(defaults.data))
    yield from annealed(xp, run, lambda x: cfg["w"] * x, lambda v: defaults.update(w=v))


@habit(STEPS)
def an_ini_file_parser(xp, run):
    ini = configparser.ConfigParser()
    ini["loss"] = {"w": "2"}
    yield from annealed(
        xp, run, lambda x: ini.getfloat("loss", "w") * x, lambda v: ini.set("loss", "w", str(v))
    )


@habit(STEPS)
def an_environment_variable(xp, run):
    os.environ.pop("HABIT_WEIGHT", None)
    yield from annealed(
        xp,
        run,
        lambda x: float(os.getenv("HABIT_WEIGHT", "2")) * x,
        lambda v: os.environ.update(HABIT_WEIGHT=str(v)),
    )


SCALE = 2.0


def scaled(x):
    return SCALE * x


@habit()
def a_global_of_a_helper(xp, run):
    globals()["SCALE"] = 2.0
    yield from annealed(xp, run, lambda x: scaled(x), lambda v: globals().update(SCALE=v))


@habit()
def a_module_imported_inside(xp, run):
    sys.modules["habit_settings"] = settings = types.ModuleType("habit_settings")
    settings.w = 2.0

    def step(x):
        import habit_settings
        from habit_settings import w

        return habit_settings.w * x + w

    yield from annealed(xp, run, step, lambda v: setattr(settings, "w", v))


@habit()
def a_formula_that_is_evaluated(xp, run):
    names = {"w": 2.0}
    yield from annealed(
        xp, run, lambda x: eval("w * x", names, {"x": x}), lambda v: names.update(w=v)
    )


@habit()
def a_cached_singleton(xp, run):
    @functools.cache
    def settings():
        return types.SimpleNamespace(w=2.0)

    yield from annealed(xp, run, lambda x: settings().w * x, lambda v: setattr(settings(), "w", v))


@habit(STEPS)
def a_context_variable(xp, run):
    weight = contextvars.ContextVar("weight", default=2.0)
    yield from annealed(xp, run, lambda x: weight.get() * x, weight.set)


@habit()
def a_weak_reference_to_the_trainer(xp, run):
    owner = argparse.Namespace(w=2.0)
    reference = weakref.ref(owner)
    yield from annealed(xp, run, lambda x: reference().w * x, lambda v: setattr(owner, "w", v))


@habit()
def a_partial_and_a_default_argument(xp, run):
    w = {"a": 2.0}

    def weighted(x, first, second=w):
        return first["a"] * x + second["a"]

    function = functools.partial(weighted, first=w)
    yield from annealed(xp, run, function, lambda v: w.update(a=v))


@habit()
def a_closure_behind_a_decorator(xp, run):
    w = 2.0

    @contextlib.contextmanager
    def weighing():
        yield w

    @xp.no_grad()
    def weighted(x):
        with weighing() as weight:
            return weight * x * w

    def change(v):
        nonlocal w
        w = v

    yield from annealed(xp, run, weighted, change)


@habit()
def a_numpy_scalar_from_a_schedule(xp, run):
    w = {"pde": np.cos(0.3)}
    yield from annealed(xp, run, lambda x: w["pde"] * x, lambda v: w.update(pde=np.cos(v)))


@habit()
def a_float_argument(xp, run):
    step = run(lambda x, w, *, shift: w * x + shift)
    for i in range(STEPS):
        yield step(points(xp), 0.9**i, shift=i / 3)


@habit(3)
def a_schedule_of_the_epoch(xp, run):
    def step(x, epoch):
        warm = min(1.0, epoch / 100)
        return x * warm * math.cos(math.pi * epoch / 9) + np.exp(-epoch / 2) + 0.9**epoch

    step = run(step)
    for epoch in range(STEPS):
        yield step(points(xp), epoch)


@habit(4)
def a_term_on_every_other_step(xp, run):
    step = run(lambda x, i: x * 2 if i % 2 == 0 else x)
    for i in range(2 * STEPS):
        yield step(points(xp), i)


@habit()
def a_check_of_a_weights_type(xp, run):
    def step(x, w):
        is_plain = isinstance(w, float) and type(w) is float
        return x * float(w) * abs(w - 0.5) * round(w, 1) if is_plain else x

    step = run(step)
    for i in range(STEPS):
        yield step(points(xp), 0.7**i)


# Switches and structure.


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


# Tensors and arrays that are swapped in.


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


# State that the call advances.


@habit()
def a_counter_in_a_dict(xp, run):
    state = {"it": 0, "history": []}

    @run
    def step(x):
        state["it"] += 1
        return x * state["it"]

    for i in range(STEPS):
        yield step(points(xp)), state["it"]
        state["history"].append(i)


COUNT = 0


@habit()
def counters_of_every_kind(xp, run):
    globals()["COUNT"] = calls = 0

    class Model:
        seen = 0

    model, tally = Model(), collections.Counter(rows=0)

    @run
    def step(x):
        global COUNT
        nonlocal calls
        COUNT, calls = COUNT + 1, calls + 2
        type(model).seen += x.shape[0]
        tally["rows"] += 1
        return x * COUNT + calls

    for _ in range(STEPS):
        yield step(points(xp)), COUNT, calls, Model.seen, dict(tally)


@habit()
def a_weight_that_decays_inside(xp, run):
    class Noisy(xp.nn.Module):
        temperature = 1.0

        def forward(self, x):
            self.temperature = max(self.temperature * 0.7, 0.3)
            return x / self.temperature

    model = Noisy()
    model.temperature = 1.0
    step = run(model)
    for _ in range(STEPS):
        yield step(points(xp)), model.temperature


@habit(1)
def losses_appended_to_a_list(xp, run):
    _, _, update = trainer(xp, "SGD")
    tensors, numbers = [], []

    @run
    def step(x):
        tensors.append(loss := update(x))
        numbers.append(loss.item())

    for i in range(STEPS):
        step(points(xp, i))
    yield tensors, numbers


@habit()
def a_history_of_named_terms(xp, run):
    history, rows = collections.defaultdict(list), []

    def record(history, **terms):
        for name, term in terms.items():
            history[name].append(float(term))

    @run
    def step(x):
        nonlocal rows
        record(history, mean=x.mean(), total=x.sum())
        rows += [{"step": len(history["mean"]) > 0, "x": x[0] * 1}]

    history["mean"].append(0.0), history["total"].append(0.0)
    for i in range(STEPS):
        step(points(xp, i))
    yield dict(history), rows


@habit(3)
def a_step_number_from_the_length_of_a_log(xp, run):
    log = [xp.zeros(())]

    @run
    def step(x):
        log.append(x.sum() + log[-1] / len(log))

    for i in range(STEPS):
        step(points(xp, i))
    yield log


@habit()
def an_average_rebound_in_a_dict(xp, run):
    state = {"mean": None}

    @run
    def step(x):
        old = state["mean"]
        state["mean"] = x.mean() if old is None else 0.9 * old + 0.1 * x.mean()
        return x - state["mean"]

    for i in range(STEPS):
        yield step(points(xp, i)), state["mean"]


@habit(3)
def an_average_meter(xp, run):
    class Meter:
        def __init__(self):
            self.sum, self.count, self.best = 0.0, 0, math.inf

        def update(self, value, n):
            self.sum += value * n
            self.count += n
            self.average, self.best = self.sum / self.count, min(self.best, value)

    meter = Meter()
    step = run(lambda x: meter.update(x.mean().item(), x.shape[0]))
    for i in range(STEPS):
        step(points(xp, i))
        yield dict(vars(meter))


@habit(4)
def a_window_of_recent_losses(xp, run):
    window = collections.deque(maxlen=3)

    @run
    def step(x):
        window.append(x.mean())
        return xp.stack(list(window)).mean()

    for i in range(2 * STEPS):
        yield step(points(xp, i)), list(window)


@habit(4)
def the_last_losses_of_a_growing_list(xp, run):
    losses = []

    @run
    def step(x):
        losses.append(x.mean())
        return sum(losses[-3:])

    for i in range(2 * STEPS):
        yield step(points(xp, i))


@habit()
def an_average_of_the_weights(xp, run):
    model, _, update = trainer(xp, "SGD")
    shadow = {name: p.detach().clone() for name, p in model.named_parameters()}

    @run
    def step(x):
        update(x)
        for name, p in model.named_parameters():
            shadow[name] = 0.9 * shadow[name] + 0.1 * p.detach()

    for i in range(STEPS):
        step(points(xp, i))
        yield dict(shadow)


@habit()
def a_loss_weight_balanced_by_an_item(xp, run):
    weights = {"bc": 1.0}

    @run
    def step(x):
        weights["bc"] = 0.9 * weights["bc"] + 0.1 * (x**2).mean().item()
        return weights["bc"] * x

    for i in range(STEPS):
        yield step(points(xp, i)), weights["bc"]


@habit(1)
def a_buffer_that_is_rebound(xp, run):
    class Centred(xp.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", xp.zeros(2))

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.mean(0)
            return x - self.mean

    model = Centred()
    step = run(model)
    for i in range(STEPS):
        yield step(points(xp, i)), model.state_dict()["mean"]


@habit()
def a_hidden_state_that_is_carried_and_reset(xp, run):
    cell = linear(xp, 2, 2)
    cell.hidden = None

    @run
    def step(x):
        h = xp.tanh(cell(x if cell.hidden is None else x + cell.hidden))
        cell.hidden = h.detach()
        return h

    for i in range(STEPS):
        cell.hidden = None if i == 3 else cell.hidden
        yield step(points(xp, i))


@habit()
def tables_that_are_made_on_first_use(xp, run):
    class Basis:
        def __init__(self):
            self.cache = {}

        @functools.cached_property
        def centres(self):
            return xp.arange(2.0)

        @functools.lru_cache  # noqa: B019
        def widths(self, n):
            return xp.arange(n) + 1.0

        def __call__(self, x):
            if not hasattr(self, "first"):
                self.first = x.mean()
            offset = self.cache.setdefault("offset", x.sum())
            return (x - self.centres) / self.widths(2) + self.first + offset

    basis = Basis()
    step = run(lambda x: basis(x))
    for i in range(4):
        yield step(points(xp, i)), basis.centres, basis.first


@habit(1)
def a_result_object(xp, run):
    class Output:
        def __init__(self, loss, parts):
            self.loss, self.parts, self.again = loss, parts, parts

    step = run(lambda x: Output(x.sum(), collections.OrderedDict(first=x[0] * 2)))
    outputs = [step(points(xp, i)) for i in range(3)]
    yield [(x.loss, dict(x.parts), x.again is x.parts) for x in outputs]


@habit(4)
def gradients_accumulated_over_steps(xp, run):
    model, optimizer, _ = trainer(xp, "SGD")
    state = types.SimpleNamespace(micro=0)

    @run
    def step(x):
        (model(x) ** 2).mean().backward()
        state.micro += 1
        if state.micro % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for i in range(2 * STEPS):
        step(points(xp, i))
        yield model.weight


@habit(3)
def a_queue_of_pending_work(xp, run):
    pending = [points(xp, i) for i in range(3)]
    step = run(lambda: pending.pop().sum())
    while pending:
        yield step(), len(pending)


# Optimizers and schedules.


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


# Hooks.


@habit(3)
def a_hook_that_keeps_activations(xp, run):
    model, seen = xp.nn.Sequential(linear(xp, 2, 2), linear(xp)), {}
    step = run(lambda x: model(x))
    yield step(points(xp))
    handle = model[0].register_forward_hook(lambda m, args, y: seen.update(hidden=y.detach()))
    for i in range(4):
        yield step(points(xp, i)), dict(seen)
        if i == 2:
            handle.remove()


@habit()
def a_gradient_hook_that_is_a_method(xp, run):
    class Clipper:
        limit = 0.5

        def clip(self, gradient):
            return gradient.clamp(-self.limit, self.limit)

    clipper = Clipper()
    model, _, step = trainer(xp, "SGD")
    model.weight.register_hook(clipper.clip)
    yield from annealed(xp, run, step, lambda v: setattr(Clipper, "limit", v / 8))


@habit()
def a_gradient_reversal_with_backward_outside(xp, run):
    cfg = {"alpha": 2.0}

    class Reverse(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -cfg["alpha"] * gradient

    forward = run(lambda x: Reverse.apply(x).sin().sum())
    for i in range(STEPS):
        x = points(xp, i).requires_grad_()
        forward(x).backward()
        yield x.grad
        cfg["alpha"] = 0.5**i


@habit()
def gradient_norms_logged_by_a_hook(xp, run):
    model, norms = linear(xp), []

    @run
    def forward(x):
        h = model(x)
        h.register_hook(lambda gradient: norms.append(gradient.abs().sum()))
        return (h**2).sum()

    for i in range(3):
        loss = forward(points(xp, i))
        yield len(norms)
        loss.backward()
    yield norms


@habit()
def callbacks_that_keep_their_own_state(xp, run):
    class Total:
        def __init__(self):
            self.value = 0

        def on_step(self, loss):
            self.value = self.value + loss

    callbacks = [Total(), Total()]

    @run
    def step(x):
        for i in range(len(callbacks)):
            callbacks[i].on_step(x.sum() * (i + 1))

    for i in range(STEPS):
        step(points(xp, i))
        yield [x.value for x in callbacks]


@habit()
def printing_and_logging(xp, run):
    out = io.StringIO()

    @run
    def step(x, w):
        print(f"w = {w:.2f}", x.shape, file=out)
        logging.getLogger("habits").warning("w = %s at %s", w, x.shape[0])
        return w * x

    for i in range(STEPS):
        yield step(points(xp, i, 3 + i), 0.5**i)


# What cannot be followed.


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


def recorded(observation, tensor_type):
    """A copy of what a script yielded, in lists and Python numbers."""
    if isinstance(observation, tensor_type):
        return observation.detach().tolist()
    if isinstance(observation, np.ndarray):
        return observation.tolist()
    if isinstance(observation, dict):
        return [[key, recorded(x, tensor_type)] for key, x in observation.items()]
    if isinstance(observation, list | tuple):
        return [recorded(x, tensor_type) for x in observation]
    assert observation is None or isinstance(observation, bool | int | float | str)
    return observation


def assert_alike(found, expected):
    if isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), (found, expected)
        for pair in zip(found, expected):
            assert_alike(*pair)
    elif isinstance(expected, float):
        assert isinstance(found, float)
        assert math.isclose(found, expected, rel_tol=2e-5, abs_tol=2e-6), (found, expected)
    else:
        assert type(found) is type(expected) and found == expected, (found, expected)
