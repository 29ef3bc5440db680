"""`oarlock deepmd`: train, freeze and test DeePMD-kit's models."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich import progress

from oarlock.cli import notices
from oarlock.distributed.ranks import end_job, world
from oarlock.ops.dispatch.devices import usable

if TYPE_CHECKING:
    from oarlock.integrations.deepmd.training import Row

app = typer.Typer(no_args_is_help=True, help="Train, freeze and test DeePMD-kit's models.")

Device = Annotated[str, typer.Option(help="Where the model runs: cpu, cuda or webgpu.")]
Head = Annotated[str | None, typer.Option(help="The branch of a multi-task model.")]


@app.command()
def train(
    input_file: Annotated[Path, typer.Argument(help="DeePMD-kit's JSON or YAML input.")],
    restart: Annotated[
        Path | None, typer.Option("--restart", "-r", help="Continue from this checkpoint.")
    ] = None,
    init_model: Annotated[
        Path | None,
        typer.Option("--init-model", "-i", help="Begin with this checkpoint's or model's weights."),
    ] = None,
    finetune: Annotated[
        Path | None, typer.Option("--finetune", "-t", help="Fine-tune this pretrained model.")
    ] = None,
    model_branch: Annotated[str, typer.Option(help="Its branch, if it has several tasks.")] = "",
    use_pretrain_script: Annotated[
        bool, typer.Option("--use-pretrain-script", help="Take the model's options from its file.")
    ] = False,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many steps. The schedule is kept.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Train a model. Ctrl-C saves a checkpoint first; a second one stops at once.

    Under mpiexec, each rank takes its own batch, and the gradients are averaged.
    """
    with _reported():
        from oarlock.integrations.deepmd.training import Start, Trainer, deferred_signals

        is_quiet = world().rank > 0
        start = Start(restart, init_model, finetune, model_branch, use_pretrain_script)
        trainer = Trainer(input_file, start, _opened(device))
        first = trainer.done
        last = min(trainer.total, first + (steps or trainer.total))
        columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
        ends: list[float] = []  # of the first step and of the latest

        def watch(row: "Row | None") -> None:
            ends[1:] = [time.perf_counter()]
            bar.update(task, description="training", completed=trainer.done)
            if row is not None:
                bar.console.out(_described(row), highlight=False)

        is_hidden = is_quiet or first >= last
        with deferred_signals() as received, progress.Progress(*columns, disable=is_hidden) as bar:
            task = bar.add_task("compiling", total=last, completed=first)
            trainer.train(steps, watch, lambda: bool(received))
        if len(ends) > 1 and trainer.options["training"]["time_training"] and not is_quiet:
            seconds = (ends[1] - ends[0]) / (trainer.done - first - 1)
            compiles = sum(step.program.stats().compiles for step in trainer.steps.values())
            typer.echo(f"{seconds:.3f} s a step after the first; compiles of the step: {compiles}")
        if not is_quiet:
            typer.echo(f"saved {trainer.checkpoint}")
    if received:
        raise typer.Exit(128 + received[0])


@app.command()
def freeze(
    checkpoint: Annotated[
        Path,
        typer.Option(
            "--checkpoint-folder", "--checkpoint", "-c", help="A checkpoint, or a training folder."
        ),
    ] = Path(),
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="frozen_model.dp if unset.")
    ] = None,
    head: Head = None,
) -> None:
    """Write a checkpoint's model as DeePMD-kit's portable .dp file."""
    with _reported():
        from oarlock.integrations.deepmd import files

        typer.echo(f"saved {files.freeze(checkpoint, output, head)}")


@app.command()
def test(
    model: Annotated[Path, typer.Option("--model", "-m")] = Path("frozen_model.dp"),
    system: Annotated[
        Path, typer.Option("--system", "-s", help="A data system, or a folder of them.")
    ] = Path(),
    numb_test: Annotated[
        int, typer.Option("--numb-test", "-n", min=0, help="Frames of each system; 0 is all.")
    ] = 0,
    device: Device = "cpu",
    head: Head = None,
) -> None:
    """Print a model's errors in energy, forces and virial."""
    with _reported():
        from oarlock.integrations.deepmd.evaluation import report

        for line in report(model, system, numb_test, _opened(device), head):
            typer.echo(line)


def _opened(device: str) -> str:
    try:
        return usable(device)
    except (ImportError, RuntimeError, ValueError) as error:
        _fail(f"--device: {error}")


def _described(row: "Row") -> str:
    parts = {"trn": row.training, "val": row.validation}
    if all(isinstance(x, dict) for x in row.training.values()):
        parts = {
            f"{task} {part}": x and x[task] for task in row.training for part, x in parts.items()
        }
    return "\n".join(
        f"step {row.step:7d} {part}: "
        + ", ".join(f"{name} = {value:.2e}" for name, value in errors.items())
        + (f", lr = {row.rate:.2e}" if part.endswith("trn") else "")
        for part, errors in parts.items()
        if errors
    )


def _fail(message: object) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    end_job()
    raise typer.Exit(1)


@contextmanager
def _reported() -> Iterator[None]:
    """Turn what the user can put right into one message."""
    try:
        with notices.shown():
            yield
    except ImportError as error:
        _fail(f'{error}. Install the extra: pip install "oarlock[deepmd]"')
    except (FloatingPointError, OSError, ValueError) as error:
        _fail(error)
