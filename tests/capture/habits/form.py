"""The form of a habit, and what many of them share."""

import math
import types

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
