"""Takes one measurement in a process of its own, and writes it to a JSON file."""

import gc
import json
import statistics
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.workloads import WORKLOADS

TOLERANCES = {"float32": 1e-4, "float64": 1e-10}  # of each array's largest magnitude
ROUNDS, SECONDS = 7, 2.0  # at least


def flattened(tree, path="result"):
    """Nested tensors as NumPy arrays by name."""
    if isinstance(tree, dict | tuple | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: x for key, item in items for k, x in flattened(item, f"{path}.{key}").items()}
    return {path: np.asarray(tree.detach() if hasattr(tree, "detach") else tree)}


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


def seconds_per_call(step, batches):
    """The median over rounds, each of which passes over all batches one or more times."""
    timer = timeit.Timer(
        "for batch in batches: step(*batch)",
        "gc.enable()",
        globals={"gc": gc, "step": step, "batches": batches},
    )
    passes, _ = timer.autorange()
    rounds = []
    while len(rounds) < ROUNDS or sum(rounds) < SECONDS:
        rounds.append(timer.timeit(passes))
    return statistics.median(rounds) / passes / len(batches)


def resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(task, workload, framework, dtype, reference):
    """`task` is "time", "memory", or "reference" to save the results that the others must give."""
    FRAMEWORKS[framework](dtype)
    imported = resident_bytes("VmRSS") if task == "memory" else None
    start = time.perf_counter()
    step, batches = WORKLOADS[workload].build(framework, dtype)
    step(*batches[0])
    figures = {"first_call": time.perf_counter() - start}
    if len(batches) > 1:
        figures["new_size"] = max(timeit.timeit(partial(step, *x), number=1) for x in batches[1:])
    if task == "memory":
        for batch in batches * 3:
            step(*batch)
        figures["memory"] = resident_bytes("VmHWM") - imported
    results = flattened([step(*batch) for batch in batches])
    if task == "reference":
        np.savez(reference, **results)
    elif problem := disagreement(results, np.load(reference), dtype):
        return {"wrong": problem}
    del results
    if task == "time":
        figures["time"] = seconds_per_call(step, batches)
    return figures


if __name__ == "__main__":
    output, *job = sys.argv[1:]
    Path(output).write_text(json.dumps(measure(*job)))
