"""`compile`: keeps a function's traces, and picks or makes the one for each call."""

from __future__ import annotations

import functools
import inspect
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from oarlock.capture.arguments import Declared, declared_axes
from oarlock.capture.variations import History, Variations
from oarlock.compiler.autograd.stages import MOST_SPECIALIZATIONS
from oarlock.compiler.capture.trace import Trace
from oarlock.compiler.delegation import Reads, Writes
from oarlock.compiler.runtime.interrupts import uninterrupted
from oarlock.compiler.specialization import Specialization
from oarlock.ir.dispatch import context
from oarlock.ir.locking import tracing
from oarlock.ir.mesh import Disagreement
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes.spelling import name_of
from oarlock.tracebacks import hide_frames, hiding_frames

__all__ = ["compile"]

_ATTEMPTS = 3  # at a trace whose state another thread keeps changing

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Dynamic = Mapping[str, int | Sequence[int]] | None


@dataclass(frozen=True)
class Stats:
    """What a compiled function has done so far."""

    calls: int
    traces: int
    compiles: int  # one for each trace, and one for each backward pass from outside
    reasons: tuple[str, ...]  # why each of the latest traces after the first was needed


class _Cache:
    """The specializations of one function, or of one object's method, the latest used first."""

    def __init__(self) -> None:
        self.specializations: tuple[Specialization, ...] = ()
        self.history: History = {}
        self.calls = self.traces = self.dropped_derivatives = 0
        self.reasons: deque[str] = deque(maxlen=MOST_SPECIALIZATIONS)


class Compiled(Reads, Generic[Arguments, Returned]):
    """What `compile` returns. It has the attributes of the function or module, too."""

    def __init__(self, function: Callable[Arguments, Returned], declared: Declared) -> None:
        self._function: Any = function
        self._declared = declared
        self._cache = _Cache()
        self._owned: dict[int, _Cache] = {}  # as a method: by the id of `self`
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        cache = self._cache
        try:
            # `detect_anomaly` looks at every intermediate value.
            if context.trace is not None or context.blame is not None or context.inlines:
                return self._function(*args, **kwargs)  # type: ignore[no-any-return]
            cache.calls += 1
            chosen = cache.specializations[0] if cache.specializations else None
            if chosen is None or type(bound := chosen.bind(self._function, args, kwargs)) is int:
                chosen, bound = self._select(args, kwargs)
            if chosen.has_writes:
                return uninterrupted(chosen.run, *bound)  # type: ignore[no-any-return]
            return chosen.run(*bound)  # type: ignore[no-any-return]
        except Exception as error:
            if not isinstance(error, Disagreement) or (world := error.among_programs) is None:
                hide_frames()
                raise
        # The ranks traced at different calls, and chose differently. Nothing has run yet.
        symbolic = [key for key, earlier in cache.history.items() if earlier is None]
        cache.history = {**cache.history, **dict.fromkeys(chain(*world.gather(symbolic)))}
        cache.specializations = ()
        chosen, bound = self._select(args, kwargs, "all ranks have the same collectives")
        return uninterrupted(chosen.run, *bound)  # type: ignore[no-any-return]

    def _select(
        self, args: Any, kwargs: dict[str, Any], reason: str | None = None
    ) -> tuple[Specialization, Any]:
        cache = self._cache
        specializations, furthest = cache.specializations, -1
        for chosen in specializations:
            if type(bound := chosen.bind(self._function, args, kwargs)) is tuple:
                if tracing.acquire(blocking=False):
                    if cache.specializations is specializations:
                        cache.specializations = (
                            chosen,
                            *(x for x in specializations if x is not chosen),
                        )
                    tracing.release()
                return chosen, bound
            if bound > furthest:
                furthest, reason = bound, chosen.trace.guards.claims[bound]
        with tracing:
            if (
                cache.specializations is not specializations
            ):  # another thread may have made what is needed
                return self._select(args, kwargs)
            for _ in range(_ATTEMPTS):
                chosen = self._trace(args, kwargs)
                chosen.compile()
                self._keep(chosen, reason)
                if type(bound := chosen.bind(self._function, args, kwargs)) is tuple:
                    return chosen, bound
                reason = chosen.trace.guards.claims[bound]
        raise TraceError(
            f"{user_line()}: while {self._name} was traced, it stopped being true that {reason}; "
            "make that change between calls"
        )

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def _specialized(
        self, args: Any, kwargs: dict[str, Any], variations: Variations
    ) -> Specialization:
        return Specialization(
            self._function, self._name, args, kwargs, Trace(variations, self._declared)
        )

    def _trace(self, args: Any, kwargs: dict[str, Any]) -> Specialization:
        first = Variations(self._cache.history)
        for variations in chain([first], first.fallbacks()):
            try:
                chosen = self._specialized(args, kwargs, variations)
            except Exception as error:
                failure = error
            else:
                self._cache.history = first.history | variations.history
                return chosen
        raise failure

    def _keep(self, chosen: Specialization, reason: str | None) -> None:
        cache = self._cache
        cache.traces += 1
        if reason is not None:
            cache.reasons.append(f"no longer true: {reason}")
        *kept, oldest = chosen, *cache.specializations
        if len(kept) < MOST_SPECIALIZATIONS:
            kept.append(oldest)
        else:
            cache.dropped_derivatives += oldest.trace.derivatives
        cache.specializations = tuple(kept)
        if cache.traces == MOST_SPECIALIZATIONS + 1:
            warnings.warn(
                f"{self._name} has been traced {cache.traces} times, and keeps only the latest "
                f"{MOST_SPECIALIZATIONS} programs ({cache.reasons[-1]}); "
                "pass what changes as a tensor",
                stacklevel=4,
            )

    def stats(self) -> Stats:
        """How often the function was called, traced and compiled, and why it was traced again."""
        cache = self._cache
        derivatives = cache.dropped_derivatives + sum(
            x.trace.derivatives for x in cache.specializations
        )
        return Stats(cache.calls, cache.traces, cache.traces + derivatives, tuple(cache.reasons))

    @hiding_frames
    def explain(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        """The symbols, the guards and the program for these arguments. Nothing is run."""
        chosen, (_, _, _, symbols, *_) = self._select(args, kwargs)
        return self._explained(chosen.trace, {"program": chosen.stage.program.explain(symbols)})

    @staticmethod
    def _explained(trace: Any, programs: dict[str, str]) -> str:
        scope = trace.scope
        sections = {
            "symbols": [f"{name_of(i)} is {x.label}" for i, x in enumerate(scope.symbols)],
            "guards": list(dict.fromkeys(trace.guards.claims)),
            "checked as it runs": [
                f"{scope.describe(c)}, for {at}" for c, at in scope.checks.items()
            ],
            **{title: text.splitlines() for title, text in programs.items()},
        }
        return "\n".join(
            "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        )

    @hiding_frames
    def profile(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        """Time each kernel for these arguments. No tensor changes.

        Print the report, or `save(path)` it.
        """
        chosen, (_, memory, _, symbols, *_) = self._select(args, kwargs)
        arrays = [np.copy(a, order="C") for a in chosen.stage.inputs(memory)]
        return chosen.stage.program.profile(arrays, symbols)

    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., Returned]:
        if instance is None or not isinstance(self._function, FunctionType):
            return self
        cache = self._owned.get(id(instance))
        if cache is None:
            weakref.finalize(instance, self._owned.pop, id(instance), None)
            cache = self._owned.setdefault(id(instance), _Cache())
        method: Compiled[..., Returned] = object.__new__(type(self))
        method._function, method._cache = MethodType(self._function, instance), cache
        method._declared = self._declared
        return method

    def __reduce__(self) -> Any:
        if isinstance(self._function, FunctionType):
            return self._function.__qualname__
        return type(self), (self._function, self._declared)

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


class _CompiledObject(Compiled[Arguments, Returned], Writes):
    pass


@overload
def compile(
    fn: Callable[Arguments, Returned], *, dynamic: Dynamic = None
) -> Compiled[Arguments, Returned]: ...
@overload
def compile(
    fn: None = None, *, dynamic: Dynamic = None
) -> Callable[[Callable[Arguments, Returned]], Compiled[Arguments, Returned]]: ...
def compile(fn: Any = None, *, dynamic: Dynamic = None) -> Any:
    """A function, method or module that runs as fused native code. Also a decorator.

    `fn` is traced, with its backward passes and its writes to tensors and to Python state, and is
    traced again only if something that it read has changed. `dynamic` maps argument names to the
    axes whose sizes will change; any other size becomes a symbol when it first changes, at the cost
    of one more trace.

    >>> @ol.compile(dynamic={"x": 0})
    ... def mean_square(x):
    ...     return ol.sum(x * x) / x.shape[0]
    >>> [float(mean_square(ol.ones(n))) for n in (2, 5, 1)], mean_square.stats().traces
    ([1.0, 1.0, 1.0], 1)
    """
    if fn is None:
        return functools.partial(compile, dynamic=dynamic)
    if not callable(fn):
        raise TypeError(f"compile: expected a function or a module, not {type(fn).__name__}")
    kind = Compiled if inspect.isroutine(fn) else _CompiledObject
    return kind(fn, declared_axes(fn, dynamic))
