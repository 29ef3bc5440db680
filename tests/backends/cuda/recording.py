"""Plans for CUDA whatever is planned for any GPU, and writes the kernels' sources to a folder."""

import hashlib
import os
from contextlib import contextmanager
from unittest import mock

import numpy as np

from oarlock.backends.cuda.dialect import CudaC
from oarlock.backends.cuda.driver import target_of
from oarlock.backends.gpu import executable
from oarlock.backends.gpu.driver import Driver
from oarlock.backends.gpu.source import render
from oarlock.ir import dtypes


def _doubled(x):
    if isinstance(x, np.dtype) and x == dtypes.float32:
        return dtypes.float64
    return np.float64(x) if isinstance(x, np.float32) else x


class InFloat64:
    """Spells a float32 kernel in float64, which a device without that dtype never asks for."""

    def __init__(self):
        self._dialect = CudaC()

    def __getattr__(self, name):
        found = getattr(self._dialect, name)
        return (lambda *args: found(*map(_doubled, args))) if callable(found) else found

    def shared(self, name, dtype, count):
        """Arrays are no longer than planned, since the kernel is only compiled."""
        self._dialect.shared(name, _doubled(dtype), count // (1 + (dtype == dtypes.float32)))


class Borrowed(CudaC):
    """Of a plan that was made for another GPU."""


class Planner(Driver):
    """CUDA's target and dialect, with no memory and nothing to run kernels on."""

    name, dialect, dtypes = "cuda", Borrowed, dtypes.ALL
    allocate = write = read = build = launch = submit = wait = lambda *args: None


@contextmanager
def recording(folder):
    folder.mkdir(parents=True, exist_ok=True)
    planner, plan = Planner("planner", target_of(90)), executable.GpuExecutable.__init__

    def plan_both(self, driver, *args, **kwargs):
        plan(self, driver, *args, **kwargs)
        if driver.dialect is not CudaC:
            plan(object.__new__(type(self)), planner, *args, **kwargs)

    def render_and_save(launch, dialect):
        source = render(launch, dialect)
        if isinstance(dialect, CudaC):
            doubled = [render(launch, InFloat64())] if isinstance(dialect, Borrowed) else []
            for text in source, *doubled:
                # Several processes may write the same source at once.
                partial = folder / f"{os.getpid()}-{id(dialect)}.partial"
                partial.write_text(text)
                partial.replace(folder / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.cu")
        return source

    with (
        mock.patch.object(executable.GpuExecutable, "__init__", plan_both),
        mock.patch.object(executable, "render", render_and_save),
    ):
        yield
