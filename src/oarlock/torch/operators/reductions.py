"""Operators that combine the elements along axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ops.indexing.gather import with_an_axis
from oarlock.tensor import Tensor
from oarlock.torch.operators.operands import axes_of, cast, widened
from oarlock.torch.operators.table import ANY, FLOATING, Rule, lowering

Dims: TypeAlias = int | Sequence[int] | None


def _accumulated(
    function: Rule,
    out: DType,
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    return function(cast(x, out), axes_of(x, dim), keepdim)


lowering("sum sum.dim_IntList", ANY)(partial(_accumulated, ol.sum))
lowering("prod prod.dim_int")(partial(_accumulated, ol.prod))
lowering("amax max")(partial(_accumulated, ol.amax))
lowering("amin min")(partial(_accumulated, ol.amin))


@lowering("mean mean.dim", FLOATING)
def mean(
    out: DType, x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return ol.mean(widened(x, out), axes_of(x, dim), keepdim)


@lowering("nansum")
def nansum(
    out: DType, x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return ol.nansum(x, axes_of(x, dim), keepdim, dtype=out)


def _of_truths(
    function: Rule, out: DType, x: Tensor, dim: Dims = None, keepdim: bool = False
) -> Any:
    """Unlike the other reductions, these take an empty list for no axes."""
    return function(x, () if dim in ([], ()) else axes_of(x, dim), keepdim)


lowering("all all.dim all.dims _is_all_true")(partial(_of_truths, ol.all))
lowering("any any.dim any.dims _is_any_true")(partial(_of_truths, ol.any))


@lowering("count_nonzero count_nonzero.dim_IntList")
def count_nonzero(out: DType, x: Tensor, dim: Dims = None) -> Tensor:
    return ol.count_nonzero(x, axes_of(x, dim))


def _position(
    function: Rule, out: Any, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Any:
    return function(x, dim, keepdim) if x.ndim else ol.zeros((), dtype=dtypes.int64)


def _value_and_position(
    value: Rule, position: Rule, out: Any, x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return value(x, axes_of(x, dim), keepdim), _position(position, out, x, dim, keepdim)


lowering("argmax")(partial(_position, ol.argmax))
lowering("argmin")(partial(_position, ol.argmin))
lowering("max.dim")(partial(_value_and_position, ol.amax, ol.argmax))
lowering("min.dim")(partial(_value_and_position, ol.amin, ol.argmin))


@lowering("aminmax")
def aminmax(out: Any, x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    return ol.aminmax(x, dim=dim, keepdim=keepdim)


def _spread(
    function: Rule,
    out: Any,
    x: Tensor,
    dim: Dims = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Any:
    both = function(x, axes_of(x, dim), keepdim=keepdim, correction=correction)
    return both if isinstance(out, tuple) else both[0]


lowering("var.correction var_mean.correction", FLOATING)(partial(_spread, ol.var_mean))
lowering("std.correction std_mean.correction", FLOATING)(partial(_spread, ol.std_mean))


@lowering("logsumexp")
def logsumexp(out: DType, x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return ol.logsumexp(cast(x, out), axes_of(x, dim), keepdim)


@lowering("linalg_vector_norm")
def vector_norm(
    out: DType, x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    x, axes = widened(x, out), axes_of(x, dim)
    return ol.linalg.vector_norm(x, float(ord), axes, keepdim)


@lowering("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype")
def norm(out: DType, x: Tensor, p: Any = None, *args: Any, dtype: Any = None) -> Tensor:
    return vector_norm(out, x, 2 if p is None else p, *args)


@lowering("trace")
def trace(out: DType, x: Tensor) -> Tensor:
    return ol.sum(cast(ol.diagonal(x), out))


def _scanned(function: Rule, out: Any, x: Tensor, dim: int, dtype: Any = None) -> Any:
    if isinstance(out, tuple):
        return [part.reshape(x.shape) for part in function(with_an_axis(x), dim)]
    return function(with_an_axis(cast(x, out)), dim).reshape(x.shape)


for _name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"):
    lowering(_name)(partial(_scanned, getattr(ol, _name)))
