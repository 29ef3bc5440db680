"""Turns DeePMD-kit's data systems into frames and labels."""

import itertools
import logging
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from deepmd.dpmodel.utils.training_utils import compute_total_numb_batch
from deepmd.utils import data_system
from numpy.typing import NDArray

from oarlock.integrations.deepmd import conversion
from oarlock.integrations.deepmd.graph import Frame, pairs
from oarlock.integrations.deepmd.options import Options
from oarlock.integrations.deepmd.system import PARAMETERS, Survey, System, reading

log = logging.getLogger(__name__)

_TRIES = 1000  # to draw a batch with a frame that `min_pair_dist` lets through
_WEIGHTS = {"atom_pref", "atom_weight", "atom_ener_coeff"}  # of a loss's terms, and no labels


class Batch(NamedTuple):
    frames: list[Frame]
    labels: dict[str, NDArray[np.float64]]  # a row for each frame, or for each atom
    found: dict[str, NDArray[np.float64]]  # "find_energy" is 1 if the data has energies, and so on


class Dataset:
    """The systems that a section such as `training_data` names, with the `wanted` arrays.

    Every file is read once here, so that a faulty system is found before any work is done.
    """

    def __init__(self, section: Options, type_map: list[str], wanted: Sequence[Any]) -> None:
        self._wanted = {item.key.replace("atomic_", "atom_"): item for item in wanted}
        self._type_map, self.min_pair_dist = type_map, section.get("min_pair_dist")
        given, patterns = section["systems"], section.get("rglob_patterns")
        found = [self._opened(x, patterns) for x in ([given] if isinstance(given, str) else given)]
        # DeePMD-kit's order is the file system's, which a copy of the data does not keep.
        paths = [path for group in found for path in sorted(group)]
        self._is_reordered = paths != list(itertools.chain(*found)) and _counts_systems(section)
        opened = {path: system for group in found for path, system in group.items()}
        sizes, self._draws = section["batch_size"], 1
        if isinstance(sizes, list):
            _check_length("batch_size", sizes, paths)
        elif str(sizes).startswith("mixed:"):
            sizes, self._draws = 1, int(str(sizes).partition(":")[2])
        # It opens its systems itself, and has no parameter for their class.
        with reading(given), mock.patch.object(data_system, "DeepmdData", lambda x, **_: opened[x]):
            self.systems = data_system.DeepmdDataSystem(paths, sizes, test_size=1)
        self.systems.add_data_requirements(wanted)
        self.paths: list[str] = self.systems.system_dirs
        self._set_probabilities(section)
        self.surveys = [self._surveyed(opened[path]) for path in self.paths]
        if self._draws > 1:
            self._check_alike()
        for index in range(len(self.paths)):
            self._drawn(index)  # loads its first set now, and not in the middle of training

    def sample(self) -> Batch:
        """The next batch of a system, drawn by the section's probabilities, or a mixed one."""
        for _ in range(_TRIES):
            if batches := [x for _ in range(self._draws) if (x := self._drawn()) is not None]:
                return _joined(batches)
        raise ValueError(
            f"min_pair_dist = {self.min_pair_dist} leaves no frame in {_TRIES} batches"
        )

    def batches_in_an_epoch(self) -> float:
        total: int = compute_total_numb_batch(self.systems.nbatches, self.systems.sys_probs)
        return total / self._draws

    def frames(self, index: int, limit: int | None = None, stride: int = 1) -> Iterator[Batch]:
        """A system's frames in order, one at a time."""
        rows = (
            (raw, row)
            for raw in self.systems.get_sys(index).sets()
            for row in range(len(raw["type"]))
        )
        with reading(self.paths[index]):
            for raw, row in itertools.islice(rows, 0, limit or None, stride):
                yield self._batch(raw, index, [row])

    def arrays(self, index: int, batches: int | None) -> dict[str, Any] | None:
        """So many of a system's batches as one, or else each frame once, by DeePMD-kit's names."""
        system, size = self.systems.get_sys(index), self.systems.batch_size[index]
        draws: Iterator[dict[str, Any]]
        draws = (self.systems.get_batch(index) for _ in range(math.ceil(system.nframes / size)))
        if batches is None or batches * size >= system.nframes:
            draws, batches = system.sets(), None
        with reading(self.paths[index]):
            kept = ((raw, rows) for raw in draws if (rows := self._kept(raw, index)))
            if not (found := list(itertools.islice(kept, batches))):
                return None
        joined = {
            key: min(raw[key] for raw, _ in found)
            if key.startswith("find_")
            else np.concatenate([raw[key][rows] for raw, rows in found])
            for key in found[0][0].keys() - {"natoms_vec", "default_mesh"}
        }
        joined["box"] *= system.pbc  # an open system may have a box.npy all the same
        return joined | {"natoms_vec": self.systems.natoms_vec[index]}

    def spread(self, atoms: int) -> Iterator[tuple[str, Frame]]:
        """Evenly spaced frames, with their systems: about so many `atoms`, and one from each."""
        total = sum(x.nframes * x.natoms for x in self.systems.data_systems)
        for index, path in enumerate(self.paths):
            for batch in self.frames(index, stride=math.ceil(total / atoms)):
                yield path, batch.frames[0]

    def drawn_labels(self) -> set[str]:
        """The labels of the systems that `sample` can draw."""
        drawn = itertools.compress(self.surveys, self.systems.sys_probs)
        return {label for survey in drawn for label in survey.labels}

    def table(self, title: str) -> str:
        """A row for each system, in the order that `sys_probs` and `auto_prob` count them."""
        heads = "#", "system", "atoms", "frames", "batch", "probability", "periodic", "elements"
        rows = [(*heads, "named by", "labels"), *map(self._row, range(len(self.paths)))]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self._is_reordered:
            lines.append(
                "The input's lists count the systems in this order. `dp` finds them in another; "
                "to choose one, name each in `systems`."
            )
        return "\n  ".join([f"{title}:", *lines])

    def _row(self, index: int) -> tuple[str, ...]:
        system, survey = self.systems.get_sys(index), self.surveys[index]
        labels = [
            key if count == system.nframes else f"{key} ({count} frames)"
            for key, count in survey.labels.items()
        ]
        return (
            str(index),
            system.path,
            "-".join(map(str, dict.fromkeys(survey.atoms))),
            str(system.nframes),
            str(self.systems.batch_size[index]),
            f"{self.systems.sys_probs[index]:.4g}",
            "yes" if system.pbc else "no",
            " ".join(self._type_map[x] for x in survey.types),
            "model.type_map" if system.names is None else "type_map.raw",
            ", ".join(labels) + (f"; unused: {', '.join(survey.unused)}" if survey.unused else ""),
        )

    def _set_probabilities(self, section: Options) -> None:
        given, style = section.get("sys_probs"), section.get("auto_prob", "prob_sys_size")
        if given is not None:
            _check_length("sys_probs", given, self.paths)
        try:
            with np.errstate(all="ignore"):
                self.systems.set_sys_probs(given, style)
            chances = np.asarray(self.systems.sys_probs, float)
            blocks = [] if given is not None else [x.split(":") for x in style.split(";")[1:]]
            if any(int(block[1]) > len(self.paths) for block in blocks):
                raise ValueError(f"there are only {len(self.paths)} systems")
            if not (np.isclose(chances.sum(), 1) and (chances >= 0).all()):
                raise ValueError(f"the probabilities would be {chances.tolist()}")
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            option = f"auto_prob = {style!r}" if given is None else f"sys_probs = {given}"
            raise ValueError(f"cannot use {option}: {error}") from None
        self.systems.sys_probs = chances / chances.sum()

    def _opened(self, path: str, patterns: list[str] | None) -> dict[str, System]:
        if not Path(path.partition("#")[0]).exists():  # after a # comes a group in an HDF5 file
            raise FileNotFoundError(f"the data system {path} does not exist")
        if conversion.is_needed(Path(path)):
            weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp(prefix="oarlock-"))
            with reading(path):
                places = conversion.convert(Path(path), self._type_map, self._wanted, Path(folder))
        else:
            places = {x: x for x in _systems_under(path, patterns)}
        systems = {}
        for title, place in places.items():
            with reading(title):
                systems[title] = System(place, self._type_map, title)
        return systems

    def _surveyed(self, system: System) -> Survey:
        with reading(system.path):
            survey = system.survey(self._wanted)
        labels = [key for key in self._wanted if key not in (*_WEIGHTS, *PARAMETERS)]
        if labels and not survey.labels.keys() & labels:
            names = " or ".join(f"{key}.npy" for key in labels)
            # DeePMD-kit's examples put systems with a total beside those with atomic values.
            if {x.removeprefix("atom_") for x in survey.unused}.isdisjoint(
                x.removeprefix("atom_") for x in labels
            ):
                raise ValueError(f"{system.path} has no labels: its sets have no {names}")
            log.warning(f"{system.path} has no {names}, so the loss is 0 on its batches")
        return survey

    def _check_alike(self) -> None:
        """A batch has a label or lacks it as a whole, and DeePMD-kit would fill in zeros."""
        for key in self.drawn_labels() - {*_WEIGHTS, *PARAMETERS}:
            for system, survey in zip(self.systems.data_systems, self.surveys):
                if survey.labels[key] < system.nframes:
                    raise ValueError(
                        f"mixed batches need the same labels in every frame, but {system.path} "
                        f"lacks {key}.npy, which others have"
                    )

    def _drawn(self, index: int | None = None) -> Batch | None:
        with reading(self.paths if index is None else self.paths[index]):
            raw = self.systems.get_batch(index)
        rows = self._kept(raw, self.systems.pick_idx)
        return self._batch(raw, self.systems.pick_idx, rows) if rows else None

    def _kept(self, raw: dict[str, Any], index: int) -> list[int]:
        """The frames that have no pair of atoms closer than `min_pair_dist`."""
        system, rows = self.systems.get_sys(index), list(range(len(raw["type"])))
        if not self.min_pair_dist:
            return rows
        return [i for i in rows if not len(pairs(system.frame(raw, i), self.min_pair_dist)[0])]

    def _batch(self, raw: dict[str, Any], index: int, rows: list[int]) -> Batch:
        system, real = self.systems.get_sys(index), raw["type"][rows] >= 0
        batch = Batch([system.frame(raw, i) for i in rows], {}, {})
        for key, item in self._wanted.items():
            if key not in PARAMETERS:
                label = raw[key][rows].astype(np.float64)
                batch.labels[key] = label.reshape(*real.shape, -1)[real] if item.atomic else label
                batch.found[f"find_{key}"] = np.array(raw[f"find_{key}"], np.float64)
        return batch


def _joined(batches: list[Batch]) -> Batch:
    labels = {key: np.concatenate([x.labels[key] for x in batches]) for key in batches[0].labels}
    found = {key: np.array(max(x.found[key] for x in batches)) for key in batches[0].found}
    return Batch([frame for x in batches for frame in x.frames], labels, found)


def _counts_systems(section: Options) -> bool:
    """Whether an option gives its values to the systems by their positions."""
    lists = section.get("sys_probs"), section["batch_size"]
    return any(isinstance(x, list) for x in lists) or ";" in section.get("auto_prob", "")


def _check_length(option: str, values: Sequence[Any], paths: Sequence[str]) -> None:
    if len(values) != len(paths):
        raise ValueError(f"{option} has {len(values)} entries, for the systems {', '.join(paths)}")


def _systems_under(path: str, patterns: list[str] | None) -> list[str]:
    with reading(path):
        found: list[str] = data_system.process_systems(path, patterns)
    if patterns is None:
        # DeePMD-kit does not look behind a link, and passes over a system that lacks type.raw.
        seen = set(map(os.path.realpath, found))
        for folder in _folders_with_sets(Path(path)):
            if not (folder / "type.raw").is_file():
                raise ValueError(f"{folder} holds no data system: it has sets, but no type.raw")
            if os.path.realpath(folder) not in seen:
                found.append(str(folder))
    if not found:
        raise ValueError(f"{path} holds no data system: there is no type.raw under it")
    return found


def _folders_with_sets(root: Path) -> Iterator[Path]:
    seen = {os.path.realpath(x) for x in (root, *root.absolute().parents)}
    for folder, inner, _ in os.walk(root, followlinks=True):
        if any(Path(folder, x, "coord.npy").exists() for x in inner if x.startswith("set.")):
            yield Path(folder)
        places = {os.path.realpath(Path(folder, x)): x for x in sorted(inner)}
        inner[:] = [
            x for to, x in places.items() if to not in seen and not x.startswith(("set.", "."))
        ]
        seen.update(places)
