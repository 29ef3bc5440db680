"""Exports a model, or runs its dynamics in ASE, and answers in lines of JSON.

    export NAME DTYPE FOLDER
    torch|oarlock NAME DTYPE FOLDER CELLS

Dynamics answer first with the figures of their first forces, and then each line with a turn's
seconds a step. PyTorch saves those forces in the folder, and Oarlock's must be the same.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet

from benchmarks.models import water
from benchmarks.worker import disagreement, resident_bytes

FEMTOSECONDS = 0.5
SECONDS = 3  # of steps in each turn, at least
REPEATS = {4: (1, 2, 2), 8: (2, 2, 2), 40: (2, 4, 5)}


def box(cells):
    """That many of the frame of 192 atoms, at 300 K."""
    atoms = water.frames(1)[0].repeat(REPEATS[cells])
    atoms.calc = None
    atoms.wrap()
    spread = np.sqrt(atoms.get_masses() * 300 * units.kB)[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).standard_normal((len(atoms), 3)))
    return atoms


def source(name, folder):
    if name == "sevennet":
        return "7net-0"
    from benchmarks.models import mace

    mace.torch.save(mace.model(), path := Path(folder, "water.model"))
    return str(path)


def export(name, dtype, folder):
    from oarlock.cli import app

    words = ["export", source(name, folder), str(Path(folder, name)), f"--dtype={dtype}"]
    start = time.perf_counter()
    if app(words, standalone_mode=False):
        sys.exit(1)
    yield {"time": time.perf_counter() - start}


def own_calculator(name, dtype, folder):
    if name == "sevennet":
        from sevenn.calculator import SevenNetCalculator

        calculator = SevenNetCalculator(source(name, folder), device="cpu")
    else:
        from mace.calculators import MACECalculator

        calculator = MACECalculator(source(name, folder), default_dtype=dtype)
    for atoms in water.frames(4, small=True):  # TorchScript optimizes in its first calls
        calculator.get_forces(atoms)
    return calculator


def dynamics(framework, name, dtype, folder, cells):
    atoms, figures = box(int(cells)), {}
    if framework == "oarlock":
        from oarlock.integrations.ase import Calculator

        before, start = resident_bytes("VmRSS"), time.perf_counter()
        atoms.calc = Calculator(Path(folder, name))
        figures["loading"] = time.perf_counter() - start
        forces = atoms.get_forces()
        figures["memory"] = resident_bytes("VmHWM") - before
    else:
        atoms.calc = own_calculator(name, dtype, folder)
        forces = atoms.get_forces()
    reference = Path(folder, f"{name}-{cells}.npy")
    if framework == "torch":
        np.save(reference, forces)
    elif reference.exists():
        pair = ({"forces": x.astype(dtype)} for x in (forces, np.load(reference)))
        if problem := disagreement(*pair, dtype):
            figures = {"wrong": problem}
    yield figures
    integrator = VelocityVerlet(atoms, FEMTOSECONDS * units.fs)
    for _ in sys.stdin:
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < SECONDS:
            integrator.step()
            count += 1
        yield seconds / count


if __name__ == "__main__":
    with open(os.dup(1), "w") as lines:
        os.dup2(2, 1)  # what a framework prints is not an answer
        task, *rest = sys.argv[1:]
        for answer in export(*rest) if task == "export" else dynamics(task, *rest):
            print(json.dumps(answer), file=lines, flush=True)
