"""An operator gives for a number that has become a symbol what it gives for the number."""

import random

import numpy as np
import optree
import pytest

import oarlock as ol
from oarlock.capture.variations import Variations
from oarlock.ops.dispatch.operator import OPERATORS
from tests.samples.record import Array, all_records

F = ol.nn.functional
LABELS = ol.tensor([0, 1, 1])


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")


def outcome(function, *args):
    ol.manual_seed(0)
    try:
        return [np.asarray(x) for x in optree.tree_leaves(function(*args))]
    except (ValueError, TypeError, IndexError, RuntimeError, ArithmeticError):
        return None


def assert_same(found, expected):
    assert (found is None) == (expected is None)
    for x, y in zip(found or (), expected or (), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, strict=True)


def clipped(clip, x, w):
    x = x.clone().requires_grad_()
    (x * x).sum().backward()
    clip([x], w)
    return x.grad


SCHEDULED = {
    "dropout": lambda x, w: F.dropout(x, w),
    "clamp": lambda x, w: x.clamp(-w, w),
    "pow": lambda x, w: (x.abs() ** w, w**x),
    "eps": lambda x, w: (F.layer_norm(x, (2,), eps=w), F.normalize(x, eps=w)),
    "smoothing": lambda x, w: F.cross_entropy(x, LABELS, label_smoothing=w),
    "huber": lambda x, w: (F.huber_loss(x, -x, delta=w), F.smooth_l1_loss(x, -x, beta=w)),
    "slopes": lambda x, w: (F.leaky_relu(x, w), F.elu(x, w), F.softplus(x, w)),
    "clip_grad_norm_": lambda x, w: clipped(ol.nn.utils.clip_grad_norm_, x, w),
    "clip_grad_value_": lambda x, w: clipped(ol.nn.utils.clip_grad_value_, x, w),
    "full": lambda x, w: (ol.full((2,), w), x.masked_fill(x > 0, w), ol.linspace(0, w, 3)),
    "lerp": lambda x, w: ol.lerp(x, -x, w),
    "noise": lambda x, w: (x.clone().uniform_(-w, w), x.clone().normal_(0, w)),
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_a_scheduled_option_costs_one_trace(name):
    x, function = ol.sin(ol.arange(6.0)).reshape(3, 2), SCHEDULED[name]
    compiled = ol.compile(function)
    for w in (0.1, 0.2, 0.3, 0.45, 0.7):
        expected = outcome(function, x, w)
        assert expected is not None
        assert_same(outcome(compiled, x, w), expected)
    assert compiled.stats().traces == 2


def test_integer_arithmetic_stays_symbolic_and_whole():
    function = ol.compile(lambda n: (ol.tensor(3**n), *divmod(n, 4), *divmod(40, n)))
    for n in range(1, 9):
        assert_same(
            outcome(function, n), [np.asarray(x) for x in (3**n, *divmod(n, 4), *divmod(40, n))]
        )
    assert function.stats().traces == 3


def test_a_long_recurrence_on_a_symbol():
    def logistic(rate):
        x = 0.5
        for _ in range(300):
            x = rate * x * (1 - x)
        return ol.ones(()) * x if x > 0 else None

    compiled = ol.compile(logistic)
    for rate in (2.1, 2.2, 2.3, 2.4):
        assert compiled(rate).item() == pytest.approx(1 - 1 / rate)
    assert compiled.stats().traces == 2


def numbers_in_samples():
    """One call for each number that an operator's samples pass."""
    cases = {}
    for record in all_records():
        if "floating" in record.dtypes and not {"compiled", "values"} & record.exempt.keys():
            for call in record.calls:
                leaves, treedef = optree.tree_flatten((call.args, call.kwargs))
                for i, (leaf, path) in enumerate(zip(leaves, treedef.paths())):
                    if type(leaf) in (int, float) and "compiled" not in call.skips:
                        key = f"{record.name}-{path[1]}-{type(leaf).__name__}"
                        cases.setdefault(key, (record.name, leaves, treedef, i))
    return [pytest.param(*cases[key], id=key) for key in random.Random(0).sample(sorted(cases), 80)]


@pytest.mark.parametrize(("name", "leaves", "treedef", "place"), numbers_in_samples())
def test_a_samples_number_may_be_a_symbol(name, leaves, treedef, place, monkeypatch):
    monkeypatch.setattr(
        Variations,
        "is_symbolic_number",
        lambda self, label, number: label == "n" and self._allows["number"],
    )
    operator, number = OPERATORS[name].function, leaves[place]

    def function(n, given):
        args, kwargs = treedef.unflatten([*given[:place], n, *given[place + 1 :]])
        return operator(*args, **kwargs)

    def drawn():
        rng = np.random.default_rng(0)
        return [ol.asarray(x.draw(rng, "float64")) if type(x) is Array else x for x in leaves]

    compiled = ol.compile(function)
    for n in (number, number + 1, number * 0, type(number)(1)):
        assert_same(outcome(compiled, n, drawn()), outcome(function, n, drawn()))
