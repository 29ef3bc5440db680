"""Frozen models and checkpoints.

Both are DeePMD-kit's `.dp` files. A checkpoint has one more entry, "oarlock", which holds the
version of its own layout, the step and the optimizer's state by the weights' names. The branches
of a multi-task model lie under "model_dict", as in the JAX back end.
"""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from deepmd.dpmodel.utils.serialization import load_dp_model, save_dp_model, traverse_model_dict
from deepmd.utils.model_branch_dict import get_model_dict

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.integrations.deepmd import models
from oarlock.integrations.deepmd.options import Options

SUFFIX = ".dp"
FROZEN = Path("frozen_model.dp")
POINTER = "checkpoint"  # a text file with the newest checkpoint's path, as `dp train` keeps
_VERSION = 2
# Version 1 held only DPA3, and had shorter names for its weights.
_FIRST_NAMES = {
    r"type_embedding\.": "descriptor.type_embedding.embedding_net.layers.",
    r"fitting\.": "fitting_net.nets._networks.0.layers.",
    r"(?=layers\.|edge_embd\.|angle_embd\.)": "descriptor.repflows.",
}


@dataclass(frozen=True)
class Progress:
    step: int
    optimizer: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class ModelFile:
    model: Any  # or a dict of them, for the branches of a multi-task model
    definition: Options  # the input's "model" section
    progress: Progress | None = None

    def branch(self, head: str | None) -> "ModelFile":
        """The model of that name or alias, alone. A single model has no other."""
        if not isinstance(self.model, dict):
            if head not in (None, "", "Default"):
                raise ValueError(f"the model has no branch {head}: it has a single task")
            return self
        aliases, _ = get_model_dict(self.definition["model_dict"])
        if (key := aliases.get(head or "Default")) is None:
            wrong = f"no branch {head}" if head else "several branches"
            raise ValueError(f"the model has {wrong}: choose a head from {', '.join(self.model)}")
        return ModelFile(self.model[key], self.definition["model_dict"][key])

    def write(self, path: Path) -> None:
        """Whatever happens, `path` holds either what it did or all of this."""
        content = {"model": serialized(self.model), "model_def_script": self.definition}
        if self.progress is not None:
            state = {"step": self.progress.step, "@variables": self.progress.optimizer}
            content["oarlock"] = {"version": _VERSION, **state}
        _write(path, content)


def serialized(model: Any) -> Options:
    if isinstance(model, dict):
        return {"model_dict": {key: models.serialized(x) for key, x in model.items()}}
    return models.serialized(model)


def deserialized(data: Options) -> Any:
    if "model_dict" in data:
        return {key: models.deserialized(x) for key, x in data["model_dict"].items()}
    return models.deserialized(data)


def _write(path: Path, content: Options) -> None:
    if path.suffix != SUFFIX:
        raise ValueError(
            f"cannot write {path}: its name must end in {SUFFIX}; "
            "`dp convert-backend` makes the other formats from that"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    save_dp_model(draft := _Draft(), {"backend": "Oarlock"} | content)
    atomic.replace(path, draft.getvalue())


class _Draft(io.BytesIO):
    """A file in memory. DeePMD-kit picks the format by its name, and h5py then writes to it."""

    def __fspath__(self) -> str:
        return f"draft{SUFFIX}"


def read(path: Path) -> ModelFile:
    path = located(path)
    try:
        content = load_dp_model(str(path))
        model = deserialized(content["model"])
    except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a readable DeePMD-kit model: {error}") from error
    progress = None
    if (saved := content.get("oarlock")) is not None:
        if saved["version"] > _VERSION:
            raise ValueError(
                f"{path} is a checkpoint of version {saved['version']}, and this release reads "
                f"up to {_VERSION}: upgrade Oarlock"
            )
        state = saved["@variables"]
        if saved["version"] == 1:
            for old, new in _FIRST_NAMES.items():
                state = {re.sub(f"^{old}", new, name): x for name, x in state.items()}
        progress = Progress(saved["step"], state)
    return ModelFile(model, content.get("model_def_script") or {}, progress)


def freeze(checkpoint: Path, output: Path | None = None, head: str | None = None) -> Path:
    """Write a checkpoint's model without the state of training. Returns where."""
    frozen = replace(read(checkpoint).branch(head), progress=None)
    frozen.write(output := cleared(output, FROZEN))
    return output


def cleared(named: Path | None, default: Path) -> Path:
    """Where to write. An earlier model is replaced only if it is named, and a checkpoint never."""
    if named is None:
        Archive().take([named := default])
    path = named if named.suffix else named.with_suffix(SUFFIX)
    if _is_checkpoint(path):
        raise ValueError(f"{path} is a checkpoint, which would be lost: choose another name")
    return path


def exported(path: str) -> Options:
    """A file's model, for `dp convert-backend` to give to another back end."""
    content: Options = load_dp_model(path)
    if "model_dict" in content["model"]:
        raise ValueError(f"{path} has several branches: freeze one with --head, and convert that")
    content.pop("oarlock", None)
    if content["model"].get("type") == "linear":  # all know this alias, and PyTorch's only this
        content["model"]["type"] = "linear_ener"
    traverse_model_dict(content, np.asarray)  # HDF5 gives scalars, which YAML cannot hold
    return content


def write_imported(path: str, content: Options) -> None:
    _write(cleared(Path(path), Path(path)), content)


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
