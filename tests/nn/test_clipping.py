import math

import pytest

import oarlock as ol
from tests.modes import both_modes, eagerly
from tests.stories import same_as_pytorch


@both_modes
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clip_grad_norm_", (4.0,)),
        ("clip_grad_norm_", (3.0, "inf")),
        ("clip_grad_value_", (2.5,)),
    ],
)
@same_as_pytorch
def test_clipping_in_a_step(xp, run, name, options):
    parameters = [xp.ones(shape, requires_grad=True) for shape in ((2,), (), (3,))]

    def step(x):
        for parameter in parameters:
            parameter.grad = None
        (parameters[0] * x + parameters[1]).sum().backward()
        total = getattr(xp.nn.utils, name)(iter(parameters), *options)
        return total, [parameter.grad for parameter in parameters]

    step = (run if xp is ol else eagerly)(step)
    return [step(xp.tensor(x)) for x in ([3.0, -6.0], [0.1, 0.2])]


@same_as_pytorch
def test_parameters_as_a_vector(xp):
    layer, utils = xp.nn.Linear(2, 2), xp.nn.utils
    utils.vector_to_parameters(xp.arange(6.0), layer.parameters())
    vector = utils.parameters_to_vector(layer.parameters())
    return layer.state_dict(), vector, utils.clip_grad_norm_(layer.parameters(), 1)


def test_a_norm_that_is_not_finite_can_be_an_error():
    x = ol.zeros(1, requires_grad=True)
    x.grad = ol.tensor([math.inf])
    with pytest.raises(RuntimeError, match="is inf"):
        ol.nn.utils.clip_grad_norm_(x, 1, error_if_nonfinite=True)
