"""`summary.md`: a run's counts and changes, to be pasted into a pull request."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify import results
from oarlock.verify.report import counted, printable
from oarlock.verify.results import FAULTS, VERDICTS, Row
from oarlock.verify.settings import Settings

_ROOM = 18_000  # characters for each of three tables: GitHub takes 65,536 in a comment
_DISTRIBUTIONS = {"paddle": ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu")}


def _code(text: str, limit: int = 200) -> str:
    """`text` in a table's cell, where nothing in it is markup."""
    shown = printable(text.strip(), limit).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if "`" in shown else f"`{shown}`" if shown else ""


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    texts = [f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)]
    room = _ROOM
    for number, text in enumerate(texts):
        if (room := room - len(text)) < 0:
            yield f"\n{len(texts) - number} more rows do not fit: see {results.JOURNAL}."
            break
        yield text
    yield ""


def _release(name: str) -> str:
    for distribution in _DISTRIBUTIONS.get(name, (name,)):
        with suppress(metadata.PackageNotFoundError):
            return f"{name} {metadata.version(distribution)}"
    return name


def _changes(before: Sequence[Row], rows: Sequence[Row]) -> Iterator[str]:
    changes = results.changes(before, rows)
    earlier, now = ({row.case.strip() for row in side} for side in (before, rows))
    broken = sum(old not in FAULTS and row.verdict in FAULTS for old, row in changes)
    fixed = sum(old in FAULTS and row.verdict == "pass" for old, row in changes)
    yield "### Against the baseline\n"
    yield f"Verdicts changed: {len(changes)}. New faults: {broken}. Faults that now pass: {fixed}."
    if new := [row for row in rows if row.case.strip() not in earlier]:
        yield f"Cases that it lacks: {counted(new)}."
    if earlier - now:
        yield f"Cases that only it has: {len(earlier - now)}."
    yield ""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for old, row in sorted(changes, key=lambda x: (x[1].verdict not in FAULTS, x[1].name)):
        groups.setdefault((row.name, old, row.verdict), []).append(row)
    if groups:
        cells = ((*key[1:], len(group), _code(group[0].case)) for key, group in groups.items())
        yield from _table(("Before", "Now", "Cases", "Example"), cells)


def _by_api(rows: Sequence[Row]) -> Iterator[str]:
    groups = {api: Counter(r.verdict for r in group) for api, group in results.by_api(rows).items()}
    verdicts = [v for v in VERDICTS if any(counts[v] for counts in groups.values())]
    order = sorted(groups, key=lambda api: (groups[api].keys().isdisjoint(FAULTS), api))
    passing = [api for api in order if groups[api].keys() == {"pass"}]
    folded = passing if len(groups) > 40 else []
    yield "### By API\n"
    cells = (
        (_code(api) or "not a call", *(groups[api][verdict] or "" for verdict in verdicts))
        for api in order
        if api not in folded
    )
    yield from _table(("API", *verdicts), cells)
    if folded:
        yield f"<details><summary>{len(folded)} APIs pass on every case</summary>\n"
        yield ", ".join(f"`{api.removeprefix('paddle.')}` {groups[api]['pass']}" for api in folded)
        yield "\n</details>\n"


def _parts(
    rows: Sequence[Row], settings: Settings, before: Sequence[Row] | None, outdated: int, owed: int
) -> Iterator[str]:
    against = "" if settings.target_only else f" against {_release('torch')}"
    yield f"## `oarlock verify`: {_release(settings.target)}{against}\n"
    yield f"**{len(rows)} cases: {counted(rows)}**\n"
    usual, given = asdict(Settings(target=settings.target)), asdict(settings)
    for key in ("rules", "imports"):  # where a file is on this machine is nobody's business
        given[key] = tuple(Path(name).name for name in given[key])
    if options := [_code(f"{key}={x}") for key, x in given.items() if x != usual[key]]:
        yield f"Options: {', '.join(options)}.\n"
    if outdated:
        yield f"**{outdated} verdicts are from before a change to their rule or a framework.**\n"
    if owed:
        yield f"**The run was stopped, and {owed} cases that it was to repeat have no verdict.**\n"
    if crashes := sum(row.has_stray_crash for row in rows):
        yield f"**{crashes} crashes did not recur in a new process.**\n"
    if arbitrated := sum(row.verdict == "pass" and bool(row.arbiters) for row in rows):
        yield f"An arbiter decided {arbitrated} of the passes.\n"
    if before is not None:
        yield from _changes(before, rows)
    if faults := {(r.name, r.verdict): r for r in reversed(rows) if r.verdict in FAULTS}:
        yield "### Faults\n\nOne of each kind for each API.\n"
        examples = (faults[key] for key in sorted(faults))
        cells = ((r.verdict, _code(r.shrunk or r.case), _code(r.detail, 120)) for r in examples)
        yield from _table(("Verdict", "Smallest case", "Detail of the original"), cells)
    yield from _by_api(rows)


def _sealed(body: bytes) -> bytes:
    return body + f"<!-- {hashlib.blake2b(body, digest_size=8).hexdigest()} -->\n".encode()


def write(
    folder: Path,
    rows: Sequence[Row],
    settings: Settings,
    before: Sequence[Row] | None,
    outdated: int,
    archive: Archive,
) -> None:
    """A summary that was edited, or is another program's, fails its checksum and moves aside."""
    path = folder / results.SUMMARY
    if path.exists() and (old := path.read_bytes()) != _sealed(old.rpartition(b"<!--")[0]):
        archive.take([path])
    parts = _parts(rows, settings, before, outdated, len(results.unfinished(folder)))
    text = "".join(f"{part}\n" for part in parts)
    atomic.replace(path, _sealed(text.encode()))
