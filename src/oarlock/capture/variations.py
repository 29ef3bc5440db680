"""Remembers the sizes and numbers that a function's traces have met, and picks the symbols."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oarlock.capture.values import same

History = Mapping[str, tuple[Any, ...] | None]  # by label, the values so far, or None for a symbol


class Variations:
    """One attempt at a trace. Its `history` is that of the next, if it succeeds."""

    def __init__(self, history: History, *, sizes: bool = True, numbers: bool = True) -> None:
        self.history = dict(history)
        self._allows = {"size": sizes, "number": numbers}
        self._made: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._keys: dict[str, list[str]] = {}

    def _varies(self, what: str, label: str, value: Any, most: int) -> bool:
        self._uses[label] += 1  # two closures may each have a variable of one name
        key = f"{label} {self._uses[label]}"
        self._keys.setdefault(label, []).append(key)
        earlier = self.history.get(key, ())
        if earlier is not None and not any(same(value, x) for x in earlier):
            earlier = self.history[key] = (*earlier, value) if len(earlier) < most else None
        if earlier is None and self._allows[what]:
            self._made.add(what)
            return True
        return False

    def is_symbolic_size(self, label: str, size: int) -> bool:
        return self._varies("size", label, size, 1)

    def is_symbolic_number(self, label: str, number: Any) -> bool:
        """An integer gets two values first, since most choose an axis, a width or a branch."""
        return self._varies(
            "number", label, number, 2 if isinstance(number, int | np.integer) else 1
        )

    def expect_change(self, label: str) -> None:
        """The number under `label` will have another value in the next call."""
        self.history |= dict.fromkeys(self._keys.get(label, ()))

    def fallbacks(self) -> Iterator[Variations]:
        """What to try if this attempt fails, since the function never asked for symbols."""
        if "number" in self._made:
            yield (without_numbers := Variations(self.history, numbers=False))
            self._made |= without_numbers._made
        if self._made == {"size", "number"}:
            yield Variations(self.history, sizes=False)
        if "size" in self._made:
            yield Variations(self.history, sizes=False, numbers=False)
