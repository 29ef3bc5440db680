"""What every interatomic potential must do, given a way to build or train it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest

import oarlock.torch
from benchmarks.models import build, water
from benchmarks.worker import flattened

TOLERANCES = {"float32": 1e-4, "float64": 1e-9}  # of each array's largest magnitude
OARLOCK = "from oarlock.cli import app; app()"

needs_water = pytest.mark.skipif(
    not water.FOLDER.exists() and not os.environ.get("CI"), reason="the shared data is absent"
)


def assert_close(found, expected, dtype):
    found, expected = flattened(found), flattened(expected)
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert np.isfinite(wanted).all(), name
        bound = TOLERANCES[dtype] * np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found[name], wanted, 0, bound, err_msg=name, strict=True)


def check_training(name, dtype):
    """Energies, forces, stresses and weight gradients are eager's, on frames of four sizes."""
    potential = build(name, dtype, small=True, stress=True)
    expected = [potential.train(batch) for batch in potential.batches]
    assert {"energy", "forces", "stress"} < expected[0].keys()
    assert len(expected[0]["gradients"]) > 10
    oarlock.torch.compile(potential.module)
    for batch, wanted in zip(potential.batches, expected):
        assert_close(potential.train(batch), wanted, dtype)
    stats = oarlock.torch.stats(potential.module)
    assert (stats.calls, stats.traces) == (4, 2), stats
    assert set(stats.in_pytorch) <= {"aten::_linalg_det"}  # a cell's volume


def check_calculator(calculator, module):
    frames = water.frames(4, small=True)

    def results():
        for atoms in frames:
            calculator.calculate(atoms)
            yield {name: calculator.results[name] for name in ("energy", "forces", "stress")}

    expected = list(results())
    oarlock.torch.compile(module)
    assert_close(list(results()), expected, "float32")
    stats = oarlock.torch.stats(module)
    assert (stats.calls, stats.traces) == (4, 2), stats


def train_both_ways(root, command, files, compiled):
    """Runs a command in the folders "eager" and "compiled", which get the files and water frames.

    The class named `compiled` must have run on Oarlock, to the end.
    """
    frames, commands = water.frames(10, small=True), Path(sys.executable).parent
    starts = {"eager": [], "compiled": [sys.executable, "-c", OARLOCK, "run"]}
    processes = {}
    for way, start in starts.items():
        (folder := root / way).mkdir()
        ase.io.write(folder / "train.xyz", frames[:8])
        ase.io.write(folder / "valid.xyz", frames[8:])
        for name, text in files.items():
            (folder / name).write_text(text)
        with (folder / "output").open("w") as log:
            line = [*start, commands / command[0], *command[1:]]
            processes[way] = subprocess.Popen(line, cwd=folder, stdout=log, stderr=log)
    statuses = {way: process.wait() for way, process in processes.items()}
    for way, status in statuses.items():
        assert status == 0, (root / way / "output").read_text()[-5000:]
    output = (root / "compiled" / "output").read_text()
    report = "\n".join(re.findall("oarlock: .*", output))
    print(report)
    found = re.search(rf"compiled {compiled}\b.*: (\d+) calls, (\d+) traces", report)
    assert found and not re.search(r"oarlock: \w+ ran in PyTorch", report), report
    assert int(found[1]) >= 2 * int(found[2]), report
    return root / "eager", root / "compiled"


def without_oarlock(code, folder):
    """Runs code in a process that cannot import Oarlock."""
    code = f"import sys; sys.modules['oarlock'] = None\n{code}"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
