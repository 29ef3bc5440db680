"""Starts the processes that measure, each in the environment that suits its framework."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
TIME_LIMIT = 600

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
    """A framework's results differ from PyTorch's in float64."""


def _python(arguments, environment):
    inherited = {name: x for name, x in os.environ.items() if name != "GLIBC_TUNABLES"}
    try:
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=inherited | environment,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"no result in {TIME_LIMIT} s") from None
    if done.returncode:
        raise Failed((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1])
    return done.stdout


class Runner:
    """Takes each measurement once. Compilers keep their caches in `folder`, which starts empty."""

    def __init__(self, folder, dtype):
        self.folder, self.dtype = Path(folder), dtype
        self._outcomes = {}

    def timed(self, workload, framework, threads=None):
        """The "time" of a step and of the "first_call", which finds an empty cache."""
        if framework != "oarlock":
            return self._checked("time", workload, framework, GLIBC_TUNABLES=TUNABLES)
        settings = {} if threads is None else {"OARLOCK_NUM_THREADS": str(threads)}
        return self._checked("time", workload, framework, **settings)

    def restarted(self, workload, framework):
        """The peak "memory" and the "first_call" of a later process, which finds the cache full.

        It runs without the tunables, which trade memory for time.
        """
        self.timed(workload, framework)
        return self._checked("memory", workload, framework)

    def import_seconds(self, module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return statistics.median(float(_python(["-c", code], {})) for _ in range(5))

    def _checked(self, task, workload, framework, **settings):
        self._work("reference", workload, "torch", "float64", {})
        return self._work(task, workload, framework, self.dtype, settings)

    def _work(self, task, workload, framework, dtype, settings):
        key = (task, workload, framework, *settings.items())
        if key not in self._outcomes:
            threads = settings.get("OARLOCK_NUM_THREADS", "all")
            cache = str(self.folder / "-".join([workload, framework, threads]))
            environment = {
                "OARLOCK_CACHE_DIR": cache,
                "TORCHINDUCTOR_CACHE_DIR": cache,
                "JAX_COMPILATION_CACHE_DIR": cache,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
                "JAX_PLATFORMS": "cpu",
            }
            output, reference = self.folder / "figures.json", self.folder / f"{workload}.npz"
            job = [output, task, workload, framework, dtype, reference]
            try:
                _python(["-m", "benchmarks.worker", *job], environment | settings)
                self._outcomes[key] = json.loads(output.read_text())
            except Failed as error:
                self._outcomes[key] = {"failed": str(error)}
        outcome = self._outcomes[key]
        if "wrong" in outcome:
            raise Wrong(outcome["wrong"])
        if "failed" in outcome:
            raise Failed(outcome["failed"])
        return outcome
