"""Measures a PyTorch model eagerly and compiled, each in a process of its own.

An eager step takes seconds, so one process serves all of a model's rows, and there are few rounds.
"""

import functools
import statistics
import tempfile
from contextlib import ExitStack

from benchmarks.models import POTENTIALS, python, water
from benchmarks.runner import ROUNDS, TUNABLES, Failed, Wrong, figures_of, started_python

SLOW_ROUNDS = 3  # for the potentials: one for each frame


def steps(name):
    return ("train", "infer") if name in POTENTIALS else ("train",)


def figures(run, name, frameworks, framework, kind, size="full"):
    """A step's "time", and the "first_calls", "new_size" and "memory" of its first three calls.

    For Oarlock on a potential, also those of `worker.Counter`.
    """
    return figures_of(_race(run, name, frameworks, size)[framework, kind])


@functools.cache
def growth(run, name, frameworks):
    """Training's "time" and "memory" at ten times the atoms, over those of one frame."""
    usual = figures(run, name, frameworks, "oarlock", "train")
    with _started(run, "time", name, "oarlock", "x10") as ask:
        large = _checked(ask("train\n"))
        large["time"] = statistics.median(ask("train\n") for _ in range(SLOW_ROUNDS))
    return {figure: large[figure] / usual[figure] for figure in ("time", "memory")}


def _checked(found):
    if "wrong" in found:
        raise Wrong(found["wrong"])
    return found


def eager_memory(run, name, size="full"):
    """From a process without the tunables, which trade memory for time."""
    with _started(run, "memory", name, "torch", size) as ask:
        return ask("train\n")["memory"]


@functools.cache
def _race(run, name, frameworks, size):
    # Eager PyTorch always runs, and first, since the others must give its results.
    rivals = ["torch", *(fw for fw in frameworks if fw != "torch" and fw in run.frameworks)]
    outcomes = {}
    with ExitStack() as processes:
        asks = {}
        for kind in steps(name):
            times = {}
            has_symmetrix = (name, kind, size) == ("mace", "infer", "full")
            for fw in [*rivals, *["symmetrix"] * (has_symmetrix and "symmetrix" in frameworks)]:
                try:
                    if fw != "torch":
                        figures_of(outcomes["torch", kind])
                    if fw not in asks:
                        asks[fw] = processes.enter_context(_started(run, "time", name, fw, size))
                    outcomes[fw, kind] = _checked(asks[fw](f"{kind}\n"))
                    times[fw] = []
                except Failed as error:
                    outcomes[fw, kind] = error
                    asks.pop(fw, None)
            for _ in range(SLOW_ROUNDS if name in POTENTIALS else ROUNDS):
                for fw in list(times):
                    try:
                        times[fw].append(asks[fw](f"{kind}\n"))
                        outcomes[fw, kind]["time"] = statistics.median(times[fw])
                    except Failed as error:
                        outcomes[fw, kind] = error
                        del times[fw], asks[fw]
            if name in POTENTIALS and "oarlock" in times:
                outcomes["oarlock", kind] |= asks["oarlock"](f"count {kind}\n")
    return outcomes


def _started(run, task, name, framework, size):
    if not python(name).exists():
        raise Failed(f"there is no {python(name)}: `make bench` makes it")
    if name in POTENTIALS and not water.FOLDER.exists():
        raise Failed(f"there are no water frames in {water.FOLDER}")
    cache = tempfile.mkdtemp(dir=run.folder)  # so that every compile finds it empty
    environment = {"OARLOCK_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    if task == "time" and framework != "oarlock":
        environment["GLIBC_TUNABLES"] = TUNABLES
    arguments = "-m", "benchmarks.models.worker", task, name, framework, run.dtype, run.folder, size
    return started_python(arguments, environment, python(name))
