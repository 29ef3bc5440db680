"""Hides Oarlock's frames from tracebacks, unless the environment has `OARLOCK_TRACEBACK=full`.

Each function that users call has a handler that calls `hide_frames`. A `try` costs nothing until
something is raised, and a bare `raise` does not add its frame again.
"""

import functools
import opcode
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep, "<frozen "
_LIBRARIES = ("numpy", "opt_einsum", "optree", "scipy", "torch")
_ACCIDENTS = (AttributeError, KeyError, NameError)


def hide_frames() -> None:
    """Drop our frames from the exception that is being handled, and from those behind it."""
    if os.environ.get("OARLOCK_TRACEBACK") == "full":
        return
    pending, seen = [sys.exception()], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        pending += error.__cause__, error.__context__
        entries, entry = [], error.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        if entries and not _is_our_fault(error, entries[-1]):
            error.__traceback__ = _without_ours(entries)


def hiding_frames(function: Function) -> Function:
    """`function`, with the handler. It costs a call, so hot paths have their own `try`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception:
            hide_frames()
            raise

    return call  # type: ignore[return-value]


def _without_ours(entries: list[TracebackType]) -> TracebackType | None:
    kept, is_hidden = [], False
    for entry in entries:
        is_hidden = _is_ours(entry) or (is_hidden and _is_library(entry))
        if not is_hidden:
            kept.append(entry)
    result = None
    for entry in reversed(kept):
        result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result


def _is_ours(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(_PACKAGE)


def _is_library(entry: TracebackType) -> bool:
    """Whether it works for its caller. PyTorch's layers are parts of the user's model."""
    file, module = entry.tb_frame.f_code.co_filename, str(entry.tb_frame.f_globals.get("__name__"))
    if file.startswith(_STANDARD) and "-packages" not in file:
        return True
    return module.partition(".")[0] in _LIBRARIES and not module.startswith("torch.nn.")


def _is_our_fault(error: BaseException, last: TracebackType) -> bool:
    """Whether we did not mean to raise it, so that its message is of no use without our frames."""
    is_meant = last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    is_accident = isinstance(error, _ACCIDENTS) and not is_meant
    return _is_ours(last) and (is_accident or isinstance(error, AssertionError))
