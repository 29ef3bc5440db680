"""How a tensor prints."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import requires_grad
from oarlock.ir import dtypes
from oarlock.ir.dispatch import raw
from oarlock.ir.graph import Node, spell_spec
from oarlock.ops.dispatch.operator import method
from oarlock.sharding.values import sharding_of
from oarlock.tensor import Tensor

__all__ = ["set_printoptions"]

_OPENING = "tensor("


@dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=sys.maxsize),
}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print, starting from the `profile` "default", "short" or "full" if given.

    A tensor of more than `threshold` elements shows only `edgeitems` at each end of each axis.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: the profiles are {list(_PROFILES)}, not {profile!r}")
    counts = {"precision": precision, "edgeitems": edgeitems, "linewidth": linewidth}
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise ValueError(f"set_printoptions: {name} must be a whole number, not {count!r}")
    if threshold is not None and not (isinstance(threshold, int | float) and threshold >= 0):
        raise ValueError(f"set_printoptions: threshold must be a count, not {threshold!r}")
    given: dict[str, Any] = counts | {"threshold": threshold, "sci_mode": sci_mode}
    start = _options if profile is None else _PROFILES[profile]
    _options = replace(start, **{name: x for name, x in given.items() if x is not None})


def _scientific(precision: int) -> dict[str, Callable[[Any], str]]:
    return dict.fromkeys(("float_kind", "complex_kind"), lambda x: format(x, f" .{precision}e"))


def _elements(data: Any) -> str:
    options = _options
    layout: Any = {
        "max_line_width": options.linewidth,
        "precision": options.precision,
        "suppress_small": options.sci_mode is False,
        "threshold": options.threshold,
        "edgeitems": options.edgeitems,
        "formatter": _scientific(options.precision) if options.sci_mode else {},
    }
    shown = np.asarray(data, dtypes.working(data.dtype))
    return np.array2string(shown, separator=", ", prefix=_OPENING, suffix=")", **layout)


@method
def __repr__(x: Tensor) -> str:
    data, notes = raw(x.value), []
    if isinstance(data, Node):
        body = f"traced {spell_spec(x.value)}"
    else:
        body = _elements(data)
        if data.ndim > x.ndim:
            notes.append(f"vmap_axes={data.ndim - x.ndim}")
        if "..." in body or (not data.size and data.ndim > 1):
            notes.append(f"shape={data.shape}")
        if data.device != "cpu":
            notes.append(f"device={data.device!r}")
        implied = dtypes.default(), dtypes.to_complex(dtypes.default()), dtypes.bool_, dtypes.int64
        if data.dtype not in implied[: None if data.size else 1]:
            notes.append(f"dtype={data.dtype}")
    if (sharding := sharding_of(x.value)) is not None:  # printing must not need the other ranks
        notes = [note for note in notes if not note.startswith("shape=")]
        body = body if isinstance(data, Node) else "local=" + body.replace("\n ", "\n" + " " * 7)
        notes += [f"global_shape={x.shape}", f"placements={sharding.placements}"]
    if requires_grad(x):
        notes.append("requires_grad=True")
    return f"{_OPENING}{', '.join([body, *notes])})"
