"""The tensors that a traced function sees: PyTorch's on the outside, and graph nodes within."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch

from oarlock.ir.dispatch import Value
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.shapes import Shape
from oarlock.ir.symbolic import Size
from oarlock.primitives.movement import permute
from oarlock.tensor import Tensor, wrap
from oarlock.torch import strides as layouts
from oarlock.torch.dtypes import THEIRS
from oarlock.torch.placement import device_named
from oarlock.torch.symbols import hint, theirs

tick = count().__next__


@dataclass(eq=False)
class Storage:
    """What a tensor and its views share. A write gives `root` a new value."""

    root: Tensor
    strides: Shape  # of the root
    read_only: str | None = None  # why, if a write would not reach what PyTorch's would

    @property
    def device(self) -> str:
        return self.root.value.device  # type: ignore[no-any-return]

    def in_memory_order(self) -> Value:
        return permute(self.root.value, axes=layouts.order_of(self.strides))


@dataclass(frozen=True)
class View:
    tensor: Tensor
    storage: Storage
    strides: Shape
    offset: Size = 0


def fresh(value: Value, strides: Shape | None = None) -> View:
    """On a storage of its own, which is contiguous unless it has `strides`."""
    tensor = wrap(value)
    strides = layouts.dense(value.shape) if strides is None else strides
    return View(tensor, Storage(tensor, strides), strides)


class Traced(torch.Tensor):
    """PyTorch's autograd follows these like any tensor. Beneath it, `dispatch` takes over."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _view: View
    _line: str
    _made_at: int

    @staticmethod
    def __new__(cls, view: View) -> Traced:
        self: Traced = torch.Tensor._make_wrapper_subclass(
            cls,
            [theirs(n) for n in view.tensor.shape],
            strides=[theirs(n) for n in view.strides],
            storage_offset=theirs(view.offset),
            dtype=THEIRS[view.tensor.dtype],
            device=device_named(view.storage.device),
        )
        self._view, self._made_at = view, tick()
        return self

    def __init__(self, view: View) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise TraceError(
            f"{user_line()}: this tensor was made while a compiled function was traced, and has "
            "no value outside it; return it from that function"
        )

    def __repr__(self, **options: Any) -> str:
        shape = tuple(map(hint, self._view.tensor._value.shape))
        return f"tensor(<traced>, size={shape}, dtype={self.dtype})"

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError("Only Tensors created explicitly by the user support deepcopy")
        return self.detach().clone().requires_grad_(self.requires_grad)


def repoint(x: Traced, view: View) -> None:
    """Change a tensor's own shape, as `unsqueeze_` does."""
    sizes = [[theirs(n) for n in part] for part in (view.tensor.shape, view.strides)]
    with no_dispatch(), torch._C._PreserveDispatchKeyGuard():
        torch._C._set_meta_in_tls_dispatch_include(True)
        storage = Traced(fresh(view.storage.root.value, view.storage.strides)).untyped_storage()
        torch.ops.aten.set_.source_Storage_storage_offset(x, storage, theirs(view.offset), *sizes)
    x._view = view
