"""A trace of PyTorch code in progress: its modes, its symbols and its guards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch

from oarlock.capture.arguments import Declared, entered
from oarlock.capture.call import Capture
from oarlock.capture.guards import Guards
from oarlock.capture.host import Host
from oarlock.capture.packages import Packages, Trust
from oarlock.capture.state import State
from oarlock.capture.variations import Variations
from oarlock.ir import dtypes
from oarlock.ir.dispatch import BASE_LEVEL, changed, context, raw
from oarlock.ir.graph import Builder, Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes.expressions import Expression, symbol
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.control import Control
from oarlock.torch.dispatch import Dispatcher
from oarlock.torch.draws import Draws
from oarlock.torch.engine import Engine
from oarlock.torch.functions import Functions, patches
from oarlock.torch.inputs import Inputs, untraced
from oarlock.torch.placement import Placement
from oarlock.torch.probes import Probes
from oarlock.torch.scripted import Scripts
from oarlock.torch.symbols import ours, theirs

Kept = TypeVar("Kept")

_FOLLOWED = (
    "amp.grad_scaler ao distributed.algorithms distributions fx.graph_module jit._script "
    "jit._trace nn.modules nn.parallel nn.utils optim random utils.data _functorch.functional_call"
)
PACKAGES = Packages(
    {
        "torch": Trust.CORE,
        **{f"torch.{name}": Trust.FRAMEWORK for name in _FOLLOWED.split()},
        "torch.nn.modules.module": Trust.USER,  # its globals hold the hooks of all modules
        "torch.utils._pytree": Trust.LIBRARY,
        "torch.utils.tensorboard": Trust.USER,
        "sympy": Trust.LIBRARY,
    }
)


def _is_operator(function: Any) -> bool:
    if isinstance(function, MethodDescriptorType | WrapperDescriptorType):
        if function.__objclass__ is torch.Generator:
            assert isinstance(context.trace, Trace)
            context.trace.draws.refuse()
        return function.__objclass__.__module__.startswith("torch")
    is_native = isinstance(function, BuiltinFunctionType)
    return is_native and str(function.__module__).partition(".")[0] == "torch"


def _as_number(kind: type, x: torch.Tensor) -> Any:
    """`float(x)` or `int(x)`, with no guard on the value."""
    if x.dtype == torch.bool or x.is_complex():
        return kind(x)
    return torch.sym_float(x.item()) if kind is float else torch.sym_int(x.item())


def settings() -> tuple[Any, ...]:
    """All of PyTorch's global state that changes what an operator computes."""
    return (
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.is_inference_mode_enabled(),
    )


@contextmanager
def _without_saved_tensor_hooks() -> Iterator[None]:
    """Those around a call, as of `checkpoint`, are for real tensors."""
    autograd, outer = torch._C._autograd, []
    while hooks := autograd._top_saved_tensors_default_hooks(True):
        outer.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(outer):
            autograd._push_saved_tensors_default_hooks(*hooks)


class Trace:
    """The `Tracer`, and so also what our own views and writes report to."""

    def __init__(self, variations: Variations, declared: Declared) -> None:
        self.builder, self.guards, self.declared = Builder(), Guards(), declared
        self.scope = self.builder.scope
        self.host = Host(
            torch.Tensor,
            PACKAGES,
            self.scope,
            variations,
            untraced,
            lambda: context.trace is None,
            is_operator=_is_operator,
            wrap=theirs,
            unwrap=ours,
            as_number=_as_number,
        )
        self.capture = Capture(self.host, self.guards)
        self.state = self.capture.forward
        self.inputs, self.engine, self.scripts = Inputs(self), Engine(self), Scripts(self)
        self.placement = Placement()
        self.probes = Probes(self.builder, self.inputs.array, self.placement)
        self.control = Control(self.builder, self.inputs, self.probes)
        self.functions, self._dispatcher = Functions(self), Dispatcher(self)
        self.layouts = self
        self.start = self.builder.input((), dtypes.bool_)  # so that no draw is ever a constant
        self.inputs.add_array(self.start, np.array(True))
        self.draws = Draws(self.state, self.start)
        self.in_pytorch: dict[str, None] = {}
        self.has_python_backward = self.has_returned = self.is_sealed = False
        self._holds = evaluator(())
        self.decisions = 0, 0
        self.derivatives = 0  # how many programs backward passes have needed
        claim = "grad mode, the default dtype and autocast are unchanged"
        current = f"{self.guards.constant(settings)}()"
        self.guards.require(f"{current} == {self.guards.constant(settings())}", claim)

    def recording(self) -> AbstractContextManager[None]:
        """Record what this thread does with our own tensors."""
        modes = {"levels": (BASE_LEVEL,), "autocast": None, "device": "cpu"}
        return changed(trace=self, record=self.builder.record, **modes)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record what it does with PyTorch's."""
        with (
            self.recording(),
            _without_saved_tensor_hooks(),
            patches(self),
            # Without it, the derivative of a write to a view is spelled with `as_strided`.
            torch.autograd._force_original_view_tracking(True),
            # A GPU's backward pass would run on another thread, which is not being traced.
            torch.autograd.set_multithreading_enabled(False),
            self._dispatcher,
            self.functions,
        ):
            yield

    def call(
        self, function: Any, args: Any, kwargs: dict[str, Any], keep: Callable[[State, Any], Kept]
    ) -> Kept:
        """Run the function, and undo what it did to Python's state and to PyTorch's.

        `keep` is given the state and the result before anything is undone.
        """
        before = settings()
        try:
            with self.running():
                args, kwargs = entered(self.state, self.declared, function, args, kwargs)
                result = self.capture.run(function, args, kwargs)
            if settings() != before:
                self.state.refuse(
                    "this function leaves grad mode or the default dtype changed",
                    "change it outside the function",
                )
            self.state.other_changes += self.scripts.changes()
            return keep(self.state, result)
        finally:
            self.has_returned = True
            self.state.restore()
            torch.set_grad_enabled(before[0])
            torch.set_default_dtype(before[1])
            torch.clear_autocast_cache()

    def size(self, label: str, value: int, declared: bool = False) -> Size:
        if declared or self.host.variations.is_symbolic_size(label, value):
            return self.scope.size(label, value, declared=declared)
        return value

    def guard_small_sizes(self) -> None:
        """PyTorch's derivatives, which are traced later, treat sizes of 0 and 1 differently."""
        scope = self.scope
        for i in sorted(scope.of_kind("size")):
            size = scope.number_of(symbol("size", i))
            if size < 2:
                scope.fix(size, declared=True)

    def seal(self) -> None:
        """The guards are written."""
        self.is_sealed, self._guarded = True, len(self.scope.guards)
        for holder in (self.inputs, self.probes, self.scripts):
            holder.forget()

    def backward_conditions(self, unknown: set[int]) -> list[Expression]:
        """What backward passes have assumed of the symbols. Later calls are held to that too."""
        later = list(self.scope.guards)[self._guarded :]
        self._holds = evaluator(x for x in later if x.symbols <= self.guards.bound)
        return [x for x in later if unknown.isdisjoint(x.symbols)]

    def holds_for_backward(self, symbols: list[Any]) -> bool:
        return all(self._holds(symbols))

    def node(self, value: Any) -> Node:
        return self.builder.node(value)

    def applied(self, function: Callable[..., Any], *numbers: Any) -> Any:
        return self.state.numbers.applied(function, *numbers)

    def node_of(self, x: Any) -> Node:
        with self.recording():
            return self.builder.node(self.inputs.stand_in(x)._view.tensor.value)

    def stand_in(self, tensor: Tensor) -> Tensor:
        if type(raw(tensor._value)) is not Node and raw(tensor._value).shape:
            self._refuse_ours()
        return tensor

    def _refuse_ours(self, *args: Any) -> NoReturn:
        raise TraceError(f"{user_line()}: oarlock.torch compiles PyTorch's tensors, not Oarlock's")

    grad_of = set_grad = note_backward = watch = _refuse_ours

    def live_number(self, label: str, read: Callable[[], float]) -> NoReturn:
        self._refuse_ours()

    def tensor_on(self, array: Any) -> None:
        return None

    def note_write(self, base: Tensor) -> None:
        pass

    def reshape_is_view(self, x: Tensor, reshaped: Tensor) -> bool:
        """PyTorch has made its copy already, if its strides asked for one."""
        return True

    def strides(self, x: Tensor) -> NoReturn:
        self._refuse_ours()

    def is_contiguous(self, x: Tensor, copy: Tensor | None = None) -> bool:
        return True
