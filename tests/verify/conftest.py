from pathlib import Path

import pytest
from typer.testing import CliRunner

from oarlock.cli import app
from oarlock.verify import loading


@pytest.fixture(scope="session")
def planted():
    path = Path(__file__).with_name("planted.py")
    loading.load([path])
    return path


@pytest.fixture
def verify(planted):
    """Runs the command with the planted rules. Its workers come from one server, started once."""

    def run(*arguments):
        options = ["verify", "--jobs", "1", "--rules", planted, *arguments]
        return CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)

    return run
