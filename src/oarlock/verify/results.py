"""Verdicts, and the folder that keeps them."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify.case import name_in
from oarlock.verify.settings import Refusal, Settings

FORMAT = 1
JOURNAL, REPORT, SUMMARY = "results.jsonl", "report.html", "summary.md"
UNFINISHED = "results.unfinished"
CUDA_ERROR = r"(?i)cuda error|illegal memory access"
STRAY_CRASH = "a process that had run other cases died here"
_ROW_START = b'{"case": '
FAULTS = (
    "mismatch",
    "grad_mismatch",
    "unstable",
    "target_error",
    "crash",
    "timeout",
    "out_of_memory",
)
AGREEMENTS = ("pass", "both_reject")
VERDICTS = (
    *AGREEMENTS,
    *FAULTS,
    "reference_error",
    "known_difference",
    "too_large",
    "no_rule",
    "parse_error",
)


@dataclass(frozen=True)
class Finding:
    verdict: str
    detail: str = ""
    draw: str | None = None
    compared: tuple[str, ...] = ()
    column: int | None = None
    arbiters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    """A line of results.jsonl. A field that is added later needs a default, for the older files."""

    case: str
    verdict: str
    api: str = ""
    detail: str = ""
    draw: str | None = None
    compared: tuple[str, ...] = ()
    column: int | None = None
    file: str | None = None
    line: int | None = None
    seconds: float = 0.0
    shrunk: str | None = None
    script: str | None = None
    arbiters: tuple[str, ...] = ()
    fingerprint: str | None = None

    @property
    def name(self) -> str:
        """The API, and with it the name of a custom operator."""
        return name_in(self.case) or self.api

    @property
    def has_stray_crash(self) -> bool:
        """Whether a process died in it, though a new one did not: the fault is of no one case."""
        return STRAY_CRASH in self.detail and self.verdict not in FAULTS


def _row(text: bytes, place: str) -> Row:
    try:
        stored: dict[str, Any] = json.loads(text)
        if stored["format"] > FORMAT:
            raise ValueError(f"its format, {stored['format']}, needs a later Oarlock")
        stored |= {key: tuple(stored.get(key, ())) for key in ("compared", "arbiters")}
        return Row(**{f.name: stored[f.name] for f in fields(Row) if f.name in stored})
    except (ValueError, TypeError, KeyError) as error:
        raise Refusal(f"{place} cannot be read as a result: {error}") from None


def read(folder: Path) -> list[Row]:
    """The rows in `folder`. A last line without its newline was cut short, and is left out."""
    path = folder / JOURNAL
    *lines, rest = path.read_bytes().split(b"\n")
    rest = rest.strip(b"\0 \t\r")  # a machine that fails may leave zeros
    if not _ROW_START.startswith(rest[: len(_ROW_START)]):
        raise Refusal(f"{path}:{len(lines) + 1} is not a result: choose another folder")
    return [_row(text, f"{path}:{n}") for n, text in enumerate(lines, 1) if text.strip()]


def unfinished(folder: Path) -> list[str]:
    """The lines that a run set out to repeat, and was stopped before it did."""
    if not (path := folder / UNFINISHED).exists():
        return []
    try:
        owed = Counter(map(str, json.loads(path.read_bytes())))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{path} cannot be read as a list of lines: {error}") from None
    owed -= Counter(row.case for row in read(folder)) if (folder / JOURNAL).exists() else Counter()
    return list(owed.elements())


class Journal:
    """Appends each row as soon as it is known, after those of an earlier, like run."""

    def __init__(self, folder: Path, settings: Settings, archive: Archive, is_retest: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.record, self.archive = folder / JOURNAL, folder / "settings.json", archive
        self.rows = read(folder) if self.path.exists() else []
        if self.rows and self.record.exists():
            _check_settings(self.record, settings, is_retest)
        self.settings = f"{json.dumps(asdict(settings), indent=2)}\n".encode()

    def owe(self, lines: Iterable[str]) -> None:
        """Record that `lines` are to be repeated, so that a run that stops does not lose them."""
        path = self.path.with_name(UNFINISHED)
        if owed := list(dict.fromkeys([*unfinished(path.parent), *lines])):
            atomic.replace(path, json.dumps(owed, indent=0).encode())
        else:
            path.unlink(missing_ok=True)

    def begin(self, replaced: Collection[int], derived: Iterable[Path]) -> None:
        """Make ready to append, without the rows at the places `replaced`.

        If there are any, the earlier results move aside whole, with the files `derived` from them.
        """
        if replaced:
            texts = [text for text in self.path.read_bytes().split(b"\n")[:-1] if text.strip()]
            kept = [n for n in range(len(self.rows)) if n not in replaced]
            self.archive.take([self.path, self.record, *derived])
            atomic.replace(self.path, b"".join(texts[n] + b"\n" for n in kept))
            self.rows = [self.rows[n] for n in kept]
        if not self.record.exists() or self.record.read_bytes() != self.settings:
            self.archive.take([self.record])
            atomic.replace(self.record, self.settings)
        if not self.rows:
            self.archive.take([self.path.with_name(REPORT)])
        with self.path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)

    def append(self, row: Row) -> None:
        stored = {key: value for key, value in asdict(row).items() if value not in (None, ())}
        with self.path.open("a", encoding="ascii") as file:
            file.write(json.dumps(stored | {"format": FORMAT}) + "\n")
        self.rows.append(row)


def _check_settings(record: Path, settings: Settings, is_retest: bool) -> None:
    try:
        earlier = asdict(Settings()) | dict(json.loads(record.read_bytes()))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{record} cannot be read as settings: {error}") from None
    for key, option in (("rules", "--rules"), ("imports", "--import")):
        if is_retest and earlier[key] and not getattr(settings, key):  # a fault would be no_rule
            raise Refusal(
                f"the run in {record.parent} had {option} {earlier[key][0]}: give it again"
            )
    for key, value in asdict(settings).items():
        if key not in ("rules", "imports") and earlier[key] != value:  # fingerprints cover those
            raise Refusal(
                f"{record.parent} holds a run with {key}={earlier[key]!r}, not {value!r}: "
                "choose another folder"
            )


def by_api(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.name].append(row)
    return dict(sorted(groups.items()))


def changes(before: Iterable[Row], after: Iterable[Row]) -> list[tuple[str, Row]]:
    """The rows whose case had another verdict before, each with that verdict."""
    earlier = {row.case.strip(): row.verdict for row in before}
    pairs = ((earlier.get(row.case.strip(), row.verdict), row) for row in after)
    return [(verdict, row) for verdict, row in pairs if verdict != row.verdict]
