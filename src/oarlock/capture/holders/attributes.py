"""Attributes that are in no dict: those of classes, `__slots__` and cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.capture.fields import member_of
from oarlock.capture.holders.slots import Slots
from oarlock.capture.values import MISSING

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State


class Members(Slots):
    """The fields of an object that has `__slots__`, or of a cell. The keys are descriptors."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, {})

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            key.__set__(thing, value)
        elif member_of(thing, key) is not MISSING:
            key.__delete__(thing)

    def get(self, key: Any) -> Any:
        return member_of(self.thing, key)

    def source(self, key: Any) -> str:
        constant = self.state.guards.constant
        if self.before[key] is MISSING:
            return f"{constant(member_of)}({self.found.name}, {constant(key)})"
        if key.__name__ == "cell_contents":
            return f"{self.found.name}.cell_contents"
        return f"{constant(key.__get__)}({self.found.name})"

    def label(self, key: Any) -> str:
        is_cell = key.__name__ == "cell_contents"
        return self.found.label if is_cell else f"{self.found.label}.{key.__name__}"

    def is_writable(self, key: Any) -> bool:
        try:
            self.put(self.thing, key, self.get(key))
        except (AttributeError, TypeError):
            return False
        return True

    def read(self, key: Any) -> Any:
        self.before.setdefault(key, self.get(key))
        return super().read(key)

    def write(self, key: Any) -> None:
        self.before.setdefault(key, self.get(key))
        super().write(key)


class ClassAttributes(Slots):
    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, dict(vars(found.thing)))
        self._table = state.guards.constant(vars(found.thing))

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            type.__setattr__(thing, key, value)
        elif key in vars(thing):
            type.__delattr__(thing, key)

    def get(self, key: Any) -> Any:
        return vars(self.thing).get(key, MISSING)

    def source(self, key: Any) -> str:
        return f"{self._table}[{self.state.guards.constant(key)}]"

    def _require_missing(self, key: Any) -> None:
        condition = f"{self.state.guards.constant(key)} not in {self._table}"
        self.state.guards.require(condition, f"{self.label(key)} is missing")

    def open(self) -> list[Any]:
        self.is_open = True
        self._require(f"len({self._table}) == {len(self.before)}", "has the same attributes")
        return [self.suspect(key) for key in self.before if not key.startswith(("__", "_abc"))]
