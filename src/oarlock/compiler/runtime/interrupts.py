"""Holds signals back while a call writes its results, so that Ctrl-C never leaves half a step."""

import _signal  # type: ignore[import-not-found]  # `signal` spends 3 µs on enums in each call
import signal
import threading
from collections.abc import Callable
from typing import Any

# Those whose handlers stop a run, or save it: by hand, by a timer, or from a cluster's scheduler.
_SIGNALS = [
    int(getattr(signal, name))
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]


def uninterrupted(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and then the Python handlers of the signals that came meanwhile.

    A second Ctrl-C is handled at once, so that a call that hangs can still be stopped.
    """
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    handlers = {n: handler for n in _SIGNALS if callable(handler := _signal.getsignal(n))}
    held: dict[int, Any] = {}

    def hold(number: int, frame: Any) -> None:
        if number in held and number == signal.SIGINT:
            del held[number]
            handlers[number](number, frame)
        else:
            held[number] = frame

    try:
        for number in handlers:
            _signal.signal(number, hold)
        return function(*args)
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, frame in held.items():
            handlers[number](number, frame)
