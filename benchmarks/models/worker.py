"""Runs one PyTorch model in its package's environment, and answers in lines of JSON.

The first line on standard input that names a step, "train" or "infer", is answered with the figures
from its first calls. Each later one is a turn, answered with the seconds that the step took.
"count train" or "count infer" is answered with figures that are counted from Oarlock's plans.
"""

import gc
import itertools
import json
import os
import sys
import time
import timeit
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.models import build, symmetrix
from benchmarks.worker import disagreement, flattened, resident_bytes

SECONDS = 0.3  # of steps in each turn, at least
SIDE = 2048
SIZES = {"full": {}, "small": {"small": True}, "x10": {"copies": (5, 2, 1), "frames": 3}}


def inductor(step, batch):
    from torch.fx.experimental.proxy_tensor import make_fx

    # The graph is for this batch alone, so it may keep the values that the model reads.
    graph = make_fx(lambda batch: step(batch), _error_on_data_dependent_ops=False)(batch)
    return torch.no_grad(torch.compile(graph, dynamic=False, fullgraph=True))


def first_calls(step, batches, dtype):
    """The seconds of each batch's first step, and the results."""
    seconds, results = [], []
    for batch in batches:
        start = time.perf_counter()
        results.append(step(batch))
        seconds.append(time.perf_counter() - start)
    return seconds, {name: x.astype(dtype) for name, x in flattened(results).items() if x.size}


def turns(step, batches):
    batches = itertools.cycle(batches)
    while True:
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < SECONDS:
            step(next(batches))
            count += 1
        yield seconds / count


class Counter:
    """Keeps each program's graph, from which to count what a compiled step does."""

    def __init__(self):
        from oarlock.compiler.runtime.program import Program

        self._graphs, compile_ = weakref.WeakKeyDictionary(), Program.__init__

        def kept(program, graph, writes=()):
            self._graphs[program] = graph
            compile_(program, graph, writes)

        Program.__init__ = kept

    def figures(self, step, batch, dtype):
        """The "floor" is the step's operations, at the speed of a large matrix product."""
        from benchmarks.plans import Program, step_counts

        flops, graphs, call = [], [], Program.__call__

        def counted(program, *given):
            flops.append(program.profile(*given).flops)
            graphs.append(self._graphs[program])
            return call(program, *given)

        with mock.patch.object(Program, "__call__", counted):
            step(batch)
        x = np.ones((SIDE, SIDE), dtype)
        product = min(timeit.repeat(lambda: x @ x, number=1, repeat=7))
        two, many = (step_counts(graphs, threads) for threads in (2, 128))
        return {
            "floor": sum(flops) / (2 * SIDE**3) * product,
            "memory_at_128": many.memory / two.memory,
            "spread_at_128": many.work / many.span,
        }


def answers(task, name, framework, dtype, folder, size):
    """Eager PyTorch saves its results in `folder`, and the others must give the same."""
    model = build(name, dtype, **SIZES[size])
    batches = model.batches[
        : 1 if framework in ("inductor", "symmetrix") or task == "memory" else 3
    ]
    if framework == "oarlock":
        import oarlock.torch

        counter = Counter()
        oarlock.torch.compile(model.module)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    built, running = resident_bytes("VmRSS"), {}
    for kind in map(str.strip, sys.stdin):
        if kind.startswith("count"):
            yield counter.figures(getattr(model, kind.split()[1]), batches[0], dtype)
            continue
        if kind in running:
            yield next(running[kind])
            continue
        step, start = getattr(model, kind), time.perf_counter()
        step = inductor(step, batches[0]) if framework == "inductor" else step
        if framework == "symmetrix":
            step = symmetrix.inference(model.module, dtype, folder)
        captured = time.perf_counter() - start
        seconds, results = first_calls(step, batches, dtype)
        figures = {
            "first_calls": captured + sum(seconds[:2]),
            "new_size": seconds[-1],
            "memory": resident_bytes("VmHWM") - built,
        }
        reference = Path(folder, f"{name}-{kind}.npz")
        if framework == "torch" and task == "time":
            np.savez(reference, **results)
        elif task == "time":
            saved = np.load(reference)
            expected = {x: saved[x] for x in saved if int(x.split(".")[1]) < len(batches)}
            if size == "x10":  # copies of a periodic frame have its mean loss
                results, expected = (
                    {name: x for name, x in found.items() if name.endswith("loss")}
                    for found in (results, expected)
                )
            if problem := disagreement(results, expected, dtype):
                figures = {"wrong": problem}
        running[kind] = turns(step, batches)
        yield figures


if __name__ == "__main__":
    with open(os.dup(1), "w") as lines:
        os.dup2(2, 1)  # what a framework prints is not an answer
        for answer in answers(*sys.argv[1:]):
            print(json.dumps(answer), file=lines, flush=True)
