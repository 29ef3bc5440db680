"""Drawing by the chances in a tensor, and filling a tensor from a distribution."""

from __future__ import annotations

import math

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import Shape, at_least
from oarlock.ir.symbolic import Size, Symbolic
from oarlock.ops.dispatch.operands import Operand, as_operand, lies_in, scalar_rank, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked_indices
from oarlock.ops.random.distributions import (
    DIGITS,
    fraction,
    integer_values,
    normal_values,
    uniform_values,
)
from oarlock.ops.random.generator import Generator, draw_bits
from oarlock.ops.shape.creation import shape_from
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import broadcasted, narrow, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import argsort, searchsorted
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import assign

__all__ = ["bernoulli", "multinomial"]


def _inside_unit(shape: Shape, generator: Generator | None) -> Value:
    """Uniform float64 numbers that are neither 0 nor 1."""
    return ew.add(fraction(draw_bits(shape, generator), 52), 2.0**-53)


def _coins(p: Operand, like: Value, generator: Generator | None) -> Value:
    is_number = scalar_rank(p) is not None
    if is_number and not lies_in(p, 0, 1):
        raise ValueError(f"a probability must be in [0, 1], not {p}")
    chance = broadcasted(detached(as_operand(p, dtypes.float64)), like.shape)
    heads = ew.lt(fraction(draw_bits(like.shape, generator, like), 53), chance)
    if not is_number:
        valid = ew.and_(ew.le(0, chance), ew.le(chance, 1))
        heads = checked_indices(
            converted(heads, dtypes.int64), 2, valid, "a probability is not in [0, 1]"
        )
    return converted(heads, like.dtype)


@operator(method=True)
def bernoulli(
    x: Tensor, /, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones and zeros like `x`. The chance of a one is `p`, or else the element of `x`."""
    return wrap(_coins(x if p is None else p, value_of(x), generator))


@operator(method=True)
def multinomial(
    x: Tensor,
    /,
    num_samples: Size,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices into the last axis, drawn with chances in proportion to the weights `x`."""
    weights, (count,) = detached(value_of(x)), shape_from((num_samples,))
    if weights.dtype not in dtypes.FLOATING or not weights.shape:
        raise TypeError("the weights must be floating, and have at least one axis")
    weights = converted(weights, dtypes.float64)
    *rows, size = weights.shape
    axis = len(rows)
    if not at_least(size, 1 if replacement else count):
        raise ValueError(f"cannot draw {count} of {size} categories")

    def per_row(values: Value, op: str) -> Value:
        return reshaped(reduce(values, op=op, axes=(axis,)), (*rows, 1))

    if replacement:
        running = scan(weights, op="add", axis=axis, reverse=False)
        u = fraction(draw_bits((*rows, count), generator), 53)
        chosen = searchsorted(running, ew.mul(u, narrow(running, axis, size - 1, 1)), right=True)
    else:  # a race of exponential waiting times
        waits = ew.log(_inside_unit(weights.shape, generator))
        chosen = narrow(argsort(ew.sub(ew.log(ew.neg(waits)), ew.log(weights))), axis, 0, count)
    possible = per_row(converted(ew.lt(0, weights), dtypes.int64), "add")
    proper = ew.and_(ew.le(0, per_row(weights, "min")), ew.lt(per_row(weights, "add"), math.inf))
    valid = ew.and_(proper, ew.le(1 if replacement else count, possible))
    complaint = "the weights must be finite and non-negative, and enough of them positive"
    return wrap(checked_indices(chosen, size, valid, complaint))


@operator(method=True)
def uniform_(
    x: Tensor, /, a: float = 0, b: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers drawn uniformly from [a, b)."""
    if not a <= b:
        raise ValueError(f"there is no number in [{a}, {b})")
    low, high = (n * 1.0 if isinstance(n, Symbolic) else float(n) for n in (a, b))
    assign(x, uniform_values(x.shape, x.dtype, generator, (low, high), x.value))
    return x


@operator(method=True)
def normal_(
    x: Tensor, /, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with normal numbers."""
    assign(x, normal_values(x.shape, x.dtype, generator, (mean, std), x.value))
    return x


@operator(method=True)
def bernoulli_(x: Tensor, /, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with zeros, and with ones by chance `p`."""
    assign(x, _coins(p, x.value, generator))
    return x


@operator(method=True)
def random_(
    x: Tensor,
    /,
    a: Size | None = None,
    to: Size | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill `x` with integers from [a, to), from [0, a), or from 0 to the most that it can hold."""
    if a is None and to is None:
        digits = DIGITS.get(dtypes.to_real(x.dtype), 0)
        to = (np.iinfo(x.dtype).max if x.dtype in dtypes.INTEGER else 2**digits) + 1
    low, high = (0, a) if to is None else (0 if a is None else a, to)
    assert high is not None
    assign(x, integer_values(low, high, x.shape, x.dtype, generator))
    return x


def _check_floating(x: Tensor, **positive: float) -> None:
    if x.dtype not in dtypes.FLOATING:
        raise TypeError(f"this distribution needs a floating tensor, not {x.dtype}")
    for name, parameter in positive.items():
        if not parameter > 0:
            raise ValueError(f"{name} must be positive, not {parameter}")


@operator(method=True)
def exponential_(x: Tensor, /, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with exponential numbers whose mean is `1 / lambd`."""
    _check_floating(x, lambd=lambd)
    assign(x, converted(ew.div(ew.log(_inside_unit(x.shape, generator)), -lambd), x.dtype))
    return x


@operator(method=True)
def log_normal_(
    x: Tensor, /, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers whose logarithms are normal, with `mean` and `std`."""
    _check_floating(x, std=std)
    logarithm = normal_values(x.shape, dtypes.float64, generator, (mean, std))
    assign(x, converted(ew.exp(logarithm), x.dtype))
    return x


@operator(method=True)
def cauchy_(
    x: Tensor, /, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with Cauchy numbers, half of which are within `sigma` of `median`."""
    _check_floating(x, sigma=sigma)
    turn = ew.mul(ew.sub(_inside_unit(x.shape, generator), 0.5), math.pi)
    assign(x, converted(ew.add(ew.mul(ew.tan(turn), sigma), median), x.dtype))
    return x
