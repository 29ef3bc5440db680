"""Shows what Oarlock logs while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, because a progress bar stands in for it.
        stream = sys.stderr if record.levelno > logging.INFO else sys.stdout
        print(record.getMessage(), file=stream, flush=True)


@contextmanager
def shown() -> Iterator[None]:
    """Information goes to the standard output, and warnings to the standard error."""
    log, handler = logging.getLogger("oarlock"), _Echo()
    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # or a handler of the root logger would show each again
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
