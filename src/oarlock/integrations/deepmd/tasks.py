"""An input's tasks, each with its model, data and loss, as they are at a run's first step."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from deepmd.dpmodel.descriptor.base_descriptor import BaseDescriptor
from deepmd.dpmodel.train import resolve_step_schedule

from oarlock.distributed.ranks import world
from oarlock.integrations.deepmd import files, models, neighbours, sharing, statistics
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.finetuning import Pretrained
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.layers import Layers
from oarlock.integrations.deepmd.losses import Loss
from oarlock.integrations.deepmd.options import (
    SINGLE,
    Options,
    branches,
    differences,
    is_automatic,
    leaves,
)
from oarlock.integrations.deepmd.spins import backbone
from oarlock.ir.mesh import shared


@dataclass
class Task:
    model: Any
    loss: Loss
    data: Dataset
    validation_data: Dataset | None
    section: Options  # the part of `training` that names its data


class Tasks:
    """Their models are those of the file `saved`, or new ones, perhaps from a `pretrained` one."""

    def __init__(
        self,
        options: Options,
        saved: tuple[Path, files.ModelFile] | None,
        pretrained: Pretrained | None,
    ) -> None:
        self.definition, training = copy.deepcopy(options["model"]), options["training"]
        self.is_multi_task = "model_dict" in self.definition
        sections = training.get("data_dict", {SINGLE: training})
        losses = options["loss_dict"] if self.is_multi_task else {SINGLE: options["loss"]}
        given = self._taken(*saved) if saved else {}
        if not saved:
            self._resolve_limits(sections)
        self.by_key: dict[str, Task] = {}
        for key, definition in branches(self.definition).items():
            model, section = given.get(key) or _new_model(definition), sections[key]
            loss = Loss(losses[key], options["learning_rate"]["start_lr"], model)
            data, validation = (
                Dataset(x, model.get_type_map(), loss.wanted) if x else None
                for x in (section["training_data"], section.get("validation_data"))
            )
            assert data is not None
            loss.check(data)
            self.by_key[key] = Task(model, loss, data, validation, section)

        schedule = resolve_step_schedule(
            training,
            multi_task=self.is_multi_task,
            model_keys=list(self.by_key),
            training_data={key: task.data.systems for key, task in self.by_key.items()},
            epoch_length=lambda key: math.ceil(
                self.by_key[key].data.batches_in_an_epoch() / world().size
            ),
        )
        self.steps = int(schedule.num_steps)
        self.chances = dict(zip(self.by_key, schedule.model_prob if self.is_multi_task else [1.0]))
        if not saved:
            self._begin(options["links"], pretrained)
        if saved or world().size > 1:  # a file, like a message, has a copy for each branch
            sharing.share(self.models, options["links"], None)
        for task in self.by_key.values():
            task.loss.scale_by(task.model)

    @property
    def models(self) -> dict[str, Any]:
        return {key: task.model for key, task in self.by_key.items()}

    def _taken(self, path: Path, saved: files.ModelFile) -> dict[str, Any]:
        found = saved.model if isinstance(saved.model, dict) else {SINGLE: saved.model}
        ours = branches(self.definition)
        if found.keys() != ours.keys():
            raise ValueError(
                f"{path} has the tasks {list(found)}, not {list(ours)}: use --finetune"
            )
        if changes := sorted(differences(self.definition, saved.definition, "model")):
            raise ValueError(f"the input's model is not that of {path}: {'; '.join(changes)}")
        for key, model in found.items():
            if model.get_type_map() != ours[key]["type_map"]:
                raise ValueError(f"the type_map of {path} is {model.get_type_map()}")
        if saved.definition and any(is_automatic(x) for _, x in leaves(self.definition)):
            self.definition = saved.definition
        return found

    def _resolve_limits(self, sections: dict[str, Options]) -> None:
        """Put numbers for the limits that are "auto". Equal descriptors get the same ones."""
        alike: dict[str, list[tuple[Options, Options, list[str]]]] = {}
        for key, model in branches(self.definition).items():
            for part in model.get("models", [model]):
                if any(is_automatic(x) for _, x in leaves(part.get("descriptor"))):
                    user = part, sections[key]["training_data"], model["type_map"]
                    alike.setdefault(repr([part["descriptor"], user[2]]), []).append(user)
        for users in alike.values():
            # Each keeps the files that it converted for as long as it lives.
            datasets = [Dataset(section, type_map, []) for _, section, type_map in users]
            data, *others = (x.systems for x in datasets)
            data.data_systems += [system for x in others for system in x.data_systems]
            first, _, type_map = users[0]
            with neighbours.searched_quickly():
                update = BaseDescriptor.update_sel
                resolved, _ = models.built("model", update, data, type_map, first["descriptor"])
            for part, _, _ in users:
                part["descriptor"] = copy.deepcopy(resolved)

    def _begin(self, links: Options, pretrained: Pretrained | None) -> None:
        """All ranks get the first one's models, since weights and statistics are random."""
        ranks, definitions = world(), branches(self.definition)
        if ranks.rank == 0:
            for key, task in self.by_key.items():
                statistics.fit(task.model, definitions[key], task.data, task.section)
                if pretrained:
                    samples = statistics.sampled(task.data, definitions[key]["data_stat_nbatch"])
                    pretrained.give(key, task.model, definitions[key], samples)
            if self.is_multi_task:
                new = [x for x in definitions if not (pretrained and pretrained.has_fitting(x))]
                sharing.number_cases(self.models, new)
                sharing.share(self.models, links, None if pretrained else self.chances)
        if ranks.size > 1:
            own = None if ranks.rank else files.serialized(self.models)
            for key, model in files.deserialized(shared(ranks, "a new model", own)[0]).items():
                self.by_key[key].model = model


def _new_model(definition: Options) -> Any:
    """Some misspelt options would show only when the layers run, so those run once."""
    model = models.new(definition)
    layers = Layers(backbone(model))
    extras = {x.key: np.ones((2, x.ndof)[not x.atomic :]) for x in models.inputs(backbone(model))}
    pair = Frame(np.zeros(2, int), np.eye(2, 3), np.eye(3), False, extras)
    with np.errstate(all="ignore"):
        models.built(
            "model", layers.fitted, replace(layers.neighbourhood, warns=False).graph([pair])
        )
    return model
