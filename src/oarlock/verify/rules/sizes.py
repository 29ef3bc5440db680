"""Sizes and axes, which Paddle takes as numbers, tensors, or sequences that mix the two."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.verify import require
from oarlock.verify.constraints import Draw


def entries(value: Any) -> list[Any]:
    """The numbers in `value`, however they are nested."""
    if isinstance(value, np.ndarray):
        return list(value.ravel().tolist())
    if isinstance(value, list | tuple):
        return [entry for part in value for entry in entries(part)]
    return [value]


def single(value: Any) -> Any:
    """The one number in `value`, or None for None."""
    (entry,) = entries(value)
    return entry


def axis_in(axis: Any, rank: int) -> int:
    """`axis` counted from the front. As in Paddle, a 0-d tensor has the axes 0 and -1."""
    axis, rank = single(axis), max(rank, 1)
    require(-rank <= axis < rank, f"axis {axis} is out of range")
    return int(axis % rank)


def along(x: Any, axis: int, index: Any) -> Any:
    """`x` indexed on one axis, which is counted from the front."""
    return x[(*[slice(None)] * axis, index)]


def with_size(shape: Sequence[Any], axis: int, size: Any) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def gaps(value: Any) -> list[int | None]:
    """The entries of an argument as a constraint sees it, with None for those in tensors."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [
        entry
        for part in parts
        for entry in ([None] * part.size if isinstance(part, np.ndarray) else [part])
    ]


def completing(name: str, wanted: Callable[[Any, list[Any]], Sequence[Any]]) -> Callable[..., Any]:
    """A constraint that takes the tensors under `name` from the list `wanted(a, gaps)`."""

    def constraint(draw: Draw) -> Any:
        value = getattr(draw.a, name)
        given = gaps(value)
        whole = wanted(draw.a, given)
        if isinstance(value, np.ndarray):
            return whole
        return whole[[i for i, entry in enumerate(given) if entry is None][draw.position]]

    return constraint


def factors(total: int, given: list[Any]) -> list[int]:
    """`given` with its gaps filled so that it is a shape of `total` elements."""
    rest = total // max(1, math.prod(size for size in given if size is not None and size > 0))
    shape, remaining = [], given.count(None) + given.count(-1)
    for size in given:
        if size is None:
            remaining -= 1
            size = next((d for d in (2, 3, 5) if rest % d == 0), 1) if remaining else rest
            rest //= max(size, 1)
        shape.append(size)
    return shape
