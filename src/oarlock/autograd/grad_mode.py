"""Switches the recording of derivatives off and on, for one thread."""

from typing import Any, overload

from oarlock.ir.dispatch import changed, context
from oarlock.ir.modes import Function, decorated

__all__ = ["enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]


def is_grad_enabled() -> bool:
    """Whether this thread records operations for reverse-mode derivatives."""
    tape = next(level for level in reversed(context.levels) if level.differentiates_in_reverse)
    return tape > context.paused


def _paused(enabled: bool) -> int:
    return -1 if enabled else len(context.levels) - 1


class _GradMode:
    """A context manager that is also a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[int] = []

    def __enter__(self) -> None:
        self._before.append(context.paused)
        context.paused = _paused(self._enabled)

    def __exit__(self, *error: object) -> None:
        context.paused = self._before.pop()

    def __call__(self, function: Function) -> Function:
        return decorated(function, lambda: changed(paused=_paused(self._enabled)))


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Any = None, /) -> Any:
    """Stop recording, in a `with` block or a decorated function. Forward mode carries on.

    >>> x = ol.ones(2, requires_grad=True)
    >>> with ol.no_grad():
    ...     (2 * x).requires_grad
    False
    """
    return _GradMode(False) if function is None else _GradMode(False)(function)


@overload
def enable_grad() -> _GradMode: ...
@overload
def enable_grad(function: Function, /) -> Function: ...
def enable_grad(function: Any = None, /) -> Any:
    """Record again inside `no_grad`, in a `with` block or a decorated function."""
    return _GradMode(True) if function is None else _GradMode(True)(function)


class set_grad_enabled(_GradMode):
    """Record or don't: from now on, or only in a `with` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        if self._before:
            self.__exit__()
        return super().__call__(function)
