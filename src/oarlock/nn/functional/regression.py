"""Losses that compare numbers with a target of the same shape."""

import math
from collections.abc import Callable

from oarlock.autodiff.gradients import detached
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import shapes_agree
from oarlock.nn.functional.formulas import floating, require_same_shape, total_loss, weighted
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.dispatch.validation import checked
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import broadcasted, reshaped
from oarlock.tensor import Tensor


def _error_loss(
    penalty: Callable[[Value], Value],
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    weighted_mean: bool = True,
) -> Tensor:
    def formula(x: Value, y: Value, w: Value) -> Value:
        require_same_shape(x, y)
        losses = weighted(penalty(ew.sub(x, y)), w)
        shares = broadcasted(w, x.shape) if w is not None and weighted_mean else None
        return total_loss(losses, reduction, shares)

    return floating(formula, input, target, weight)


def _huber(error: Value, delta: float) -> Value:
    size = ew.abs_(error)
    near = ew.lt(size, delta)
    small = ew.select(near, error, 0)
    return ew.select(
        near, ew.mul(ew.mul(small, small), 0.5), ew.mul(ew.sub(size, delta / 2), delta)
    )


@operator("nn.functional.mse_loss")
def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The squared errors: their "mean", "sum" or "none". A mean divides by the total weight."""
    return _error_loss(lambda error: ew.mul(error, error), input, target, reduction, weight)


@operator("nn.functional.l1_loss")
def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The absolute errors, reduced as in `mse_loss`."""
    return _error_loss(ew.abs_, input, target, reduction, weight)


@operator("nn.functional.huber_loss")
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, and its tangent beyond. A mean divides by the count."""
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    return _error_loss(lambda e: _huber(e, delta), input, target, reduction, weight, False)


@operator("nn.functional.smooth_l1_loss")
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by `beta`. At 0 that is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"beta cannot be {beta}")
    return _error_loss(
        lambda e: ew.div(_huber(e, beta), beta) if beta else ew.abs_(e), input, target, reduction
    )


@operator("nn.functional.poisson_nll_loss")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The loss of rates, or their logarithms, for counts. `full` adds Stirling's `log(target!)`."""

    def formula(x: Value, y: Value) -> Value:
        require_same_shape(x, y)
        rate, log_rate = (ew.exp(x), x) if log_input else (x, ew.log(ew.add(x, eps)))
        losses = ew.sub(rate, ew.mul(y, log_rate))
        if full:
            n = ew.select(several := ew.lt(1, y), y, 1)
            stirling = ew.sub(ew.mul(ew.add(n, 0.5), ew.log(n)), ew.sub(n, math.log(math.tau) / 2))
            losses = ew.add(losses, ew.select(several, stirling, 0))
        return total_loss(losses, reduction)

    return floating(formula, input, target)


@operator("nn.functional.gaussian_nll_loss")
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The loss of means and variances, which may lack the last axis. `full` adds the constant.

    A variance below `eps` counts as `eps` but keeps its gradient. A negative one is an error.
    """

    def formula(x: Value, y: Value, v: Value) -> Value:
        require_same_shape(x, y)
        if x.shape and shapes_agree(v.shape, x.shape[:-1]):
            v = reshaped(v, (*v.shape, 1))
        v = checked(v, ew.not_(ew.lt(v, 0)), "a variance cannot be negative")
        floor = ew.add(ew.sub(v, detached(v)), eps)
        v, error = ew.select(ew.lt(v, eps), floor, v), ew.sub(x, y)
        doubled = ew.add(weighted(ew.mul(error, error), ew.div(1, v)), ew.log(v))
        return total_loss(ew.mul(ew.add(doubled, full * math.log(math.tau)), 0.5), reduction)

    return floating(formula, input, target, var)
