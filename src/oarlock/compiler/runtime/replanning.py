"""Plans a graph again, with no new trace, when a call's sizes are far from those planned for.

Any plan is right at all sizes, but one made for a table of 200 rows gives each thread a copy of
it, and would go on doing so at 200,000. A call takes the oldest plan that suits it, so equal
calls get equal bits, and sizes that merely wander never cause a second plan.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar

from oarlock import progress
from oarlock.ir.locking import tracing
from oarlock.ir.symbolic import Scope

_MOST_PLANS = 8
_KEPT_CHOICES = 256


class Plan(Protocol):
    has_limits: bool  # whether there are any sizes that it does not suit

    def suits(self, symbols: Sequence[Any]) -> bool: ...

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]: ...


P = TypeVar("P", bound=Plan)


@contextmanager
def compiling() -> Iterator[None]:
    """Passes make many objects and keep most, so looking for garbage would take a fifth longer."""
    collects = gc.isenabled()
    gc.disable()
    try:
        with progress.compiling():
            yield
    finally:
        if collects:
            gc.enable()


class Plans(Generic[P]):
    """`make` plans for whatever the scope estimates at the time."""

    def __init__(self, scope: Scope, make: Callable[[], P]) -> None:
        self._scope, self._make = scope, make
        with compiling():
            self.first = make()
        self._revisited = scope.moment() if self.first.has_limits else None
        self._sizes = sorted(scope.of_kind("size", "integer"))
        self._key = itemgetter(*self._sizes) if self._sizes else len
        self._plans: list[tuple[P, Sequence[Any]]] = [(self.first, ())]  # each with its symbols
        self._chosen: dict[Any, P] = {}

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        if (plan := self.chosen(symbols)) is not self.first:  # the scope may have grown since
            symbols = [*symbols, *[None] * (len(self._scope.symbols) - len(symbols))]
        return plan(arrays, symbols)

    def chosen(self, symbols: Sequence[Any]) -> P:
        if not self.first.has_limits:
            return self.first
        if (plan := self._chosen.get(key := self._key(symbols))) is None:
            if len(self._chosen) >= _KEPT_CHOICES:
                self._chosen = {}
            plan = self._chosen[key] = self._suited(symbols) or self._added(symbols)
        return plan

    def _suited(self, symbols: Sequence[Any]) -> P | None:
        for plan, planned in self._plans:
            if plan.suits(symbols) or (planned and self._are_near(planned, symbols)):
                return plan
        return self._plans[-1][0] if len(self._plans) == _MOST_PLANS else None

    def _are_near(self, planned: Sequence[Any], symbols: Sequence[Any]) -> bool:
        """Estimates are rounded, so planning again would then gain nothing."""
        pairs = ((abs(planned[i] or 0), abs(symbols[i] or 0)) for i in self._sizes)
        return all(a <= 2 * b and b <= 2 * a for a, b in pairs)

    def _added(self, symbols: Sequence[Any]) -> P:
        scope = self._scope
        assert self._revisited is not None
        with tracing:  # the scope is shared with the traces of derivatives
            if (plan := self._suited(symbols)) is None:
                with self._revisited(), scope.planning_for(symbols), compiling():
                    assumed, plan = len(scope.guards) + len(scope.checks), self._make()
                    if len(scope.guards) + len(scope.checks) > assumed:  # and nothing would test it
                        plan = self.first
                self._plans.append((plan, tuple(symbols)))
            return plan
