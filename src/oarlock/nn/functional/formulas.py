"""Turns a formula over primitives into the result of a functional."""

from collections.abc import Callable

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import broadcasts_to, numel, shapes_agree
from oarlock.ops.conversion import clone
from oarlock.ops.dispatch.operands import result_dtype
from oarlock.ops.dispatch.operator import store
from oarlock.ops.elementwise.lifting import composite
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.shape.manipulation import Axes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import reshaped
from oarlock.tensor import Tensor


def floating(formula: Callable[..., Value], *operands: Tensor | float | None) -> Tensor:
    """A formula of floating operands of one dtype, float32 at the least. None stays None."""
    present = [x for x in operands if x is not None]
    if (dtype := result_dtype(*present)) not in dtypes.FLOATING:
        raise TypeError(f"not defined for {dtype}; convert it to a real floating dtype")

    def with_gaps(*values: Value) -> Value:
        rest = iter(values)
        return formula(*[None if x is None else next(rest) for x in operands])

    return composite(with_gaps, *present, dtype=dtype)


def applied(function: Callable[[Tensor], Tensor], x: Tensor, inplace: bool) -> Tensor:
    # The derivative may need the values that the write destroys.
    return store(x, function(clone(x))) if inplace else function(x)


def pointwise(formula: Callable[[Value], Value], x: Tensor, inplace: bool) -> Tensor:
    return applied(lambda x: floating(formula, x), x, inplace)


def average(x: Value, axes: Axes | None, keepdims: bool = False) -> Value:
    listed = range(len(x.shape)) if axes is None else [axes] if isinstance(axes, int) else axes
    return ew.div(reduced(x, "add", axes, keepdims), numel(x.shape[i] for i in listed))


def per_channel(vector: Value, like: Value, name: str, axis: int = 1) -> Value:
    """A vector, or None, shaped to broadcast along one axis of `like`."""
    if vector is None:
        return None
    if not shapes_agree(vector.shape, (size := like.shape[axis],)):
        raise ValueError(f"{name} must have shape ({size},)")
    return reshaped(vector, (size, *[1] * (len(like.shape) - axis - 1)))


def require_same_shape(input: Value, target: Value) -> None:
    if not shapes_agree(input.shape, target.shape):
        raise ValueError("the shapes differ; broadcast the target yourself if that is meant")


def weighted(x: Value, weight: Value) -> Value:
    """`x` times weights that broadcast to its shape, if there are any."""
    if weight is None:
        return x
    if not broadcasts_to(weight.shape, x.shape):
        raise ValueError(f"weights of shape {weight.shape} do not broadcast to {x.shape}")
    return ew.mul(x, weight)


def total_loss(losses: Value, reduction: str, shares: Value = None) -> Value:
    """Fresh losses, their sum or their mean, in which each counts for its share or else for 1."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return reduced(losses, "add", None)
    if reduction != "mean":
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    if shares is None:
        return average(losses, None)
    return ew.div(reduced(losses, "add", None), reduced(shares, "add", None))
