"""Lists, deques and sets."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from operator import is_
from typing import TYPE_CHECKING, Any

from oarlock.capture.fields import extend, plain_type
from oarlock.capture.holders.slots import MANY, Change, Holder, Slots, all_same
from oarlock.capture.values import MISSING, is_constant

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State


def replace(thing: Any, items: Iterable[Any]) -> None:
    plain_type(thing).clear(thing)
    extend(thing, items)


class Elements(Slots):
    """A list or a deque. One that is only appended to needs no guard, and may grow for ever.

    The keys are positions at the start of the call, which count from the end if they are negative.
    """

    def __init__(self, state: State, found: Found) -> None:
        self._type = plain_type(found.thing)
        self._first = list(self._type.__iter__(found.thing))
        super().__init__(state, found, {})
        self._noted: list[Any] = []
        self.grows_unseen = False  # whether code that is not followed has its `append`
        self._length: Any = None
        self._limit = found.thing.maxlen if self._type is deque else None
        if self._type is deque:
            self._require(f"{found.name}.maxlen == {self._limit}", f"has maxlen {self._limit}")

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        plain_type(thing).__setitem__(thing, key, value)

    @property
    def _appended(self) -> list[Any]:
        return self.thing[len(self._first) :] if self.grows_unseen else self._noted

    def first(self, key: Any) -> Any:
        return self._first[key]

    def is_intact(self) -> bool:
        return super().is_intact() and not (self._noted or self.grows_unseen)

    def _now(self) -> list[Any]:
        return list(self._type.__iter__(self.thing))

    def get(self, key: Any) -> Any:
        return self._type.__getitem__(self.thing, key % len(self._first))

    def _call(self, method: str, *arguments: object) -> str:
        spelled = ", ".join(map(str, (self.found.name, *arguments)))
        return f"{self.state.guards.constant(getattr(self._type, method))}({spelled})"

    def source(self, key: Any) -> str:
        is_plain = type(self.thing) is self._type
        return f"{self.found.name}[{key}]" if is_plain else self._call("__getitem__", key)

    def label(self, key: Any) -> str:
        return f"{self.found.label}[{key}]"

    def _guard(self, key: Any, source: str | None = None) -> None:
        self.given[key] = before = self.before[key] = self._first[key]
        label, is_there = self.label(key), not self._has_shifted()
        given = self.state.reach(before, self.source(key), label, self.found, is_there)
        if given is not before:
            self.given[key] = given
            self.put(self.thing, key % len(self._first), given)

    def _has_shifted(self) -> bool:
        return self._limit is not None and len(self._first) + len(self._appended) > self._limit

    def key(self, index: int) -> int | None:
        """The key of an index into the sequence as it is now. None if only opening it can tell."""
        if self.is_open or (self._limit is not None and self._appended):
            return None
        key = index + len(self._appended) if index < 0 else index
        if (key < 0) != (index < 0) or not -len(self._first) <= key < len(self._first):
            return None
        return None if any((known < 0) != (key < 0) for known in self.before) else key

    def newest(self, index: int) -> Any:
        """The item at a negative index, if this call appended it."""
        is_new = not self.is_open and self._limit is None and -len(self._appended) <= index < 0
        return self._appended[index] if is_new else MISSING

    def write(self, key: Any) -> None:
        if key not in self.before:
            self.before[key], least = self._first[key], max(key + 1, -key)
            self._require(f"{self._call('__len__')} >= {least}", f"has {least} items or more")
        super().write(key)

    def can_append(self) -> bool:
        return not self.is_open and (self._limit is None or not self.before) and self._limit != 0

    def note_appended(self, count: int | None) -> None:
        """Called after an `append`, with 1, or after a list's `extend`."""
        if self.grows_unseen:
            return
        size = self._type.__len__(self.thing)
        count = size - len(self._first) - len(self._noted) if count is None else count
        self._noted += [self._type.__getitem__(self.thing, i) for i in range(size - count, size)]

    def length(self) -> Any:
        """How many items there are now: a symbol, if that differs from call to call."""
        if self.is_open or self._limit is not None:
            self.state.escape(self.thing)
            return self._type.__len__(self.thing)
        if self._length is None:
            source, label = self._call("__len__"), f"len({self.found.label})"
            self._length = self.state.reach(len(self._first), source, label, self.found, True)
        return self._length + len(self._appended)

    def test_emptiness(self) -> None:
        if not (self.is_open or self._appended or self.before):
            sign, claim = (">", "is not empty") if self._first else ("==", "is empty")
            self._require(f"{self._call('__len__')} {sign} 0", claim)

    def open(self) -> list[Any]:
        first, constant = self._first, self.state.guards.constant
        if self.is_open:
            return self._now()
        self.is_open = True
        if len(first) > MANY and not self.before and all(map(is_constant, first)):
            condition = f"{constant(all_same)}({self._call('__iter__')}, {constant(first)})"
            self._require(condition, "is unchanged")
        else:
            self._require(f"{self._call('__len__')} == {len(first)}", f"has {len(first)} items")
            for i in range(len(first)):
                if i not in self.before and i - len(first) not in self.before:
                    self._guard(i)
        return self._now()

    def changes(self) -> Iterator[Change]:
        if not self.is_open:
            yield from super().changes()
            if self._appended:
                self.state.numbers.note_write(f"len({self.found.label})", self._length, None)
                yield Change(extend, (self.thing, tuple(self._appended)))
            return
        now, count = self._now(), len(self._first)
        given = [self.given.get(i, self.given.get(i - count, x)) for i, x in enumerate(self._first)]
        for i, (old, new) in enumerate(zip(given, now)):
            self.state.numbers.note_write(self.label(i), old, new)
        if self.written or len(now) != count or not all(map(is_, now, given)):
            yield Change(replace, (self.thing, tuple(now)))

    def restore(self) -> None:
        now = self._now()
        if len(now) != len(self._first) or not all(map(is_, now, self._first)):
            ours = {id(x) for x in self._appended}
            is_plain = not self.is_open and self._limit is None
            theirs = [x for x in now[len(self._first) :] if id(x) not in ours] if is_plain else []
            replace(self.thing, self._first + theirs)


def _refill_set(thing: Any, items: Iterable[Any]) -> None:
    set.clear(thing)
    set.update(thing, items)


class SetItems(Holder):
    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found)
        self._first = set.copy(found.thing)

    def open(self) -> list[Any]:
        self.is_open = True
        for item in self._first:
            self.state.pin(item, f"an item of {self.found.label}")
        first = self.state.guards.constant(self._first)
        self._require(f"set.__eq__({self.found.name}, {first})", "is unchanged")
        return list(self._first)

    def changes(self) -> Iterator[Change]:
        if not set.__eq__(self.thing, self._first):
            yield Change(_refill_set, (self.thing, tuple(set.__iter__(self.thing))))

    def restore(self) -> None:
        if not set.__eq__(self.thing, self._first):
            _refill_set(self.thing, self._first)
