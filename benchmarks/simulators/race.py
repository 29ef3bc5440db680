"""Measures steps of dynamics, each simulator in a process of its own and on all the cores."""

import functools
import re
import statistics
import tempfile
from contextlib import ExitStack, contextmanager

from benchmarks.models import python, water
from benchmarks.runner import TUNABLES, Failed, Wrong, started_python
from benchmarks.simulators import lammps
from oarlock.backends.cpu import host

MODELS = ("mace", "sevennet")
CELLS = 8  # of 192 atoms
GROWN_CELLS = 4, 40  # SevenNet-0 takes most of a megabyte an atom
ROUNDS = 2  # a step of the models' own calculators takes ten seconds
LAMMPS_STEPS = 8


@contextmanager
def _started(run, task, name, *more):
    if not python(name).exists():
        raise Failed(f"there is no {python(name)}: `make bench` makes it")
    if not water.FOLDER.exists():
        raise Failed(f"there are no water frames in {water.FOLDER}")
    environment = {"OARLOCK_CACHE_DIR": str(run.folder / f"{name}-cache")}
    environment |= {"GLIBC_TUNABLES": TUNABLES} if task == "torch" else {}
    arguments = "-m", "benchmarks.simulators.worker", task, name, run.dtype, run.folder, *more
    with started_python(arguments, environment, python(name)) as ask:
        if "wrong" in (figures := ask()):
            raise Wrong(figures["wrong"])
        yield figures, ask


@functools.cache
def export_seconds(run, name):
    with _started(run, "export", name) as (figures, _):
        return figures["time"]


def _in_turns(run, name, *jobs):
    export_seconds(run, name)
    with ExitStack() as processes:
        started = [processes.enter_context(_started(run, fw, name, cells)) for fw, cells in jobs]
        rounds = [[ask("\n") for _, ask in started] for _ in range(ROUNDS)]
    return [x | {"time": statistics.median(times)} for (x, _), times in zip(started, zip(*rounds))]


@functools.cache
def in_ase(run, name):
    """By framework, the "time" of a step. Oarlock has its "loading" too."""
    rivals = [fw for fw in ("torch", "oarlock") if fw in run.frameworks]
    return dict(zip(rivals, _in_turns(run, name, *((fw, CELLS) for fw in rivals))))


@functools.cache
def growth(run, name):
    """The ratios of "time" and "memory" at ten times the atoms."""
    small, large = _in_turns(run, name, *(("oarlock", n) for n in GROWN_CELLS))
    return {figure: large[figure] / small[figure] for figure in ("time", "memory")}


def in_lammps(run, name, ranks):
    """Seconds a step, with the cores divided among the ranks."""
    if not lammps.PLUGIN.exists():
        raise Failed(f"there is no {lammps.PLUGIN}: `make bench` makes it")
    export_seconds(run, name)
    from benchmarks.simulators import worker  # these need ASE
    from oarlock.integrations.potentials import Potential

    potential = Potential(run.folder / name)
    ghosts = f"comm_modify cutoff {potential.layers * potential.cutoff + 1}" * (ranks > 1)
    with tempfile.TemporaryDirectory() as scratch:
        script = f"""{lammps.preamble(worker.box(CELLS), scratch)}
            {ghosts}
            pair_style oarlock threads {max(host.machine().threads // ranks, 1)}
            pair_coeff * * "{run.folder / name}" H O
            velocity all create 300 1
            timestep {worker.FEMTOSECONDS / 1000}
            fix move all nve
            run {LAMMPS_STEPS}
        """
        try:
            said = lammps.run(script, scratch, ranks)
        except lammps.LammpsError as error:
            raise Failed(error) from None
    return float(re.search(r"Loop time of (\S+)", said)[1]) / LAMMPS_STEPS
