"""Values that an operator has no result for are an error, compiled too."""

import math

import pytest

import oarlock as ol
from oarlock.nn import functional
from tests.modes import both_modes

CALLS = {
    "probability": lambda x: functional.binary_cross_entropy(x, ol.ones_like(x)),
    "target": lambda x: functional.binary_cross_entropy(ol.full_like(x, 0.5), x),
    "slope alone": ol.func.grad(lambda x: functional.binary_cross_entropy(x, ol.ones_like(x))),
    "variance": lambda x: functional.gaussian_nll_loss(x, x, x),
    "weight": lambda x: ol.cov(x, aweights=x),
    "window": lambda x: ol.istft(x[:, None] * 1j, 2, 2, window=x.relu(), center=False),
}


@both_modes
@pytest.mark.parametrize("name", CALLS)
def test_bad_values_are_refused(run, name):
    call = run(CALLS[name])
    assert call(ol.tensor([0.5, 0.25])).isfinite().all()
    with pytest.raises((ValueError, IndexError), match=r"test_validation\.py"):
        call(ol.tensor([0.5, -0.25]))


@both_modes
def test_a_query_that_sees_no_key_has_no_weights(run):
    attention, x = ol.nn.MultiheadAttention(2, 1), ol.ones(2, 2)
    hidden = ol.tensor([[True, True], [False, True]])
    weights = run(lambda x: attention(x, x, x, attn_mask=hidden)[1])(x).tolist()
    assert all(map(math.isnan, weights[0])) and weights[1] == [1, 0]
