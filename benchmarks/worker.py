"""Runs one workload in a process of its own, and answers in lines of JSON.

The first line has the figures from building and checking it. Then each line on standard input is
a turn, answered with the seconds that a step took.
"""

import gc
import json
import os
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.workloads import WORKLOADS

TOLERANCES = {"float32": 1e-4, "float64": 1e-10}  # of each array's largest magnitude


def flattened(tree, path="result"):
    """Nested tensors as NumPy arrays by name."""
    if isinstance(tree, dict | tuple | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: x for key, item in items for k, x in flattened(item, f"{path}.{key}").items()}
    return {path: np.asarray(tree.detach().cpu() if hasattr(tree, "detach") else tree)}


def disagreement(results, expected, dtype):
    """How `results` first differ from what is expected, or None."""
    if set(results) != set(expected):
        return f"the results are {sorted(results)}, not {sorted(expected)}"
    for name, found in results.items():
        wanted = expected[name]
        if (found.shape, found.dtype) != (wanted.shape, dtype):
            return f"{name} is {found.dtype}{found.shape}, not {dtype}{wanted.shape}"
        error, scale = np.abs(found - wanted).max(), np.abs(wanted).max()
        if not error <= TOLERANCES[dtype] * scale:
            return f"{name} is off by {error:.3g}, in values up to {scale:.3g}"
    return None


def turns(step, batches, clock):
    """Each passes over all batches for 0.2 s or more, after a step that warms the caches."""
    timer = timeit.Timer(
        "for batch in batches: step(*batch)",
        "gc.enable()",
        clock,
        {"gc": gc, "step": step, "batches": batches},
    )
    passes = None
    for _ in sys.stdin:
        passes = passes or timer.autorange()[0]
        step(*batches[0])
        yield timer.timeit(passes) / passes / len(batches)


def resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(task, workload, framework, dtype, device, reference):
    """`task` is "time", "memory", or "reference" to save the results that the others must give."""
    wait = FRAMEWORKS[framework](dtype, device).wait

    def clock():
        wait()
        return time.perf_counter()

    imported = resident_bytes("VmRSS") if task == "memory" else None
    start = clock()
    step, batches = WORKLOADS[workload].build(framework, dtype, device)
    step(*batches[0])
    figures = {"first_call": clock() - start}
    if len(batches) > 1:
        calls = (partial(step, *batch) for batch in batches[1:])
        figures["new_size"] = max(timeit.timeit(call, timer=clock, number=1) for call in calls)
    if task == "memory":
        for batch in batches * 3:
            step(*batch)
        figures["memory"] = resident_bytes("VmHWM") - imported
    results = flattened([step(*batch) for batch in batches])
    if task == "reference":
        np.savez(reference, **results)
    elif problem := disagreement(results, np.load(reference), dtype):
        figures = {"wrong": problem}
    del results
    yield figures
    yield from turns(step, batches, clock)


if __name__ == "__main__":
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # what a framework prints is not an answer
        for answer in measure(*sys.argv[1:]):
            print(json.dumps(answer), file=answers, flush=True)
