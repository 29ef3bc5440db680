"""The lists of cases by outcome that PaddleAPITest writes, for the scripts that read them."""

import re
from collections.abc import Sequence
from pathlib import Path

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify import lines, results
from oarlock.verify.lines import Line
from oarlock.verify.results import FAULTS, VERDICTS, Row
from oarlock.verify.settings import Refusal

# A list has the rows with one of these verdicts, whose detail has the pattern.
_LISTS: dict[str, tuple[Sequence[str], str]] = {
    "pass": (["pass"], ""),
    "paddle_accuracy": (["mismatch", "grad_mismatch"], ""),
    "paddle_bitwise": (["unstable"], ""),
    "paddle_bitwise_knows": (["known_difference"], ""),
    "paddle_error": (["target_error"], ""),
    "paddle_cuda": (FAULTS, results.CUDA_ERROR),
    "paddle_crash": (["crash"], ""),
    "timeout": (["timeout"], ""),
    "oom": (["out_of_memory"], ""),
    "torch_error": (["reference_error", "both_reject"], ""),
    "config_input": (["reference_error"], "^in a constraint"),
    "config_parse": (["parse_error"], ""),
    "config_convert": (["no_rule"], ""),
    "skip": (["too_large", "parse_error"], ""),
}
_LISTS |= {  # the names that its earlier engines use
    "accuracy_error": _LISTS["paddle_accuracy"],
    "accuracy_diff": _LISTS["paddle_bitwise_knows"],
    "crash": _LISTS["paddle_crash"],
    "paddle_to_torch_failed": _LISTS["config_convert"],
    "numpy_error": _LISTS["config_input"],
}


def _path(folder: Path, name: str) -> Path:
    return folder / f"api_config_{name}.txt"


def paths(folder: Path) -> list[Path]:
    return [*(_path(folder, name) for name in _LISTS), folder / "checkpoint.txt"]


def _members(name: str, rows: Sequence[Row]) -> list[Row]:
    verdicts, pattern = _LISTS.get(name, (FAULTS if name == "faults" else [name], ""))
    return [row for row in rows if row.verdict in verdicts and re.search(pattern, row.detail)]


def write(folder: Path, rows: Sequence[Row], archive: Archive) -> None:
    """Write the lists that have cases, and `checkpoint.txt`, which has them all.

    Rows are only ever added, so a list of this run's is the start of its next version. If the
    folder has any other, its lists are another run's, and move to the `archive` together.
    """
    groups = [*(_members(name, rows) for name in _LISTS), rows]
    contents = {
        path: "".join(f"{row.case}\n" for row in members).encode(errors="replace")
        for path, members in zip(paths(folder), groups)
    }
    if any(
        path.exists() and not new.startswith(path.read_bytes()) for path, new in contents.items()
    ):
        archive.take(contents)
    for path, content in contents.items():
        if content:
            atomic.replace(path, content)


def to_retest(folder: Path, names: Sequence[str]) -> list[Line]:
    """The cases with those verdicts or in those lists, which may be PaddleAPITest's own.

    With them are those that an earlier run left unfinished.
    """
    known = list(dict.fromkeys([*VERDICTS, "faults", *_LISTS]))
    if unknown := [name for name in names if name not in known]:
        raise Refusal(f"--retest takes {', '.join(known)}, and not {unknown[0]!r}")
    owed = list(map(Line, results.unfinished(folder)))
    if (folder / results.JOURNAL).exists():
        rows = results.read(folder)
        chosen = {id(row) for name in names for row in _members(name, rows)}
        return [Line(row.case, row.file, row.line) for row in rows if id(row) in chosen] + owed
    files = filter(Path.exists, (_path(folder, name) for name in names))
    return list({line.text: line for file in files for line in lines.read(file)}.values())
