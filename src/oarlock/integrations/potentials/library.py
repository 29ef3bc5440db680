"""Calls an exported potential from Python."""

import ctypes
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.exporting.library import Library


class _System(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("atom_count", "owned", "edge_count")),
        *((name, ctypes.c_void_p) for name in ("positions", "types", "cell", "edges", "shifts")),
    )


class _Results(ctypes.Structure):
    _fields_ = (
        ("energy", ctypes.c_double),
        ("virial", ctypes.c_double * 9),
        *((name, ctypes.c_void_p) for name in ("energies", "forces", "virials")),
    )


class Results(NamedTuple):
    energy: float
    virial: NDArray[np.float64]  # [3, 3], minus the stress times the volume
    energies: NDArray[np.float64]
    forces: NDArray[np.float64]
    virials: NDArray[np.float64]  # [atoms, 3, 3]


def _array(name: str, given: ArrayLike, dtype: Any, *shape: int) -> NDArray[Any]:
    array = np.asarray(given)
    if array.shape != shape and (array.size or 0 not in shape):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    array = array.astype(dtype, casting="same_kind" if array.size else "unsafe", copy=False)
    return np.require(array, requirements=["C", "A"])


class Potential:
    """One context of the potential in `folder`. Its arguments are those of `oarlock_system`."""

    def __init__(self, folder: str | os.PathLike[str], threads: int | None = None) -> None:
        self._library = Library(folder, threads)
        if (described := self._library.description.get("potential")) is None:
            raise ValueError(
                f"{folder} holds a function, and no potential; make one with `oarlock export` or "
                "export_potential"
            )
        self.cutoff: float = described["cutoff"]
        self.layers: int = described["layers"]
        self.elements: list[str] = described["elements"]
        self.energy_unit: str = described["units"]["energy"]

    def __call__(
        self,
        positions: ArrayLike,
        types: ArrayLike,
        cell: ArrayLike,
        edges: ArrayLike,
        shifts: ArrayLike,
        owned: int | None = None,
    ) -> Results:
        atoms, count, library = np.shape(types)[0], np.shape(edges)[0], self._library
        given = [
            _array("positions", positions, np.float64, atoms, 3),
            _array("types", types, np.int64, atoms),
            _array("cell", cell, np.float64, 3, 3),
            _array("edges", edges, np.int64, count, 2),
            _array("shifts", shifts, np.float64, count, 3),
        ]
        made = np.empty(atoms), np.empty((atoms, 3)), np.empty((atoms, 3, 3))
        system = _System(
            atoms, atoms if owned is None else owned, count, *(x.ctypes.data for x in given)
        )
        results = _Results(0, (), *(x.ctypes.data for x in made))
        with library.lock:
            pointers = library.context, ctypes.byref(system), ctypes.byref(results)
            library.check(library.functions.oarlock_evaluate(*pointers))
        return Results(results.energy, np.array(results.virial).reshape(3, 3), *made)
