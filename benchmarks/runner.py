"""Starts the processes that measure, each in the environment that suits its framework."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
TIME_LIMIT = 900  # seconds for one answer
ROUNDS = 11

# Without these, the peers spend most of a step faulting in pages that they have just given back.
TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "mmap_max=0",
        "trim_threshold=68719476736",
        "top_pad=268435456",
        "hugetlb=1",
        "arena_max=1",
    )
)


class Failed(Exception):
    """A measurement gave no figure."""


class Wrong(Failed):
    """A framework's results differ from those of eager PyTorch, the reference."""


class Job(NamedTuple):
    workload: str
    framework: str
    threads: int | None = None  # Oarlock's; by default all


@contextmanager
def started_python(arguments, environment, interpreter=sys.executable):
    """Starts a process. Gives a function that returns its next answer, after sending `line`."""
    unset = ("GLIBC_TUNABLES", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: x for name, x in os.environ.items() if name not in unset}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [interpreter, *map(str, arguments)],
            cwd=ROOT,
            env=inherited | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):

        def ask(line=""):
            timer = threading.Timer(TIME_LIMIT, process.kill)
            timer.start()
            try:
                print(end=line, file=process.stdin, flush=True)
                if answer := process.stdout.readline():
                    return json.loads(answer)
            finally:
                timer.cancel()
            status = process.wait()
            log.seek(0)
            raise Failed((log.read().strip() or f"exit status {status}").splitlines()[-1])

        yield ask


class Runner:
    """Takes each measurement once. Compilers keep their caches in `folder`, which starts empty."""

    def __init__(self, folder, dtype, frameworks, device="cpu"):
        self.folder, self.dtype, self.frameworks = Path(folder), dtype, frameworks
        self.device = device
        self._races, self._restarts = {}, {}

    def timed(self, workload, framework):
        """The "time" of a step and of the "first_call", which finds an empty cache."""
        rivals = [fw for fw in self.frameworks if fw in WORKLOADS[workload].frameworks]
        return figures_of(
            self._race(*(Job(workload, fw) for fw in rivals))[Job(workload, framework)]
        )

    def time_ratio(self, *pair):
        first, second = (figures_of(outcome)["time"] for outcome in self._race(*pair).values())
        return first / second

    def restarted(self, workload, framework):
        """The peak "memory" and the "first_call" of a later process, which finds the cache full.

        It runs without the tunables, which trade memory for time.
        """
        job = Job(workload, framework)
        if job not in self._restarts:
            if not any(job in race for race in self._races):
                self.timed(workload, framework)
            with self._started("memory", job) as (figures, _):
                self._restarts[job] = figures
        return self._restarts[job]

    def import_seconds(self, module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )

        def once():
            with started_python(["-c", code], {}) as ask:
                return ask()

        return statistics.median(once() for _ in range(5))

    def _race(self, *jobs):
        """The jobs take turns, so that a machine's changes of speed fall on all of them alike."""
        if jobs not in self._races:
            outcomes, racing = {}, {}
            with ExitStack() as processes:
                for job in jobs:
                    try:
                        outcomes[job], ask = processes.enter_context(self._started("time", job))
                        racing[job] = ask, []
                    except Failed as error:
                        outcomes[job] = error
                for _ in range(ROUNDS):
                    for job, (ask, times) in list(racing.items()):
                        try:
                            times.append(ask("\n"))
                            outcomes[job]["time"] = statistics.median(times)
                        except Failed as error:
                            outcomes[job] = error
                            del racing[job]
            self._races[jobs] = outcomes
        return self._races[jobs]

    @contextmanager
    def _started(self, task, job):
        """A worker whose results have been checked: its first figures, and how to ask for more."""
        reference = self.folder / f"{job.workload}.npz"
        if task != "reference" and not reference.exists():
            with self._started("reference", Job(job.workload, "torch")):
                pass
        cache = str(self.folder / "-".join(map(str, job)))
        environment = {
            "OARLOCK_CACHE_DIR": cache,
            "TORCHINDUCTOR_CACHE_DIR": cache,
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PLATFORMS": "cpu",
            "NVIDIA_TF32_OVERRIDE": "0",
        }
        if job.threads is not None:
            environment["OARLOCK_NUM_THREADS"] = str(job.threads)
        if task == "time" and job.framework != "oarlock":
            environment["GLIBC_TUNABLES"] = TUNABLES
        is_wide = task == "reference" and not WORKLOADS[job.workload].huge
        dtype = "float64" if is_wide else self.dtype
        device = "cpu" if task == "reference" else self.device
        arguments = task, job.workload, job.framework, dtype, device, reference
        with started_python(["-m", "benchmarks.worker", *arguments], environment) as ask:
            figures = ask()
            if "wrong" in figures:
                raise Wrong(figures["wrong"])
            yield figures, ask


def figures_of(outcome):
    if isinstance(outcome, Failed):
        raise outcome
    return outcome
