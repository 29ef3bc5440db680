"""Oarlock's versions of the array functions that DeePMD-kit spells for each library.

For a library that it doesn't know, those are Python loops, or have slopes that overflow.
"""

from collections.abc import Callable
from functools import singledispatch
from importlib import import_module, metadata
from typing import Any

import oarlock as ol
from oarlock.integrations.deepmd import SERIES
from oarlock.ir.symbolic import SymInt

if not (_version := metadata.version("deepmd-kit")).startswith(SERIES):
    raise ImportError(f"Oarlock works with deepmd-kit {SERIES}*, not {_version}", name="deepmd")


def _override(name: str, ours: Callable[..., Any], modules: str) -> Any:
    """Give tensors to `ours`, wherever those modules of `deepmd.dpmodel` call `name`."""
    users = [import_module(f"deepmd.dpmodel.{module}") for module in modules.split()]
    function = singledispatch(getattr(users[0], name))
    function.register(ol.Tensor, ours)
    for module in users:
        setattr(module, name, function)
    return function


def _take_rows(x: ol.Tensor, indices: ol.Tensor, axis: int) -> ol.Tensor:
    """These modules tile an index over the channels, which makes a row of every lookup."""
    if axis == x.ndim - 1:
        return ol.take_along_axis(x, indices, axis=axis)
    return ol.take(x, ol.reshape(indices[..., 0], (-1,)), axis=axis)  # there is only one frame


def _normalized(x: ol.Tensor, axis: int = -1) -> ol.Tensor:
    """With one division for a row, and not one for each element in each derivative."""
    return x * (1 / ol.sqrt(ol.sum(x * x, axis=axis, keepdims=True)))


def _maximum_at(x: ol.Tensor, rows: ol.Tensor, values: ol.Tensor) -> ol.Tensor:
    """Only a softmax's shift, which cancels, so it needs no derivative."""
    return ol.index_reduce(x.detach(), 0, rows, values.detach(), "amax")


def _uniform(like: ol.Tensor, size: int, low: float, high: float) -> ol.Tensor:
    return low + (high - low) * ol.rand(size, dtype=like.dtype, device=like.device)


def _is_static(x: Any, kinds: Any) -> bool:
    return not isinstance(x, SymInt) and isinstance(x, kinds)


def _size(x: Any) -> Any:
    return x if isinstance(x, SymInt) else int(x)


_DPA4 = "descriptor.dpa4_nn"

add_at = _override(
    "xp_add_at",
    lambda x, rows, values: ol.index_put(x, (rows,), values, True),
    "array_api utils.network utils.neighbor_graph.segment "
    f"{_DPA4}.attention {_DPA4}.edge_cache {_DPA4}.embedding {_DPA4}.so2",
)
sigmoid = _override(
    "xp_sigmoid", ol.sigmoid, f"utils.network {_DPA4}.activation {_DPA4}.grid_net {_DPA4}.so2"
)
_override(
    "xp_take_along_axis", _take_rows, "descriptor.dpa1 descriptor.repformers descriptor.se_t_tebd"
)
_override(
    "np_softmax", lambda x, axis=-1: ol.softmax(x, axis), "descriptor.dpa1 descriptor.repformers"
)
_override("np_normalize", _normalized, "descriptor.dpa1")
_override("xp_maximum_at", _maximum_at, f"{_DPA4}.attention")
_override("_stop_gradient", lambda x: x.detach(), f"{_DPA4}.attention")
_override("xp_uniform", _uniform, f"{_DPA4}.edge_cache")

# These two modules pass the number of edges or atoms to `int`, only to check or to broadcast.
vars(import_module(f"deepmd.dpmodel.{_DPA4}.so2"))["isinstance"] = _is_static
vars(import_module(f"deepmd.dpmodel.{_DPA4}.attn_res"))["int"] = _size
