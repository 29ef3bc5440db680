"""Frozen models and checkpoints.

Both are DeePMD-kit's `.dp` files. A checkpoint has one more entry, "oarlock", which holds the
version of its own layout, the step and the optimizer's state by the weights' names.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from deepmd.dpmodel.model.base_model import BaseModel
from deepmd.dpmodel.utils.serialization import load_dp_model, save_dp_model

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.integrations.deepmd.options import Options

SUFFIX = ".dp"
FROZEN = Path("frozen_model.dp")
POINTER = "checkpoint"  # a text file with the newest checkpoint's path, as `dp train` keeps
_VERSION = 1


@dataclass(frozen=True)
class Progress:
    step: int
    optimizer: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class ModelFile:
    model: Any
    definition: Options  # the input's "model" section
    progress: Progress | None = None

    def write(self, path: Path) -> None:
        """Whatever happens, `path` holds either what it did or all of this."""
        if path.suffix != SUFFIX:
            raise ValueError(
                f"cannot write {path}: its name must end in {SUFFIX}; "
                "`dp convert-backend` makes the other formats from that"
            )
        if not path.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
        content = {
            "backend": "Oarlock",
            "model": self.model.serialize(),
            "model_def_script": self.definition,
        }
        if self.progress is not None:
            state = {"step": self.progress.step, "@variables": self.progress.optimizer}
            content["oarlock"] = {"version": _VERSION, **state}
        save_dp_model(draft := _Draft(), content)
        atomic.replace(path, draft.getvalue())


class _Draft(io.BytesIO):
    """A file in memory. DeePMD-kit picks the format by its name, and h5py then writes to it."""

    def __fspath__(self) -> str:
        return f"draft{SUFFIX}"


def read(path: Path) -> ModelFile:
    path = located(path)
    try:
        content = load_dp_model(str(path))
        model = BaseModel.deserialize(content["model"])
    except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a readable DeePMD-kit model: {error}") from error
    progress = None
    if (saved := content.get("oarlock")) is not None:
        if saved["version"] > _VERSION:
            raise ValueError(
                f"{path} is a checkpoint of version {saved['version']}, and this release reads "
                f"up to {_VERSION}: upgrade Oarlock"
            )
        progress = Progress(saved["step"], saved["@variables"])
    return ModelFile(model, content.get("model_def_script") or {}, progress)


def freeze(checkpoint: Path, output: Path | None = None) -> Path:
    """Write a checkpoint's model without the state of training. Returns where.

    An earlier model is replaced only if `output` names it, and a checkpoint never is.
    """
    frozen = replace(read(checkpoint), progress=None)
    if output is None:
        Archive().take([output := FROZEN])
    output = output if output.suffix else output.with_suffix(SUFFIX)
    if _is_checkpoint(output):
        raise ValueError(
            f"{output} is a checkpoint, which freezing would lose: choose another name"
        )
    frozen.write(output)
    return output


def _is_checkpoint(path: Path) -> bool:
    try:
        return "oarlock" in load_dp_model(str(path))
    except (KeyError, OSError, ValueError):
        return False


def located(path: Path) -> Path:
    """The file that `path` means: itself, with the suffix, or a training folder's newest."""
    if path.is_dir():
        if not (path / POINTER).is_file():
            raise FileNotFoundError(f"{path.resolve()} has no '{POINTER}' file: train there first")
        path = path / (path / POINTER).read_text("utf-8-sig").strip()
    if path.suffix == SUFFIX and path.is_file():
        return path
    if (completed := path.with_name(path.name + SUFFIX)).is_file():
        return completed
    if path.exists():
        raise ValueError(f"{path} is not a {SUFFIX} file: make one with `dp convert-backend`")
    raise FileNotFoundError(f"the model or checkpoint {path} does not exist")
