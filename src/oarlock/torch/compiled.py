"""`compile` for PyTorch's modules and functions, and what tells of its work."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any

import torch
from torch.autograd import forward_ad

from oarlock.capture.arguments import declared_axes
from oarlock.capture.variations import Variations
from oarlock.compiler import compiled as ours
from oarlock.compiler.delegation import Writes
from oarlock.torch.specialization import Specialization
from oarlock.torch.trace import Trace
from oarlock.tracebacks import hide_frames, hiding_frames

# Or `torch.jit.script` would take it for a part of a compiled module.
torch.jit._recursive.ignored_attributes.append("_compiled_call_impl")


@dataclasses.dataclass(frozen=True)
class Stats(ours.Stats):
    in_pytorch: tuple[str, ...]  # the operators that PyTorch runs, between our kernels


def _is_being_transformed() -> bool:
    """Whether something else needs to see each operator: a tracer, `torch.func`, or a mode."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or forward_ad._current_level >= 0
        or torch.is_anomaly_enabled()
    )


class Compiled(ours.Compiled[..., Any]):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if _is_being_transformed():
                return self._function(*args, **kwargs)
            return super().__call__(*args, **kwargs)
        except Exception:
            hide_frames()
            raise

    def _specialized(self, args: Any, kwargs: dict[str, Any], variations: Variations) -> Any:
        return Specialization(self._function, args, kwargs, Trace(variations, self._declared))

    def stats(self) -> Stats:
        traces: list[Any] = [x.trace for x in self._cache.specializations]
        names = {name: None for trace in traces for name in trace.in_pytorch}
        return Stats(**vars(super().stats()), in_pytorch=tuple(names))

    def _program(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, list[Any], list[Any]]:
        chosen, (_, _, arrays, symbols) = self._select(args, kwargs)
        plan = chosen.stage.plan  # type: ignore[attr-defined]
        return chosen, plan.program, [arrays[i] for i in plan.used], symbols

    @hiding_frames
    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        chosen, _, _, symbols = self._program(args, kwargs)
        programs = {title: x.plan.program.explain(symbols) for title, x in chosen.stage.family()}
        return self._explained(chosen.trace, programs)

    @hiding_frames
    def profile(self, /, *args: Any, **kwargs: Any) -> Any:
        chosen, program, arrays, symbols = self._program(args, kwargs)
        placement = chosen.trace.placement
        with torch.random.fork_rng([placement.gpu] if placement.gpu else []), placement.running():
            return program.profile(arrays, symbols)


class _CompiledObject(Compiled, Writes):
    pass


class _CompiledCall(Compiled):
    """What a module calls. No pickle and no copy of the module holds it."""

    @property
    def _name(self) -> str:
        return type(self._function.__self__).__name__

    def __reduce__(self) -> Any:
        return {}.get, (None,)


def compile(model: Any = None, *, dynamic: ours.Dynamic = None) -> Any:
    """Run a `torch.nn.Module`, or a function of PyTorch's tensors, as fused native code.

    A module is compiled in place, and returned. Autograd differentiates through it to any order.
    `dynamic` maps argument names to the axes whose sizes will change; any other size becomes a
    symbol when it first changes, at the cost of one more trace.
    """
    if model is None:
        return functools.partial(compile, dynamic=dynamic)
    if not callable(model):
        raise TypeError(f"compile: expected a module or a function, not {type(model).__name__}")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        compile(model.module, dynamic=dynamic)
    elif isinstance(model, torch.nn.Module):
        call = _CompiledCall(model._call_impl, declared_axes(model, dynamic))
        vars(model)["_compiled_call_impl"] = call
    else:
        kind = Compiled if inspect.isroutine(model) else _CompiledObject
        return kind(model, declared_axes(model, dynamic))
    return model


def _of(model: Any) -> Compiled:
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    found = model._compiled_call_impl if isinstance(model, torch.nn.Module) else model
    if not isinstance(found, Compiled):
        raise TypeError(f"this {type(model).__name__} was not made by oarlock.torch.compile")
    return found


def stats(model: Any, /) -> Stats:
    """How often it was called, traced and compiled, why, and which operators PyTorch runs."""
    return _of(model).stats()


@hiding_frames
def explain(model: Any, /, *args: Any, **kwargs: Any) -> str:
    """The symbols, the guards and the programs for these arguments. No tensor changes."""
    return _of(model).explain(*args, **kwargs)


@hiding_frames
def profile(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Time each kernel of a call with these arguments. Print the report, or `save(path)` it."""
    return _of(model).profile(*args, **kwargs)
