"""SwiGLU, and its backward pass for a mixture of experts."""

from __future__ import annotations

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, numel, shapes_agree
from oarlock.nn.functional.formulas import floating
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator, store
from oarlock.ops.reductions.reduce import reduced
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import concat, copy, narrow, reshaped
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import check_writable, followers


def _halves(x: Value) -> tuple[Value, Value]:
    if not x.shape or not agree(x.shape[-1] % 2, 0):
        raise ValueError(f"cannot halve the last axis of shape {x.shape}")
    axis, half = len(x.shape) - 1, x.shape[-1] // 2
    return narrow(x, axis, 0, half), narrow(x, axis, half, half)


@operator("nn.functional.swiglu")
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """`silu(x) * y`. With no `y`, the two are the halves of the last axis of `x`.

    >>> ol.nn.functional.swiglu(ol.tensor([0.0, 100.0, 2.0, 3.0])).tolist()
    [0.0, 300.0]
    """
    operands = map(wrap, _halves(value_of(x))) if y is None else (x, y)
    return floating(lambda a, b: ew.mul(ew.mul(a, ew.sigmoid(a)), b), *operands)


@operator("nn.functional.fused_swiglu_probs_bwd")
def fused_swiglu_probs_bwd(
    o1: Tensor, do2_s: Tensor, probs: Tensor, inplace: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """For `o2_s = swiglu(o1) * probs` and its gradient `do2_s`: `(do1, probs_grad, o2_s)`.

    `o1` is [..., 2H], `do2_s` is [..., H], and `probs` has one number for each row. Half types are
    computed in float32, which `probs_grad`, a vector, keeps. With `inplace`, `do1` overwrites `o1`
    and `o2_s` overwrites `do2_s`.

    >>> o1, do2_s, probs = ol.tensor([[100.0, 2.0]]), ol.tensor([[3.0]]), ol.tensor([0.5])
    >>> [y.tolist() for y in ol.nn.functional.fused_swiglu_probs_bwd(o1, do2_s, probs)]
    [[[3.0, 150.0]], [600.0], [[100.0]]]
    """
    values = x, g, p = [value_of(x) for x in (o1, do2_s, probs)]
    if any(value.dtype not in dtypes.FLOATING for value in values):
        raise TypeError("the tensors must be of real floating dtypes")
    if inplace and any(map(followers, values)):
        x, g = copy(x), copy(g)  # the derivative needs the values that the writes destroy
    a, b = _halves(x)
    if not shapes_agree(g.shape, a.shape):
        raise ValueError(f"do2_s must have shape {a.shape}, like a half of o1")
    rows, axis = a.shape[:-1], len(a.shape) - 1
    layouts = rows, (*rows, 1), (numel(rows),), (numel(rows), 1)
    if not any(shapes_agree(p.shape, shape) for shape in layouts):
        raise ValueError(f"probs must have one number for each of the rows, {rows}")

    wide = dtypes.working(dtypes.promote(x.dtype, g.dtype))
    a, b, g, p = (converted(value, wide) for value in (a, b, g, reshaped(p, (*rows, 1))))
    s, scaled = ew.sigmoid(a), ew.mul(g, p)
    gate = ew.mul(a, s)
    slope = ew.add(s, ew.mul(gate, ew.sub(1, s)))
    halves = ew.mul(ew.mul(scaled, b), slope), ew.mul(scaled, gate)
    product = ew.mul(gate, b)

    do1 = wrap(concat(*[converted(half, x.dtype) for half in halves], axis=axis))
    probs_grad = wrap(reshaped(reduced(ew.mul(g, product), "add", axis, False), (numel(rows),)))
    o2_s = wrap(converted(ew.mul(product, p), do2_s.dtype))
    if inplace:
        check_writable(o1, do2_s)
        return store(o1, do1), probs_grad, store(do2_s, o2_s)
    return do1, probs_grad, o2_s
