"""How modules and optimizers tell a trace which Python state it depends on."""

from collections.abc import Callable
from typing import Any

from oarlock.ir.dispatch import context


def watch(state: object) -> None:
    """In a trace: trace again if the attributes of `state`, or a list's or dict's items, change.

    Scalars are compared by value, lists, tuples and dicts by their items, the rest by identity.
    """
    if context.trace is not None:
        context.trace.watch(state)


def made(state: object) -> None:
    """In a trace: `state` is being built, so only later calls can change it."""
    if context.trace is not None:
        context.trace.snapshots.watch_later(state)


def live_number(label: str, read: Callable[[], float]) -> Any:
    """`read()`. In a trace it is a symbolic float, which is read again at every call."""
    return read() if context.trace is None else context.trace.live_number(label, read)
