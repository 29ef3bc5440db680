"""Begins new models from a pretrained one, by DeePMD-kit's rules for branches and type maps."""

import copy
from pathlib import Path
from typing import Any

from deepmd.utils.finetune import (
    get_finetune_rules_from_model_params,
    warn_configuration_mismatch_during_finetune,
)

from oarlock.integrations.deepmd import arrays, files, models, spins, statistics
from oarlock.integrations.deepmd.options import Options, branches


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
        return definition

    def give(
        self, key: str, model: Any, definition: Options, samples: list[dict[str, Any]]
    ) -> None:
        """Copy into the task's new `model`, whose statistics serve elements that are new."""
        rule = self._rules[key]
        branch = self._file.branch(rule.get_model_branch())
        source = copy.deepcopy(branch.model)
        part = "descriptor." if rule.get_random_fitting() else ""
        if "descriptor" in definition and "descriptor" in branch.definition:
            pair = definition["descriptor"], branch.definition["descriptor"]
            warn_configuration_mismatch_during_finetune(*pair, key)
        if rule.get_update_type():
            new = spins.backbone(model) if rule.get_has_new_type() else None
            models.built("new type_map", source.change_type_map, rule.get_finetune_tmap(), new)
        ours, theirs = (
            {
                name: place
                for name, place in arrays.places(x.atomic_model).items()
                if place.array.dtype.kind == "f" and part in name
            }
            for x in (model, source)
        )
        for name in sorted(ours.keys() | theirs.keys()):
            shapes = [x[name].array.shape if name in x else "absent" for x in (ours, theirs)]
            if shapes[0] != shapes[1]:
                raise ValueError(
                    f"the input's model is not that of {self._path}: {name} is {shapes[0]}, not "
                    f"{shapes[1]}; --use-pretrain-script takes the file's options"
                )
            ours[name].array[...] = theirs[name].array
        for mine, other in zip(arrays.parts(model.atomic_model), arrays.parts(source.atomic_model)):
            if "version" in vars(other):  # DPA4's weights mean something else in each
                mine.version = other.version
        if not rule.get_resuming():
            statistics.shift_bias(model, samples, anew=rule.get_random_fitting())
