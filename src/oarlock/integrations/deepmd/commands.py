"""The commands that `dp --oarlock` hands to its back end: train, freeze and change-bias."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from deepmd.loggers.loggers import set_log_handles
from deepmd.utils.data import DataRequirementItem

from oarlock.distributed.ranks import end_job, world
from oarlock.integrations.deepmd import files, models, statistics
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.training import Start, Trainer, deferred_signals

log = logging.getLogger(__name__)


def main(arguments: Namespace) -> None:
    commands = {"train": _train, "freeze": _freeze, "change-bias": _change_bias}
    try:
        if arguments.command not in commands:
            raise ValueError(f"not supported: dp --oarlock {arguments.command}")
        with _logged(arguments):
            commands[arguments.command](arguments)
    except (FloatingPointError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        end_job()
        raise SystemExit(1) from None


def _train(arguments: Namespace) -> None:
    if arguments.force_load:
        raise ValueError("not supported: --force-load; --finetune takes a part of a model")
    paths = arguments.restart, arguments.init_model or arguments.init_frz_model, arguments.finetune
    restart, init_model, finetune = (Path(x) if x else None for x in paths)
    start = Start(
        restart, init_model, finetune, arguments.model_branch, arguments.use_pretrain_script
    )
    trainer, record = Trainer(Path(arguments.INPUT), start), Path(arguments.output)
    if trainer.done < trainer.total and not (record.exists() and record.samefile(arguments.INPUT)):
        trainer.write_input(record)
    with deferred_signals() as received:
        trainer.train(interrupted=lambda: bool(received))
    log.info(f"saved {trainer.checkpoint}")
    if received:
        raise SystemExit(128 + received[0])


def _freeze(arguments: Namespace) -> None:
    if arguments.hessian:
        raise ValueError("not supported: --hessian; the ASE calculator gives any model's Hessian")
    # `dp` does not tell whether its default was typed, so that name replaces nothing.
    named = None if arguments.output == files.FROZEN.stem else Path(arguments.output)
    log.info(f"saved {files.freeze(Path(arguments.checkpoint_folder), named, arguments.head)}")


def _change_bias(arguments: Namespace) -> None:
    source = files.located(Path(arguments.INPUT))
    content = files.read(source)
    model = content.branch(arguments.model_branch).model
    elements, key, before = (
        model.get_type_map(),
        models.output_names(model).key,
        model.get_out_bias(),
    )
    if (given := arguments.bias_value) is not None:
        if key != "energy" or len(given) != len(elements) or not np.isfinite(given).all():
            raise ValueError(
                f"--bias-value takes an energy model's biases of {', '.join(elements)}"
            )
        bias = before.copy()
        bias[0, : len(given), 0] = given
        model.atomic_model.set_out_bias(bias)
    else:
        systems = [arguments.system]
        if arguments.datafile:
            lines = Path(arguments.datafile).read_text("utf-8-sig").splitlines()
            systems = [line.strip() for line in lines if line.strip()]
        size = model.atomic_model.max_out_size
        wanted = [DataRequirementItem(key, size, high_prec=True), *models.inputs(model)]
        data = Dataset({"systems": systems, "batch_size": 1}, elements, wanted)
        samples = statistics.sampled(data, arguments.numb_batch or None)
        statistics.shift_bias(model, samples, anew=arguments.mode == "set")
    log.info(f"the bias of {elements} goes from {before.ravel()} to {model.get_out_bias().ravel()}")
    named = Path(arguments.output) if arguments.output else None
    content.write(output := files.cleared(named, source.with_stem(f"{source.stem}_updated")))
    log.info(f"saved {output}")


@contextmanager
def _logged(arguments: Namespace) -> Iterator[None]:
    """Oarlock's messages join DeePMD-kit's. Ranks after the first give only errors."""
    is_first = world().rank == 0
    path = Path(arguments.log_path) if arguments.log_path and is_first else None
    set_log_handles(arguments.log_level if is_first else logging.ERROR, path)
    ours, theirs = logging.getLogger("oarlock"), logging.getLogger("deepmd")
    before = ours.handlers, ours.level, ours.propagate
    ours.handlers, ours.propagate = list(theirs.handlers), False
    ours.setLevel(theirs.level)
    try:
        yield
    finally:
        ours.handlers, level, ours.propagate = before
        ours.setLevel(level)
