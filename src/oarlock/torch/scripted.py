"""Runs TorchScript in a trace, and follows the attributes that its modules keep in C++."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from oarlock.capture.holders import Change
from oarlock.capture.suspension import unobserved

if TYPE_CHECKING:
    from oarlock.torch.trace import Trace

_GET, _SET = torch._C.ScriptModule.getattr, torch._C.ScriptModule.setattr


class Scripts:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._values: dict[tuple[int, str], Any] = {}
        self._written: dict[tuple[int, str], Any] = {}

    def call(self, original: Any, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        from oarlock.torch.script import interpret  # late: most models have no use for it

        return unobserved(interpret, callee, args, kwargs, self)

    def get(self, owner: Any, name: str) -> Any:
        key, state = (hash(owner), name), self._trace.capture.state
        if key not in self._values:
            # Each look-up gives a new handle to a submodule, or a new copy of a list.
            read = partial(
                _GET if isinstance(owner, torch._C.ScriptModule) else type(owner).getattr,
                owner,
                name,
            )
            value, source, label = (
                read(),
                f"{state.guards.constant(read)}()",
                f"TorchScript's {name}",
            )
            if isinstance(value, torch._C.ScriptObject):
                state.guards.require(f"hash({source}) == {hash(value)}", f"{label} is the same")
            else:
                value = state.reach(value, source, label, None, True)
                state.escape(value)
            self._values[key] = value
        return self._values[key]

    def set(self, owner: Any, name: str, value: Any) -> None:
        self._values[hash(owner), name] = value
        self._written[hash(owner), name] = owner

    def changes(self) -> list[Change]:
        written, self._written = self._written, {}
        return [
            Change(partial(_SET, owner, name), (self._values[key, name],))
            for (key, name), owner in written.items()
        ]

    def forget(self) -> None:
        self._values.clear()
