"""Runs the framework's own code at full speed in a trace: being observed slows it severalfold."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_current = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_suspend, _resume = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{step}Tracing", ctypes.pythonapi))
    for step in ("Enter", "Leave")
)


def unobserved(function: Callable[..., Result], /, *args: Any) -> Result:
    """Call a function that is sure to run none of the user's Python."""
    if not getattr(getattr(sys.gettrace(), "__self__", None), "is_alone", False):
        return function(*args)
    _suspend(thread := _current())
    try:
        return function(*args)
    finally:
        _resume(thread)
