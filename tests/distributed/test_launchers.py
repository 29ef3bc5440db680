"""Processes that launchers start, which are simulated by their environment variables."""

import os
import shutil
import subprocess
import sys

import pytest

from oarlock.backends.cpu.launchers import launch
from tests.distributed.test_mpi import MPIEXEC

SRUN = "SLURM_STEP_ID=0 SLURM_NTASKS=11 SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3"
BATCH = "SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=8"
RANK = "import oarlock as ol; print(ol.distributed.get_rank(), ol.distributed.get_world_size())"


def parsed(text):
    return dict(pair.split("=") for pair in text.split())


def run(variables, *arguments, launcher=(), **options):
    return subprocess.run(
        [*launcher, sys.executable, "-c", *arguments],
        env=os.environ | parsed(variables),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        (BATCH, None),
        (f"{BATCH} SLURM_STEP_ID=4294967290", None),  # the shell that salloc opens
        (f"{BATCH} SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1", (0, 1, 1)),
        (f"{SRUN} SLURM_PROCID=5 SLURM_NODEID=1", (5, 11, 4)),
        (f"{SRUN} SLURM_PROCID=9 SLURM_NODEID=2 PMI_RANK=9 PMI_SIZE=11", (9, 11, 3)),
        ("SLURM_NTASKS=2 SLURM_PROCID=1", (1, 2, 2)),
        (f"{SRUN} PMI_RANK=0 PMI_SIZE=1 MPI_LOCALNRANKS=1", (0, 1, 1)),  # mpiexec, inside srun
        (f"{SRUN} RANK=3 WORLD_SIZE=88 LOCAL_WORLD_SIZE=8", (3, 88, 8)),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=3", (1, 6, 3)),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=4", (0, 4, 4)),
        ("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=5", (2, 5, 1)),
        ("PMIX_RANK=2", (2, 3, 1)),
        ("RANK=1 WORLD_SIZE=2", (1, 2, 1)),
        ("RANK=captain PMI_SIZE=", None),
    ],
)
def test_the_innermost_launcher_gives_the_rank_and_the_counts(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", parsed(variables))
    assert (launch() and launch()[1:]) == expected


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (f"{SRUN} SLURM_PROCID=0", "srun --mpi=list"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "Open MPI's mpirun"),
        ("RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2", "torchrun"),
    ],
)
def test_tasks_that_would_each_be_rank_0_are_an_error(variables, words):
    done = run(variables, RANK)
    assert done.returncode != 0
    assert not done.stdout
    assert words in done.stderr
    assert "OARLOCK_SINGLE_RANK=1" in done.stderr


def test_deepmd_says_so_before_it_writes(tmp_path):
    command = "from oarlock.cli import app; app()", "deepmd", "train", "input.json"
    done = run(f"{SRUN} SLURM_PROCID=1", *command, cwd=tmp_path)
    assert done.returncode == 1
    assert "error: this is task 1 of 11" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variables", [BATCH, f"{SRUN} SLURM_PROCID=1 OARLOCK_SINGLE_RANK=1"])
def test_a_batch_script_and_an_independent_task_need_no_mpi(variables):
    assert run(variables, f"import sys; sys.modules['mpi4py'] = None; {RANK}").stdout == "0 1\n"


def test_a_missing_library_is_named(tmp_path):
    done = run(f"{SRUN} SLURM_PROCID=1 MPI4PY_LIBMPI={tmp_path}/libmpi.so", RANK)
    assert done.returncode != 0
    assert "load the site's MPI module, or install the extra `mpich`" in done.stderr


def test_pip_s_mpich_says_when_it_hides_the_site_s(tmp_path):
    shutil.copy(MPIEXEC, tmp_path / "mpiexec")
    variables = f"PATH={os.path.dirname(MPIEXEC)}:{tmp_path} LD_LIBRARY_PATH="
    done = run(variables, RANK, launcher=[MPIEXEC, "-n", "2"])
    assert done.returncode == 0
    assert done.stderr.count(f"in place of the site's MPI ({tmp_path}/mpiexec)") == 1
    choice = done.stderr.partition("export ")[2].split()[0]
    done = run(f"{variables} {choice}", RANK, launcher=[MPIEXEC, "-n", "2"])
    assert (done.returncode, done.stderr) == (0, "")


def test_the_others_do_not_wait_for_ever_for_a_rank_that_exits_early():
    code = (
        "import os, sys, oarlock.distributed.library as library; library._PATIENCE = 1\n"
        f"if os.environ['PMI_RANK'] == '1': sys.exit()\n{RANK}"
    )
    done = run("", code, launcher=[MPIEXEC, "-n", "2"])
    assert done.returncode != 0
    assert "wait_for_every_rank_to_start_mpi" in done.stderr
