"""Extended XYZ files and LMDB data sets, rewritten as DeePMD-kit's own systems.

Frames with the same composition, periodicity and labels become one system.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import numpy as np
from ase.io import iread
from ase.io.formats import open_with_compression
from ase.stress import voigt_6_to_full_3x3_stress
from deepmd.dpmodel.utils.lmdb_data import LmdbDataReader
from numpy.typing import NDArray

from oarlock.integrations.deepmd.system import meant

_XYZ = (".xyz", ".extxyz")
_VACUUM = 100.0  # Å between the images along an open direction, which no model's cutoff reaches
_SPELLINGS = {"forces": "force", "energies": "atom_ener", "virials": "virial"}


class _Structure(NamedTuple):
    symbols: list[str]
    arrays: dict[str, NDArray[Any]]  # by DeePMD-kit's names; "box" only if it is periodic


def is_needed(path: Path) -> bool:
    is_xyz = Path(path.name.lower().removesuffix(".gz")).suffix in _XYZ
    return (is_xyz and path.is_file()) or (path / "data.mdb").is_file()


def convert(path: Path, type_map: list[str], wanted: Mapping[str, Any], to: Path) -> dict[str, str]:
    """Write the `wanted` arrays of `path` under `to`. Returns the systems' folders, by title."""
    groups: dict[tuple[Any, ...], list[dict[str, NDArray[Any]]]] = defaultdict(list)
    structures = _from_lmdb(path, type_map) if path.is_dir() else _from_xyz(path, wanted)
    for number, (symbols, arrays) in enumerate(structures):
        if unknown := sorted(set(symbols) - set(type_map)):
            raise ValueError(
                f"frame {number} has {', '.join(unknown)}, but the type_map is {type_map}"
            )
        if not symbols:
            raise ValueError(f"frame {number} has no atoms")
        types = np.array([type_map.index(symbol) for symbol in symbols])
        rows = _rows(arrays, np.argsort(types, kind="stable"), wanted, number)
        groups[tuple(np.sort(types).tolist()), *sorted(rows)].append(rows)
    if not groups:
        raise ValueError("it has no frames")

    folders: dict[str, str] = {}
    for number, ((kinds, *names), frames) in enumerate(groups.items()):
        ((folder := to / str(number)) / "set.000").mkdir(parents=True)
        np.savetxt(folder / "type.raw", kinds, fmt="%d")
        (folder / "type_map.raw").write_text("\n".join(type_map), "utf-8")
        for name in names:
            np.save(folder / "set.000" / f"{name}.npy", [frame[name] for frame in frames])
        if "box" not in names:
            (folder / "nopbc").touch()
        formula = "".join(f"{type_map[kind]}{count}" for kind, count in Counter(kinds).items())
        folders[f"{path}#{number:0{len(str(len(groups) - 1))}}:{formula}"] = str(folder)
    return folders


def _rows(
    arrays: dict[str, NDArray[Any]], order: NDArray[Any], wanted: Mapping[str, Any], number: int
) -> dict[str, NDArray[Any]]:
    """A frame's arrays, checked, flat and with their atoms in that order."""
    atoms = len(order)
    sizes = {"coord": (atoms, 3), "box": (1, 9)}
    sizes |= {key: (atoms if item.atomic else 1, item.ndof) for key, item in wanted.items()}
    if "hessian" in sizes:
        sizes["hessian"] = atoms, 9 * atoms
    rows = {}
    for key, (count, width) in sizes.items():
        if key not in arrays:
            if key in wanted and wanted[key].must:
                raise ValueError(f"frame {number} has no {key}")
            continue
        if (value := np.asarray(arrays[key])).dtype.kind not in "iuf" or not np.isfinite(
            value
        ).all():
            raise ValueError(f"the {key} of frame {number} is not finite numbers: {value}")
        if value.size != count * width:
            raise ValueError(
                f"the {key} of frame {number} has {value.size} numbers, but needs {count * width}"
            )
        if key == "hessian":
            value = value.reshape(atoms, 3, atoms, 3)[:, :, order]
        rows[key] = value.reshape(count, width)[order if count > 1 else [0]].ravel().astype(float)
    return rows


def _from_xyz(path: Path, wanted: Mapping[str, Any]) -> Iterator[_Structure]:
    with open_with_compression(str(path), "rb") as file:
        lines = file.read().decode("utf-8-sig").strip().splitlines()
    for number, atoms in enumerate(iread(_framed(lines), format="extxyz")):
        given = {**atoms.info, **atoms.arrays, **(atoms.calc.results if atoms.calc else {})}
        arrays = {_SPELLINGS.get(key, key): x for key, x in given.items()}
        if "virial" not in arrays and "stress" in arrays and atoms.cell.rank == 3:
            stress = voigt_6_to_full_3x3_stress(arrays["stress"])
            arrays["virial"] = -atoms.cell.volume * stress
        _refuse_lookalikes(given, arrays, wanted, number)
        arrays.pop("box", None)
        if atoms.pbc.any():
            cell = atoms.cell.array * atoms.pbc[:, None]
            if np.linalg.matrix_rank(cell) < atoms.pbc.sum():
                raise ValueError(f"frame {number} is periodic, but has the Lattice {cell.tolist()}")
            span = np.linalg.norm(np.ptp(atoms.positions, axis=0)) + _VACUUM
            cell[~atoms.pbc] = span * np.linalg.svd(cell)[2][atoms.pbc.sum() :]
            arrays["box"] = cell
        yield _Structure(list(atoms.symbols), arrays | {"coord": atoms.positions})


def _refuse_lookalikes(
    given: Mapping[str, Any], arrays: Mapping[str, Any], wanted: Mapping[str, Any], number: int
) -> None:
    """Raise if a key such as "REF_energy" or "lattice" seems to be meant as one that is absent."""
    for name in given.keys() - _SPELLINGS.keys():
        if name.lower() in ("lattice", "cell", "pbc"):
            raise ValueError(
                f"frame {number} has {name}, which ASE does not read: write Lattice and pbc"
            )
        for key in {meant(word) for word in (name.lower(), *name.lower().split("_"))} - {None}:
            label = "virial" if key == "stress" else key
            if label in wanted and label not in arrays:
                raise ValueError(
                    f"frame {number} has {name}, but no {key} that can be read: rename it"
                )


def _framed(lines: list[str]) -> StringIO:
    """The frames' text, once each has the rows that it says. ASE stops at an empty line."""
    kept, start = [], 0
    while start < len(lines):
        if not (count := lines[start].strip()):
            start += 1
            continue
        if not count.isdecimal():
            raise ValueError(
                f"line {start + 1} should give a frame's number of atoms, not {count!r}"
            )
        frame = lines[start : start + 2 + int(count)]
        widths = [len(line.split()) for line in frame[2:]]
        if len(widths) < int(count):
            raise ValueError(f"line {start + 1} gives {count} atoms, but only {len(widths)} follow")
        declared = re.search(r'Properties="?([^\s"]+)', frame[1])
        width = sum(map(int, declared[1].split(":")[2::3])) if declared else 4
        for row, found in enumerate(widths, start + 3):
            if found != width:
                raise ValueError(f"line {row} has {found} columns, but Properties gives {width}")
        kept += frame
        start += len(frame)
    return StringIO("\n".join(kept) + "\n")


def _from_lmdb(path: Path, type_map: list[str]) -> Iterator[_Structure]:
    try:
        reader = LmdbDataReader(str(path), type_map)
    except lmdb.Error as error:
        raise ValueError(error) from error
    for number in range(len(reader)):
        frame = reader[number]
        if (types := frame["atype"]).min(initial=0) < 0 or types.max(initial=0) >= len(type_map):
            raise ValueError(f"frame {number} has a type that is no position in {type_map}")
        arrays = {key: x for key, x in frame.items() if frame.get(f"find_{key}", 1)}
        if not np.any(arrays.get("box", 0)):
            arrays.pop("box", None)
        yield _Structure([type_map[kind] for kind in types], arrays)
