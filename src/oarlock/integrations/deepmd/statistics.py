"""A new model's statistics, and the `stat_file` that caches them.

DeePMD-kit takes whatever that file holds. Here it gets one more entry, a hash of the data and the
options that it was made from.
"""

import copy
import hashlib
import json
import logging
import re
from contextlib import ExitStack
from typing import Any

import numpy as np
from deepmd.dpmodel.utils.batch import normalize_batch
from deepmd.utils.stat_file import StatFileSpec, open_stat_file

from oarlock.integrations.deepmd import neighbours, spins
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.options import Options, leaves
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.system import PARAMETERS, reading

log = logging.getLogger(__name__)

_SOURCE = "oarlock_source"
_MATTERS = re.compile(
    r"data_stat_nbatch|exclude_types|sel_type|protection|exp_switch|smth|spin|intensive|distinguish"
)
_MISFIT = 0.05  # eV an atom, which another sample of the same data might explain


def fit(model: Any, definition: Options, data: Dataset, training: Options) -> None:
    """Give `model` its output's bias and its input's spread."""
    samples = sampled(data, definition["data_stat_nbatch"])
    spec = StatFileSpec(training.get("stat_file"), training["stat_file_mode"])
    name = f"the stat_file {spec.path}"
    with ExitStack() as stack:
        with reading(name):
            cache = stack.enter_context(open_stat_file(spec))
            doubt = None if cache is None else _doubt(cache, model, definition, data)
        if doubt is None:
            _compute(model, samples, cache)
        elif spec.mode != "read":
            log.warning(f"{name} {doubt}: computing the statistics anew. Delete it to cache those")
            _compute(model, samples, None)
        else:
            _compute(own := copy.deepcopy(model), samples, None)
            _compute(model, samples, cache)
            ours, theirs = _misfit(own, samples), _misfit(model, samples)
            if theirs > 2 * ours + _MISFIT:
                raise ValueError(
                    f"{name} {doubt}, and its energy bias misses the training data by {theirs:.3g} "
                    f'eV an atom, not {ours:.3g}: leave out stat_file_mode = "read"'
                )
            log.warning(f'{name} {doubt}: using it, since the mode is "read" and its bias fits')


def sampled(data: Dataset, batches: int | None) -> list[dict[str, Any]]:
    """Up to so many batches of each system, or all, as DeePMD-kit's statistics take them."""
    found = (data.arrays(index, batches) for index in range(len(data.paths)))
    if not (samples := [normalize_batch(x) for x in found if x is not None]):
        raise ValueError(f"min_pair_dist = {data.min_pair_dist} leaves no frame")
    for sample in samples:
        for key in sample.keys() & {"coord", "spin", "aparam"} if "spin" in sample else ():
            sample[key] = sample[key].reshape(*sample["atype"].shape, -1)  # as spin models need
    return samples


def shift_bias(model: Any, samples: list[dict[str, Any]], *, anew: bool) -> None:
    """Fit the bias to what the model leaves of the labels, or `anew` to the labels themselves."""
    atomic, kept = model.atomic_model, 0.0
    # A property's statistics also scale its output, which a fit of the residuals would undo.
    if not anew and model.get_var_name() is None:
        potential, kept = Potential(model), atomic.get_out_bias()
        samples = [_residuals(potential, sample) for sample in samples]
    if spins.backbone(model) is model:  # the other kind does this itself
        samples = atomic._make_wrapped_sampler(lambda: samples)()  # with the excluded types
    atomic.set_out_bias(np.zeros_like(atomic.get_out_bias()))
    with reading("the statistics of the data"):
        model.change_out_bias(samples, "set-by-statistic")
    # Atomic labels give NaN for an element that the data lacks.
    atomic.set_out_bias(kept + np.nan_to_num(atomic.get_out_bias()))


def _residuals(potential: Potential, sample: dict[str, Any]) -> dict[str, Any]:
    """With the model's outputs taken from its labels."""
    names, types = potential.names, sample["atype"]
    total, each = names.key, f"atom_{names.key}"
    left = {key: sample[key].astype(float) for key in sample.keys() & {total, each}}
    for i, real in enumerate(types >= 0 if left else ()):
        frame = neighbours.real_atoms(types[i], sample["coord"][i], sample["box"][i])
        given = {
            key: sample[key][i] if key == "fparam" else sample[key][i].reshape(len(real), -1)[real]
            for key in sample.keys() & PARAMETERS
        }
        outputs = potential.predict(potential.graph([frame._replace(parameters=given)]))
        if total in left:
            left[total][i] -= outputs[names.total].numpy()[0]
        if each in left:
            left[each][i].reshape(len(real), -1)[real] -= outputs[names.atomic].numpy()
    return sample | left


def _compute(model: Any, samples: list[dict[str, Any]], cache: Any) -> None:
    with reading("the statistics of the training data"), neighbours.searched_quickly():
        model.compute_or_load_stat(lambda: samples, cache)


def _doubt(cache: Any, model: Any, definition: Options, data: Dataset) -> str | None:
    """Why the statistics in `cache` may not be this data's. An empty one is marked as its own."""
    group, source = cache / " ".join(model.atomic_model.type_map), _source(definition, data)
    if cache.mode != "r" and not (group.is_dir() and group.glob("*")):
        group.mkdir(parents=True, exist_ok=True)
        (group / _SOURCE).save_numpy(source)
    if not (group / _SOURCE).is_file():
        return "does not record its data"
    is_same = np.array_equal((group / _SOURCE).load_numpy(), source)
    return None if is_same else "was made from other data or options"


def _source(definition: Options, data: Dataset) -> Any:
    """DeePMD-kit itself tells entries apart by the type map, the cutoffs and the limits."""
    options = sorted((x for x in leaves(definition) if _MATTERS.search(x[0])), key=lambda x: x[0])
    if data.min_pair_dist:
        options.append(("min_pair_dist", data.min_pair_dist))
    text = json.dumps([sorted(survey.digest for survey in data.surveys), options])
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8)


def _misfit(model: Any, samples: list[dict[str, Any]]) -> float:
    """The root mean square of what the bias leaves of the energies, for one atom."""
    bias, errors = model.get_out_bias()[0, :, 0], []
    for sample in samples:
        if sample.get("find_energy"):
            real = sample["atype"] >= 0
            totals = np.sum(bias[sample["atype"]] * real, axis=1)
            errors.append((sample["energy"].ravel() - totals) / real.sum(axis=1))
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2))) if errors else 0.0
