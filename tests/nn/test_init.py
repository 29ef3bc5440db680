import pytest
import torch
from scipy.stats import ks_2samp

import oarlock as ol
from oarlock.nn import init
from tests.numerics import assert_close
from tests.stories import same_as_pytorch


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", (1, 2, -1, 2)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (2,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("orthogonal_", (3,)),
    ],
)
def test_distributions(name, options):
    draws = []
    for xp in (ol, torch):
        xp.manual_seed(0)
        weight = xp.nn.Parameter(xp.empty(150, 40, 3))
        assert getattr(xp.nn.init, name)(weight, *options) is weight and weight.is_leaf
        draws.append(weight.detach().numpy().ravel())
    assert ks_2samp(*draws).pvalue > 1e-3
    assert draws[0].std() == pytest.approx(draws[1].std(), rel=0.03)


@same_as_pytorch
def test_fixed_patterns_and_gains(xp):
    init = xp.nn.init
    names = ("linear", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu")
    return (
        [init.calculate_gain(name) for name in names],
        [fill(xp.rand(2, 3, requires_grad=True)) for fill in (init.zeros_, init.ones_, init.eye_)],
        init.constant_(xp.rand(2), 0.5),
        init.dirac_(xp.rand(6, 2, 3, 2), groups=2),
    )


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal(shape):
    q = init.orthogonal_(ol.empty(shape), 2)
    assert_close(q @ q.T if shape[0] == 3 else q.T @ q, 4 * ol.eye(3))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"shape \(3,\) has no axes"):
        init.xavier_normal_(ol.empty(3))
    with pytest.raises(ValueError, match="'fan_in' or 'fan_out'"):
        init.kaiming_normal_(ol.empty(3, 3), mode="both")
    with pytest.raises(ValueError, match="almost no mass"):
        init.trunc_normal_(ol.empty(3), mean=50)
