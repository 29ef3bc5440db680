import os
import subprocess
import sys
from pathlib import Path

import oarlock as ol


def info(**environment):
    command = [Path(sys.executable).with_name("oarlock"), "info"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_it_reports_the_settings_in_force(tmp_path):
    done = info(OARLOCK_NUM_THREADS="3", OARLOCK_CACHE_DIR=str(tmp_path))
    facts = {line[:18].strip(): line[18:] for line in done.stdout.splitlines()}
    assert facts["oarlock"] == ol.__version__
    assert facts["threads"] == "3"
    devices = ol.__array_namespace_info__().devices()
    assert facts["devices"].split() == list(devices)
    for name in "cuda", "webgpu":
        assert facts[name].startswith("absent: ") == (name not in devices)
    assert facts["kernel cache"] == str(tmp_path)


def test_a_bad_thread_count_is_one_line():
    done = info(OARLOCK_NUM_THREADS="many")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "OARLOCK_NUM_THREADS" in line and "'many'" in line
