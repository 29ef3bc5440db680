"""Numbers behind names."""

import argparse
import builtins
import collections
import configparser
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import importlib
import math
import operator
import os
import sys
import threading
import types
import typing
import warnings
import weakref

import numpy as np
import typing_extensions

from tests.capture.habits.form import STEPS, annealed, habit, points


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


@habit(STEPS)
def a_context_variable_that_is_set_for_a_while(xp, run):
    weight = contextvars.ContextVar("weight", default=2.0)

    def step(x):
        token = weight.set(3.0)
        y = weight.get() * x
        weight.reset(token)
        return y + weight.get()

    yield from annealed(xp, run, step, weight.set)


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


def reached_by(xp, run, weight):
    """`weight(cfg)` is a roundabout `cfg.w`."""
    cfg = types.SimpleNamespace(w=2.0)
    yield from annealed(xp, run, lambda x: weight(cfg) * x, lambda v: setattr(cfg, "w", v))


@habit()
def a_config_that_is_cast(xp, run):
    yield from reached_by(xp, run, lambda cfg: typing.cast(object, cfg).w)


@habit()
def a_generic_class(xp, run):
    class Scale(typing.Generic[typing.AnyStr]):
        def __init__(self, cfg):
            self.w = cfg.w

    yield from reached_by(xp, run, lambda cfg: Scale[str](cfg).w)


@habit()
def a_deprecated_helper(xp, run):
    deprecated = getattr(warnings, "deprecated", typing_extensions.deprecated)
    weight = deprecated("use cfg.w")(lambda cfg: cfg.w)
    with warnings.catch_warnings(action="ignore"):
        yield from reached_by(xp, run, weight)


@habit()
def a_helper_that_looks_at_its_locals(xp, run):
    yield from reached_by(xp, run, lambda cfg: next(iter(locals().values())).w)


@habit()
def keywords_that_are_passed_on(xp, run):
    def first(**options):
        return next(iter(options.values()))

    def wrapper(*args, **kwargs):
        return first(*args, **kwargs)

    yield from reached_by(xp, run, lambda cfg: wrapper(cfg=cfg).w)


@habit()
def a_proxy_for_the_trainer(xp, run):
    class Trainer:
        def weight(self):
            self.calls += 1
            return self.w

    owner = Trainer()
    owner.w, owner.calls, proxy = 2.0, 0, weakref.proxy(owner)
    yield from annealed(
        xp, run, lambda x: proxy.w * x + proxy.weight(), lambda v: setattr(owner, "w", v)
    )
    yield owner.calls


@habit()
def a_view_of_a_dicts_values(xp, run):
    w = {"pde": 2.0, "data": 1.0}
    weights = w.values()
    yield from annealed(xp, run, lambda x: sum(weights) * x, lambda v: w.update(pde=v))


@habit(3)
def pairs_that_a_loop_unpacks(xp, run):
    listed, named = [[2.0, 1.0]], {"pde": [2.0, 1.0]}

    def step(x):
        return [a * x + b for a, b in listed], sum(a * x + b for a, b in named.values())

    def change(v):
        listed[0][0] = named["pde"][1] = v

    yield from annealed(xp, run, step, change)


@habit()
def a_module_that_is_looked_up_by_name(xp, run):
    sys.modules["habit_options"] = options = types.ModuleType("habit_options")
    options.a = options.b = 2.0
    yield from annealed(
        xp,
        run,
        lambda x: sys.modules["habit_options"].a * x + importlib.import_module("habit_options").b,
        lambda v: vars(options).update(a=v, b=v),
    )


@habit()
def a_name_added_to_the_builtins(xp, run):
    builtins.HABIT_WEIGHT = 2.0
    yield from annealed(
        xp,
        run,
        lambda x: HABIT_WEIGHT * x,  # noqa: F821
        lambda v: setattr(builtins, "HABIT_WEIGHT", v),
    )
    del builtins.HABIT_WEIGHT


@habit()
def a_setting_on_an_enums_member(xp, run):
    phase = enum.Enum("Phase", "WARM MAIN").MAIN
    step = run(lambda x: phase.w * x)
    for phase.w in (1.0, 1.0, 2.0, 2.0):
        yield step(points(xp))


@habit()
def a_config_compared_with_its_defaults(xp, run):
    cfg, defaults = types.SimpleNamespace(mode="a"), types.SimpleNamespace(mode="a")
    step = run(lambda x: x * 2 if cfg == defaults else x)
    for cfg.mode in "abab":
        yield step(points(xp))


@habit()
def a_check_of_the_types_of_all_weights(xp, run):
    yield from reached_by(xp, run, lambda cfg: cfg.w * (set(map(type, [cfg.w])) == {float}))


@habit(STEPS)
def a_number_that_is_tried_as_a_duck(xp, run):
    def weight(cfg):
        try:
            return cfg.w.real
        except AttributeError:
            return 0.0

    yield from reached_by(xp, run, weight)
