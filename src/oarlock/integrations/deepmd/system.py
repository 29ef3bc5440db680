"""One data system, read as DeePMD-kit reads it but with nothing taken on trust.

DeePMD-kit passes over a file with another name than it expects, reshapes any array of the right
size, and rounds or wraps types. Each of those would train a wrong model without a word.
"""

import difflib
import functools
import hashlib
import itertools
import operator
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from deepmd.utils.data import DeepmdData
from deepmd.utils.path import DPH5Path
from numpy.typing import NDArray

from oarlock.integrations.deepmd.graph import Frame

# What DeePMD-kit's other models and losses read, and what dpdata writes beside it.
_OTHERS = (
    "aparam atom_dipole atom_dos atom_ener_coeff atom_polarizability atom_virial charge_spin "
    "dipole dos drdq force_mag fparam hessian move polarizability spin stress"
)
_LABELS = ["energy", "force", "virial", "atom_ener", "atom_pref"]
_STRUCTURE = ["type", "type_map", "real_atom_types", "pbc", "nopbc", "coord", "box", "numb_copy"]
_KNOWN = [*_STRUCTURE, *_LABELS, *_OTHERS.split()]
PARAMETERS = ("fparam", "aparam", "spin")  # which a model takes, and does not predict


class Survey(NamedTuple):
    """What one pass over all of a system's frames finds."""

    atoms: tuple[int, int]  # the fewest and the most in a frame
    types: list[int]  # those that occur, as positions in the model's type map
    labels: Counter[str]  # how many frames have each wanted label
    unused: list[str]  # the other arrays that DeePMD-kit has a name for
    digest: str  # of all that a model's statistics come from


class System(DeepmdData):
    """Its types become positions in the model's `type_map`. `names` is its own map, if any."""

    def __init__(self, path: str, type_map: list[str], title: str | None = None) -> None:
        self.path = title or path
        super().__init__(path, type_map=type_map)
        self.type_map = type_map
        if self.mixed_type:
            # DeePMD-kit would sort all else by type.raw, and leave the real types unsorted.
            self.idx_map = np.arange(self.natoms)

    def survey(self, labels: Collection[str]) -> Survey:
        """Raises a ValueError at the first file that cannot mean what it should."""
        digest, counts = hashlib.sha256(bytes(self.pbc)), Counter[str]()
        sizes: set[int] = set()
        types: set[int] = set()
        for part in self.dirs:
            data = self._checked_set(part)
            if data["type"].max() >= len(self.type_map):
                raise ValueError(
                    f"{self.path} has atoms of type {data['type'].max()}, "
                    f"but the type_map is {self.type_map}"
                )
            real = data["type"] >= 0
            sizes.update(real.sum(axis=1).tolist())
            types.update(np.unique(data["type"][real]).tolist())
            counts.update({key: len(real) for key in labels if data[f"find_{key}"]})
            for key in sorted(
                data.keys() & {"type", "coord", "box", *labels} - {"force", "virial"}
            ):
                digest.update(np.ascontiguousarray(data[key]).data)
        for key in ("energy", "atom_ener"):
            if 0 < counts[key] < self.nframes:  # the energy bias would be fitted to zeros
                raise ValueError(f"only some of its sets have {key}.npy: make them two systems")
        present = {_stem(name) for part in self.dirs for name in _names(part)}
        unused = sorted(present.intersection(_KNOWN).difference(_STRUCTURE, labels))
        return Survey((min(sizes), max(sizes)), sorted(types), counts, unused, digest.hexdigest())

    def sets(self) -> Iterator[dict[str, Any]]:
        """Each set's arrays, with a row for each frame, in the files' order."""
        return map(self._load_set, self.dirs)

    def frame(self, data: dict[str, Any], row: int) -> Frame:
        real = data["type"][row] >= 0  # the others are padding
        positions, cell = data["coord"][row].reshape(-1, 3), data["box"][row].reshape(3, 3)
        parameters = {
            key: data[key][row] if key == "fparam" else data[key][row].reshape(len(real), -1)[real]
            for key in data.keys() & PARAMETERS
        }
        return Frame(data["type"][row, real], positions[real], cell, bool(self.pbc), parameters)

    def _checked_set(self, part: Any) -> dict[str, Any]:
        shape = (part / "coord.npy").load_numpy().shape
        if len(shape) > 2 or shape[-1:] != (3 * self.natoms,) or 0 in shape:
            raise ValueError(
                f"the sizes of its files disagree: {part / 'coord.npy'} has shape {shape}, "
                f"but type.raw implies (frames, {3 * self.natoms})"
            )
        frames = shape[0] if len(shape) == 2 else 1
        if self.mixed_type:
            path = part / "real_atom_types.npy"
            self._check_types(path, _array(path, (frames, self.natoms)), padded=True)
        else:
            _refuse_lookalike("real_atom_types.npy", part)
        if self.pbc:
            _refuse_lookalike("nopbc", part, place=self._root)
        for key, item in self.data_dict.items():
            if (path := self._get_data_path(part, key)).is_file():
                array = _array(path, *((frames, *x) for x in self._shapes(key, item)))
                if key == "numb_copy" and not ((array >= 0) & (array % 1 == 0)).all():
                    raise ValueError(f"{path} must hold whole numbers from 0")
            elif item["must"] or key != "box":
                _refuse_lookalike(f"{key}.npy", part)
                if key in _LABELS and not any(self._has(x, key) for x in self.dirs):
                    _refuse_lookalike(f"{key}.npy", self._root, place=part)
        data: dict[str, Any] = self._load_set(part)
        real = data["type"] >= 0
        if not real.any(axis=1).all():
            raise ValueError(f"frame {real.any(axis=1).argmin()} of {part} has no atoms")
        for key, item in self.data_dict.items():
            bad = ~np.isfinite(data[key])
            if item["atomic"]:
                bad = bad.reshape(*real.shape, -1).any(axis=2) & real
            if bad.any():
                path = self._get_data_path(part, key)
                raise ValueError(f"frame {bad.any(axis=1).argmax()} of {path} is not finite")
        return data

    def _shapes(self, key: str, item: dict[str, Any]) -> list[tuple[int, ...]]:
        """Those that one frame's values may have. A label may leave out unselected atoms."""
        if key == "hessian":
            return [(self.natoms, 3, self.natoms, 3)]
        counts = [self.natoms if item["atomic"] else 1]
        if item["type_sel"] is not None and not self.mixed_type:
            counts.append(int(np.isin(self.atom_type, item["type_sel"]).sum()))
        cell = (3, item["ndof"] // 3) if key == "drdq" or item["ndof"] == 9 else (item["ndof"],)
        return [(count, *cell) for count in counts]

    def _has(self, part: Any, key: str) -> bool:
        return bool(self._get_data_path(part, key).is_file())

    def _check_types(self, path: Any, types: NDArray[Any], padded: bool) -> None:
        least = -1 if padded else 0
        if len(bad := types[~((types >= least) & (types < 2**31) & (types == np.floor(types)))]):
            raise ValueError(f"{path} has {bad[0]:g}, but types are whole numbers from 0")
        if self.names is not None and types.max() >= len(self.names):
            raise ValueError(
                f"{path} has type {types.max():g}, but type_map.raw has only {self.names}, "
                "which count from 0"
            )

    # The rest takes the place of DeePMD-kit's own methods.

    def _load_type(self, root: Any) -> NDArray[np.int32]:
        self._root, path = root, root / "type.raw"
        self.names = self._load_type_map(root)
        for name in _names(root):
            if re.fullmatch(r"set[-_ ]?\d+|set\..*", name, re.IGNORECASE):
                if not (root / name).is_dir():
                    raise ValueError(f"{root / name} is named like a set, but is no folder")
                if not name.startswith("set."):
                    raise ValueError(f"{root / name} would not be read: sets are named set.*")
        try:
            types = np.array(_words(path), float)
        except ValueError as error:
            raise ValueError(f"{path} must hold a number for each atom: {error}") from None
        if not len(types):
            raise ValueError(f"{path} lists no atoms")
        # Through a type map, DeePMD-kit would take -1 for its last element.
        self._check_types(path, types, padded=self.names is None)
        return types.astype(np.int32)

    def _load_type_map(self, root: Any) -> list[str] | None:
        if (path := root / "type_map.raw").is_file():
            return _words(path)
        _refuse_lookalike("type_map.raw", root)
        return None

    def _check_pbc(self, root: Any) -> bool:
        if periodic := bool(super()._check_pbc(root)):
            _refuse_lookalike("nopbc", root)
        return periodic

    def _load_batch_set(self, part: Any) -> None:
        # DeePMD-kit would repeat a lone set's repeated frames again at each epoch.
        if vars(self).get("batch_set", {}).get("find_numb_copy"):
            del self.batch_set
        super()._load_batch_set(part)


@contextmanager
def reading(systems: object) -> Iterator[None]:
    """DeePMD-kit reports faulty data with errors of many kinds, few of which name the system."""
    try:
        yield
    except (AssertionError, EOFError, LookupError, OSError, RuntimeError, ValueError) as error:
        cause = str(error) or "the sizes of its files disagree"
        raise ValueError(f"cannot read {systems}: {cause}") from error


def _names(folder: Any) -> list[str]:
    if isinstance(folder, DPH5Path):  # whose `glob` goes through the whole file
        return sorted(folder.root[folder._name])
    return sorted(path.name for path in folder.glob("[!.]*"))


def _stem(name: str) -> str:
    return name.partition(".")[0].lower().replace("atomic_", "atom_")


def _refuse_lookalike(absent: str, folder: Any, place: Any = None) -> None:
    """Raise if a file in `folder` seems to be meant as `absent`, which belongs in `place`."""
    for name in _names(folder):
        if meant(_stem(name)) == _stem(absent) and (folder / name).is_file():
            raise ValueError(
                f"{folder / name} would not be read, and {(place or folder) / absent} is missing: "
                "rename or convert it, or move it out of the system"
            )


@functools.cache
def meant(stem: str) -> str | None:
    """The name among DeePMD-kit's that `stem` is, or is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(stem, _KNOWN, n=1, cutoff=0.7)), None)


def _words(path: Any) -> list[str]:
    if isinstance(path, DPH5Path):
        return list(path.load_txt(dtype=str).ravel().tolist())
    text = Path(str(path)).read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8")
    return [word for line in text.splitlines() for word in line.partition("#")[0].split()]


def _array(path: Any, *shapes: tuple[int, ...]) -> NDArray[Any]:
    """The file's numbers, if its axes are those of one of `shapes` with any neighbours merged."""

    def strides(sizes: tuple[int, ...]) -> set[int]:
        return set(itertools.accumulate(sizes, operator.mul, initial=1))

    try:
        array: NDArray[Any] = path.load_numpy()
    except (EOFError, ValueError) as error:
        raise ValueError(f"{path} is not a whole array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {array.dtype}, not real numbers")
    if not any(array.size == np.prod(x) and strides(array.shape) <= strides(x) for x in shapes):
        expected = " or ".join(f"({x[0]}, {np.prod(x[1:])})" for x in shapes)
        raise ValueError(
            f"the sizes of its files disagree: {path} has shape {array.shape}, "
            f"but coord.npy implies {expected}"
        )
    return array
