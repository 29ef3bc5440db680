"""The message-passing force field with its edges sharded over one-thread ranks, against one thread.

Run as a module, this is one rank of such a job, and the first prints its figures as JSON.
"""

import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import oarlock as ol
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.runner import ROOT, TIME_LIMIT, Failed, Wrong
from benchmarks.worker import disagreement, flattened, resident_bytes
from benchmarks.workloads import WORKLOADS
from oarlock import distributed

RANKS = 2
TURNS = 11  # of each form in turn, so that a machine's changes of speed fall on both alike
SECONDS = 0.2  # of steps in each turn, at least
EDGE_ARGUMENTS = (3, 4, 5)


@functools.cache
def compared(run, workload):
    """The figures of one unsharded process and of each rank."""
    alone, each = (_launch(run, workload, ranks) for ranks in (1, RANKS))
    return alone | {"time": each["time_alone"]}, each


def _launch(run, workload, ranks):
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if launcher is None:
        raise Failed('there is no mpiexec: pip install "oarlock[mpich]"')
    expected = run.folder / f"{workload}-unsharded.npz"
    command = [sys.executable, "-m", __name__, workload, run.dtype, str(expected)]
    settings = {"OARLOCK_NUM_THREADS": "1", "OARLOCK_CACHE_DIR": str(run.folder / "sharding")}
    done = subprocess.run(
        [launcher, "-n", str(ranks), *command] if ranks > 1 else command,
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT,
    )
    if done.returncode:
        raise Failed((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1])
    figures = json.loads(done.stdout.splitlines()[-1])
    if "wrong" in figures:
        raise Wrong(figures["wrong"])
    return figures


def measure(workload, dtype, expected):
    """The unsharded job saves its results in the file `expected`, and the ranks must match them."""
    mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))

    def largest(number):
        own = ol.tensor([number], dtype=ol.float64)
        return ol.max(distributed.from_local(own, mesh, [distributed.Shard(0)])).item()

    fw, chosen = FRAMEWORKS["oarlock"](dtype), WORKLOADS[workload]
    whole = fw.arrays(chosen.data(np.random.default_rng(0)))[0]
    arguments = list(whole)
    for i in EDGE_ARGUMENTS if mesh.size() > 1 else ():
        arguments[i] = distributed.distribute_tensor(arguments[i], mesh, [distributed.Shard(0)])
    step = ol.compile(chosen.program(fw), dynamic=chosen.dynamic)
    step.explain(*arguments)  # compiles, and runs nothing
    compiled = resident_bytes("VmRSS")
    with distributed.record_collectives() as collectives:
        results = step(*arguments)
    results = flattened(results)
    if mesh.size() == 1:
        np.savez(expected, **results)
    elif problem := disagreement(results, np.load(expected), dtype):
        return {"wrong": problem}
    for _ in range(3):
        step(*arguments)
    figures = {
        "step_memory": largest(resident_bytes("VmRSS") - compiled),
        "process_memory": largest(resident_bytes("VmHWM")),
        "sent": sum(collective.bytes for collective in collectives),
    }
    if mesh.size() == 1:
        return figures

    def turn(call):
        """The slowest rank's time for each step, after one that warms the caches."""
        times = []
        while len(times) < 2 or sum(times[1:]) < SECONDS:
            start = time.perf_counter()
            call()
            times.append(largest(time.perf_counter() - start))
        return statistics.mean(times[1:])

    unsharded = ol.compile(chosen.program(fw), dynamic=chosen.dynamic)
    forms = (lambda: mesh.get_rank() or unsharded(*whole)), lambda: step(*arguments)
    times = zip(*[list(map(turn, forms)) for _ in range(TURNS)])
    return figures | dict(zip(("time_alone", "time"), map(statistics.median, times)))


if __name__ == "__main__":
    answer = measure(*sys.argv[1:])
    if distributed.get_rank() == 0:
        print(json.dumps(answer))
