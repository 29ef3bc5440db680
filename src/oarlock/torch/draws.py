"""Keeps a trace's random draws in the order in which eager PyTorch makes them.

Each is a step that PyTorch runs, and takes the one before it as an operand. So the latest stands
for the generators' state, which `checkpoint` saves and goes back to, to draw the same again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from oarlock.capture.state import State
from oarlock.ir.graph import Node
from oarlock.torch.fallback import Fallback


@dataclass(frozen=True, eq=False)
class _Saved:
    latest: Node


class Draws:
    def __init__(self, state: State, start: Node) -> None:
        self._state = state
        self.start = self.latest = start
        self._next: dict[Node, Node] = {}

    def refuse(self) -> NoReturn:
        self._state.refuse(
            "this makes, seeds or rewinds a random generator", "do that outside the function"
        )

    def add(self, call: Fallback, operands: list[Any]) -> Node:
        if any(
            x is not torch.default_generator and not self._state.found(x) for x in call.generators
        ):
            self.refuse()
        known = self._next.get(self.latest)
        if known is None:
            node = self._next[self.latest] = call(
                *operands, self.latest, numbers=tuple(call.numbers)
            )
        else:
            earlier = known.primitive
            assert isinstance(earlier, Fallback)
            node = earlier(*operands, self.latest, numbers=tuple(call.numbers))
            if node is not known or earlier.description != call.description:
                self.refuse()
        self.latest = node
        return node  # type: ignore[no-any-return]

    def get_state(self, original: Any) -> _Saved:
        return _Saved(self.latest)

    def set_state(self, original: Any, saved: Any) -> None:
        if not isinstance(saved, _Saved):
            self.refuse()
        self.latest = saved.latest

    def finish(self) -> Node | None:
        """The last draw, which a program must reach whether its values are used or not."""
        if self.latest in self._next:
            self.refuse()
        return None if self.latest is self.start else self.latest

    def restart(self, start: Node) -> None:
        """For a backward pass, which runs later."""
        self.start = self.latest = start
