"""Distinct values and membership."""

from typing import Any

import numpy as np

from oarlock.verify import dtype_of, rule
from oarlock.verify.constraints import Draw, finite


def repeating(draw: Draw) -> Any:
    """Few enough values that some of them meet."""
    return draw.values if draw.values.dtype.kind in "biu" else np.round(finite(draw) * 2) / 2 + 0.0


def _asked(values: Any, dtype: Any, *extras: tuple[bool, Any]) -> Any:
    chosen = [extra.to(dtype) for is_wanted, extra in extras if is_wanted]
    return (values, *chosen) if chosen else values


@rule("unique Tensor.unique", inputs={"x": repeating}, grad=False)
def unique(
    xp: Any,
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    dtype: Any = "int64",
    sorted: bool = True,
) -> Any:
    if x.numel() == 0:
        values, first = x.clone(), xp.zeros(0, dtype=xp.int64)
        inverse = counts = first
    else:
        values, inverse, counts = xp.unique(x, True, True, True, axis)
        inverse = inverse.reshape(-1)
        places = xp.arange(inverse.shape[0])
        first = xp.scatter_reduce(counts, 0, inverse, places, "amin", include_self=False)
    extras = (return_index, first), (return_inverse, inverse), (return_counts, counts)
    return _asked(values, dtype_of(xp, dtype), *extras)


@rule("unique_consecutive Tensor.unique_consecutive", inputs={"x": repeating}, grad=False)
def unique_consecutive(
    xp: Any,
    x: Any,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    dtype: Any = "int64",
) -> Any:
    if x.numel() == 0:
        values = x.reshape(0) if axis is None else x.clone()
        inverse = counts = xp.zeros(0, dtype=xp.int64)
    else:
        values, inverse, counts = xp.unique_consecutive(x, True, True, axis)
    extras = (return_inverse, inverse.reshape(-1)), (return_counts, counts)
    return _asked(values, dtype_of(xp, dtype), *extras)


def _members(name: str) -> Any:
    def constraint(draw: Draw) -> Any:
        if not draw.a.assume_unique:
            return repeating(draw)
        return draw.rng.permutation(draw.values.size) * (2 if name == "x" else 1)

    return constraint


@rule("isin Tensor.isin", inputs={name: _members(name) for name in ("x", "test_x")}, grad=False)
def isin(xp: Any, x: Any, test_x: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return xp.isin(x, test_x, invert=invert)
