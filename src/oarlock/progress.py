"""Shows on a terminal how far a long compile has come."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

PATIENCE = 2.0  # seconds, before anything is shown
_REFRESH = 0.2


@dataclass
class _Task:
    doing: str = "simplifying"
    has_ended: threading.Event = field(default_factory=threading.Event)


_task: ContextVar[_Task | None] = ContextVar("task", default=None)


def report(doing: str) -> None:
    if (task := _task.get()) is not None:
        task.doing = doing


@contextmanager
def compiling() -> Iterator[None]:
    """A block whose reports are shown on one line of standard error, which is then cleared."""
    if _task.get() is not None or not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    token = _task.set(task := _Task())
    display = threading.Thread(target=_show, args=(task,), daemon=True)
    display.start()
    try:
        yield
    finally:
        _task.reset(token)
        task.has_ended.set()
        display.join()


def _show(task: _Task) -> None:
    start = time.monotonic()
    if task.has_ended.wait(PATIENCE):
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, highlight=False)
    with Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as line:
        while True:
            seconds = time.monotonic() - start
            line.update(f"oarlock is compiling: {task.doing} ({seconds:.0f} s)", refresh=True)
            if task.has_ended.wait(_REFRESH):
                return
