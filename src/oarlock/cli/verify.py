"""`oarlock verify`: replay recorded Paddle calls on a target and on PyTorch."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import console, progress

from oarlock.cli import notices
from oarlock.disk import atomic

if TYPE_CHECKING:
    from oarlock.verify.lines import Line
    from oarlock.verify.results import Row
    from oarlock.verify.run import Run


class Target(StrEnum):
    oarlock = "oarlock"
    paddle = "paddle"


class Values(StrEnum):
    normal = "normal"
    edge = "edge"


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def _habit(name: str, text: str, **options: Any) -> Any:
    panel = "PaddleAPITest's flags, which imply --target paddle"
    return typer.Option(f"--{name}", help=text, rich_help_panel=panel, **options)


def _boolean(name: str, text: str) -> Any:
    return _habit(name, text, metavar="True|False")


def verify(
    files: Annotated[list[Path] | None, typer.Argument(help="Files of calls, one a line.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for results. A run into it resumes.")
    ] = None,
    target: Annotated[Target | None, typer.Option(help="What to test: oarlock if unset.")] = None,
    values: Annotated[Values, typer.Option(help="edge adds zeros, ties, NaN...")] = Values.normal,
    case: Annotated[list[str] | None, typer.Option(help="A call to run.", metavar="LINE")] = None,
    compiled: Annotated[bool, _flag("--compile", "Run Oarlock under ol.compile.")] = False,
    amp: Annotated[bool, _flag("--amp", "Run the target under autocast.")] = False,
    device: Annotated[str, typer.Option(help="The target's device, such as cuda.")] = "cpu",
    jobs: Annotated[int | None, typer.Option(min=1, help="Workers: one a core if unset.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the values, together with the line.")] = 0,
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds for one case.")] = 120,
    memory: Annotated[float | None, typer.Option(min=0.01, help="GiB for one worker.")] = None,
    rules: Annotated[list[Path] | None, typer.Option(help="A file of your own rules.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="List the verdicts that differ from this folder's.")
    ] = None,
    api: Annotated[
        list[str] | None, typer.Option(help="Only the APIs that match.", metavar="REGEX")
    ] = None,
    family: Annotated[
        list[str] | None, typer.Option(help="Only the APIs of this file of rules.", metavar="NAME")
    ] = None,
    first: Annotated[int | None, typer.Option(min=1, help="Only so many lines an API.")] = None,
    shrink: Annotated[bool, typer.Option(help="Shrink each fault, and write a script.")] = True,
    api_config: Annotated[str | None, _habit("api_config", "--case")] = None,
    config_file: Annotated[str | None, _habit("api_config_file", "A file of calls.")] = None,
    pattern: Annotated[
        str | None, _habit("api_config_file_pattern", "Globs, separated by commas.")
    ] = None,
    accuracy: Annotated[str | None, _boolean("accuracy", "Compare, as is the default.")] = None,
    paddle_only: Annotated[str | None, _boolean("paddle_only", "Run without comparing.")] = None,
    test_amp: Annotated[str | None, _boolean("test_amp", "--amp")] = None,
    test_cpu: Annotated[str | None, _boolean("test_cpu", "--device cpu")] = None,
    atol: Annotated[float | None, _habit("atol", "A fixed absolute tolerance.", min=0)] = None,
    rtol: Annotated[float | None, _habit("rtol", "A fixed relative tolerance.", min=0)] = None,
    random_seed: Annotated[int | None, _habit("random_seed", "--seed")] = None,
    log_dir: Annotated[Path | None, _habit("log_dir", "--out")] = None,
) -> None:
    """Replay recorded Paddle calls on Oarlock or Paddle, and compare with PyTorch."""
    habits = [api_config, config_file, pattern, accuracy, paddle_only, test_amp, test_cpu]
    has_habits = any(flag is not None for flag in (*habits, atol, rtol, random_seed, log_dir))
    with _reported(), notices.shown(), tempfile.TemporaryDirectory() as scratch:
        chosen = (target or (Target.paddle if has_habits else Target.oarlock)).value
        _require("verify", "psutil", "torch")
        _require(chosen, chosen)
        from oarlock.verify import lines, results
        from oarlock.verify.run import Run
        from oarlock.verify.settings import Settings

        if _is_true(accuracy) and _is_true(paddle_only):
            raise ValueError("choose one of --accuracy=True and --paddle_only=True")
        settings = Settings(
            target=chosen,
            values=values.value,
            compile=compiled,
            amp=_is_true(test_amp) or amp,
            device="cpu" if _is_true(test_cpu) else device,
            seed=seed if random_seed is None else random_seed,
            target_only=_is_true(paddle_only),
            atol=atol,
            rtol=rtol,
            rules=_loaded(rules or []),
        )
        paths = [*(files or []), *([Path(config_file)] if config_file else []), *_matches(pattern)]
        given = [lines.Line(text) for text in (*(case or []), api_config) if text]
        given += [line for path in paths for line in lines.read(path)]
        if not (todo := list(lines.chosen(given, api or [], family or [], first))):
            raise ValueError("no cases to run: give a file of them, or --case")
        folder = out or log_dir
        if baseline and folder and baseline.resolve() == folder.resolve():
            raise ValueError("--baseline must be another folder than --out, whose run would resume")
        earlier = results.read(baseline) if baseline else None
        limit = None if memory is None else int(memory * 2**30)
        run = Run(folder or Path(scratch), settings, jobs or _cores(), timeout, limit, shrink)
        rows = _finished(run, todo)
        _show(rows, earlier, folder)
    raise typer.Exit(any(row.verdict in (*results.FAULTS, "parse_error") for row in rows))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("interrupted: with --out, the same command goes on from here", err=True)
        raise typer.Exit(130) from None


def _require(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ValueError(f"{module} is not installed: pip install 'oarlock[{extra}]'")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_true(text: str | None) -> bool:
    if text is None or text.lower() in ("false", "0", "no", "n"):
        return False
    if text.lower() in ("true", "1", "yes", "y"):
        return True
    raise ValueError(f"expected True or False, not {text!r}")


def _matches(patterns: str | None) -> Iterator[Path]:
    for pattern in filter(None, map(str.strip, (patterns or "").split(","))):
        if not (names := glob.glob(pattern)):
            raise ValueError(f"no file matches {pattern}")
        yield from map(Path, sorted(names))


def _loaded(files: list[Path]) -> tuple[str, ...]:
    from oarlock.verify import loading

    loading.load(files)
    return tuple(str(file.resolve()) for file in files)


def _finished(run: "Run", todo: "list[Line]") -> "list[Row]":
    from oarlock.verify import lists, report, results

    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    terminal = console.Console(stderr=True)
    rows, faults = [], 0
    with progress.Progress(*columns, console=terminal, transient=True) as bar:
        task = bar.add_task("starting", total=len(todo))
        for row in run.rows(todo):
            rows.append(row)
            faults += row.verdict in results.FAULTS
            bar.update(task, advance=1, description=f"faults: {faults}")
    stored = results.read(run.folder)
    atomic.replace(run.folder / results.REPORT, report.page(stored, run.settings).encode())
    lists.write(run.folder, stored, run.archive)
    return rows


def _show(rows: "list[Row]", earlier: "list[Row] | None", folder: Path | None) -> None:
    from oarlock.verify import report, results

    typer.echo("\n".join(report.summary(rows)))
    if earlier is not None:
        changes = results.changes(earlier, rows)
        typer.echo(f"verdicts changed since the baseline: {len(changes)}")
        for verdict, row in changes:
            typer.echo(f"  {verdict} -> {row.verdict}: {report.printable(row.case)}")
    if folder:
        typer.echo(f"report: {folder / results.REPORT}")
