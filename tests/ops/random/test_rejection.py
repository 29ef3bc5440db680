"""The distributions that are drawn by rejection, against SciPy's."""

import math

import numpy as np
import pytest
from scipy import stats

import oarlock as ol

COUNT = 20_000
UNLIKELY = 1e-3  # the seed is fixed, so no test fails by chance


def draws(operator, parameter):
    ol.manual_seed(0)
    return operator(ol.full((COUNT,), parameter, dtype=ol.float64)).numpy()


@pytest.mark.parametrize("shape", [0.05, 1.0, 3.5, 1e4])
def test_standard_gamma_follows_its_distribution(shape):
    assert stats.kstest(draws(ol.standard_gamma, shape), stats.gamma(shape).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("rate", [0.3, 9.9, 10.0, 75.0, 1e6])
def test_poisson_follows_its_distribution(rate):
    law, counts = stats.poisson(rate), draws(ol.poisson, rate)
    # Spreading each count over its step of the distribution function makes it uniform.
    spread = law.cdf(counts - 1) + np.random.default_rng(0).random(COUNT) * law.pmf(counts)
    assert stats.kstest(spread, "uniform").pvalue > UNLIKELY


@pytest.mark.parametrize("operator", [ol.poisson, ol.standard_gamma])
def test_zero_gives_zero_and_an_invalid_parameter_gives_nan(operator):
    found = operator(ol.tensor([0.0, -0.5, math.nan]))
    np.testing.assert_array_equal(found.numpy(), [0, math.nan, math.nan])
