"""Follows one traced call from its arguments to its result, and its backward passes afterwards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from oarlock.capture.guards import Guards
from oarlock.capture.host import Host
from oarlock.capture.observer import Observer
from oarlock.capture.replay import Replay
from oarlock.capture.state import State
from oarlock.capture.values import is_a
from oarlock.capture.variations import Variations
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.sizes.spelling import name_of


class Effects:
    """The state that the Python of a backward pass, such as a hook, reads and writes."""

    def __init__(self, state: State, replay: Replay) -> None:
        count = len(replay.variables)
        self.tensors = replay.tensors  # those that it keeps
        self.has_numbers = bool(replay.numbers)
        self._numbers = evaluator(replay.numbers)
        self._replay = replay.function(range(count, count + len(replay.tensors)))
        bound = "".join(f"{i}: {name_of(i)}, " for i in state.guards.bound)
        state.finish()
        self._bind = state.guards.function("", f"[{', '.join(replay.variables)}], {{{bound}}}")

    def bind(self, symbols: list[Any]) -> list[Any] | None:
        """Fill in the symbols that it reads. Gives what `repeat` needs, or None if it is stale."""
        if type(found := self._bind()) is int:
            return None
        for symbol, number in found[1].items():
            symbols[symbol] = number
        return found[0]  # type: ignore[no-any-return]

    def repeat(self, objects: list[Any], tensors: list[Any], symbols: list[Any]) -> None:
        self._replay([*objects, *tensors], self._numbers(symbols))


class Capture:
    def __init__(self, host: Host, guards: Guards) -> None:
        self.host, self.guards = host, guards
        self.forward = State(host, guards)
        self.state = self.forward  # the one that is following code now
        self._observer = Observer(self.forward)
        self._held: dict[int, Any] | None = None  # what backward passes use, once it is finished
        self._used_backward: dict[int, Any] = {}

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call the function. Its writes last until the `forward` state is restored."""
        return self._observer.run(function, args, kwargs)

    def backward(self, run: Callable[[], Any], variations: Variations) -> tuple[Any, Effects]:
        """Follow a backward pass that comes after the call, with guards of its own.

        Its hooks are closures of the traced call, and will stand for those of every call. So one
        that is run before `finish` ties the trace to the objects that they use.
        """
        earlier = self.forward.everything() if self._held is None else self._held
        objects = {key: x for key, x in earlier.items() if not is_a(x, self.host.tensor)}
        self.state = state = State(replace(self.host, variations=variations), Guards(), objects)
        try:
            result = Observer(state, self._observer.inner_codes).run(lambda: run(), (), {})
            replay = Replay(state, None)
        finally:
            self.state = self.forward
            state.restore()
            for key in state.everything().keys() & earlier.keys() if self._held is None else ():
                self.forward.pin(earlier[key], "")
                self._used_backward[key] = earlier[key]
        return result, Effects(state, replay)

    def finish(self) -> None:
        self.forward.finish()
        self._held = self._used_backward
