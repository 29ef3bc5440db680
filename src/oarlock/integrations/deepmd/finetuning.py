"""Begins new models from a pretrained one, by DeePMD-kit's rules for branches and type maps."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from deepmd.utils.finetune import (
    get_finetune_rules_from_model_params,
    warn_configuration_mismatch_during_finetune,
)

from oarlock.integrations.deepmd import arrays, files, models, statistics
from oarlock.integrations.deepmd.options import Options, branches

# Arrays that the input spells out.
_THE_INPUTS = ("tab_info", "tab_data", "default_fparam_tensor", "fitting_net.scale")


class Pretrained:
    """The model in a file, of which `branch` is for an input with a single task."""

    def __init__(self, path: Path, branch: str = "", use_script: bool = False) -> None:
        self._path, self._file = path, files.read(path)
        self._branch, self._use_script = branch, use_script
        self._rules: dict[str, Any] = {}

    def planned(self, definition: Options) -> Options:
        """Match an input's `model` section to the branches. Returns the section to train."""
        if not all("type_map" in x for x in branches(definition).values()):
            raise ValueError("fine-tuning needs model.type_map")
        theirs = self._file.definition or {"type_map": self._file.model.get_type_map()}
        definition, self._rules = get_finetune_rules_from_model_params(
            theirs, definition, model_branch=self._branch, change_model_params=self._use_script
        )
        for key, model in branches(definition).items() if self._use_script else ():
            for name in ("descriptor", "fitting_net"):
                if model[name]["trainable"] is True:  # DeePMD-kit adds it to kinds that lack it
                    del model[name]["trainable"]
                if name == "descriptor" or self.has_fitting(key):
                    old = self._rules[key].get_pretrained_tmap()
                    _renumber(model[name], old, model["type_map"])
        return definition

    def has_fitting(self, key: str) -> bool:
        """Whether that task takes a fitting net too."""
        return not self._rules[key].get_random_fitting()

    def give(
        self, key: str, model: Any, definition: Options, samples: list[dict[str, Any]]
    ) -> None:
        """Copy into the task's new `model`, whose statistics serve elements that are new."""
        rule = self._rules[key]
        branch = self._file.branch(rule.get_model_branch())
        source, target = copy.deepcopy(branch.model).atomic_model, model.atomic_model
        if not hasattr(source, "models"):  # the input may add a table or ZBL to it
            target = models.learned(model)
        part = "" if self.has_fitting(key) else "descriptor."
        if "descriptor" in definition and "descriptor" in branch.definition:
            pair = definition["descriptor"], branch.definition["descriptor"]
            warn_configuration_mismatch_during_finetune(*pair, key)
        if rule.get_update_type():
            new = target if rule.get_has_new_type() else None
            models.built("new type_map", source.change_type_map, target.get_type_map(), new)
        ours, theirs = (
            {
                name: place
                for name, place in arrays.places(x).items()
                if place.array.dtype.kind == "f" and part in name and not name.endswith(_THE_INPUTS)
            }
            for x in (target, source)
        )
        for name in sorted(ours.keys() | theirs.keys()):
            shapes = [x[name].array.shape if name in x else "absent" for x in (ours, theirs)]
            if shapes[0] != shapes[1]:
                raise ValueError(
                    f"the input's model is not that of {self._path}: {name} is {shapes[0]}, not "
                    f"{shapes[1]}; --use-pretrain-script takes the file's options"
                )
            ours[name].array[...] = theirs[name].array
        versioned = ([x for x in arrays.parts(y) if "version" in vars(x)] for y in (target, source))
        for mine, other in zip(*versioned):
            mine.version = other.version  # DPA4's weights mean something else in each
        if target is not (whole := model.atomic_model) and self.has_fitting(key):
            whole.out_bias, target.out_bias = target.out_bias, np.zeros_like(target.out_bias)
        if not rule.get_resuming():
            statistics.shift_bias(model, samples, anew=not self.has_fitting(key))


def _renumber(section: Options, old: list[str], new: list[str]) -> None:
    """Make options that count in the pretrained type map mean the same elements in the `new`."""
    places = {i: new.index(name) for i, name in enumerate(old) if name in new}
    if pairs := section.get("exclude_types"):
        section["exclude_types"] = [[places[i] for i in x] for x in pairs if set(x) <= set(places)]
    if (selected := section.get("sel_type")) is not None:
        section["sel_type"] = [places[i] for i in np.ravel(selected).tolist() if i in places]
    if isinstance(scales := section.get("scale"), list):
        section["scale"] = [dict(zip(old, scales)).get(name, 1.0) for name in new]
    for part in section.get("list", ()):
        _renumber(part, old, new)
