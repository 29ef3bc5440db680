"""The lists of cases by outcome that PaddleAPITest writes, for the scripts that read them."""

from collections.abc import Sequence
from pathlib import Path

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


def write(folder: Path, rows: Sequence[Row]) -> None:
    """Write the lists that have cases, and `checkpoint.txt`, which has them all."""
    lists = {name: [row for row in rows if row.verdict in kinds] for name, kinds in _LISTS.items()}
    for name, members in {**lists, "checkpoint": rows}.items():
        path = folder / f"{name}.txt"
        if members:
            text = "".join(f"{row.case}\n" for row in members)
            path.write_text(text, encoding="utf-8", errors="replace")
        else:
            path.unlink(missing_ok=True)
