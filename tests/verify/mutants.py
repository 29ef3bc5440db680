"""Small faults, planted in PyTorch as a target, in whatever rule it runs."""

import random
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from oarlock.verify import checks, comparison, frameworks, judge, values
from oarlock.verify.case import name_in
from oarlock.verify.evaluation import evaluator
from oarlock.verify.parser import parse
from oarlock.verify.registry import setting
from oarlock.verify.settings import Settings

SETTINGS = Settings(target="torch")
_PAIRS = (
    "lt gt, le ge, eq ne, maximum minimum, fmax fmin, amax amin, argmax argmin, cummax cummin, "
    "any all, logical_and logical_or, floor ceil"
)
_BOUNDARIES = "lt le, gt ge"
SWAPS = {
    pair[::step]
    for pair in (tuple(text.split()) for text in f"{_PAIRS}, {_BOUNDARIES}".split(","))
    for step in (1, -1)
}


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: object = None

    def __str__(self):
        return self.kind if self.detail is None else f"{self.kind} {self.detail}"


class _Swapping(TorchFunctionMode):
    """Notes the functions that are called, and calls `new` in place of `old`."""

    def __init__(self, seen, old=None, new=None):
        super().__init__()
        self.seen, self.old, self.new = seen, old, new

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "").strip("_")
        self.seen.add(name)
        return (getattr(torch, self.new) if name == self.old else function)(*args, **kwargs or {})


def _is_number(value):
    return isinstance(value, bool | int | float) or (torch.is_tensor(value) and value.numel() > 0)


def _off(x, is_chosen):
    """An element flipped, or off by 1, or by 0.1% of the largest: 10% in half, 50% in float8."""
    if x.dtype == torch.bool:
        return x ^ is_chosen
    if not (x.is_floating_point() or x.is_complex()):
        return x + is_chosen.to(x.dtype)
    wide = x.float() if x.element_size() == 1 else x
    largest = float(wide.detach().abs().nan_to_num(0, 0, 0).max()) or 1
    return (wide + is_chosen * largest * {1: 0.5, 2: 0.1}.get(x.element_size(), 1e-3)).to(x.dtype)


def _spoilt(x, fault, place):
    if not torch.is_tensor(x):
        return _spoilt(torch.tensor(x), fault, place).item()
    is_chosen = (torch.arange(x.numel()) == int(place * x.numel())).reshape(x.shape)
    if fault.kind == "wrong element":
        return _off(x, is_chosen)
    if fault.kind == "dropped term":  # the one that this element of the result adds to the gradient
        return torch.where(is_chosen, x.detach(), x)
    constant = torch.full_like(x, fault.detail)
    return constant + (x - x.detach()) if x.requires_grad else constant  # the gradient stays right


class Mutant(frameworks.TorchTarget):
    orders = 1  # as Paddle has: a second order would be another chance to catch a fault

    def __init__(self, line, fault=None):
        super().__init__(SETTINGS)
        self.fault, self.place = fault, random.Random(line).random()
        self.seen, self.first = set(), None

    def is_the_reference(self, rule):
        return False

    def call(self, rule, case, bound):
        is_swap = self.fault and self.fault.kind == "swapped"
        with _Swapping(self.seen, *(self.fault.detail if is_swap else ())):
            result = super().call(rule, case, bound)
        leaves, tree = tree_flatten(bound.args[0] if result is None else result)
        place = next((n for n, leaf in enumerate(leaves) if _is_number(leaf)), None)
        if place is None or is_swap:
            return result
        if self.fault is None:
            self.first = torch.as_tensor(leaves[place]) if self.first is None else self.first
            return result
        leaves[place] = _spoilt(leaves[place], self.fault, self.place)
        if result is None:  # all that the call does is to write its first argument
            bound.args[0].copy_(leaves[place])
            return None
        return tree_unflatten(leaves, tree)

    def judged(self, line, memory=np.inf):
        def framework(name, settings):
            return self if name == "torch" else frameworks.framework(name, settings)

        with (
            mock.patch.object(judge, "framework", framework),
            mock.patch.object(checks, "framework", framework),
        ):
            return judge.judge(line, SETTINGS, memory)


def faults(line, memory):
    """Those that can be planted in the call, if it passes without any and has a result."""
    sound = Mutant(line)
    finding = sound.judged(line, memory)
    if finding.verdict != "pass" or sound.first is None or "shape" in finding.compared:
        return []
    found = [Fault("constant", 0), *[Fault("constant", 1)] * (sound.first.dtype == torch.bool)]
    found += [Fault("swapped", pair) for pair in sorted(SWAPS) if pair[0] in sound.seen]
    if "values" in finding.compared:  # one element of a random draw has no right value
        found.append(Fault("wrong element"))
    if "gradients" in finding.compared and sound.first.requires_grad:
        found.append(Fault("dropped term"))
    return found


def witness(line, fault):
    """A draw on which the fault changes the call's values, among many more than a run makes.

    With none, the mutant is equivalent: `zeros` is 0 anyway, and `floor` has no gradient to drop.
    """
    call = judge._bound(parse(line), name_in(line), SETTINGS)
    tolerance = comparison.Tolerance(1, np.dtype(np.float32))
    edges = ("normal", "mirrored", "ties", "zeros", "one_nonzero", "all_zero", "at_branches")
    for seed, edge in enumerate(edges * 3):
        plan = values.Plan(edge, seed, (-30, -7, -1, 0, 1, 7, 30))
        arrays = values.drawn(call.rule, call.arguments, seed, plan)
        trial = replace(call, arrays=arrays, seed=seed)
        is_smooth = edge in ("normal", "mirrored") and setting(call.rule.compare, trial.a)
        orders = int(bool(is_smooth and trial.variables and not call.rule.no_grad))
        runs = []
        for target in (Mutant(line), Mutant(line, fault)):
            target.seed(seed)
            with np.errstate(all="ignore"):
                runs.append(evaluator(target, trial, orders)(arrays).orders)
        for right, wrong in zip(*runs):
            for name, value in right.items():
                if comparison.is_numeric(value) and np.shape(value) == np.shape(wrong[name]):
                    with np.errstate(all="ignore"):
                        if comparison.dispute(wrong[name], value, tolerance):
                            return edge
    return None
