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
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
from deepmd.utils.model_stat import make_stat_input
from deepmd.utils.stat_file import StatFileSpec, open_stat_file

from oarlock.integrations.deepmd import neighbours, spins
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.options import Options, leaves
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.system import reading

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


def sampled(data: Dataset, batches: int) -> list[dict[str, Any]]:
    """So many batches of each system, as DeePMD-kit's statistics take them."""
    samples: list[dict[str, Any]] = make_stat_input(data.systems, batches)
    for sample in samples:
        for key in sample.keys() & {"coord", "spin", "aparam"} if "spin" in sample else ():
            sample[key] = sample[key].reshape(*sample["atype"].shape, -1)  # as spin models need
    return samples


def shift_bias(model: Any, samples: list[dict[str, Any]], *, anew: bool) -> None:
    """Fit the bias to what the model leaves of the labels, or `anew` to the labels themselves."""
    # A property's statistics also scale its output, which a fit of the residuals would undo.
    anew = anew or model.get_var_name() is not None
    potential = None if anew else Potential(spins.backbone(model))

    def predicted(coord: Any, atype: Any, box: Any, **given: Any) -> dict[str, Any]:
        assert potential is not None
        values = np.zeros((*atype.shape, model.atomic_model.max_out_size))
        for i, real in enumerate(atype >= 0):
            frame = neighbours.real_atoms(atype[i], coord[i], box[i])
            own = {
                key: x[i] if key == "fparam" else x[i].reshape(len(real), -1)[real]
                for key, x in given.items()
                if x is not None
            }
            outputs = potential.predict(potential.graph([frame._replace(parameters=own)]))
            values[i, real] = outputs[potential.names.atomic].numpy()
        return {potential.names.key: values}

    if potential and model.has_spin():  # a virtual atom without a spin lies on its own
        potential.layers.neighbourhood = replace(
            potential.layers.neighbourhood, allows_overlap=True
        )
    with (
        reading("the statistics of the data"),
        mock.patch.object(model.atomic_model, "_get_forward_wrapper_func", lambda: predicted),
    ):
        model.change_out_bias(samples, "set-by-statistic" if anew else "change-by-statistic")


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
