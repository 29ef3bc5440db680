"""The lists of cases by outcome that PaddleAPITest writes, for the scripts that read them."""

from collections.abc import Sequence
from pathlib import Path

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify.results import Row

_LISTS = {
    "api_config_pass": ("pass",),
    "api_config_accuracy_error": ("mismatch", "grad_mismatch"),
    "api_config_accuracy_diff": ("known_difference",),
    "api_config_paddle_error": ("target_error",),
    "api_config_torch_error": ("reference_error", "both_reject"),
    "api_config_paddle_to_torch_failed": ("no_rule",),
    "api_config_crash": ("crash",),
    "api_config_timeout": ("timeout",),
    "api_config_oom": ("out_of_memory",),
    "api_config_skip": ("too_large", "parse_error"),
}
_UNUSED = "api_config_numpy_error.txt"  # PaddleAPITest has this list too, and no verdict fits it


def write(folder: Path, rows: Sequence[Row], archive: Archive) -> None:
    """Write the lists that have cases, and `checkpoint.txt`, which has them all.

    Rows are only ever added, so a list of this run's is the start of its next version. If the
    folder has any other, its lists are another run's, and move to the `archive` together.
    """
    lists = {name: [row for row in rows if row.verdict in kinds] for name, kinds in _LISTS.items()}
    contents = {
        folder / f"{name}.txt": "".join(f"{row.case}\n" for row in members).encode(errors="replace")
        for name, members in {**lists, "checkpoint": rows}.items()
    }
    if any(
        path.exists() and not new.startswith(path.read_bytes()) for path, new in contents.items()
    ):
        archive.take([*contents, folder / _UNUSED])
    for path, content in contents.items():
        if content:
            atomic.replace(path, content)
