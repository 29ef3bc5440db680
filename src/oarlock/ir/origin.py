"""Finds the line of the user's program that is running."""

import os
import sys
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TESTER = _PACKAGE + "verify" + os.sep  # it uses Oarlock as any other program does
_PYTORCH = f"-packages{os.sep}torch{os.sep}"
_STANDARD = os.path.dirname(os.__file__) + os.sep, "<frozen "


class _UserFiles(dict[str, bool]):
    def __missing__(self, name: str) -> bool:
        is_inside = name.startswith(_PACKAGE) and not name.startswith(_TESTER)
        is_standard = name.startswith(_STANDARD) and "-packages" not in name
        self[name] = not (is_inside or is_standard or _PYTORCH in name)
        return self[name]


_is_users = _UserFiles()


def user_line() -> str:
    """`file:line` of the innermost frame outside Oarlock, PyTorch and the standard library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _is_users[frame.f_code.co_filename]:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return "<unknown>"


class TraceError(RuntimeError):
    """A compiled function did something that one recorded program cannot repeat."""
