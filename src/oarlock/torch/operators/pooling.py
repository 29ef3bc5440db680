"""Pooling, and its derivatives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel, same
from oarlock.ir.symbolic import Size
from oarlock.nn import functional
from oarlock.nn.functional.sliding import channels_first, channels_last
from oarlock.tensor import Tensor, wrap
from oarlock.torch.operators.indexing import labels
from oarlock.torch.operators.table import Rule, lowering
from oarlock.torch.operators.transposes import transposed


def _largest(pool: Rule, out: Any, x: Tensor, *window: Any) -> Any:
    return pool(x, *window, return_indices=True)


def _average(pool: Rule, out: DType, x: Tensor, *window: Any) -> Any:
    return pool(x, *window) if out in dtypes.FLOATING else NotImplemented


def _adaptive(rule: Rule, pool: Rule, out: Any, x: Tensor, sizes: Sequence[Size]) -> Any:
    return NotImplemented if same(numel(sizes), 0) else rule(pool, out, x, sizes)


def _largest_backward(rank: int, out: DType, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    """Each gradient goes where its index says, with channels last as in the forward pass."""

    def as_rows(image: Tensor) -> Tensor:
        return ol.flatten(wrap(channels_last(image.value, rank)), 1, rank)

    space, rows = x.shape[-rank:], as_rows(g)
    batch, _, channels = rows.shape
    blank = ol.zeros((batch, numel(space), channels), dtype=out)
    total = ol.scatter_add(blank, 1, labels(as_rows(options[-1])), rows)
    return channels_first(total.reshape(batch, *space, channels).value, x)


def _average_backward(pool: Rule, out: DType, g: Tensor, x: Tensor, *window: Any) -> Tensor:
    return transposed(lambda x: pool(x, *window), x.shape, g)


def _adaptive_average_backward(pool: Rule, rank: int, out: DType, g: Tensor, x: Tensor) -> Any:
    sizes = g.shape[-rank:]
    return NotImplemented if same(numel(sizes), 0) else _average_backward(pool, out, g, x, sizes)


for _rank in (2, 3):
    _max, _avg, _adaptive_max, _adaptive_avg = (
        getattr(functional, f"{kind}_pool{_rank}d")
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    )
    for _names, _rule in {
        "max_pool{}d_with_indices": partial(_largest, _max),
        "max_pool{}d_with_indices_backward": partial(_largest_backward, _rank),
        "avg_pool{}d": partial(_average, _avg),
        "avg_pool{}d_backward": partial(_average_backward, _avg),
        "adaptive_max_pool{}d": partial(_adaptive, _largest, _adaptive_max),
        "adaptive_max_pool{}d_backward": partial(_largest_backward, _rank),
        "_adaptive_avg_pool{}d": partial(_adaptive, _average, _adaptive_avg),
        "_adaptive_avg_pool{}d_backward": partial(_adaptive_average_backward, _adaptive_avg, _rank),
    }.items():
        lowering(_names.format(_rank))(_rule)
