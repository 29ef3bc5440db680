"""A parameter group, whose options a compiled function reads at every call."""

from collections import UserDict
from collections.abc import Callable
from numbers import Real
from typing import Any

from oarlock.compiler.snapshots import frozen
from oarlock.compiler.state import live_number, watch
from oarlock.ir.dispatch import context
from oarlock.ir.origin import TraceError, user_line


class Group(UserDict[str, Any]):
    """Maps "params" to tensors, and the names of options to their values.

    In a trace, the learning rate and all floats come out as run-time numbers, and other values are
    guarded. `on_switch(group)` is called after an option is turned on, since it may need state.
    """

    def __init__(self, options: dict[str, Any], on_switch: Callable[["Group"], None]) -> None:
        self.data = options
        self._on_switch = on_switch

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        if context.trace is None:
            return value
        return _traced(name, value, lambda: self.data.get(name))

    def __setitem__(self, name: str, value: Any) -> None:
        refuse_in_trace(f"setting an optimizer's {name}")
        before, self.data[name] = self.data.get(name), value
        if isinstance(before, Real) and not before:
            self._on_switch(self)

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self)


def _traced(label: str, value: Any, read: Callable[[], Any]) -> Any:
    if isinstance(value, float) or (label == "lr" and isinstance(value, Real)):
        return live_number(label, read)
    if isinstance(value, tuple | list) and value and all(isinstance(x, float) for x in value):
        return tuple(
            live_number(f"{label}[{i}]", lambda i=i: read()[i])  # type: ignore[misc]
            for i in range(len(value))
        )
    first = frozen(value)
    float(live_number(f"whether {label} is unchanged", lambda: frozen(read()) == first))
    if isinstance(value, list | dict):
        watch(value)
    return value


def refuse_in_trace(action: str) -> None:
    if context.trace is not None:
        raise TraceError(
            f"{user_line()}: {action} is Python that a compiled function would run only once, "
            "while it is traced; do it outside, between calls"
        )
