"""What all holders share, and those whose values are each read and written by a key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.capture.values import MISSING, same

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State

MANY = 64  # more constants than this in one container are compared together, and stay numbers


class Change(NamedTuple):
    """`function(*arguments)` repeats a write."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def all_same(now: Iterable[Any], before: list[Any]) -> bool:
    now = list(now)
    return len(now) == len(before) and (all(map(is_, now, before)) or all(map(same, now, before)))


class Holder:
    def __init__(self, state: State, found: Found) -> None:
        self.state, self.found, self.thing = state, found, found.thing
        self.is_open = False

    def open(self) -> list[Any]:
        """Code that is not followed may read or write all of it. Returns what it holds."""
        raise NotImplementedError

    def is_intact(self) -> bool:
        """Whether it is sure to be as it was at the start of the call."""
        return not self.is_open

    def changes(self) -> Iterator[Change]:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def _require(self, condition: str, claim: str) -> None:
        self.state.guards.require(condition, f"{self.found.label} {claim}")


class Slots(Holder):
    """Values under keys, each of which is read and written by itself."""

    def __init__(self, state: State, found: Found, before: dict[Any, Any]) -> None:
        super().__init__(state, found)
        self.before = before
        self.given: dict[Any, Any] = {}  # what the function got: for a number, maybe a symbol
        self.written: set[Any] = set()
        self._suspected: set[Any] = set()  # read, and perhaps written too
        self.deferred: list[tuple[Any, Any]] = []  # writes under symbolic keys, not yet made

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        raise NotImplementedError

    def get(self, key: Any) -> Any:
        raise NotImplementedError

    def source(self, key: Any) -> str:
        raise NotImplementedError

    def label(self, key: Any) -> str:
        return f"{self.found.label}.{key}"

    def is_writable(self, key: Any) -> bool:
        return True

    def _require_missing(self, key: Any) -> None:
        condition = f"{self.source(key)} is {self.state.guards.constant(MISSING)}"
        self.state.guards.require(condition, f"{self.label(key)} is missing")

    def read(self, key: Any) -> Any:
        if key not in self.given and key not in self.written:
            self._guard(key)
        return self.get(key)

    def _guard(self, key: Any, source: str | None = None) -> None:
        self.given[key] = before = self.before.get(key, MISSING)
        if before is MISSING:
            self._require_missing(key)
            return
        source, label = source or self.source(key), self.label(key)
        given = self.state.reach(before, source, label, self.found, self.is_writable(key))
        if given is not before:
            self.given[key] = given
            self.put(self.thing, key, given)

    def write(self, key: Any) -> None:
        self.written.add(key)

    def suspect(self, key: Any) -> Any:
        self._suspected.add(key)
        return self.read(key)

    def first(self, key: Any) -> Any:
        """What it held at the start of the call."""
        return self.before[key]

    def is_intact(self) -> bool:
        return not (self.is_open or self.written or self._suspected)

    def settle(self) -> None:
        """The function uses it again, so it matters which keys the deferred writes had."""
        deferred, self.deferred = self.deferred, []
        for symbol, value in deferred:
            self.write(key := self.state.host.scope.fix(symbol))
            self.put(self.thing, key, value)

    def _touched(self) -> Iterable[Any]:
        return sorted(self.written | self._suspected, key=str)

    def _changed(self) -> list[tuple[Any, Any]]:
        changed = []
        for key in self._touched():
            value = self.get(key)
            if key not in self.given or value is not self.given[key]:
                changed.append((key, value))
                if key in self.given:
                    self.state.numbers.note_write(self.label(key), self.given[key], value)
        return changed

    def changes(self) -> Iterator[Change]:
        return (Change(self.put, (self.thing, *x)) for x in self._changed() + self.deferred)

    def restore(self) -> None:
        stood_in = (key for key, x in self.given.items() if x is not self.before.get(key, MISSING))
        for key in [*self._touched(), *stood_in]:
            if self.get(key) is not (before := self.before.get(key, MISSING)):
                self.put(self.thing, key, before)
