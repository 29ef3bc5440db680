"""An ASE calculator over a `.dp` file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.potential import Potential


class Calculator(calculator.Calculator):
    """Energies, forces and stress from a DPA3 `model`, which is a frozen file or a checkpoint.

    Chemical symbols are looked up in the model's `type_map`. One compiled program serves every
    structure, with any cell and any mix of periodic and open directions.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(self, model: str | os.PathLike[str], device: str = "cpu") -> None:
        super().__init__()
        self._potential = Potential(files.read(Path(model)).model, device)

    def stats(self) -> Any:
        """The compiled program's counts of calls, traces and compiles."""
        return self._potential.predict.stats()

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms, known = self.atoms, self._potential.type_map
        if atoms is None:
            raise ValueError("the calculator has no atoms")
        symbols = list(atoms.symbols)
        if unknown := sorted(set(symbols) - set(known)):
            raise ValueError(f"the model knows {', '.join(known)}, but not {', '.join(unknown)}")
        types = np.array([known.index(symbol) for symbol in symbols])
        frame = Frame(types, atoms.positions, np.asarray(atoms.cell), atoms.pbc)
        outputs = self._potential.predict(self._potential.graph([frame]))
        energy = outputs["energy"].item()
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": outputs["atom_energy"].numpy(force=True)[:, 0],
            "forces": outputs["force"].numpy(force=True),
        }
        if atoms.cell.rank == 3:  # ASE raises its own error for a stress without a volume
            virial = outputs["virial"].numpy(force=True).reshape(3, 3)
            self.results["stress"] = full_3x3_to_voigt_6_stress(-virial / atoms.cell.volume)
