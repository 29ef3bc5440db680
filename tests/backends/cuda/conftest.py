"""These tests use the GPU if there is one, and otherwise the stand-in, which runs on the CPU.

With `--device cuda`, a GPU that does not open is a failure.
"""

import sys
from contextlib import ExitStack

import pytest

from oarlock.backends.gpu import devices

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(scope="module")
def cuda(request):
    with ExitStack() as stack:
        try:
            devices.driver_of("cuda")
        except RuntimeError:
            if "cuda" in request.config.getoption("device"):
                raise
            from tests.backends.cuda import stand_in

            stack.enter_context(stand_in.installed())
            stack.callback(devices.opened.pop, "cuda", None)
        yield devices.driver_of("cuda")
