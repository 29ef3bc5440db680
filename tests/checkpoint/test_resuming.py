import signal
import subprocess
import sys

import oarlock as ol
from tests.checkpoint import training
from tests.checkpoint.states import assert_same


def test_a_killed_run_resumes_with_the_same_bits(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    assert training.train(unbroken) == 0
    killed = subprocess.run([sys.executable, training.__file__, broken, "6"])
    assert killed.returncode == -signal.SIGKILL
    assert training.train(broken) == 4
    assert len(ol.load(broken)["losses"]) == training.STEPS
    assert_same(ol.load(broken), ol.load(unbroken))
