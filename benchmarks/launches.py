"""Counts a training step's launches and memory on CUDA, and times the host's part of it.

No GPU is used: NVIDIA's calls return at once, so their own time is not in the figures.

python -m benchmarks.launches
"""

import re
import statistics
import time
from typing import NamedTuple

import numpy as np

import oarlock as ol
from benchmarks.frameworks import Oarlock
from benchmarks.workloads import WORKLOADS
from tests.backends.cuda import idle


class Counts(NamedTuple):
    launches: int
    moved: int  # bytes
    held: int  # the most bytes in use, with the inputs
    seconds: float
    explanation: str


def _with_adam(gradients_of, weights):
    optimizer = ol.optim.Adam([x.requires_grad_() for x in weights.values()])

    def step(lists, labels):
        loss, gradients = gradients_of(weights, lists, labels)
        for name, x in weights.items():
            x.grad = gradients[name]
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def measured(name, repeats=300):
    """DPA3's step includes its optimizer."""
    workload, fw = WORKLOADS[name], Oarlock("float32", "cuda")
    data = workload.data(np.random.default_rng(0))[0]
    with idle.installed() as driver:
        step, batch = workload.program(fw), fw.arrays(data)
        if name == "dpa3":
            step, batch = _with_adam(step, batch[0]), batch[1:]
        step, times = fw.compile(step, batch, workload.dynamic), []
        step(*batch)
        for _ in range(repeats):
            start = time.thread_time()
            step(*batch)
            times.append(time.thread_time() - start)
        text = step.explain(*batch)
    ((launches, moved),) = re.findall(r"(\d+) launches .* move ([\d,]+) bytes", text)
    moved = int(moved.replace(",", ""))
    return Counts(int(launches), moved, driver._pool.most, statistics.median(times), text)


if __name__ == "__main__":
    for name in "message_passing", "dpa3":
        launches, moved, held, seconds, _ = measured(name)
        print(
            f"{name}: {launches} launches move {moved / 1e6:,.0f} MB and hold {held / 1e6:,.0f} MB;"
            f" the host takes {seconds * 1e6:,.0f} µs, or {seconds * 1e6 / launches:.1f} a launch"
        )
