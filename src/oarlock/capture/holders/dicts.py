"""Dicts, which also hold globals and most attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import is_
from typing import TYPE_CHECKING, Any

from oarlock.capture.fields import plain_type, refill
from oarlock.capture.holders.slots import MANY, Change, Slots, all_same
from oarlock.capture.values import MISSING, is_constant, same, shown

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State


class Items(Slots):
    """A dict, which may be a module's globals or an object's attributes."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, dict(plain_type(found.thing).items(found.thing)))
        self._deleted: list[Any] = []
        self._tested: set[Any] = set()

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            plain_type(thing).__setitem__(thing, key, value)
        elif dict.__contains__(thing, key):
            plain_type(thing).__delitem__(thing, key)

    def get(self, key: Any) -> Any:
        return dict.get(self.thing, key, MISSING)

    def source(self, key: Any) -> str:
        name, spelled = self.found.name, self.state.spelled(key)
        if type(self.thing) is dict:
            return f"{name}[{spelled}]"
        constant = self.state.guards.constant
        return f"{constant(dict.get)}({name}, {spelled}, {constant(MISSING)})"

    def label(self, key: Any) -> str:
        if self.found.prefix is not None:
            return f"{self.found.prefix}{key}"
        return f"{self.found.label}[{self.state.label_of(key)}]"

    def _has(self, key: Any) -> str:
        name, spelled = self.found.name, self.state.spelled(key)
        is_plain = type(self.thing) is dict
        return f"{spelled} in {name}" if is_plain else f"dict.__contains__({name}, {spelled})"

    def _require_missing(self, key: Any) -> None:
        if not self.is_open:
            self.state.guards.require(f"not {self._has(key)}", f"{self.label(key)} is missing")

    def test(self, key: Any) -> None:
        """The function asks whether the key is there."""
        if not any(key in known for known in (self.given, self.written, self._tested)):
            self._tested.add(key)
            if key not in self.before:
                self._require_missing(key)
            elif not self.is_open:
                self.state.guards.require(self._has(key), f"{self.label(key)} is there")

    def delete(self, key: Any) -> None:
        self.test(key)
        self.written.add(key)
        self._deleted.append(key)

    def test_emptiness(self) -> None:
        if self.written or self._suspected:
            self.state.escape(self.thing)
        elif not self.is_open and MISSING not in self._tested:
            self._tested.add(MISSING)
            sign, claim = (">", "is not empty") if self.before else ("==", "is empty")
            self._require(f"dict.__len__({self.found.name}) {sign} 0", claim)

    def count(self) -> None:
        """The function takes its length."""
        if not self.is_intact():
            self.open()
        elif len not in self._tested:
            self._tested.add(len)
            size = len(self.before)
            self._require(f"dict.__len__({self.found.name}) == {size}", f"has {size} items")

    def open(self) -> list[Any]:
        if not self.is_open:
            self._guard_all()
        items = plain_type(self.thing).items(self.thing)
        return [x for item in items if not same(item[0], "__builtins__") for x in item]

    def _guard_all(self) -> None:
        base, state, name = plain_type(self.thing), self.state, self.found.name
        guards, keys, values = state.guards, list(self.before), list(self.before.values())
        are_same, is_many = guards.constant(all_same), len(keys) > MANY
        if type(self.thing) is dict:
            found_keys, found_values = guards.let(f"[*{name}]"), guards.let(f"[*{name}.values()]")
        else:
            found_keys = guards.let(f"[*{guards.constant(base.keys)}({name})]")
            found_values = guards.let(f"[*{guards.constant(base.values)}({name})]")
        if all(type(key) is str for key in keys):
            self._require(f"{found_keys} == {guards.constant(keys)}", f"has keys {shown(keys)}")
        elif all(map(is_constant, keys)):
            condition = f"{are_same}({found_keys}, {guards.constant(keys)})"
            self._require(condition, f"has keys {shown(keys)}")
        else:
            self._require(f"len({found_keys}) == {len(keys)}", f"has {len(keys)} items")
            for i, key in enumerate(keys):
                label = f"key {i} of {self.found.label}"
                state.reach(key, f"{found_keys}[{i}]", label, self.found, False)
        self.is_open = True
        if is_many and not self.given and not self.written and all(map(is_constant, values)):
            self._require(f"{are_same}({found_values}, {guards.constant(values)})", "is unchanged")
            self.given = dict(self.before)
        for i, key in enumerate(keys):
            if key not in self.given and key not in self.written:
                self._guard(key, f"{found_values}[{i}]")

    def _plain_keys(self) -> None:
        """A symbol was fixed when it became a key, and hashes as its number only in the trace."""
        items = list(plain_type(self.thing).items(self.thing))
        numbers = self.state.numbers
        if any(numbers.has_symbol(key) for key, _ in items):
            refill(self.thing, [(numbers.traced_value(key), x) for key, x in items])

    def _touched(self) -> Iterable[Any]:
        if not self.is_intact():
            self._plain_keys()
        now = plain_type(self.thing).keys(self.thing)
        touched = self.before.keys() | now if self.is_open else self.written | self._suspected
        return [key for key in touched if key not in now] + [key for key in now if key in touched]

    def _is_reordered(self) -> bool:
        now = plain_type(self.thing).keys(self.thing)
        return len(now) < len(self.before) or not all(map(is_, now, self.before))

    def _changed(self) -> list[tuple[Any, Any]]:
        moved = [(key, MISSING) for key in self._deleted if self.get(key) is not MISSING]
        for key, _ in moved:
            self.given.pop(key, None)
        return moved + super()._changed()

    def changes(self) -> Iterator[Change]:
        changes = super().changes()
        if self.is_open and self._is_reordered():
            return iter(
                [Change(refill, (self.thing, tuple(plain_type(self.thing).items(self.thing))))]
            )
        return changes

    def restore(self) -> None:
        super().restore()
        if (self.is_open or self._deleted or self._suspected) and self._is_reordered():
            # Keys go back to their places, with whatever another thread has stored meanwhile.
            keys = [*self.before, *plain_type(self.thing).keys(self.thing)]
            items = {key: self.get(key) for key in keys}
            refill(self.thing, [item for item in items.items() if item[1] is not MISSING])
