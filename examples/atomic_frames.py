"""The data for `force_field.py`: frames of atoms with energies and forces, and their neighbours.

Units are Å and eV. Nothing here uses Oarlock.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

CUTOFF = 5.0
THINNEST_CELL = 1.0  # a thinner one is a mistake, and would need a vast number of images


class DataError(Exception):
    """A file cannot be used. The message is one line, and begins with the file's path."""


@dataclass
class Frame:
    source: str  # where the positions come from, for messages
    species: np.ndarray  # [atoms] of names
    positions: np.ndarray  # [atoms, 3]
    cell: np.ndarray | None  # a lattice vector in each row, or None for no periodicity
    energy: float = 0.0
    forces: np.ndarray | None = None  # [atoms, 3]

    @cached_property
    def neighbours(self):
        """The pairs within `CUTOFF` as `edges` [n, 2] and `shifts` [n, 3].

        Edge (i, j) is the vector `positions[j] - positions[i] + shift`, to some image of atom j.
        """
        positions, count = self.positions, len(self.positions)
        inside, images = np.zeros_like(positions), np.zeros((1, 3))
        if self.cell is not None:
            inside = -np.floor(positions @ np.linalg.inv(self.cell)) @ self.cell
            reach = np.ceil(CUTOFF / thicknesses(self.cell)).astype(int)
            images = np.array(list(product(*(range(-n, n + 1) for n in reach)))) @ self.cell
        copies = (images[:, None] + positions + inside).reshape(-1, 3)
        pairs = KDTree(positions + inside).sparse_distance_matrix(
            KDTree(copies, balanced_tree=False), CUTOFF, output_type="ndarray"
        )
        pairs = pairs[pairs["j"] != len(images) // 2 * count + pairs["i"]]  # an atom and itself
        pairs = pairs[np.argsort(pairs["i"], kind="stable")]
        i, (image, j) = pairs["i"], np.divmod(pairs["j"], count)
        if len(same := np.flatnonzero(pairs["v"] < 1e-3)):
            raise DataError(f"{self.source}: atoms {i[same[0]]} and {j[same[0]]} coincide")
        return np.stack([i, j], axis=1), images[image] + inside[j] - inside[i]


def thicknesses(cell):
    """The distances between a cell's opposite faces."""
    areas = np.linalg.norm(np.cross(cell[[1, 2, 0]], cell[[2, 0, 1]]), axis=1)
    return abs(np.linalg.det(cell)) / np.maximum(areas, 1e-30)


def morse_frames(rng, count=200):
    """Shaken crystals of two species, labelled by a Morse potential that fades out at `CUTOFF`."""
    sites = np.array(list(np.ndindex(4, 4, 4)))
    frames = []
    for number in range(count):
        spacing, is_large = rng.uniform(2.5, 2.8), rng.random(len(sites)) < 0.5
        positions = spacing * sites + rng.uniform(-0.3, 0.3, sites.shape)
        species = np.where(is_large, "B", "A")
        frame = Frame(f"frame {number}", species, positions, 4 * spacing * np.eye(3))
        edges, shifts = frame.neighbours
        vectors = positions[edges[:, 1]] - positions[edges[:, 0]] + shifts
        r = np.linalg.norm(vectors, axis=1)
        decay = np.exp(-1.2 * (r - 2.4 - 0.2 * is_large[edges].sum(axis=1)))
        well, well_slope = 0.4 * (decay**2 - 2 * decay), 0.96 * (decay - decay**2)
        fade, fade_slope = 1 - (r / CUTOFF) ** 2, -2 * r / CUTOFF**2
        slope = well_slope * fade**2 + well * 2 * fade * fade_slope
        frame.energy, frame.forces = np.sum(well * fade**2) / 2, np.zeros_like(positions)
        np.add.at(frame.forces, edges[:, 0], (slope / r)[:, None] * vectors)
        frames.append(frame)
    return frames


def read_frames(folder):
    """The frames of every system at or below `folder`, in DeePMD's npy layout.

    A system holds `type.raw`, perhaps `type_map.raw` and `nopbc`, and folders `set.*` of
    `coord.npy`, `box.npy`, `energy.npy`, `force.npy` and perhaps `real_atom_types.npy`.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder")
    systems = list(_systems_below(folder, set()))
    if not systems:
        raise DataError(f"{folder}: holds no system (a folder with type.raw and set.000)")
    maps = [system / "type_map.raw" for system in systems]
    if any(map(Path.exists, maps)) and (missing := [x for x in maps if not x.exists()]):
        raise DataError(f"{missing[0]}: missing, though other systems name their species")
    frames = [frame for system in systems for frame in _read_system(system)]
    if len(frames) < 2:
        raise DataError(f"{folder}: needs two frames, to train on one and test on the other")
    return frames


def _sets(system):
    return sorted(path for path in system.glob("set.*") if path.is_dir())


def _systems_below(folder, seen):
    # Not `rglob`, which passes over linked folders: data sets are often made of links.
    seen.add(folder.resolve())
    if (folder / "type.raw").exists() or _sets(folder):
        yield folder
        return
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir() and path.resolve() not in seen:
            yield from _systems_below(path, seen)


def _read_system(system):
    types = _read(system / "type.raw", lambda path: np.array(_words(path), float))
    if not len(types):
        raise DataError(f"{system / 'type.raw'}: lists no atoms")
    if not _sets(system):
        raise DataError(f"{system / 'set.000'}: missing")
    for part in _sets(system):
        positions = _table(part / "coord.npy", None, len(types), 3)
        count = len(positions)
        forces = _table(part / "force.npy", count, len(types), 3)
        energies = _table(part / "energy.npy", count)
        cells = [None] * count if (system / "nopbc").exists() else _cells(part / "box.npy", count)
        if (mixed := part / "real_atom_types.npy").exists():
            species = _named(mixed, _table(mixed, count, len(types)), system)
        else:
            species = [_named(system / "type.raw", types, system)] * count
        for i, fields in enumerate(zip(species, positions, cells, energies, forces)):
            yield Frame(f"{part / 'coord.npy'}: frame {i}", *fields)


def _read(path, reader):
    try:
        return reader(path)
    except FileNotFoundError:
        raise DataError(f"{path}: missing") from None
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path}: cannot be read: {error}") from None


def _words(path):
    lines = path.read_text("utf-8-sig").splitlines()
    return [word for line in lines for word in line.partition("#")[0].split()]


def _array(path):
    with path.open("rb") as file:
        return np.lib.format.read_array(file)


def _table(path, count, *shape):
    """The finite numbers in a file that has `count` frames, each of `shape` or flattened."""
    data = _read(path, _array)
    if data.dtype.kind not in "fiu":
        raise DataError(f"{path}: holds {data.dtype}, not real numbers")
    flat = (int(np.prod(shape)),)
    if data.shape == flat and count in (None, 1):
        data = data[None]
    if not data.ndim or data.shape[1:] not in (shape, flat) or count not in (None, len(data)):
        expected = f"({'frames' if count is None else count}, {flat[0]})"
        basis = "type.raw implies" if count is None else "coord.npy implies"
        raise DataError(f"{path}: has shape {data.shape}, but {basis} {expected}")
    if len(bad := np.argwhere(~np.isfinite(data))):
        raise DataError(f"{path}: frame {bad[0, 0]} holds {data[tuple(bad[0])]}")
    return data.reshape(len(data), *shape).astype(np.float64)


def _cells(path, count):
    cells = _table(path, count, 3, 3)
    for i, cell in enumerate(cells):
        if (thinnest := thicknesses(cell).min()) < THINNEST_CELL:
            raise DataError(
                f"{path}: the cell of frame {i} is only {thinnest:.2g} Å thick; lengths are in Å, "
                "and a system with no cell needs an empty file nopbc beside type.raw"
            )
    return cells


def _named(path, types, system):
    """Species by name, since two systems may number theirs differently."""
    if len(bad := types[~((types >= 0) & (types < 2**31) & (types == np.floor(types)))]):
        raise DataError(f"{path}: types are whole numbers from 0, not {bad[0]:g}")
    types = types.astype(int)
    if not (type_map := system / "type_map.raw").exists():
        return types.astype(str)
    names = np.array(_read(type_map, _words))
    if types.max(initial=0) >= len(names):
        raise DataError(
            f"{type_map}: names {len(names)} species, but {path} has type {types.max()}"
        )
    return names[types]
