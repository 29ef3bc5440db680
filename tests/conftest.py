import os
from pathlib import Path

import pytest

# Tests build thousands of kernels, which should not push a user's own out of their cache.
os.environ.setdefault("OARLOCK_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/kernels"))

# PyTorch's idle threads spin, which makes tests that share its cores tens of times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A test that fails should show where in Oarlock it did.
os.environ.setdefault("OARLOCK_TRACEBACK", "full")

pytest_plugins = ["tests.backends.cuda.plugin", "tests.devices"]


def pytest_configure():
    from oarlock.ir import verifier  # late: Oarlock reads the variables above

    verifier.pass_observers.append(verifier.verify_pass)


@pytest.fixture(autouse=True)
def _own_programs(request):
    """A test that patches the compiler must share no cached program with the others."""
    if "monkeypatch" in request.fixturenames:
        version = os.urandom(32)
        patch = request.getfixturevalue("monkeypatch")
        patch.setattr("oarlock.ir.caching._compiler_version", lambda: version)


def pytest_addoption(parser):
    parser.addoption(
        "--opinfo-samples",
        type=int,
        default=4,
        metavar="COUNT",
        help="how many of PyTorch's samples of each operator run in float64; a quarter in others",
    )
