"""Turns DeePMD-kit's data systems into frames and labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from deepmd.utils.data_system import DeepmdDataSystem, process_systems
from numpy.typing import NDArray

from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.options import Options


class Batch(NamedTuple):
    frames: list[Frame]
    labels: dict[str, NDArray[np.float64]]  # a row for each frame, or for each atom
    found: dict[str, NDArray[np.float64]]  # "find_energy" is 1 if the data has energies, and so on


class Dataset:
    """The systems that a section such as `training_data` names, with the `wanted` labels."""

    def __init__(self, section: Options, type_map: list[str], wanted: Sequence[Any]) -> None:
        self._wanted, self._type_map = wanted, type_map
        given = section["systems"]
        paths = [
            system
            for path in ([given] if isinstance(given, str) else given)
            for system in _systems_under(path, section.get("rglob_patterns"))
        ]
        with _reading(given):
            self.systems = DeepmdDataSystem(
                paths,
                section["batch_size"],
                test_size=1,
                shuffle_test=False,
                type_map=type_map,
                sys_probs=section.get("sys_probs"),
                auto_prob_style=section.get("auto_prob", "prob_sys_size"),
            )
        self.systems.add_data_requirements(wanted)
        self.paths: list[str] = self.systems.system_dirs
        for index in range(len(self.paths)):
            self.sample(index)  # so that a faulty system is found before any work is done

    def sample(self, index: int | None = None) -> Batch:
        """The next batch of that system, or of one drawn by the section's probabilities."""
        with _reading(self.paths if index is None else self.paths[index]):
            raw = self.systems.get_batch(index)
        return self._batch(raw, self.systems.pick_idx)

    def frames(self, index: int, limit: int | None) -> Iterator[Batch]:
        """A system's frames in order, one at a time."""
        with _reading(self.paths[index]):
            system = self.systems.get_sys(index)
            chunks = list(system.iter_test(chunk_atoms=1, numb_test=limit or np.inf))
        return (self._batch(raw, index) for raw in chunks)

    def _batch(self, raw: dict[str, Any], index: int) -> Batch:
        types, periodic = raw["type"], bool(self.systems.get_sys(index).pbc)
        if types.max() >= len(self._type_map):
            raise ValueError(
                f"{self.paths[index]} has atoms of type {types.max()}, "
                f"but the type_map is {self._type_map}"
            )
        real = types >= 0  # the others are padding
        positions, cells = raw["coord"].reshape(*types.shape, 3), raw["box"].reshape(-1, 3, 3)
        frames = [
            Frame(types[i, mask], positions[i, mask], cells[i], periodic)
            for i, mask in enumerate(real)
        ]
        batch = Batch(frames, {}, {})
        for item in self._wanted:
            label = raw[item.key].astype(np.float64)
            batch.labels[item.key] = label.reshape(*types.shape, -1)[real] if item.atomic else label
            batch.found[f"find_{item.key}"] = np.array(raw[f"find_{item.key}"], np.float64)
        return batch


def _systems_under(path: str, patterns: list[str] | None) -> list[str]:
    if not Path(path.partition("#")[0]).exists():  # after a # comes a group in an HDF5 file
        raise FileNotFoundError(f"the data system {path} does not exist")
    if Path(path).suffix == ".lmdb" or (Path(path) / "data.mdb").exists():
        raise ValueError(f"not supported: the LMDB data set {path}")
    with _reading(path):
        found = sorted(process_systems(path, patterns))
    if not found:
        raise ValueError(f"{path} holds no data system: there is no type.raw under it")
    return found


@contextmanager
def _reading(systems: object) -> Iterator[None]:
    """DeePMD-kit reports faulty data with errors of many kinds, few of which name the system."""
    try:
        yield
    except (AssertionError, EOFError, LookupError, OSError, RuntimeError, ValueError) as error:
        cause = str(error) or "the sizes of its files disagree"
        raise ValueError(f"cannot read {systems}: {cause}") from error
