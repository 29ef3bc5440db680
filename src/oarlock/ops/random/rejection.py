"""Distributions that are drawn by rejection.

A graph has no loop, so every element gets a fixed number of proposals and takes the first that is
accepted. There are enough that all are rejected less than once in 10^15 elements.
"""

from __future__ import annotations

import math

from oarlock.ir import dtypes
from oarlock.ops.conversion import astype
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.rounding import floor
from oarlock.ops.elementwise.selection import where
from oarlock.ops.elementwise.signs import abs
from oarlock.ops.elementwise.special import lgamma
from oarlock.ops.elementwise.transcendental import exp, log, sqrt, xlogy
from oarlock.ops.indexing.gather import gather
from oarlock.ops.indexing.searching import argmax
from oarlock.ops.random.distributions import rand, randn
from oarlock.ops.random.generator import Generator
from oarlock.ops.reductions.scans import cumsum
from oarlock.ops.shape.creation import arange
from oarlock.ops.shape.manipulation import tensor_of, unsqueeze
from oarlock.tensor import Tensor

__all__ = ["poisson", "standard_gamma"]


def _parameter(x: Tensor) -> Tensor:
    """`x` in float64 and without its history, with an axis for the proposals."""
    x = tensor_of(x)
    if x.dtype not in dtypes.FLOATING:
        raise TypeError(f"this distribution needs a floating tensor, not {x.dtype}")
    return unsqueeze(astype(x.detach(), dtypes.float64), -1)


def _uniform(x: Tensor, count: int, generator: Generator | None) -> Tensor:
    """For each element of `x`, `count` numbers from (0, 1]."""
    return 1 - rand((*x.shape, count), generator=generator, dtype=dtypes.float64)


def _first(proposals: Tensor, accepted: Tensor) -> Tensor:
    return gather(proposals, -1, argmax(accepted, -1, True))


@operator()
def standard_gamma(x: Tensor, /, *, generator: Generator | None = None) -> Tensor:
    """Gamma numbers of shape parameter `x` and scale 1: NaN where `x` is negative.

    No derivative flows to `x`.
    """
    # Marsaglia and Tsang's method accepts over 95% for a shape of at least 1. It draws for x + 1,
    # and a power of a uniform number then lowers the shape by 1.
    shape, count = _parameter(x), 12
    d = shape + 2 / 3
    z = randn((*x.shape, count), generator=generator, dtype=dtypes.float64)
    v = (1 + z / sqrt(9 * d)) ** 3
    accepted = (v > 0) & (log(_uniform(x, count, generator)) < z * z / 2 + d * (1 - v + log(v)))
    drawn = _first(d * v, accepted) * _uniform(x, 1, generator) ** (1 / shape)
    return astype(where(shape >= 0, drawn, math.nan)[..., 0], x.dtype)


def _log_chance(k: Tensor, rate: Tensor) -> Tensor:
    return xlogy(k, rate) - rate - lgamma(k + 1)


@operator()
def poisson(x: Tensor, /, *, generator: Generator | None = None) -> Tensor:
    """Poisson counts whose mean is `x`: NaN where `x` is negative. No derivative flows to `x`."""
    rate, count = _parameter(x), 28
    # Under 10 the distribution function is inverted: it has under 10^-17 left beyond 48.
    below = cumsum(exp(_log_chance(arange(48, dtype=dtypes.float64), rate)), -1)
    small = (below < _uniform(x, 1, generator)).sum(-1, keepdim=True).double()
    # From 10 on, Hörmann's transformed rejection accepts over 74%.
    b = 0.931 + 2.53 * sqrt(rate)
    a = 0.02483 * b - 0.059
    u = _uniform(x, count, generator) - 0.5
    margin = 0.5 - abs(u)
    k = floor((2 * a / margin + b) * u + rate + 0.43)
    height = _uniform(x, count, generator) * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
    large = _first(k, (k >= 0) & (log(height) <= _log_chance(k, rate)))
    drawn = where(rate < 10, small, large)
    return astype(where(rate >= 0, drawn, math.nan)[..., 0], x.dtype)
