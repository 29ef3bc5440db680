"""Order statistics and searches."""

from typing import Any

import numpy as np

from oarlock.verify import dtype_of, renames, require, rule
from oarlock.verify.constraints import Draw, ascending, axis_of, between, distinct, finite
from oarlock.verify.rules.sizes import single


def _arg_extreme(name: str) -> None:
    @rule(f"{name} Tensor.{name}", static=("axis",), inputs={"axis": axis_of("x")})
    def position(
        xp: Any, x: Any, axis: Any = None, keepdim: bool = False, dtype: Any = "int64"
    ) -> Any:
        require(dtype in ("int32", "int64"), "dtype must be int32 or int64")
        if axis is None or x.ndim == 0:
            found = getattr(xp, name)(x).reshape([1] * x.ndim if keepdim else [])
        else:
            found = getattr(xp, name)(x, single(axis), keepdim)
        return found.to(dtype_of(xp, dtype))


_arg_extreme("argmax")
_arg_extreme("argmin")


def _apart(draw: Draw) -> Any:
    """No ties along the axis, as far as the dtype has room: they leave the order undefined."""
    if not draw.shape:
        return draw.values
    axis = -1 if draw.a.axis is None else single(draw.a.axis)
    ranks = draw.rng.random(draw.shape).argsort(axis)
    if draw.values.dtype.kind in "biu":
        return ranks
    if draw.a.x.itemsize > 2 or draw.shape[axis] <= 64:
        return (ranks + 0.25) * 4 / draw.shape[axis] - 2
    # Even steps would round together in a half type, so take its consecutive values up to 2.
    bits = np.minimum(max(0x4000 - draw.shape[axis] // 2, 0x80) + ranks // 2, 0x7BFF)
    return (bits + ranks % 2 * 0x8000).astype(np.uint16).view(draw.a.x.dtype)


def unless_stable(draw: Draw) -> Any:
    return draw.values if draw.a.stable else _apart(draw)


@rule("argsort Tensor.argsort", inputs={"x": unless_stable})
def argsort(xp: Any, x: Any, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    order = xp.argsort(xp.atleast_1d(x), dim=axis, descending=descending, stable=True)
    return order.reshape(x.shape)


@rule(
    "sort Tensor.sort",
    inputs={"x": unless_stable},
    reference=lambda torch, x, axis, descending, stable: torch.sort(
        x, dim=axis, descending=descending, stable=True
    )[0],
)
def sort(xp: Any, x: Any, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return xp.sort(xp.atleast_1d(x), axis=axis, descending=descending).reshape(x.shape)


def _count(a: Any) -> int:
    return min(4, int(np.atleast_1d(a.x).shape[-1 if a.axis is None else a.axis]))


def _by_position(xp: Any, result: Any, a: Any) -> Any:
    if a.sorted or not a.x.ndim or not a.x.size:
        return result
    axis = -1 if a.axis is None else a.axis
    order = result[1].argsort(axis)
    take = xp.take_along_axis if xp.__name__ == "paddle" else xp.take_along_dim
    return [take(part, order, axis) for part in result]


@rule(
    "topk Tensor.topk",
    static=("k",),
    inputs={"x": _apart, "k": between(1, _count)},
    canonical=_by_position,
)
def topk(
    xp: Any, x: Any, k: Any, axis: Any = None, largest: bool = True, sorted: bool = True
) -> Any:
    return tuple(xp.topk(x, single(k), -1 if axis is None else axis, largest))


@rule("kthvalue Tensor.kthvalue", inputs={"x": _apart})
def kthvalue(xp: Any, x: Any, k: int, axis: Any = None, keepdim: bool = False) -> Any:
    return tuple(xp.kthvalue(x, k, -1 if axis is None else axis, keepdim))


@rule("mode Tensor.mode", inputs={"x": finite})
def mode(xp: Any, x: Any, axis: int = -1, keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return tuple(xp.mode(x, axis))
    # Of the places that hold the mode, Paddle names the last.
    is_mode = x == xp.mode(x.detach(), axis, True)[0]
    place = xp.argmax(xp.cumsum(is_mode.long(), axis), axis, True)
    return [part if keepdim else part.squeeze(axis) for part in (xp.gather(x, axis, place), place)]


renames("x", {"argwhere Tensor.argwhere": "argwhere"}, branches=[0])
renames("x", {"msort Tensor.msort": "msort"}, inputs={"x": distinct})


@rule("nonzero Tensor.nonzero", branches=[0])
def nonzero(xp: Any, x: Any, as_tuple: bool = False) -> Any:
    found = xp.argwhere(x)
    return found.unbind(1) if as_tuple else found


@rule(
    "searchsorted",
    inputs={"sorted_sequence": ascending, "values": finite},
    grad=False,
    branches=[1],
)
def searchsorted(
    xp: Any,
    sorted_sequence: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: Any = None,
) -> Any:
    dtype = xp.promote_types(xp.promote_types(sorted_sequence.dtype, values.dtype), xp.uint8)
    right = right if side is None else side == "right"
    table, values = sorted_sequence.to(dtype), values.to(dtype)
    return xp.searchsorted(table, values, out_int32=out_int32, right=right)


@rule(
    "bucketize Tensor.bucketize",
    inputs={"sorted_sequence": ascending, "x": finite},
    grad=False,
    branches=[1],
)
def bucketize(
    xp: Any, x: Any, sorted_sequence: Any, out_int32: bool = False, right: bool = False
) -> Any:
    require(sorted_sequence.ndim == 1, "the boundaries must be a vector")
    return searchsorted(xp, sorted_sequence, x, out_int32, right)
