"""Activations, layers and losses as functions. Half types are computed in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.ops import comparison
from oarlock.ops.conversion import clone
from oarlock.ops.elementwise import composite
from oarlock.ops.operands import promoted, result_dtype, value_of
from oarlock.ops.operator import operator, store
from oarlock.ops.products import matrix_product
from oarlock.ops.random import rand_like
from oarlock.ops.reductions import reduced
from oarlock.ops.scatter import one_hot
from oarlock.ops.subscripts import index_of
from oarlock.ops.transcendental import sigmoid, tanh
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import reshaped, swapped
from oarlock.primitives.special import erfc
from oarlock.tensor import Tensor, wrap

__all__ = [
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "mse_loss",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]


def _applied(function: Callable[[Tensor], Tensor], x: Tensor, inplace: bool) -> Tensor:
    # The derivative may need the values that the write destroys.
    return store(x, function(clone(x))) if inplace else function(x)


def _floating(formula: Callable[..., Value], *operands: Tensor | float) -> Tensor:
    if (dtype := result_dtype(*operands)) in dtypes.COMPLEX:
        raise TypeError(f"not defined for {dtype}")
    return composite(formula, *operands, inexact=True)


@operator("nn.functional.relu")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. The slope at 0 is 0."""
    return _applied(comparison.relu, input, inplace)


@operator("nn.functional.silu")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`, with finite derivatives at any finite input."""
    return _applied(lambda x: _floating(lambda x: ew.mul(x, ew.sigmoid(x)), x), input, inplace)


@operator("nn.functional.softplus")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""

    def formula(x: Value) -> Value:
        scaled = ew.mul(x, beta)
        return ew.select(ew.lt(threshold, scaled), x, ew.div(ew.logaddexp(scaled, 0), beta))

    return _floating(formula, input)


@operator("nn.functional.gelu")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, or that function's "tanh" estimate."""

    def exact(x: Value) -> Value:
        return ew.mul(x, ew.mul(erfc(ew.mul(x, -math.sqrt(0.5))), 0.5))

    def estimate(x: Value) -> Value:
        cubic = ew.mul(x, ew.add(ew.mul(ew.mul(x, x), 0.044715), 1))
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the left tail.
        return ew.mul(x, ew.sigmoid(ew.mul(cubic, math.sqrt(8 / math.pi))))

    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return _floating(exact if approximate == "none" else estimate, input)


@operator("nn.functional.dropout")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"p must lie in [0, 1], not {p}")
    if not training or p == 0:
        return input
    if (dtype := value_of(input).dtype) not in dtypes.FLOATING:
        raise TypeError(f"not defined for {dtype}")
    kept = ew.le(p, rand_like(input, dtype=dtypes.float32).value)

    def formula(x: Value) -> Value:
        return ew.mul(x, ew.mul(converted(kept, x.dtype), 1 / (1 - p) if p < 1 else 0))

    return _applied(lambda x: composite(formula, x), input, inplace)


@operator("nn.functional.linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (outputs, inputs) or (inputs,)."""
    x, w, *b = promoted(input, weight, *([] if bias is None else [bias]))
    if len(w.shape) not in (1, 2):
        raise ValueError("the weight must have one or two dimensions")
    product = matrix_product(x, swapped(w) if len(w.shape) == 2 else w)
    return wrap(ew.add_all(product, *b))


def padding_row(padding_idx: Size | None, rows: Size) -> Size | None:
    if padding_idx is None:
        return None
    if not -rows <= index(padding_idx) < rows:
        raise ValueError(f"padding_idx={padding_idx} is not one of {rows} rows")
    return padding_idx + rows if padding_idx < 0 else padding_idx


@operator("nn.functional.embedding")
def embedding(input: Tensor, weight: Tensor, padding_idx: Size | None = None) -> Tensor:
    """The rows of `weight` that `input` numbers from 0. Row `padding_idx` gets no gradient."""
    labels, table = index_of(input), value_of(weight)
    if len(table.shape) != 2:
        raise ValueError("the weight must have two dimensions")
    count = table.shape[0]
    # A negative label is a mistake, so it is sent out of range instead of counting from the end.
    rows = gather(table, ew.select(ew.lt(labels, 0), ew.sub(labels, count), labels), axis=0)
    if (padding := padding_row(padding_idx, count)) is not None:
        is_padding = reshaped(ew.eq(labels, padding), (*labels.shape, 1))
        rows = ew.select(is_padding, detached(rows), rows)
    return wrap(rows)


@operator("nn.functional.layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""
    shape = tuple(normalized_shape)
    if not shape or not shapes_agree(value_of(input).shape[-len(shape) :], shape):
        raise ValueError(f"the input's shape must end in {shape}, of one or more axes")
    if not all(x is None or shapes_agree(value_of(x).shape, shape) for x in (weight, bias)):
        raise ValueError(f"the weight and the bias must have shape {shape}")

    def mean(x: Value) -> Value:
        return ew.div(reduced(x, "add", tuple(range(-len(shape), 0)), True), numel(shape))

    def formula(x: Value, *affine: Value) -> Value:
        centred = ew.sub(x, mean(x))
        y = ew.mul(centred, ew.div(1, ew.sqrt(ew.add(mean(ew.mul(centred, centred)), eps))))
        y = y if weight is None else ew.mul(y, affine[0])
        return y if bias is None else ew.add(y, affine[-1])

    return _floating(formula, *[x for x in (input, weight, bias) if x is not None])


@operator("nn.functional.mse_loss")
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences of two tensors of one shape: their "mean", "sum" or "none"."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    if not shapes_agree(value_of(input).shape, value_of(target).shape):
        raise ValueError("the shapes differ; broadcast the target yourself if that is meant")

    def formula(x: Value, y: Value) -> Value:
        difference = ew.sub(x, y)
        squares = ew.mul(difference, difference)
        if reduction == "none":
            return squares
        total = reduced(squares, "add", None)
        return total if reduction == "sum" else ew.div(total, numel(squares.shape))

    return _floating(formula, input, target)
