"""The training loop, with its schedule, learning curve and checkpoints."""

import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from deepmd.dpmodel.loss.ener import EnergyLoss
from deepmd.dpmodel.model.base_model import BaseModel
from deepmd.dpmodel.model.ener_model import EnergyModel
from deepmd.dpmodel.model.model import get_model
from deepmd.dpmodel.train import resolve_step_schedule
from deepmd.dpmodel.utils.learning_rate import BaseLR
from deepmd.dpmodel.utils.training_utils import compute_total_numb_batch
from deepmd.utils import random

import oarlock as ol
from oarlock.distributed.ranks import world
from oarlock.integrations.deepmd import files, statistics
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.internals import Layers, weights_of
from oarlock.integrations.deepmd.options import Options, differences
from oarlock.integrations.deepmd.outputs import Outputs
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.step import Errors, Step
from oarlock.ir.mesh import shared

log = logging.getLogger(__name__)

_SURVEYED_ATOMS = 20_000  # whose neighbours are counted before training; all are counted during it


class Row(NamedTuple):
    """A line of the learning curve."""

    step: int
    rate: float
    training: Errors
    validation: Errors | None


class Trainer:
    """Continues from the checkpoint `restart`, or begins with the weights of `init_model`.

    In a job of several ranks, each draws its own batches, and only the first writes files.
    """

    def __init__(
        self,
        options: Options,
        *,
        restart: Path | None = None,
        init_model: Path | None = None,
        device: str = "cpu",
    ) -> None:
        if device != "cpu" and world().size > 1:
            raise ValueError(f"several ranks can train only on the CPU, not on {device}")
        if options["learning_rate"]["scale_by_worker"] == "sqrt" and world().size > 1:
            raise ValueError("not supported: learning_rate.scale_by_worker; scale start_lr instead")
        if restart and init_model:
            raise ValueError("give --restart or --init-model, not both")
        source = restart or init_model
        saved = files.read(source) if source else None
        progress = saved.progress if saved and restart else None
        if restart and not progress:
            raise ValueError(f"{restart} is a frozen model, not a checkpoint: use --init-model")
        self.done, self._world = progress.step if progress else 0, world()
        self._options = training = options["training"]
        if (seed := training.get("seed")) is not None:
            # Or each restart, and each rank, would draw the same batches.
            random.seed([seed % 2**32, self.done, *filter(None, [self._world.rank])])

        loss = _built("loss", EnergyLoss, options["learning_rate"]["start_lr"], **options["loss"])
        if not (loss.has_e or loss.has_f or loss.has_v or loss.has_ae or loss.has_pf):
            raise ValueError("every prefactor of the loss is 0")
        if "training_data" not in training:
            raise ValueError("the input has no training.training_data")
        wanted = options["model"]["type_map"], loss.label_requirement
        self._data = Dataset(training["training_data"], *wanted)
        _check_labels(loss, self._data)
        self._lacks_virials = loss.has_v and "virial" not in self._data.drawn_labels()
        section = training.get("validation_data")
        self._validation_data = Dataset(section, *wanted) if section else None

        self.total = self._total_steps()
        self._schedule = _built(
            "learning_rate", BaseLR, **options["learning_rate"], num_steps=self.total
        )
        self._definition = self._resolved(options["model"])
        if saved and (changes := sorted(differences(self._definition, saved.definition, "model"))):
            raise ValueError(f"the input's model is not that of {source}: {'; '.join(changes)}")
        self.potential = Potential(saved.model if saved else self._shared_model(), device)
        if self.potential.type_map != self._definition["type_map"]:
            raise ValueError(f"the type_map of {source} is {self.potential.type_map}")
        self.step = Step(self.potential, loss, options)
        if progress:
            for name, state in self.step.optimizer_state.items():
                for key, tensor in state.items():
                    tensor.copy_(ol.asarray(progress.optimizer[name][key]))

        self._outputs, self._has_begun = Outputs(training, self.total), False
        self.checkpoint = files.located(restart) if restart else None

    def run(
        self, last: int, interrupted: Callable[[], bool] = lambda: False
    ) -> Iterator[Row | None]:
        """Train until step `last` is done. Yields after each step, with its row if it has one."""
        options = self._options
        is_first = self._world.rank == 0
        if is_first and not self._has_begun:
            self._describe()
            self._outputs.begin(self.done, self.checkpoint)
            self._has_begun = True
        displays = is_first and options["disp_training"]
        stopping = self.done >= last
        while not stopping:
            rate = self._schedule.value(self.done)
            try:
                errors = self.step(self._data.sample(), rate)
            except FloatingPointError as error:
                kept = f"; the last checkpoint is {self.checkpoint}" if self.checkpoint else ""
                system = self._data.paths[self._data.systems.pick_idx]
                raise FloatingPointError(
                    f"{error} at step {self.done + 1}, on a batch from {system}{kept}"
                ) from None
            self.done += 1
            stopping = self.done == last or any(shared(self._world, "a step", interrupted()))
            if stopping or self._due("save_freq"):
                self._save()
            shown = stopping or self.done == 1 or self._due("disp_freq")
            yield self._record(rate, errors) if shown and displays else None

    def _due(self, frequency: str) -> bool:
        return bool(self._options[frequency] > 0 and self.done % self._options[frequency] == 0)

    def _total_steps(self) -> int:
        systems = self._data.systems
        schedule = resolve_step_schedule(
            self._options,
            multi_task=False,
            model_keys=["model"],
            training_data={},
            epoch_length=lambda _: math.ceil(
                compute_total_numb_batch(systems.nbatches, systems.sys_probs) / self._world.size
            ),
        )
        return int(schedule.num_steps)

    def _resolved(self, definition: Options) -> Options:
        """With numbers for the limits that are "auto"."""
        flows = definition["descriptor"]["repflow"]
        if any(isinstance(flows[limit], str) for limit in ("e_sel", "a_sel")):
            definition, _ = _built(
                "model",
                EnergyModel.update_sel,
                self._data.systems,
                definition["type_map"],
                definition,
            )
        return definition

    def _shared_model(self) -> Any:
        """The first rank's new model, since its weights and statistics are drawn at random."""
        if self._world.size == 1:
            return self._new_model()
        own = None if self._world.rank else self._new_model().serialize()
        return BaseModel.deserialize(shared(self._world, "a new model", own)[0])

    def _new_model(self) -> Any:
        model = _built("model", get_model, self._definition)
        # Some misspelt options, such as an activation's name, show only when the layers run.
        layers, pair = Layers(model), Frame(np.zeros(2), np.eye(2, 3), np.eye(3), False)
        _built("model", layers.atom_energies, weights_of(model), layers.neighbourhood.graph([pair]))
        statistics.fit(model, self._definition, self._data, self._options)
        return model

    def _describe(self) -> None:
        log.info(self._data.table("training data"))
        if self._validation_data is not None:
            log.info(self._validation_data.table("validation data"))
        if self._lacks_virials:
            log.warning("no training system has virial.npy, so the loss has no virial term")
        self.potential.neighbourhood.survey(self._data.spread(_SURVEYED_ATOMS))

    def _save(self) -> None:
        if self._world.rank == 0:
            state = {
                name: {key: x.numpy(force=True) for key, x in tensors.items()}
                for name, tensors in self.step.optimizer_state.items()
            }
            progress = files.Progress(self.done, state)
            content = files.ModelFile(self.potential.model(), self._definition, progress)
            self._outputs.save(self.done, content)
        self.checkpoint = self._outputs.checkpoint(self.done)

    def _record(self, rate: float, errors: Errors) -> Row:
        row = Row(self.done, rate, errors, self._validated(rate))
        self._outputs.record(*row)
        return row

    def _validated(self, rate: float) -> Errors | None:
        if self._validation_data is None:
            return None
        count = max(1, self._options["validation_data"]["numb_btch"])
        batches = [self._validation_data.sample() for _ in range(count)]
        atoms = [sum(len(frame.types) for frame in batch.frames) for batch in batches]
        errors = [self.step.errors(batch, rate) for batch in batches]
        return {
            name: float(np.average([x[name] for x in errors], weights=atoms)) for name in errors[0]
        }


def _check_labels(loss: Any, data: Dataset) -> None:
    """Refuse a term of the loss that would never count.

    DeePMD-kit's own inputs give the virial a prefactor whether the data has virials or not. So
    that term is refused only if the data seems to have them in another form.
    """
    has_stresses = any("stress" in survey.unused for survey in data.surveys)
    needs = {
        "e": ["energy"],
        "f": ["force"],
        "v": ["virial"] if has_stresses else [],
        "ae": ["atom_ener"],
        "pf": ["force"] if loss.use_default_pf else ["force", "atom_pref"],
    }
    for term, labels in needs.items():
        if getattr(loss, f"has_{term}") and (absent := set(labels) - data.drawn_labels()):
            raise ValueError(
                f"the loss has a term for {min(absent)}.npy, but no system that training draws has "
                f"that file: add it, or set loss.start_pref_{term} and loss.limit_pref_{term} to 0"
            )


def _built(what: str, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`make(...)`, whose many ways to refuse a value become one that names the section."""
    try:
        return make(*args, **kwargs)
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        cause = repr(error) if error.args else "its options contradict each other"
        raise ValueError(f"DeePMD-kit refuses the {what}: {cause}") from error
