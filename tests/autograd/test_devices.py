"""Checks of derivatives, and users' own operators, on a GPU."""

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes

pytestmark = pytest.mark.only_on("webgpu", "cuda")

COARSE = {"eps": 1e-2, "atol": 1e-2}


def test_gradcheck_tells_right_from_wrong(device):
    x = ol.tensor([0.5, 2.0], device=device, requires_grad=True)
    assert ol.autograd.gradcheck(lambda x: x * x, x, check_forward_ad=True, **COARSE)
    assert ol.autograd.gradgradcheck(lambda x: x * x, x, **COARSE)
    assert not ol.autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False, **COARSE)


def test_detect_anomaly_finds_the_nan(device):
    x = ol.zeros(2, device=device, requires_grad=True)
    with ol.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="mul by its input 0"):
        (x * x).sum().sqrt().backward()


@both_modes
def test_a_numpy_operator_gives_results_and_derivatives_on_the_device(device, run):
    @ol.custom_op(shape_rule=lambda x: [x, x], backward=lambda g, y, x: g[0] * 2 * x - g[1])
    def pair(x):
        return np.square(x), np.negative(x)

    def function(x):
        product = lambda x: ol.multiply(*pair(x))  # noqa: E731
        return product(x), ol.func.jacrev(product)(x), ol.func.jacfwd(product)(x)

    y, *jacobians = run(function)(ol.tensor([1.0, 2.0], device=device))
    assert (y.device, y.tolist()) == (device, [-1, -8])
    for jacobian in jacobians:
        assert (jacobian.device, jacobian.tolist()) == (device, [[-3, 0], [0, -12]])
