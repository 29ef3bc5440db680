"""The shared frames of liquid water: 192 atoms, and about 10,000 edges within 5 Å."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "water" / "data" / "data_0"
CUTOFF = 5.0
NEIGHBOURS = 52.0  # of an atom, on average


def frames(count, small=False, copies=(1, 1, 1)):
    """Labelled `ase.Atoms`. A small frame is a slab of about 30 atoms, and their number changes."""
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointCalculator

    names = np.array((FOLDER / "type_map.raw").read_text().split())
    symbols = names[np.loadtxt(FOLDER / "type.raw", dtype=int)]
    tables = (
        np.load(FOLDER / "set.000" / f"{name}.npy")[:count].astype(float)
        for name in ("coord", "box", "energy", "force")
    )
    found = []
    for positions, cell, energy, forces in zip(*tables):
        atoms = Atoms(symbols, positions.reshape(-1, 3), cell=cell.reshape(3, 3), pbc=True)
        kept = atoms.get_scaled_positions()[:, 0] < (0.15 if small else np.inf)
        atoms, times = atoms[kept].repeat(copies), np.prod(copies)
        energy, forces = (
            energy * kept.mean() * times,
            np.tile(forces.reshape(-1, 3)[kept], (times, 1)),
        )
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
        found.append(atoms)
    return found
