"""Follows C code that hands out what it keeps: `lru_cache`, weak references, context variables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from oarlock.capture import values
from oarlock.capture.holders import Change, Holder
from oarlock.capture.state import Found, State
from oarlock.capture.values import MISSING, UNKNOWN, is_a

if TYPE_CHECKING:
    from oarlock.capture.calls import Calls


def _still_keeps(getter: Any, kept: list[Any]) -> bool:
    return set(map(id, values.kept_by(getter))).issuperset(map(id, kept))


class _Setting(Holder):
    """A context variable that the call sets for a while."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found)
        self._before = found.thing.get(MISSING)

    def changes(self) -> Iterator[Change]:
        if self.thing.get(MISSING) is not self._before:
            what = f"this leaves the context variable {self.found.label} set"
            self.state.refuse(what, "reset it, or set it outside the function")
        return iter(())

    def restore(self) -> None:
        if self._before is not MISSING:
            self.thing.set(self._before)


class Caches:
    """A cache is filled outside the trace, since what it keeps will outlive that."""

    def __init__(self, state: State, calls: Calls) -> None:
        self._state, self._calls = state, calls
        self._untraced: ExitStack | None = None  # during a call whose arguments were not seen

    def dereference(self, reference: Any) -> Any:
        found = self._state.found(reference)
        return self.fetched(reference) if found and found.is_pinned else reference()

    def get_variable(self, variable: Any, *default: Any) -> Any:
        found = self._state.found(variable)
        if found is None or _Setting not in found.holders:
            return self.fetched(ContextVar.get, variable, *default)
        self._state.escape(default)
        return UNKNOWN

    def set_variable(self, variable: Any, value: Any) -> Any:
        state = self._state
        if (found := state.found(variable)) is not None and _Setting not in found.holders:
            for default in (), (None,):  # what it holds again after a `reset`
                state.escape(self.fetched(ContextVar.get, variable, *default))
            state.holder(found, _Setting)
        state.escape(value)
        return UNKNOWN

    def fetched(self, getter: Any, /, *args: Any, **keywords: Any) -> Any:
        """The guards make the same call, to find what a cache or a reference holds."""
        state, arguments = self._state, (*args, *keywords.values())
        subject = getter if is_a(getter, values.GETTERS) else args[0]
        if (found := state.found(subject)) is None:
            state.escape(arguments)
            return UNKNOWN
        if not all(state.is_key(x) or x is subject for x in arguments):
            self._calls.unseen(getter, list(arguments))
            self._untraced = block = ExitStack()
            block.enter_context(state.host.untraced())
            block.callback(setattr, self, "_untraced", None)
            self._calls.afterwards += [block.close, partial(self._pin_kept, subject, found.label)]
            return UNKNOWN
        for argument in arguments:
            state.pin(argument, found.label)
        key = id(getter), args, tuple(keywords.items())
        if key not in state.fetched:
            fetch = partial(getter, *args, **keywords)
            try:
                with state.host.untraced():
                    value = fetch()
            except Exception:  # the call itself will raise it again
                return UNKNOWN
            self._refuse_symbols(subject, [value])
            source = f"{state.guards.constant(fetch)}()"
            state.fetched[key] = state.reach(value, source, f"{found.label}()", None, False)
        return state.fetched[key]

    def note_start(self, frame: FrameType) -> None:
        """A function starts to run, perhaps because a cache lacks its result."""
        if self._untraced is None:
            return
        state, arguments = self._state, list(frame.f_locals.values())
        if any(is_a(x, state.host.tensor) and not state.found(x) for x in arguments):
            self._untraced.close()  # no later call can have this key
        elif any(map(state.numbers.has_symbol, arguments)):
            self._refuse()

    def _refuse(self) -> None:
        self._state.refuse("this caches a result for a symbolic number", "do without the cache")

    def _refuse_symbols(self, getter: Any, kept: list[Any]) -> None:
        if is_a(getter, values.CACHED) and any(map(self._state.numbers.has_symbol, kept)):
            getter.cache_clear()
            self._refuse()

    def _pin_kept(self, getter: Any, label: str) -> None:
        state, kept = self._state, values.kept_by(getter)
        self._refuse_symbols(getter, kept)
        state.escape(tuple(state.pin_kept(getter, label)))
        names = map(state.guards.constant, (_still_keeps, getter, kept))
        state.guards.require("{}({}, {})".format(*names), f"{label} has dropped nothing")
