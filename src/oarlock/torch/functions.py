"""Meets each call of PyTorch's Python API above autograd, and swaps real tensors for stand-ins.

A few ways into PyTorch bypass every mode. Those are patched while a trace runs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch._functorch import eager_transforms, vmap
from torch._higher_order_ops import utils as higher_order
from torch.overrides import TorchFunctionMode

from oarlock.capture.suspension import unobserved
from oarlock.ir.dispatch import context
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Symbolic
from oarlock.torch.arguments import leaves, mapped
from oarlock.torch.spellings import SPELLINGS
from oarlock.torch.symbols import THEIR_SYMBOLS, ours

if TYPE_CHECKING:
    from oarlock.torch.trace import Trace

_Tensor: Any = torch.Tensor
_DIFFERENTIATE = {torch.autograd.grad, torch.autograd.backward, _Tensor.backward}
_HOOKS = {_Tensor.register_hook, _Tensor.retain_grad}
_READ_GRAD = {_Tensor.grad.__get__, _Tensor._grad.__get__}
_SET_GRAD = {_Tensor.grad.__set__, _Tensor._grad.__set__, _Tensor.grad.__delete__}
_MEMORY = "__array__ __dlpack__ __reduce_ex__ apply_ data_ptr map_ numpy share_memory_ storage"
_NEED_MEMORY = {getattr(_Tensor, name): name for name in _MEMORY.split()}
_PLAIN = (torch.Tensor, int, float, str, slice, torch.dtype, torch.device, *THEIR_SYMBOLS)


class Functions(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = func, args, kwargs or {}
        is_custom = getattr(func, "namespace", "aten") != "aten" or func in _DIFFERENTIATE
        if is_custom or not all(x is None or isinstance(x, _PLAIN) for x in leaves(call[1:])):
            return self._call(*call)
        return unobserved(self._call, *call)

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, inputs, first = self._trace, self._trace.inputs, args[0] if args else None
        if func in _NEED_MEMORY:
            raise TraceError(
                f"{user_line()}: {_NEED_MEMORY[func]} needs a tensor's memory, and there is none "
                "while a compiled function is traced; return the tensor, and use it outside"
            )
        args, kwargs = _swapped(inputs.stand_in, args), _swapped(inputs.stand_in, kwargs)
        known = inputs.of_stand_in(args[0]) if args else None
        if known is not None and func in _READ_GRAD:
            inputs.read_grad(known)
        elif known is not None and func in _SET_GRAD:
            inputs.set_grad(known)
        elif func == _Tensor.data.__set__:
            return inputs.set_data(*args)
        elif func is _Tensor.tolist:
            return _listed(args[0])
        elif func is _Tensor.__format__ and not args[0].dim():
            return format(_fixed(args[0].item()), args[1])
        elif (
            func in SPELLINGS and (result := SPELLINGS[func](*args, **kwargs)) is not NotImplemented
        ):
            return result
        elif getattr(func, "__name__", "").startswith(("as_strided", "storage_offset")):
            inputs.require_no_offset(args[0])
        elif func is _Tensor.register_post_accumulate_grad_hook:
            raise TraceError(f"{user_line()}: register this hook outside the compiled function")
        elif func in _HOOKS:
            trace.has_python_backward = True
        result = func(*args, **kwargs)
        return first if args and result is args[0] else result


def _fixed(number: Any) -> Any:
    """Binds the trace to the value, whose text the program may use."""
    value = ours(number)
    return value.scope.fix(value) if isinstance(value, Symbolic) else value


def _swapped(stand_in: Callable[[Any], Any], nest: Any) -> Any:
    kind = type(nest)
    if kind is dict:
        return {key: _swapped(stand_in, x) for key, x in nest.items()}
    if kind is slice:
        return slice(*map(stand_in, (nest.start, nest.stop, nest.step)))
    if kind is not torch.Size and isinstance(nest, tuple | list):
        items = [_swapped(stand_in, x) for x in nest]
        return items if isinstance(nest, list) else tuple(items)
    return stand_in(nest)


def _listed(x: torch.Tensor) -> Any:
    return [_listed(part) for part in x.unbind()] if x.dim() else x.item()


@contextmanager
def _patched(owner: Any, name: str, make: Callable[[Any], Any]) -> Iterator[None]:
    original = getattr(owner, name)
    own = vars(owner).get(name)
    setattr(owner, name, make(original))
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


@contextmanager
def patches(trace: Trace) -> Iterator[None]:
    """Other threads, and this one's `untraced` blocks, get the originals."""

    def instead(replacement: Callable[..., Any]) -> Callable[[Any], Any]:
        def make(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if context.trace is not trace:
                    return original(*args, **kwargs)
                return replacement(original, *args, **kwargs)

            return call

        return make

    def apply(original: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        trace.has_python_backward |= not kind.__module__.startswith("oarlock.")
        swap = trace.inputs.stand_in
        return original(kind, *map(swap, args), **mapped(swap, kwargs))

    def wrapping(original: Any, x: torch.Tensor, *args: Any) -> Any:
        return original(trace.inputs.stand_in(x), *args)

    def class_method(original: Any) -> Any:
        return classmethod(instead(apply)(original.__func__))

    def on_value(function: Callable[..., Any]) -> Callable[[Any], Any]:
        return instead(lambda _, x, *rest: function(x.node.seen_from(sys._getframe(2)), *rest))

    def hashed(original: Any, x: torch.SymInt) -> int:
        return hash(
            trace.scope.fix(value, declared=True)
            if isinstance(value := ours(x), Symbolic)
            else value
        )

    scripts, native = trace.scripts, torch._C
    with ExitStack() as stack:
        for owner, name, make in [
            (torch.autograd.Function, "apply", class_method),
            (torch.autograd, "_engine_run_backward", instead(trace.engine.run)),
            (higher_order, "_hop_compile_and_call", instead(trace.control.call)),
            (torch.SymInt, "__hash__", instead(hashed)),
            (torch.SymInt, "__format__", on_value(format)),
            (torch.SymFloat, "__format__", on_value(format)),
            (torch, "get_rng_state", instead(trace.draws.get_state)),
            (torch, "set_rng_state", instead(trace.draws.set_state)),
            (eager_transforms, "_wrap_for_grad", instead(wrapping)),
            (vmap, "_add_batch_dim", instead(wrapping)),
            (native.ScriptMethod, "__call__", instead(scripts.call)),
            (native.ScriptFunction, "__call__", instead(scripts.call)),
            (native.ScriptModule, "getattr", instead(lambda _, *args: scripts.get(*args))),
            (native.ScriptModule, "setattr", instead(lambda _, *args: scripts.set(*args))),
        ]:
            stack.enter_context(_patched(owner, name, make))
        yield
