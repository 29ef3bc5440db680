"""A parameter group, whose options a compiled function reads at every call."""

from collections import UserDict
from collections.abc import Callable
from numbers import Real
from typing import Any

from oarlock.capture.values import Scheduled


class Group(UserDict[str, Any]):
    """Maps "params" to tensors, and the names of options to their values.

    In a trace, its floats come out as run-time numbers. `on_switch(group)` is called after an
    option is turned on, since it may need state.
    """

    def __init__(self, options: dict[str, Any], on_switch: Callable[["Group"], None]) -> None:
        self.data = Scheduled(options)
        self._on_switch = on_switch

    def __setitem__(self, name: str, value: Any) -> None:
        before = self.data.get(name)
        self.data[name] = float(value) if name == "lr" and isinstance(value, Real) else value
        if name != "lr" and isinstance(before, Real) and not before:
            self._on_switch(self)

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self)
