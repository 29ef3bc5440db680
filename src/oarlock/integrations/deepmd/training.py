"""Oarlock's part of DeePMD-kit's training loop: steps, validation and checkpoints."""

import json
import logging
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from deepmd.dpmodel import train as loop
from deepmd.dpmodel.utils.learning_rate import BaseLR
from deepmd.utils import random

import oarlock as ol
from oarlock.distributed.ranks import world
from oarlock.integrations.deepmd import files, models, options
from oarlock.integrations.deepmd.finetuning import Pretrained
from oarlock.integrations.deepmd.outputs import Outputs
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.step import Errors, Step, Update
from oarlock.integrations.deepmd.tasks import Tasks
from oarlock.ir.mesh import shared

log = logging.getLogger(__name__)

_SURVEYED_ATOMS = 20_000  # whose neighbours are counted before training; all are counted during it


class Start(NamedTuple):
    """Where a run's weights come from, by the names of `dp train`'s flags."""

    restart: Path | None = None
    init_model: Path | None = None
    finetune: Path | None = None
    model_branch: str = ""
    use_pretrain_script: bool = False


class Row(NamedTuple):
    """A line of the learning curve. With several tasks, the errors are first by task."""

    step: int
    rate: float
    training: dict[str, Any]
    validation: dict[str, Any] | None


class _Stopped(Exception):
    """Leaves DeePMD-kit's loop, which has no other way out."""


class Trainer(loop.AbstractTrainer):
    """Trains the input at `path`.

    In a job of several ranks, each draws its own batches, and only the first writes files.
    """

    def __init__(self, path: Path, start: Start = Start(), device: str = "cpu") -> None:  # noqa: B008
        self._world = world()
        if device != "cpu" and self._world.size > 1:
            raise ValueError(f"several ranks can train only on the CPU, not on {device}")
        chosen, saved, pretrained = _read(path, start)
        if chosen["learning_rate"]["scale_by_worker"] == "sqrt" and self._world.size > 1:
            raise ValueError("not supported: learning_rate.scale_by_worker; scale start_lr instead")
        progress = saved[1].progress if saved and start.restart else None
        if start.restart and not progress:
            raise ValueError(
                f"{start.restart} is a frozen model, not a checkpoint: use --init-model"
            )
        self.done, self.options = progress.step if progress else 0, chosen
        self._seed(chosen["training"].get("seed"))

        self._tasks = Tasks(chosen, saved, pretrained)
        self.total = self._tasks.steps
        rates = chosen["learning_rate"]
        self._schedule = models.built("learning_rate", BaseLR, **rates, num_steps=self.total)
        tensors: dict[int, ol.Tensor] = {}
        potentials = {key: Potential(x, device, tensors) for key, x in self._tasks.models.items()}
        names: dict[ol.Tensor, str] = {}
        for key, potential in sorted(potentials.items()):
            for name, x in potential.weights.items():
                names.setdefault(x, f"{key}/{name}" if self._tasks.is_multi_task else name)
        self.update = Update({name: x for x, name in names.items() if x.requires_grad}, chosen)
        if progress:
            self.update.restore(progress.optimizer)
        self.steps = {
            key: Step(potentials[key], task.loss, self.update)
            for key, task in self._tasks.by_key.items()
        }

        self._outputs, self._has_begun = Outputs(chosen["training"], self.total), False
        self.checkpoint = files.located(start.restart) if start.restart else None
        self._row: Row | None = None  # the latest step's
        self._recent: dict[str, list[Errors]] = defaultdict(list)  # since the latest row
        settings = chosen["training"] | {"max_ckpt_keep": 0}  # `Outputs` decides what is deleted
        config = loop.TrainerConfig.from_training_params(settings, num_steps=self.total)
        super().__init__(config, rank_context=loop.RankContext(self._world.rank, self._world.size))

    def train(
        self,
        steps: int | None = None,
        watch: Callable[[Row | None], object] = lambda row: None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        """Take so many more steps, or all. After each, `watch` gets its row if it has one."""
        last = min(self.total, self.done + (steps or self.total))
        if self.done >= last:
            raise ValueError(f"all {self.total} steps are done: raise training.numb_steps to go on")
        self._begin()
        self._watch, self._interrupted = watch, interrupted
        self.trainer_config: Any = replace(
            self.trainer_config, start_step=self.done, num_steps=last
        )
        tasks = [
            loop.TrainingTask(key, x.data, x.validation_data)
            for key, x in self._tasks.by_key.items()
        ]
        with suppress(_Stopped):
            self.run(loop.TrainingTaskCollection(tasks, self._tasks.chances))

    def write_input(self, path: Path) -> None:
        """Record the options, with their defaults and with numbers for "auto"."""
        if self._world.rank == 0:
            self._begin()
            whole = self.options | {"model": self._tasks.definition}
            whole["training"] = {k: x for k, x in whole["training"].items() if x is not None}
            del whole["links"]
            self._outputs.note(path, json.dumps(whole, indent=4))

    # The hooks of DeePMD-kit's loop.

    def select_task(self, tasks: Any) -> Any:
        return tasks.select(self._chooser.choice)

    def learning_rate(self, step: int) -> float:
        return float(self._schedule.value(step))

    def train_step(self, task: Any, step: int) -> Any:
        data = task.training_data
        try:
            errors = self.steps[task.key](data.sample(), self.learning_rate(step))
        except FloatingPointError as error:
            kept = f"; the last checkpoint is {self.checkpoint}" if self.checkpoint else ""
            system = data.paths[data.systems.pick_idx]
            raise FloatingPointError(
                f"{error} at step {step + 1}, on a batch from {system}{kept}"
            ) from None
        self.done = step + 1
        self._is_stopping = any(shared(self._world, "a step", self._interrupted()))
        if self.options["training"]["disp_avg"] and self._world.rank == 0:
            self._recent[task.key].append(errors)
        return loop.TrainStepResult(task.key, step, train_results=errors)

    def evaluate_training(self, task: Any, step: int, step_result: Any) -> Errors:
        if recent := self._recent.pop(task.key, None):
            columns = {name: np.ma.masked_invalid([x[name] for x in recent]) for name in recent[0]}
            return {name: float(np.ma.filled(x.mean(), np.nan)) for name, x in columns.items()}
        if step_result is None:  # another task took this step
            return self.steps[task.key].errors(
                task.training_data.sample(), self.learning_rate(step)
            )
        errors: Errors = step_result.train_results
        return errors

    def evaluate_validation(self, task: Any, step: int, step_result: Any) -> Errors | None:
        if task.validation_data is None:
            return None
        count = max(1, self._tasks.by_key[task.key].section["validation_data"]["numb_btch"])
        batches = [task.validation_data.sample() for _ in range(count)]
        atoms = [sum(len(frame.types) for frame in batch.frames) for batch in batches]
        errors = [self.steps[task.key].errors(batch, self.learning_rate(step)) for batch in batches]
        return {
            name: float(np.average([x[name] for x in errors], weights=atoms)) for name in errors[0]
        }

    def collect_display_results(self, tasks: Any, **state: Any) -> Any:
        results = super().collect_display_results(tasks, **state)
        self._row = Row(self.done, self.learning_rate(state["step"]), *results)
        self._outputs.record(*self._row)
        return results

    def run_full_validation(self, **state: Any) -> None:
        """The loop calls this after every step, on every rank."""
        if self._is_stopping and self._world.rank == 0:
            self.save_checkpoint(self.done)
        row, self._row = self._row, None
        self._watch(row)
        if self._is_stopping:
            raise _Stopped

    def save_checkpoint(self, step: int) -> None:
        if averages := self.update.averages:
            self._outputs.save_average(step, self._content(averages))
        state = {
            name: {key: x.numpy(force=True) for key, x in tensors.items()}
            for name, tensors in self.update.state.items()
        }
        self._outputs.save(step, replace(self._content({}), progress=files.Progress(step, state)))
        self.checkpoint = self._outputs.checkpoint(step)

    def _open_learning_curve(self) -> None:
        """`Outputs` writes it, since the loop would empty an earlier run's."""

    def _should_display(self, step: int) -> bool:
        is_last = self._is_stopping or step == self.trainer_config.num_steps
        return bool(
            super()._should_display(step) or (is_last and self.trainer_config.display_in_training)
        )

    def _content(self, stand_ins: dict[ol.Tensor, ol.Tensor]) -> files.ModelFile:
        found = {}
        for key, step in self.steps.items():
            weights = step.potential.weights
            found[key] = step.potential.model(
                {name: stand_ins.get(x, x) for name, x in weights.items()}
            )
        model = found if self._tasks.is_multi_task else found[options.SINGLE]
        return files.ModelFile(model, self._tasks.definition)

    def _seed(self, seed: int | None) -> None:
        """By the step and the rank, or each restart and each rank would draw the same batches."""
        if seed is not None:
            random.seed([seed % 2**32, self.done, *filter(None, [self._world.rank])])
        # All ranks must take the same task at each step.
        common = shared(
            self._world, "a seed", np.random.SeedSequence(seed and seed % 2**32).entropy
        )[0]
        self._chooser = np.random.default_rng([common, self.done])
        ol.manual_seed(int(self._chooser.integers(2**31)) + self._world.rank)

    def _begin(self) -> None:
        if self._world.rank or self._has_begun:
            return
        for key, task in self._tasks.by_key.items():
            suffix = f" of {key}" if self._tasks.is_multi_task else ""
            log.info(task.data.table(f"training data{suffix}"))
            if task.validation_data is not None:
                log.info(task.validation_data.table(f"validation data{suffix}"))
            for label in task.loss.check(task.data):
                log.warning(
                    f"no training system{suffix} has {label}.npy, so the loss has no {label} term"
                )
            potential, frames = self.steps[key].potential, task.data.spread(_SURVEYED_ATOMS)
            potential.layers.neighbourhood.survey(
                (path, potential.completed(x)) for path, x in frames
            )
        if "mixed_precision" in self.options["training"]:
            log.warning("training.mixed_precision has no effect: layers run in their own precision")
        self._outputs.begin(self.done, self.checkpoint)
        self._has_begun = True


def _read(
    path: Path, start: Start
) -> tuple[options.Options, tuple[Path, files.ModelFile] | None, Pretrained | None]:
    if sum(x is not None for x in start[:3]) > 1:
        raise ValueError("give one of --restart, --init-model and --finetune, not both")
    if start.model_branch and not start.finetune:
        raise ValueError("--model-branch needs --finetune")
    if start.use_pretrain_script and not (start.finetune or start.init_model):
        raise ValueError("--use-pretrain-script needs --finetune or --init-model")
    if start.finetune:
        pretrained = Pretrained(start.finetune, start.model_branch, start.use_pretrain_script)
        return options.read(path, pretrained.planned), None, pretrained
    if (source := start.restart or start.init_model) is None:
        return options.read(path), None, None
    saved = files.read(source)
    chosen = options.read(path, lambda own: saved.definition if start.use_pretrain_script else own)
    return chosen, (source, saved), None


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """A list that takes the first Ctrl-C, or a scheduler's SIGTERM, in place of its handler."""
    received: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(number)
        restore()

    handlers = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        restore()
