"""Finds the adapter for a trained model's file. Each imports the package that it is named for."""

import os
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from oarlock.integrations.potentials.model import Model


class Format(NamedTuple):
    package: str  # on PyPI
    suffixes: tuple[str, ...]


FORMATS = {
    "deepmd": Format("oarlock[deepmd]", (".dp",)),
    "mace": Format("mace-torch", (".model",)),
    "nequip": Format("nequip", (".nequip.zip", ".ckpt")),
    "sevennet": Format("sevenn", (".pth",)),
}


def load(source: str, kind: str | None, head: str | None, dtype: str | None) -> Model:
    """A file, or the name of one of SevenNet's own models. It may change PyTorch's settings."""
    is_named = kind in (None, "sevennet") and source.lower().startswith(("7net", "sevennet"))
    if not (os.path.exists(source) or is_named):
        raise FileNotFoundError(f"the model {source} does not exist")
    known = (name for name, x in FORMATS.items() if source.lower().endswith(x.suffixes))
    kind = (
        kind or next(known, None) or ("deepmd" if Path(source).is_dir() else "sevennet" * is_named)
    )
    if kind not in FORMATS:
        usual = ", ".join(f"{name} ({' '.join(x.suffixes)})" for name, x in FORMATS.items())
        raise ValueError(f"cannot tell what {source} is: give --format, as one of {usual}")
    try:
        model: Model = import_module(f"{__package__}.{kind}").load(source, head, dtype)
    except ModuleNotFoundError as error:
        package = FORMATS[kind].package
        raise ValueError(f"{error}: reading {source} needs `pip install '{package}'`") from error
    except Unsupported:
        raise
    except Exception as error:  # each package has its own ways to refuse a file
        raise ValueError(f"cannot read {source} as a model of {kind}'s: {error}") from error
    if dtype not in (None, str(model.dtype).removeprefix("torch.")):
        raise ValueError("only MACE's models can change their dtype: leave --dtype out")
    return model


class Unsupported(ValueError):
    """A file was read, but cannot be exported as it is."""


def chosen_head(heads: Collection[str], head: str | None) -> str | None:
    """The one that is named, or else the only one or the default one."""
    if head is None:
        usual = [x for x in heads if len(heads) == 1 or x.lower() == "default"]
        if heads and not usual:
            raise Unsupported(
                f"the model has several heads: give --head, as one of {', '.join(heads)}"
            )
        return usual[0] if usual else None
    if head not in heads:
        raise Unsupported(f"the model has no head {head}; it has {', '.join(heads) or 'none'}")
    return head
