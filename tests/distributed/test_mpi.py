"""Real ranks, which `mpiexec` starts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.training import Start, Trainer
from tests.integrations.deepmd import water

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
TIME_LIMIT = 240  # seconds, after which mpiexec ends its ranks


def launch(ranks, *arguments, cwd=ROOT):
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("", "src", "examples"))
    settings = {"PYTHONPATH": paths, "MPIEXEC_TIMEOUT": str(TIME_LIMIT)}
    return subprocess.run(
        [*([MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT + 10,
    )


def output(*arguments, **options):
    done = launch(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("ranks", "meshes"), [(2, "2"), (3, "3"), (4, "4 2x2")])
def test_values_and_derivatives_are_those_of_one_process(ranks, meshes):
    assert output(ranks, "-m", "tests.distributed.checks", *meshes.split()).count("passed") == ranks


FAILING = """
import sys
import oarlock as ol
from oarlock import distributed

mesh = distributed.init_device_mesh("cpu", (2,))
x = distributed.distribute_tensor(ol.ones(4), mesh, [distributed.Shard(0)])
def on_the_second_rank():
    {}
if mesh.get_rank() == 1:
    on_the_second_rank()
print("the sum is", ol.sum(x).item())
"""


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("1 / 0", ["rank 1 of 2 failed", "in on_the_second_rank", "ZeroDivisionError"]),
        ("sys.exit()", ["rank 0 is at <string>:12, rank 1 has ended"]),
    ],
)
def test_one_rank_s_failure_ends_the_job(failure, words):
    done = launch(2, "-c", FAILING.format(failure))
    assert done.returncode != 0
    assert "the sum is" not in done.stdout
    assert all(word in done.stderr for word in words), done.stderr


def test_a_rank_that_catches_the_error_does_not_wait_for_one_that_has_ended():
    start, _ = FAILING.format("sys.exit()").split("print(")
    retrying = """
for _ in range(2):
    try:
        ol.sum(x).item()
    except RuntimeError as error:
        print(error)
"""
    assert output(2, "-c", start + retrying).count("rank 1 has ended") == 2


def test_a_failure_before_the_mesh_is_made_ends_the_job():
    code = "import os, oarlock as ol; 1 / int(os.environ['PMI_RANK']); ol.distributed.get_rank()"
    done = launch(2, "-c", code)
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr


def test_a_program_on_its_own_never_imports_mpi():
    code = "import sys, oarlock as ol; ol.distributed.get_rank(); print(*sys.modules)"
    assert "mpi4py" not in output(1, "-c", code)


def test_the_force_field_example_learns_the_same_on_two_ranks():
    one, two = (output(n, "examples/force_field.py", "--steps", 10).splitlines() for n in (1, 2))
    assert [x for x in one if "time" not in x] == [x for x in two if "time" not in x]
    assert two[-1] == "compiles: 1"


def test_deepmd_averages_the_ranks_gradients_and_restarts_on_one(tmp_path, monkeypatch):
    def first_moments(path):
        state = files.read(path).progress.optimizer
        return np.concatenate([state[name]["exp_avg"].ravel() for name in sorted(state)])

    monkeypatch.chdir(tmp_path)
    water.write_system(tmp_path / "one", 8, 3)
    path = water.write_input(tmp_path, training__gradient_max_norm=0)
    command = "from oarlock.cli import app; app()", "deepmd", "train", "input.json", "--steps", 1
    assert output(2, "-c", *command, cwd=tmp_path).count("saved") == 1
    found = first_moments(tmp_path)
    assert Trainer(path, Start(tmp_path)).done == 1

    # One process, which draws each rank's batch in turn.
    first = Trainer(path)
    files.ModelFile(first.steps["Default"].potential.model(), {}).write(Path("start.dp"))
    first.train(1)
    each = [first_moments(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr("oarlock.distributed.ranks.Alone.rank", 1)
        second = Trainer(path, Start(init_model=Path("start.dp")))
    second.rank_context = first.rank_context  # so that it saves
    second.train(1)
    each.append(first_moments(tmp_path))
    assert not np.allclose(*each)
    np.testing.assert_allclose(found, np.mean(each, axis=0), rtol=1e-4, atol=1e-6)
