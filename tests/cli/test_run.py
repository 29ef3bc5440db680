"""`oarlock run` starts a program as Python or the shell would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

OARLOCK = sys.executable, Path(sys.executable).with_name("oarlock"), "run"
SHOW = "import json, sys; print(json.dumps([__name__, sys.argv, sys.path, 'torch' in sys.modules]))"


def run(*command, folder, **environment):
    options = {"cwd": folder, "env": os.environ | environment}
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "start", [["show.py"], ["-m", "show"], ["-u", "show.py"], ["-c", SHOW], ["inner/show"]]
)
def test_a_program_sees_what_it_does_under_python(start, tmp_path):
    (tmp_path / "inner").mkdir()
    for name in "show.py", "inner/show":
        (tmp_path / name).write_text(SHOW)
    line = [*start, "--help", "-m", "a b", "--", "*", "--x=1"]
    ours = run(*OARLOCK, *line, folder=tmp_path)
    assert json.loads(ours.stdout) == json.loads(run(sys.executable, *line, folder=tmp_path).stdout)
    assert ours.stderr == "oarlock: the main process called no torch.nn.Module\n"


def test_commands_are_found_on_the_path_and_in_the_environment(tmp_path):
    (command := tmp_path / "greet").write_text(f"#!{sys.executable}\nprint('hello')")
    command.chmod(0o755)
    assert run(*OARLOCK, "greet", folder="/", PATH=str(tmp_path)).stdout == "hello\n"
    line = "python", "-c", "import sys; print(sys.prefix)"
    assert run(*OARLOCK, *line, folder="/", PATH="/usr/bin").stdout == f"{sys.prefix}\n"


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("import os; os.abort()", -signal.SIGABRT)],
)
def test_the_exit_status_is_the_programs(code, status, tmp_path):
    assert run(*OARLOCK, "-c", code, folder=tmp_path).returncode == status


def test_the_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 5")
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    code = "import sitecustomize; print(sitecustomize.mark)"
    assert run(*OARLOCK, "-c", code, folder="/", PYTHONPATH=paths).stdout == "5\n"


def test_a_missing_program_is_one_line(tmp_path):
    done = run(*OARLOCK, "absent.py", folder=tmp_path)
    assert done.returncode == 127
    assert done.stderr == "error: cannot run absent.py: there is no such file or command\n"
