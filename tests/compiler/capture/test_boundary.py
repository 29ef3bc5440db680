"""Random views, writes and results: whatever a caller can observe is the same compiled."""

import random

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError

STEPS = [
    lambda a, b: a * b,
    lambda a, b: ol.sin(a) + b,
    lambda a, b: a @ b,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.detach(),
    lambda a, b: a.contiguous(),
    lambda a, b: a.reshape(-1).reshape(a.shape),
    lambda a, b: a.add_(b.clone()),
    lambda a, b: (a[1:].mul_(2), a)[1],
    lambda a, b: ol.no_grad(lambda: a.sub_(1))(),
    lambda a, b: ol.no_grad(lambda: a * b)(),
]


def random_function(rng):
    steps = [(rng.choice(STEPS), rng.randrange(n), rng.randrange(n)) for n in range(2, 7)]
    returned = [rng.randrange(7) for _ in range(3)]

    def function(*values):
        values = list(values)
        for step, i, j in steps:
            values.append(step(values[i], values[j]))
        return [values[i] for i in returned]

    return function


def observe(function, seed, n):
    """The values, two orders of derivatives, and which tensors a later write reaches."""
    rng = random.Random(seed)
    leaves = [
        ol.tensor(x, requires_grad=rng.random() < 0.6)
        for x in np.random.default_rng(seed).normal(size=(2, n + 1, n))
    ]
    bases = [x * 1 for x in leaves]
    windows = [lambda x: x[1:], lambda x: x[:-1].T, lambda x: x[1:].clone()]
    arguments = [rng.choice(windows)(rng.choice(bases)) for _ in range(2)]
    tensors = [*bases, *arguments, *function(*arguments)]
    seen = [[x.requires_grad for x in tensors], *(x.tolist() for x in tensors)]
    variables = [x for x in leaves if x.requires_grad]
    total = sum((i + 1) * ol.sum(x * x) for i, x in enumerate(tensors))
    for _ in range(2):
        if total.requires_grad:
            slopes = ol.autograd.grad(total, variables, create_graph=True, materialize_grads=True)
            seen += [g.tolist() for g in slopes]
            total = sum(ol.sum(g * g) for g in slopes)
    for x in tensors[-3:]:
        x.detach().add_(1)
    return seen + [x.tolist() for x in tensors[:4]]


def test_a_caller_cannot_tell(monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")  # the tracing is on trial, not the kernels
    compared = 0
    for seed in range(100):
        function = random_function(random.Random(seed))
        compiled = ol.compile(function)
        for inputs, n in [(seed, 2), (seed, 3), (seed + 1, 3), (seed, 4)]:
            try:
                expected = observe(function, inputs, n)
            except RuntimeError as error:
                assert "overwritten in place" in str(error)
                continue
            try:
                actual = observe(compiled, inputs, n)
            except TraceError as error:
                assert "would miss its derivative" in str(error)
                continue
            compared += 1
            for ours, theirs in zip(actual, expected, strict=True):
                assert np.array(ours) == pytest.approx(np.array(theirs), rel=1e-9), (seed, n)
    assert compared > 300
