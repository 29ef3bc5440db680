"""An ASE calculator over an exported potential."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import vesin
from ase import Atoms, units
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from oarlock.integrations.potentials import Potential

_ELECTRONVOLTS = {"eV": 1.0, "kcal/mol": units.kcal / units.mol}


class _NeighbourList:
    """The pairs within `cutoff + skin`, which hold all within `cutoff` until the atoms move far."""

    def __init__(self, atoms: Atoms, cutoff: float, skin: float) -> None:
        self._cutoff, self._skin, self._periodic = cutoff, skin, atoms.pbc.copy()
        self._positions, self._cell = atoms.positions.copy(), atoms.cell.array.copy()
        if np.linalg.matrix_rank(self._cell * atoms.pbc[:, None]) < atoms.pbc.sum():
            raise ValueError(
                f"the atoms are periodic, and have the flat cell {self._cell.tolist()}"
            )
        # One thread, because a second pool would spin against the library's.
        search = vesin.NeighborList(cutoff=cutoff + skin, full_list=True, n_threads=1)
        edges, shifts = search.compute(self._positions, self._cell, self._periodic, "PS")
        self.edges, self.shifts = edges.astype(np.int64), shifts.astype(np.float64)

    def serves(self, atoms: Atoms) -> bool:
        if len(atoms) != len(self._positions) or (atoms.pbc != self._periodic).any():
            return False
        expected, shrinking = self._positions, 1.0
        if not np.array_equal(atoms.cell.array, self._cell):
            if np.linalg.matrix_rank(self._cell) < 3:
                return False
            strain = np.linalg.solve(self._cell, atoms.cell.array)
            expected, shrinking = expected @ strain, float(np.linalg.norm(strain, -2))
        moved = np.linalg.norm(atoms.positions - expected, axis=1).max(initial=0)
        return bool(shrinking * (self._cutoff + self._skin) - 2 * moved >= self._cutoff)


class Calculator(calculator.Calculator):
    """Energies, forces and stress from the potential in an exported `folder`.

    Its neighbour list has a `skin`, in angstrom, and is made again only when an atom may have
    crossed that. `searches` counts how often.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]  # noqa: RUF012

    def __init__(
        self, folder: str | os.PathLike[str], *, threads: int | None = None, skin: float = 1.0
    ) -> None:
        super().__init__()
        if not 0 <= skin < np.inf:
            raise ValueError(f"the skin must be a length of 0 or more, not {skin}")
        self._opened = Path(folder).absolute(), threads
        self._potential, self._skin = Potential(*self._opened), float(skin)
        self._neighbours: _NeighbourList | None = None
        self.searches = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the folder again."""
        return vars(self) | {"_potential": None, "results": dict(self.results)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _potential=Potential(*state["_opened"]))

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results: dict[str, Any] = {}
        atoms, potential = self.atoms, self._potential
        if atoms is None:
            raise ValueError("the calculator has no atoms")
        if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
            raise ValueError("the atoms have a position or a cell that is not finite")
        types = self._types(atoms)
        if (near := self._neighbours) is None or not near.serves(atoms):
            near = self._neighbours = _NeighbourList(atoms, potential.cutoff, self._skin)
            self.searches += 1
        found = potential(atoms.positions, types, atoms.cell.array, near.edges, near.shifts)
        unit = _ELECTRONVOLTS[potential.energy_unit]
        self.results = dict.fromkeys(("energy", "free_energy"), found.energy * unit)
        self.results |= {"energies": found.energies * unit, "forces": found.forces * unit}
        if atoms.cell.rank == 3:  # ASE raises its own error for a stress without a volume
            for name, virial in ("stress", found.virial), ("stresses", found.virials):
                self.results[name] = full_3x3_to_voigt_6_stress(virial) * (
                    -unit / atoms.cell.volume
                )

    def _types(self, atoms: Atoms) -> Any:
        known = self._potential.elements
        _, firsts, which = np.unique(atoms.numbers, return_index=True, return_inverse=True)
        symbols = [atoms.symbols[int(i)] for i in firsts]
        if unknown := [x for x in symbols if x not in known]:
            raise ValueError(f"the model knows {', '.join(known)}, but not {', '.join(unknown)}")
        return np.array(list(map(known.index, symbols)), np.int64)[which]
