"""A run that is meant for a GPU never passes without one."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "OARLOCK_CUDA_STAND_IN": "0"}


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(ROOT / "tools/check_gpu.py"))


def test_with_the_device_named_a_gpu_that_does_not_open_is_a_failure():
    command = "-m pytest -qx --device=cuda tests/backends/cuda/test_routines.py"
    options = {"cwd": ROOT, "env": os.environ | NO_GPU, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, *command.split()], **options)
    assert done.returncode == 1 and "RuntimeError: device 'cuda'" in done.stdout


def test_the_quick_form_fails_too_and_keeps_each_runs_results(tool, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert [tool["main"]([str(tmp_path)]) for _ in range(2)] == [1, 1]
    first, _ = tmp_path.iterdir()
    assert (first / "summary.txt").read_text().startswith("device failed")
    assert "device 'cuda'" in (first / "device.log").read_text()


def test_the_quick_form_names_the_packages_that_it_lacks(tool, tmp_path, monkeypatch):
    monkeypatch.setitem(tool["main"].__globals__, "TOOLS", ("pytest>=1", "not_installed>=2"))
    with pytest.raises(SystemExit, match=r"lacks 'not_installed>=2'\. .*pip download"):
        tool["main"]([str(tmp_path)])


def test_the_quick_form_ends_within_eight_minutes(tool, tmp_path):
    steps = tool["steps"](tmp_path)
    assert sum(seconds + tool["GRACE"] for _, seconds, _ in steps) < 8 * 60
    assert all((ROOT / x).exists() for *_, given in steps for x in given if x.startswith("tests/"))
    with (tmp_path / "log").open("w") as log:
        assert "stopped" in tool["outcome"](["-c", "import signal; signal.pause()"], 0.1, log)
