"""Message passing, and reductions over segments."""

import math
import operator
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, between, indices, nonzero
from oarlock.verify.rules.sizes import single

_MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def _received(xp: Any, messages: Any, index: Any, reduce_op: str, count: Any) -> Any:
    """The messages reduced into `count` rows. A row that gets none is zero."""
    require(index.ndim == 1 and index.shape[0] == messages.shape[0], "a message needs one index")
    reduction = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}[reduce_op.lower()]
    index = index.long().reshape(index.shape[0], *[1] * (messages.ndim - 1)).expand(messages.shape)
    rows = messages.new_zeros((count, *messages.shape[1:]))
    if reduction in ("amax", "amin") and messages.is_floating_point():
        # PyTorch shares the gradient with an initial value that ties, even one that is left out.
        rows = xp.scatter(rows, 0, index, math.nan)
    return xp.scatter_reduce(rows, 0, index, messages, reduction, include_self=False)


def _segments(draw: Draw) -> Any:
    return np.sort(draw.rng.integers(0, draw.values.size // 2 + 1, draw.shape))


def _segment(name: str) -> None:
    @rule(
        f"geometric.segment_{name} incubate.segment_{name}",
        static=("segment_ids",),
        inputs={"segment_ids": _segments},
    )
    def segment(xp: Any, data: Any, segment_ids: Any) -> Any:
        index = xp.tensor(segment_ids, dtype=xp.int64)
        return _received(xp, data, index, name, max(segment_ids, default=-1) + 1)


for _name in ("sum", "mean", "max", "min"):
    _segment(_name)


def _rows(x: Any, out_size: Any) -> Any:
    size = single(out_size)
    return x.shape[0] if size is None or size <= 0 else size


_EDGES = {
    "out_size": between(1, lambda a: len(a.x) + 2),
    "src_index": indices(lambda a: len(a.x)),
    "dst_index": indices(lambda a: _rows(a.x, a.out_size)),
}


def _divisor(draw: Draw) -> Any:
    return nonzero(draw) if draw.a.message_op == "div" else draw.values


def _combined(x: Any, y: Any, message_op: str) -> Any:
    """Features broadcast after the first axis, and a vector counts as a column."""
    require(x.shape[0] == y.shape[0], "each edge needs both operands")
    rank = max(x.ndim, y.ndim, 2)
    x, y = (t.reshape(t.shape[0], *[1] * (rank - t.ndim), *t.shape[1:]) for t in (x, y))
    return _MESSAGES[message_op](x, y)


@rule(
    "geometric.send_u_recv incubate.graph_send_recv",
    static=("out_size",),
    inputs=_EDGES,
    aliases={"pool_type": "reduce_op"},
)
def send_u_recv(
    xp: Any, x: Any, src_index: Any, dst_index: Any, reduce_op: str = "sum", out_size: Any = None
) -> Any:
    return _received(xp, x[src_index], dst_index, reduce_op, _rows(x, out_size))


@rule("geometric.send_ue_recv", static=("out_size",), inputs={**_EDGES, "y": _divisor})
def send_ue_recv(
    xp: Any,
    x: Any,
    y: Any,
    src_index: Any,
    dst_index: Any,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Any = None,
) -> Any:
    messages = _combined(x[src_index], y, message_op)
    return _received(xp, messages, dst_index, reduce_op, _rows(x, out_size))


@rule(
    "geometric.send_uv",
    inputs={
        "src_index": indices(lambda a: len(a.x)),
        "dst_index": indices(lambda a: len(a.y)),
        "y": _divisor,
    },
)
def send_uv(
    xp: Any, x: Any, y: Any, src_index: Any, dst_index: Any, message_op: str = "add"
) -> Any:
    return _combined(x[src_index], y[dst_index], message_op)
