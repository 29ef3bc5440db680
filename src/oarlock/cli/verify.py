"""`oarlock verify`: replay recorded Paddle calls on a target and on PyTorch."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import console, progress

from oarlock.cli import notices
from oarlock.cli.paddle_flags import Flags, accepted
from oarlock.disk import atomic

if TYPE_CHECKING:
    from oarlock.verify.lines import Line
    from oarlock.verify.results import Row
    from oarlock.verify.run import Run


class Target(StrEnum):
    oarlock = "oarlock"
    paddle = "paddle"
    torch = "torch"


class Values(StrEnum):
    normal = "normal"
    edge = "edge"


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


@accepted
def verify(
    context: typer.Context,
    files: Annotated[list[Path] | None, typer.Argument(help="Files of calls, one a line.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for results. A run into it resumes.")
    ] = None,
    target: Annotated[Target | None, typer.Option(help="What to test: oarlock if unset.")] = None,
    values: Annotated[Values, typer.Option(help="edge adds zeros, ties, NaN...")] = Values.normal,
    case: Annotated[list[str] | None, typer.Option(help="A call to run.", metavar="LINE")] = None,
    compiled: Annotated[bool, _flag("--compile", "Use ol.compile or torch.compile.")] = False,
    amp: Annotated[bool, _flag("--amp", "Run the target under autocast.")] = False,
    stable: Annotated[bool, _flag("--stable", "A second run must give the same bits.")] = False,
    device: Annotated[str | None, typer.Option(help="The target's device: cpu if unset.")] = None,
    reference_device: Annotated[str | None, typer.Option(help="The reference's device.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Workers: one a core if unset.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the values, together with the line.")] = 0,
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds for one case.")] = 120,
    memory: Annotated[float | None, typer.Option(min=0.01, help="GiB for one worker.")] = None,
    rules: Annotated[list[Path] | None, typer.Option(help="A file of your own rules.")] = None,
    imports: Annotated[
        list[str] | None,
        typer.Option("--import", help="A module that registers operators.", metavar="MODULE"),
    ] = None,
    retest: Annotated[
        str | None,
        typer.Option(help="Run again the cases in --out with these verdicts.", metavar="A,B"),
    ] = None,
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
    fail_fast: Annotated[bool, _flag("--fail-fast", "Stop at the first fault.")] = False,
) -> None:
    """Replay recorded Paddle calls on Oarlock, Paddle or PyTorch, and compare with PyTorch."""
    with _reported(), notices.shown(), tempfile.TemporaryDirectory() as scratch:
        flags = Flags(context)
        chosen = (target or (Target.paddle if flags else Target.oarlock)).value
        _require("verify", "psutil", "torch")
        _require(chosen, chosen)
        from oarlock.verify import lines, results
        from oarlock.verify.run import Run
        from oarlock.verify.settings import Settings

        slots, usual_device = flags.slots(), "cuda" if flags.uses_gpus else "cpu"
        settings = Settings(
            target=chosen,
            values=values.value,
            compile=compiled,
            amp=flags.get("test_amp") or amp,
            device="cpu" if flags.get("test_cpu") else device or usual_device,
            reference_device=reference_device or usual_device,
            seed=flags.get("random_seed", seed),
            target_only=flags.get("paddle_only", False),
            stable=flags.get("accuracy_stable") or stable,
            atol=flags.get("atol"),
            rtol=flags.get("rtol"),
            rules=_loaded(rules or []),
            imports=tuple(os.path.abspath(x) if x.endswith(".py") else x for x in imports or ()),
        )
        folder = out or (Path(flags["log_dir"]) if flags.get("log_dir") else None)
        given = [lines.Line(text) for text in (*(case or []), flags.get("api_config")) if text]
        given += [line for path in (*(files or []), *flags.files()) for line in lines.read(path)]
        if retest:
            given = _to_retest(retest, folder, given)
        if not given:
            raise ValueError("no cases to run: give a file of them, or --case")
        if not (todo := list(lines.chosen(given, api or [], family or [], first))):
            raise ValueError(
                f"none of the {len(given):,} cases is in --family or matches --api. A pattern "
                "must match a whole name, as '.*_loss' does nn.functional.l1_loss"
            )
        earlier = results.read(baseline) if baseline else None
        run = Run(
            folder or Path(scratch),
            settings,
            jobs=jobs or len(slots) or (1 if settings.device.startswith("cuda") else _cores()),
            timeout=timeout,
            memory=None if memory is None else int(memory * 2**30),
            shrink=shrink,
            gpus=slots if flags.uses_gpus else (),
            retest=bool(retest),
        )
        stops = flags.get("exit_on_error") or fail_fast
        rows = _finished(run, todo, stops, flags.get("show_runtime_status", True))
        _report(run, rows, run.earlier if earlier is None else earlier, folder)
    verdicts = {row.verdict for row in rows}
    if verdicts.isdisjoint((*results.FAULTS, "pass", "known_difference")):
        typer.echo("error: nothing was tested: no case had results to compare", err=True)
        raise typer.Exit(1)
    has_crashed = any(row.has_stray_crash for row in rows)
    raise typer.Exit(has_crashed or not verdicts.isdisjoint((*results.FAULTS, "parse_error")))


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


def _to_retest(names: str, folder: Path | None, given: "list[Line]") -> "list[Line]":
    from oarlock.verify import lists

    if folder is None or given:
        raise ValueError("--retest takes its cases from the folder in --out, and no others")
    if not (found := lists.to_retest(folder, [name.strip() for name in names.split(",")])):
        raise ValueError(f"{folder} has no case under {names}")
    return found


def _loaded(files: list[Path]) -> tuple[str, ...]:
    from oarlock.verify import loading

    loading.load(files)
    return tuple(str(file.resolve()) for file in files)


def _finished(run: "Run", todo: "list[Line]", stops: bool, is_shown: bool) -> "list[Row]":
    from oarlock.verify import results

    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    terminal = console.Console(stderr=True)
    bar = progress.Progress(*columns, console=terminal, transient=True, disable=not is_shown)
    rows, faults = [], 0
    with bar, closing(run.rows(todo)) as found:
        task = bar.add_task("starting", total=len(todo))
        for row in found:
            rows.append(row)
            faults += row.verdict in results.FAULTS
            bar.update(task, advance=1, description=f"faults: {faults}")
            if stops and faults:
                break
    return rows


def _report(
    run: "Run", rows: "list[Row]", earlier: "list[Row] | None", folder: Path | None
) -> None:
    from oarlock.verify import lists, markdown, report, results

    typer.echo("\n".join(report.summary(rows)))
    if earlier is not None:
        changes = results.changes(earlier, rows)
        typer.echo(f"verdicts changed since the baseline: {len(changes)}")
        for verdict, row in changes:
            typer.echo(f"  {verdict} -> {row.verdict}: {report.printable(row.case)}")
    if not folder:
        return
    stored = results.read(folder)
    if outdated := sum(map(run.is_outdated, stored)):
        typer.echo(f"{outdated} other verdicts in {folder} are outdated: give their lines again")
    atomic.replace(folder / results.REPORT, report.page(stored, run.settings).encode())
    lists.write(folder, stored, run.archive)
    markdown.write(folder, stored, run.settings, earlier, outdated, run.archive)
    typer.echo(f"summary: {folder / results.SUMMARY}\nreport: {folder / results.REPORT}")
