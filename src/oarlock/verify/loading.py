"""Loads the built-in rules, and the user's rules and modules."""

import importlib
import pkgutil
import runpy
import traceback
from collections.abc import Iterable
from pathlib import Path

from oarlock.verify import rules
from oarlock.verify.settings import Refusal


def load(files: Iterable[Path] = ()) -> None:
    """Register every family, then the user's files, whose rules replace those of the same name."""
    for module in pkgutil.iter_modules(rules.__path__):
        try:
            importlib.import_module(f"{rules.__name__}.{module.name}")
        except Exception as error:
            raise Refusal(f"the rules in {module.name} failed to load: {error!r}") from error
    for file in files:
        _run(file)


def import_all(modules: Iterable[str]) -> None:
    """Import modules, by name or by path, for the operators that they register."""
    for module in modules:
        if module.endswith(".py"):
            _run(Path(module))
            continue
        try:
            importlib.import_module(module)
        except Exception as error:
            raise Refusal(f"--import {module}: {error!r}") from error


def _run(file: Path) -> None:
    try:
        runpy.run_path(str(file))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        numbers = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise Refusal(f"{file}{''.join(numbers[-1:])}: {error!r}") from error
