"""What the program that started this process says, in the environment, of its other tasks."""

import os
import re
from typing import NamedTuple

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's numbers for a batch script and an interactive shell


class Launch(NamedTuple):
    launcher: str
    rank: int
    tasks: int  # at least, since some launchers give no count
    local_tasks: int  # on this node


def launch() -> Launch | None:
    """How this process was started, if a launcher did it."""
    # A launcher comes before any that it may run inside of, whose variables it hands on.
    return (
        _known_by("LOCAL_WORLD_SIZE", "torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        or _prefixed("OMPI_COMM_WORLD", "Open MPI's mpirun")
        or _prefixed("MV2_COMM_WORLD", "mpirun_rsh")
        or _known_by("MPI_LOCALNRANKS", "mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
        or _known_by("PALS_RANKID", "mpiexec", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_SIZE")
        or _known_by("ALPS_APP_PE", "aprun", "ALPS_APP_PE", "PMI_SIZE", "PMI_LOCAL_SIZE")
        or _prefixed("JSM_NAMESPACE", "jsrun")
        or _known_by("FLUX_TASK_RANK", "flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "PMI_LOCAL_SIZE")
        or _srun()
        or _prefixed("PMI", "a PMI launcher")
        or _prefixed("PMIX", "a PMIx launcher")
        or _known_by("RANK", "whatever set RANK", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    )


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def _launch(launcher: str, rank: int | None, tasks: int | None, local_tasks: int | None) -> Launch:
    rank, local_tasks = rank or 0, local_tasks or 1
    return Launch(launcher, rank, tasks or max(rank + 1, local_tasks), local_tasks)


def _known_by(sign: str, launcher: str, rank: str, tasks: str, local_tasks: str) -> Launch | None:
    if _number(sign) is None:
        return None
    return _launch(launcher, _number(rank), _number(tasks), _number(local_tasks))


def _prefixed(prefix: str, launcher: str) -> Launch | None:
    numbers = [_number(f"{prefix}_{name}") for name in ("RANK", "SIZE", "LOCAL_SIZE")]
    return None if numbers == [None] * 3 else _launch(launcher, *numbers)


def _srun() -> Launch | None:
    """A batch script also has `SLURM_NTASKS` and a `SLURM_PROCID` of 0, but is one process."""
    rank, step, tasks = map(_number, ("SLURM_PROCID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"))
    if not (bool(rank or tasks) if step is None else step < _FIRST_SPECIAL_STEP):
        return None
    tasks = tasks or _number("SLURM_NTASKS")
    # Such as "4(x2),3", for two nodes with four tasks and one with three.
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed or "")
    by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID") or 0
    return _launch("srun", rank, tasks, by_node[node] if node < len(by_node) else tasks)
