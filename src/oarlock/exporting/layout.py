"""The files of an exported folder, and the version of its format."""

import json
from pathlib import Path
from typing import Any

FORMAT = 1  # as in oarlock.h
LIBRARY, HEADER, WEIGHTS, DESCRIPTION = (
    "libmodel.so",
    "oarlock.h",
    "weights.safetensors",
    "model.json",
)
BLAS = "blas"


def description_in(folder: Path) -> dict[str, Any]:
    """That of an export, of whatever version."""
    try:
        found = json.loads((folder / DESCRIPTION).read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"{folder} is no exported folder: it has no {DESCRIPTION}"
        ) from None
    except ValueError as error:
        raise ValueError(f"{folder / DESCRIPTION} is damaged: {error}") from None
    if not isinstance(found, dict) or type(found.get("oarlock_format")) is not int:
        raise ValueError(f"{folder / DESCRIPTION} does not describe an export of Oarlock's")
    return found
