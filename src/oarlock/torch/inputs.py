"""The real tensors that a traced function touches: their stand-ins, and the guards on them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from oarlock.capture.arguments import symbolic_axes
from oarlock.capture.state import Found
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.shapes import Shape
from oarlock.ir.symbolic import Size, SymInt
from oarlock.primitives.movement import copy, transferred
from oarlock.torch import strides as layouts
from oarlock.torch.arrays import Lender, array_of
from oarlock.torch.bodies import Captures
from oarlock.torch.dtypes import OURS
from oarlock.torch.tensors import Storage, Traced, fresh, repoint

if TYPE_CHECKING:
    from oarlock.torch.trace import Trace

NOT_READ: Any = object()


@contextmanager
def untraced() -> Iterator[None]:
    """Compute with real tensors, though a trace is in progress."""
    with (
        changed(trace=None, record=None),
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
    ):
        yield


class _FromOutside(torch.autograd.Function):
    """Gives a stand-in a history, as its tensor has. `leaf` stands for all of that."""

    @staticmethod
    def forward(ctx: Any, leaf: Traced, view: Any) -> Traced:
        return Traced(view)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0], None


@dataclass(eq=False)
class Input:
    label: str
    name: str  # of the variable that holds the tensor in the guards
    node: Node
    stand_in: Traced
    leaf: Traced  # what its derivatives are taken by: the stand-in, unless that has a history
    required_grad: bool
    history: Any  # the stand-in's first `grad_fn`
    is_data: bool
    storage: Storage  # its tensor's, which the stand-in leaves if its `.data` is set
    first_grad: Any = NOT_READ  # the stand-in's `.grad`, once that has been looked at

    @property
    def is_written(self) -> bool:
        return self.storage.root.value is not self.node


class Inputs:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.all: list[Input] = []
        self.bodies: list[Captures] = []  # that are being traced, the innermost last
        self.by_storage: dict[Storage, Input] = {}
        self._by_real = WeakIdKeyDictionary()
        self._by_stand_in: dict[int, Input] = {}
        self._reals: dict[Node, Any] = {}  # until the trace is sealed

    def of_real(self, x: torch.Tensor) -> Input | None:
        return self._by_real.get(x)  # type: ignore[no-any-return]

    def of_stand_in(self, x: Any) -> Input | None:
        return self._by_stand_in.get(id(x))

    def is_input(self, x: Any) -> bool:
        return id(x) in self._by_stand_in

    def real(self, known: Input) -> Any:
        return self._reals.get(known.node)

    def array(self, node: Node) -> Any:
        if node not in self._reals and self.bodies:
            raise TraceError(
                f"{user_line()}: the function of a loop or a branch is traced once, so it cannot "
                "read a tensor's values, or have a size that depends on them"
            )
        if node not in self._reals:
            raise TraceError(
                f"{user_line()}: the backward pass of a compiled function cannot read a tensor's "
                "values; call backward inside the compiled function"
            )
        return array_of(self._reals[node])

    def add_array(self, node: Node, array: Any) -> None:
        self._reals[node] = torch.from_numpy(array)

    def stand_in(self, x: Any) -> Any:
        """For a real tensor, the one that is traced in its place. Anything else stays as it is.

        The function of a loop or a branch has its own for every tensor from outside it.
        """
        x = self._stand_in(x)
        for body in self.bodies if isinstance(x, Traced) else ():
            x = body.inside(x, self.is_input(x))
        return x

    def _stand_in(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor) or isinstance(x, Traced):
            return x
        if (known := self._by_real.get(x)) is not None:
            return known.stand_in
        return x if is_functorch_wrapped_tensor(x) else self._admit(x).stand_in

    def beneath_autograd(self, x: Any) -> Any:
        """For a real tensor that has come by a way that autograd has seen, and we have not."""
        if not isinstance(x, torch.Tensor) or isinstance(x, Traced):
            return x
        if x.requires_grad and torch.is_grad_enabled():
            raise TraceError(
                f"{user_line()}: a tensor that requires grad reaches an operator from C++ code "
                "that cannot be followed; pass it through a PyTorch function first, as in x * 1"
            )
        return self.stand_in(x)

    def constant(self, x: torch.Tensor) -> Traced:
        """For a tensor that was just made from Python's data, or on a NumPy array."""
        trace = self._trace
        if isinstance(x, Traced):
            return Traced(x._view)
        for holder in () if trace.has_returned else trace.state.arrays():
            array = holder.thing
            if type(array) is not np.ndarray or array.ctypes.data != x.data_ptr():
                continue
            if not holder.is_open and array.shape == x.shape and array.nbytes == x.nbytes:
                if holder.tensor is None:
                    found, source = holder.found, trace.guards.constant(torch.from_numpy)
                    source = f"{source}({found.name})"
                    holder.tensor = trace.state.reach(x, source, found.label, found, False)
                holder.takes += 1
                return Traced(self.stand_in(holder.tensor)._view)
        if (device := self._check(x, "this tensor")) != "cpu":
            with untraced():
                data = array_of(x.cpu())
            return Traced(fresh(transferred(copy(data), device)))
        view = fresh(copy(array_of(x)))
        if any(np.may_share_memory(array_of(x), y.thing) for y in trace.state.arrays()):
            view.storage.read_only = "a tensor on a part of a NumPy array"
        return Traced(view)

    def _check(self, x: torch.Tensor, label: str) -> str:
        """Our name for its device."""
        device = self._trace.placement.admit(x.device, label)
        kind = type(x)
        is_special = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or (
            kind is not torch.Tensor
            and kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
        )
        if is_special or x.layout != torch.strided or x.is_nested or x.dtype not in OURS:
            raise TraceError(
                f"{user_line()}: {label} is a {kind.__name__} of {x.dtype} and {x.layout}, and "
                "oarlock.torch serves only plain, dense tensors of the usual dtypes"
            )
        return device

    def _admit(self, real: torch.Tensor) -> Input:
        trace = self._trace
        if trace.is_sealed:
            raise TraceError(
                f"{user_line()}: a derivative of a compiled function reads a tensor that the "
                "function and its first derivative did not; compile the differentiation too"
            )
        state = trace.state
        found = state.found(real) or state.pin(real, f"the tensor captured at {user_line()}")
        assert found is not None
        with torch._C.DisableTorchFunction():
            device = self._check(real, found.label)
            shape, strides = self._layout(real, found)
            requires_grad, is_leaf = real.requires_grad, real.is_leaf
            name, label, guards = found.name, found.label, trace.guards
            guards.require(
                f"{name}.dtype is {guards.constant(real.dtype)}", f"{label} is {real.dtype}"
            )
            claim = f"{label} {'requires' if requires_grad else 'does not require'} grad"
            guards.require(f"{name}.requires_grad is {requires_grad}", claim)
            if requires_grad:
                claim = f"{label} is {'a' if is_leaf else 'no'} leaf"
                guards.require(f"{name}.is_leaf is {is_leaf}", claim)
            node = trace.builder.input(shape, OURS[real.dtype], device)
            if device == "cpu" and not (found.is_data or requires_grad):
                with untraced():
                    trace.builder.note_steady(node, array_of(real))
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                temporarily_clear_interpreter_stack(),
            ):
                stand_in = leaf = Traced(fresh(node, strides)).requires_grad_(requires_grad)
                if not is_leaf:
                    stand_in = _FromOutside.apply(leaf, fresh(node, strides))
            new = Input(
                label,
                name,
                node,
                stand_in,
                leaf,
                requires_grad,
                stand_in.grad_fn,
                found.is_data,
                stand_in._view.storage,
            )
        self.all.append(new)
        self._by_real[real] = self._by_stand_in[id(stand_in)] = new
        self.by_storage[new.storage], self._reals[node] = new, real
        return new

    def _layout(self, real: torch.Tensor, found: Found) -> tuple[Shape, Shape]:
        trace, name, label = self._trace, found.name, found.label
        guards, sizes = trace.guards, tuple(real.shape)
        place = "the CPU" if real.is_cpu else real.device
        claim = f"{label} is a dense tensor on {place}, with {len(sizes)} axes"
        is_there = "is_cpu" if real.is_cpu else f"device == {guards.constant(real.device)}"
        strided = guards.constant(torch.strided)
        guards.require(f"{name}.{is_there} and {name}.layout is {strided}", claim)
        declared = symbolic_axes(trace.declared, found, sizes)
        shape = tuple(
            trace.size(f"{label}.shape[{i}]", *pair) for i, pair in enumerate(zip(sizes, declared))
        )
        self._require(f"{name}.shape", shape, f"{label} has shape")
        if real.is_contiguous():
            guards.require(f"{name}.is_contiguous()", f"{label} is contiguous")
            return shape, layouts.dense(shape)
        order = layouts.order_of(real.stride())
        if layouts.is_dense(sizes, real.stride()):
            claim = f"{label} has its axes in the order {order} in memory"
            guards.require(f"{name}.permute{order}.is_contiguous()", claim)
            return shape, layouts.dense(shape, order)
        strides = tuple(
            step and trace.size(f"{label}.stride({i})", step)
            for i, step in enumerate(real.stride())
        )
        self._require(f"{name}.stride()", strides, f"{label} has strides")
        return shape, strides

    def _require(self, source: str, sizes: tuple[Size, ...], claim: str) -> None:
        guards, shown = self._trace.guards, [n if isinstance(n, int) else "any" for n in sizes]
        claim = claim + f" {tuple(shown)}".replace("'", "")
        if any(isinstance(n, SymInt) for n in sizes):
            source = guards.let(source)
            guards.require(f"len({source}) == {len(sizes)}", claim)
            for i, size in enumerate(sizes):
                if isinstance(size, SymInt):
                    guards.bind(size.symbol, f"{source}[{i}]")
        guards.require(f"{source} == ({''.join(f'{n}, ' for n in sizes)})", claim)

    def set_data(self, x: Traced, data: Traced) -> None:
        """`x.data = data`."""
        if x.dtype != data.dtype or (self._trace.has_returned and self.is_input(x)):
            raise TraceError(f"{user_line()}: cannot compile this change to .data; make it outside")
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            repoint(x, data._view)

    def require_no_offset(self, x: Any) -> None:
        """For code that names a place in a storage. A stand-in's storage starts where it does."""
        known = self.by_storage.get(x._view.storage) if isinstance(x, Traced) else None
        if known is None or self._trace.is_sealed:
            return
        if self.real(known).storage_offset():
            raise TraceError(
                f"{user_line()}: cannot compile the use of a storage offset of {known.label}, "
                "which is a part of a larger tensor; pass that tensor, or a clone()"
            )
        claim = f"{known.label} starts its storage"
        self._trace.guards.require(f"not {known.name}.storage_offset()", claim)

    def read_grad(self, known: Input) -> None:
        """Give a stand-in the `.grad` of its tensor, before that is read or added to."""
        if known.first_grad is not NOT_READ:
            return
        self._refuse_in_backward("use the .grad of")
        with torch._C.DisableTorchFunction():
            grad, label = self.real(known)._grad, f"{known.label}.grad"
            self._trace.state.reach(grad, f"{known.name}._grad", label, None, False)
            known.stand_in.grad = known.first_grad = self.stand_in(grad)

    def set_grad(self, known: Input) -> None:
        """Its `.grad` is about to be replaced, so what it was does not matter."""
        self._refuse_in_backward("set the .grad of")
        if known.first_grad is NOT_READ:
            known.first_grad = object()

    def note_write(self, storage: Storage) -> None:
        if storage in self.by_storage:
            self._refuse_in_backward("write to")

    def _refuse_in_backward(self, action: str) -> None:
        if self._trace.has_returned:
            raise TraceError(
                f"{user_line()}: the backward pass of a compiled function cannot {action} a "
                "tensor made outside it; call backward inside the compiled function"
            )

    def lender(self, known: Input) -> Any:
        """What makes the input's array. One that keeps the last is not for a batch's tensors."""
        return array_of if known.is_data else Lender()

    def forget(self) -> None:
        self._reals.clear()
