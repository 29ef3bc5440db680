"""The training loop, with its schedule, learning curve and checkpoints."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from deepmd.dpmodel.loss.ener import EnergyLoss
from deepmd.dpmodel.model.base_model import BaseModel
from deepmd.dpmodel.model.ener_model import EnergyModel
from deepmd.dpmodel.model.model import get_model
from deepmd.dpmodel.train import (
    CheckpointStore,
    LearningCurveWriter,
    resolve_keep_ckpt_count,
    resolve_step_schedule,
)
from deepmd.dpmodel.utils.learning_rate import BaseLR
from deepmd.dpmodel.utils.training_utils import compute_total_numb_batch
from deepmd.utils import random
from deepmd.utils.model_stat import make_stat_input
from deepmd.utils.stat_file import StatFileSpec, open_stat_file

import oarlock as ol
from oarlock.distributed.ranks import world
from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.internals import Layers, weights_of
from oarlock.integrations.deepmd.options import Options, differences
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.step import Errors, Step
from oarlock.ir.mesh import shared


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

        kept = resolve_keep_ckpt_count(
            training["ckpt_keep_ratio"], self.total, training["save_freq"]
        )
        self._store = CheckpointStore(
            training["save_ckpt"],
            save_dir=training["save_dir"] or None,
            max_keep=kept or training["max_ckpt_keep"],
            suffix=files.SUFFIX,
            pointer_file=files.POINTER,
        )
        self.checkpoint = restart

    def run(
        self, last: int, interrupted: Callable[[], bool] = lambda: False
    ) -> Iterator[Row | None]:
        """Train until step `last` is done. Yields after each step, with its row if it has one."""
        options = self._options
        is_first = self._world.rank == 0
        if is_first:
            self._store.prepare()
        if displays := is_first and options["disp_training"]:
            Path(options["disp_file"]).open("a" if self.done else "w").close()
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
        batches = self._definition["data_stat_nbatch"]
        spec = StatFileSpec(self._options.get("stat_file"), self._options["stat_file_mode"])
        with open_stat_file(spec) as cache:
            _built(
                "statistics of the training data",
                model.atomic_model.compute_or_load_stat,
                lambda: make_stat_input(self._data.systems, batches),
                cache,
            )
        return model

    def _save(self) -> None:
        path = self._store.path_for(self.done)
        if self._world.rank == 0:
            self._write(path)
        self.checkpoint = path

    def _write(self, path: Path) -> None:
        state = {
            name: {key: x.numpy(force=True) for key, x in tensors.items()}
            for name, tensors in self.step.optimizer_state.items()
        }
        progress = files.Progress(self.done, state)
        files.ModelFile(self.potential.model(), self._definition, progress).write(path)
        self._store.publish(path)
        self._store.prune(path)

    def _record(self, rate: float, errors: Errors) -> Row:
        row = Row(self.done, rate, errors, self._validated(rate))
        writer = LearningCurveWriter()
        results = {"train_results": row.training, "valid_results": row.validation}
        with Path(self._options["disp_file"]).open("a") as file:
            if file.tell() == 0:
                writer.write_header(file, **results)
            writer.write_row(file, step=row.step, learning_rate=rate, **results)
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


def _built(what: str, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`make(...)`, whose many ways to refuse a value become one that names the section."""
    try:
        return make(*args, **kwargs)
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        cause = repr(error) if error.args else "its options contradict each other"
        raise ValueError(f"DeePMD-kit refuses the {what}: {cause}") from error
