"""An ASE calculator over a `.dp` file."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray

from oarlock.integrations.deepmd import models
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.potential import Potential, load


class Calculator(calculator.Calculator):
    """The outputs of `model`, a frozen file or a checkpoint, or of its branch `head`.

    Chemical symbols are looked up in the model's `type_map`, and its parameters in
    `atoms.info["fparam"]`, `atoms.arrays["aparam"]` and `atoms.arrays["spin"]`. One compiled
    program serves every structure, with any cell and any mix of periodic and open directions.
    """

    def __init__(
        self, model: str | os.PathLike[str], device: str = "cpu", head: str | None = None
    ) -> None:
        super().__init__()
        self._potential = load(model, device, head)
        key = self._potential.names.key
        self.implemented_properties = [key, f"atom_{key}"]
        if key == "energy":
            self.implemented_properties = [
                "energy",
                "free_energy",
                "energies",
                "forces",
                "stress",
                "hessian",
            ]
            self.implemented_properties += ["force_mag"] * self._potential.model().has_spin()

    def __getstate__(self) -> dict[str, Any]:
        """With the model itself, since its file may change or be out of a worker's reach."""
        data = models.serialized(self._potential.model())
        return vars(self) | {"_potential": (data, str(self._potential.device))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        data, device = state["_potential"]
        self.__dict__.update(state, _potential=Potential(models.deserialized(data), device))
        self.results = dict(state["results"])

    def stats(self) -> Any:
        """The compiled program's counts of calls, traces and compiles."""
        return self._potential.predict.stats()

    def get_hessian(self, atoms: Atoms | None = None) -> NDArray[np.float64]:
        """The energy's exact second derivatives, [3 atoms, 3 atoms] in eV/Å²."""
        hessian: NDArray[np.float64] = self.get_property("hessian", atoms)
        return hessian

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes: list[str] = super().check_state(atoms, tol)
        if self.atoms is None:
            return changes
        old, new = _parameters(self.atoms), _parameters(atoms)
        return changes + [x for x in old | new if not np.array_equal(old.get(x), new.get(x))]  # type: ignore[arg-type]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms, known, names = self.atoms, self._potential.type_map, self._potential.names
        if atoms is None:
            raise ValueError("the calculator has no atoms")
        if "fparam" in atoms.info:  # a copy of the atoms still shares it
            atoms.info["fparam"] = np.array(atoms.info["fparam"])
        symbols = list(atoms.symbols)
        if unknown := sorted(set(symbols) - set(known)):
            raise ValueError(f"the model knows {', '.join(known)}, but not {', '.join(unknown)}")
        types = np.array([known.index(symbol) for symbol in symbols])
        frame = Frame(types, atoms.positions, np.asarray(atoms.cell), atoms.pbc, _parameters(atoms))
        tensors = self._potential.predict(self._potential.graph([frame]))
        outputs = {name: x.numpy(force=True) for name, x in tensors.items()}
        each, total = outputs[names.atomic], outputs[names.total][0]
        if names.key != "energy":
            shape = (3, 3) if names.key == "polarizability" else (-1,)
            self.results = {
                names.key: total.reshape(shape),
                f"atom_{names.key}": each.reshape(len(each), *shape),
            }
            return
        energy = total.item()
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": each[:, 0],
            "forces": outputs["force"],
        }
        if atoms.cell.rank == 3:  # ASE raises its own error for a stress without a volume
            stress = -outputs["virial"].reshape(3, 3) / atoms.cell.volume
            self.results["stress"] = full_3x3_to_voigt_6_stress(stress)
        if "force_mag" in outputs:
            self.results["force_mag"] = outputs["force_mag"]
        if "hessian" in properties:
            self.results["hessian"] = self._potential.hessian(frame)


def _parameters(atoms: Atoms) -> dict[str, NDArray[Any]]:
    given = atoms.info | atoms.arrays
    return {name: np.asarray(given[name]) for name in ("fparam", "aparam", "spin") if name in given}
