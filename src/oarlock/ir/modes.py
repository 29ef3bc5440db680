"""Makes a function, or a generator function, run in a mode such as `no_grad` or `autocast`."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from oarlock.tracebacks import hide_frames

Function = TypeVar("Function", bound=Callable[..., Any])


def decorated(function: Function, mode: Callable[[], AbstractContextManager[Any]]) -> Function:
    """`function`, running in `mode()`. A suspended generator leaves its caller's mode alone."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with mode():
                return function(*args, **kwargs)
        except Exception:
            hide_frames()
            raise

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        resume, message = generator.send, None
        while True:
            try:
                with mode():
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error

    wrapper = generate if inspect.isgeneratorfunction(function) else call
    return functools.wraps(function)(wrapper)  # type: ignore[return-value]
