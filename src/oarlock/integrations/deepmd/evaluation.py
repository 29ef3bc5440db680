"""A model's errors on labelled data, as `dp test` reports them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from deepmd.utils.data import DataRequirementItem
from numpy.typing import NDArray

from oarlock.integrations.deepmd import files, models
from oarlock.integrations.deepmd.data import Batch, Dataset
from oarlock.integrations.deepmd.potential import Potential

log = logging.getLogger(__name__)

_LABELS = [
    DataRequirementItem("energy", 1, high_prec=True),
    DataRequirementItem("force", 3, atomic=True),
    DataRequirementItem("virial", 9),
]
_TITLES = {"energy": ("Energy", "eV"), "force": ("Force ", "eV/Å"), "virial": ("Virial", "eV")}


class Tally:
    """Sums of errors, for each label and for its share of one atom."""

    def __init__(self) -> None:
        self._frames = 0
        self._sums: dict[tuple[str, str], NDArray[np.float64]] = defaultdict(lambda: np.zeros(3))

    def add(self, errors: dict[str, NDArray[np.float64]], atoms: int) -> None:
        self._frames += 1
        for name, error in errors.items():
            shares = {"": error} if name == "force" else {"": error, "/Natoms": error / atoms}
            for share, x in shares.items():
                self._sums[name, share] += (x.size, np.abs(x).sum(), np.square(x).sum())

    def lines(self) -> Iterator[str]:
        yield f"# number of test data : {self._frames}"
        for (name, share), (count, absolute, squared) in sorted(self._sums.items()):
            title, unit = _TITLES[name]
            for measure, value in (("MAE", absolute / count), ("RMSE", np.sqrt(squared / count))):
                yield f"{f'{title} {measure}{share}':19}: {value:e} {unit}"


def report(
    model: Path,
    systems: Path,
    limit: int | None = None,
    device: str = "cpu",
    head: str | None = None,
) -> Iterator[str]:
    """The errors on the first `limit` frames of each system under `systems`, and on them all."""
    chosen = files.read(model).branch(head).model
    if (output := models.output_names(chosen).key) != "energy":
        raise ValueError(f"{model} is a model of the {output}: test it with `dp --oarlock test`")
    potential, wanted = Potential(chosen, device), [*_LABELS, *models.inputs(chosen)]
    data = Dataset({"systems": str(systems), "batch_size": 1}, potential.type_map, wanted)
    overall = Tally()
    for index, path in enumerate(data.paths):
        yield f"# testing system : {path}"
        if data.systems.get_sys(index).names is None:
            log.warning(
                "%s has no type_map.raw: its types are read as %s", path, potential.type_map
            )
        tally = Tally()
        for errors, atoms in _errors(potential, data.frames(index, limit)):
            tally.add(errors, atoms)
            overall.add(errors, atoms)
        yield from tally.lines()
    if len(data.paths) > 1:
        yield f"# weighted average of {len(data.paths)} systems"
        yield from overall.lines()


def _errors(
    potential: Potential, batches: Iterable[Batch]
) -> Iterator[tuple[dict[str, NDArray[np.float64]], int]]:
    for frames, labels, found in batches:
        outputs = potential.predict(potential.graph(frames))
        names = [name for name in labels if found[f"find_{name}"]]
        errors = {name: outputs[name].numpy(force=True) - labels[name] for name in names}
        yield errors, len(frames[0].types)
