"""Follows C code that hands out what it keeps: `lru_cache`, weak references, context variables."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from oarlock.capture import values
from oarlock.capture.state import State
from oarlock.capture.values import UNKNOWN, is_a

if TYPE_CHECKING:
    from oarlock.capture.calls import Calls


def _still_keeps(getter: Any, kept: list[Any]) -> bool:
    return set(map(id, values.kept_by(getter))).issuperset(map(id, kept))


class Caches:
    """A cache is filled outside the trace, since what it keeps will outlive that."""

    def __init__(self, state: State, calls: Calls) -> None:
        self._state, self._calls = state, calls
        self._untraced: ExitStack | None = None  # during a call whose arguments were not seen

    def dereference(self, reference: Any) -> Any:
        found = self._state.found(reference)
        return self.fetched(reference) if found and found.is_pinned else reference()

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
