"""The softmaxes of attention scores in `paddle.incubate`."""

import math
from typing import Any

from oarlock.verify import require, rule


@rule("incubate.softmax_mask_fuse", constant=("mask",))
def softmax_mask_fuse(xp: Any, x: Any, mask: Any) -> Any:
    require(x.ndim == 4, "x must be [batch, heads, queries, keys]")
    require(mask.shape == (x.shape[0], 1, *x.shape[2:]), "the heads must share one mask")
    return xp.softmax(x + mask, -1).to(x.dtype)


@rule("incubate.softmax_mask_fuse_upper_triangle")
def softmax_mask_fuse_upper_triangle(xp: Any, x: Any) -> Any:
    require(x.ndim == 4 and x.shape[2] == x.shape[3], "x must be [batch, heads, length, length]")
    future = xp.triu(xp.ones(x.shape[2:], dtype=xp.bool), 1)
    return xp.softmax(x.masked_fill(future, -math.inf), -1)
