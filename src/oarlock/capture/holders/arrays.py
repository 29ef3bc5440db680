"""The elements of arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.capture.holders.slots import Change, Holder

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State


def _as_array(thing: Any) -> Any:
    """On the same memory, where that is the host's."""
    if hasattr(thing, "detach"):
        thing = thing.detach().cpu()
    return np.asarray(thing if hasattr(thing, "__array__") else memoryview(thing))


def _same_contents(thing: Any, before: Any) -> bool:
    now = _as_array(thing)
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    return bool(now.tobytes() == before.tobytes())


def _overlap(a: Any, b: Any) -> bool:
    return bool(np.may_share_memory(_as_array(a), _as_array(b)))


def _overwrite(thing: Any, values: Any) -> None:
    np.copyto(_as_array(thing), values)


class Contents(Holder):
    """The elements of a NumPy array, or of another library's."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found)
        self._first: Any = None
        self._described: set[str] = set()
        self.tensor: Any = None  # on its memory, once an operator has taken it as an input
        self.takes = 0

    def describe(self, name: str) -> None:
        """The function reads an attribute such as `shape`, which needs no element."""
        if name not in self._described:
            self._described.add(name)
            value = getattr(self.thing, name)
            condition = f"{self.found.name}.{name} == {self.state.guards.constant(value)}"
            self._require(condition, f"has {name} {value}")

    def remember(self) -> None:
        if self._first is None:
            # It may be a view of one that the call has written to already.
            written = [
                (x, _as_array(x.thing).copy()) for x in self._overlapping() if x.is_changed()
            ]
            for other, _ in written:
                other.restore()
            self._first = _as_array(self.thing).copy()
            for other, now in written:
                _overwrite(other.thing, now)

    def _others(self) -> list[Contents]:
        return [x for x in self.state.arrays() if x is not self and x.is_open]

    def _overlapping(self) -> list[Contents]:
        return [x for x in self._others() if _overlap(self.thing, x.thing)]

    def _guard_sharing(self) -> None:
        """Whether a write to it shows in the other arrays must be as in the trace."""
        for other in self._others():
            if _overlap(self.thing, other.thing):
                self.state.pin((self.thing, other.thing), self.found.label)
            else:
                names = self.state.guards.constant(_overlap), self.found.name, other.found.name
                self._require("not {}({}, {})".format(*names), f"is apart from {other.found.label}")

    def open(self) -> list[Any]:
        self.is_open = True
        self.remember()
        constant = self.state.guards.constant
        condition = f"{constant(_same_contents)}({self.found.name}, {constant(self._first)})"
        self._require(condition, "has the same elements")
        held = list(self._first.flat) if self._first.dtype == object else []
        for item in held:
            self.state.pin(item, f"an element of {self.found.label}")
        return held

    def is_changed(self) -> bool:
        return self.is_open and not _same_contents(self.thing, self._first)

    def changes(self) -> Iterator[Change]:
        if self.is_changed():
            if _as_array(self.thing).shape != self._first.shape:
                self.state.refuse(
                    f"{self.found.label} changes its size", "keep the items in a list"
                )
            self._guard_sharing()
            yield Change(_overwrite, (self.thing, _as_array(self.thing).copy()))

    def restore(self) -> None:
        if self.is_changed() and _as_array(self.thing).shape == self._first.shape:
            _overwrite(self.thing, self._first)
