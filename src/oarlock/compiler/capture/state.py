"""How code that a trace does not follow, such as `GradScaler`, tells what state it depends on."""

from collections.abc import Callable
from typing import Any

from oarlock.ir.dispatch import context


def watch(thing: object) -> None:
    """In a trace: only this object will do, and only with the attributes or items that it has."""
    if context.trace is not None:
        context.trace.watch(thing)


def live_number(label: str, read: Callable[[], float]) -> Any:
    """`read()`. In a trace it is a symbolic float, which is read again at every call."""
    return read() if context.trace is None else context.trace.live_number(label, read)
