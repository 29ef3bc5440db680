"""The first minutes on an NVIDIA GPU: the tests that matter most, and then benchmarks.

It uses this Python as it is, installs nothing, and ends within 8 minutes. Each step's output goes
to a new folder, with the tests' results as JUnit XML and the benchmarks' as JSON.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GRACE = 5  # seconds for a step that is interrupted to write what it has
GENERIC = "ops/test_generic compiler/test_random_programs amp/test_devices optim/test_devices"
TOOLS = "array-api-compat", "pytest", "torch"  # what the steps need beside Oarlock and its extra


def missing():
    """The requirements of which no version is installed."""

    def is_installed(requirement):
        return any(importlib.metadata.distributions(name=re.match(r"[\w.-]+", requirement)[0]))

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [x for x in (*project["dependencies"], *TOOLS) if not is_installed(x)]


def steps(folder):
    """Each one's name, its seconds beside those that earlier ones leave, and Python's arguments."""

    def tests(name, seconds, *arguments):
        workers = ["-n", "auto", "--maxprocesses=8"] if importlib.util.find_spec("xdist") else []
        options = ["--device=cuda", f"--junitxml={folder / name}.xml", *workers]
        return name, seconds, ["-m", "pytest", *options, *arguments]

    opening = "from oarlock.backends.cuda.driver import CUDA; print(CUDA().description)"
    benchmarks = ["message_passing", "equivariant", f"--json={folder / 'benchmarks.json'}"]
    return [
        ("device", 60, ["-c", opening]),
        tests("backend", 140, "tests/backends/cuda", "tests/backends/gpu"),
        tests("generic", 70, "--share=0.03", *(f"tests/{name}.py" for name in GENERIC.split())),
        ("benchmarks", 180, ["-m", "benchmarks", "--device=cuda", *benchmarks]),
    ]


def outcome(arguments, seconds, log):
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "OARLOCK_CUDA_STAND_IN": "0"}
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=log,
        stderr=subprocess.STDOUT,
        cwd=ROOT,
        env=os.environ | settings,
        start_new_session=True,  # so that its workers end with it
    ) as process:
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return f"was stopped after {seconds:.0f} s"
        finally:
            _stop(process)


def _stop(process):
    for sign in signal.SIGINT, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, sign)
            try:
                process.wait(GRACE)
            except subprocess.TimeoutExpired:
                continue


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", nargs="?", type=Path, default=ROOT / "build/gpu")
    parent = parser.parse_args(arguments).parent.resolve()
    if absent := missing():
        sys.exit(
            f"{sys.executable} lacks {' '.join(map(repr, absent))}. With no network, fetch their "
            "wheels elsewhere with `pip download --no-deps`, unpack them here with `pip install "
            "--no-index --no-deps --target DIR`, and put DIR on PYTHONPATH"
        )
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M-"), dir=parent))
    outcomes, deadline = [], time.monotonic()
    for name, seconds, command in steps(folder):
        deadline += seconds
        with (folder / f"{name}.log").open("w") as log:
            outcomes.append(outcome(command, deadline - time.monotonic(), log))
        print(line := f"{name} {outcomes[-1]}: {log.name}", flush=True)
        with (folder / "summary.txt").open("a") as summary:
            print(line, file=summary)
        if outcomes[0] != "passed":  # there is no GPU to ask
            break
    return int(set(outcomes) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
