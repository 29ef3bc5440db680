"""Sorts Python code by how closely it is followed."""

import os
import sys
from collections.abc import Mapping
from enum import Enum, auto
from inspect import CO_GENERATOR, CO_NESTED
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary


class Trust(Enum):
    USER = auto()
    """Every read and write is followed."""
    FRAMEWORK = auto()
    """The same, but for its globals, which are its own business: modules and optimizers."""
    LIBRARY = auto()
    """The same again, and only when followed code calls it: the standard library."""
    CORE = auto()
    """Not followed. It reads the containers that it is given, and no other state: operators."""
    SILENT = auto()
    """Not followed, and nor is anything that it calls: logging and importing."""


_SILENT = (
    "IPython _frozen_importlib _frozen_importlib_external _pydevd_bundle bdb coverage debugpy "
    "importlib ipykernel linecache logging loguru pdb pprint pydevd rich structlog tqdm traceback "
    "warnings zipimport _pytest.assertion _pytest.capture"
)
_LIBRARIES = (
    "array_api_compat cuda.bindings cuda.pathfinder cupy cupy_backends cupyx llvmlite ml_dtypes "
    "numpy opt_einsum optree typing_extensions"
)
_OARLOCK = {
    "oarlock": Trust.CORE,
    "oarlock.nn.functional": Trust.CORE,
    "oarlock.nn.init": Trust.CORE,
    "oarlock.nn.parameter": Trust.CORE,
    "oarlock.capture.trampolines": Trust.FRAMEWORK,
    "oarlock.compiler.delegation": Trust.FRAMEWORK,
    "oarlock.func.stateless": Trust.FRAMEWORK,
    "oarlock.integrations": Trust.FRAMEWORK,
    "oarlock.nn": Trust.FRAMEWORK,
    "oarlock.optim": Trust.FRAMEWORK,
}


class Packages:
    """The trust in each module is that in the nearest package that a table names."""

    def __init__(self, more: Mapping[str, Trust] | None = None) -> None:
        self._known: dict[Any, Trust] = {
            "": Trust.USER,
            **dict.fromkeys([*sys.stdlib_module_names, *_LIBRARIES.split()], Trust.LIBRARY),
            **dict.fromkeys(_SILENT.split(), Trust.SILENT),
            **_OARLOCK,
            **(more or {}),
        }
        self._classes: WeakKeyDictionary[type, Trust] = WeakKeyDictionary()

    def of_module(self, name: Any) -> Trust:
        if not isinstance(name, str):
            return Trust.USER
        trust = self._known.get(name)
        if trust is None:
            trust = self._known[name] = self.of_module(name.rpartition(".")[0])
        return trust

    def of_globals(self, table: dict[str, Any]) -> Trust:
        name = table.get("__name__")
        trust = self.of_module(name)
        if trust is not Trust.USER and not _is_installed(name, table):
            return Trust.USER
        return trust

    def of_function(self, function: FunctionType) -> Trust:
        return in_code(self.of_globals(function.__globals__), function.__code__)

    def of_class(self, kind: type) -> Trust:
        trust = self._classes.get(kind)
        if trust is None:
            name = vars(kind).get("__module__", kind.__module__)
            table = getattr(sys.modules.get(name), "__dict__", None) if type(name) is str else None
            trust = self.of_module(name) if table is None else self.of_globals(table)
            # A class that a library makes for the user, as `make_dataclass` does, is the user's.
            if trust is Trust.LIBRARY and kind.__name__ not in (table or ()):
                trust = Trust.USER
            self._classes[kind] = trust
        return trust


def in_code(trust: Trust, code: CodeType) -> Trust:
    """A progress bar's loop and a logger's decorator run the user's code, which is not silent."""
    is_wrapper = trust is Trust.SILENT and code.co_flags & (CO_GENERATOR | CO_NESTED)
    return Trust.CORE if is_wrapper else trust


_STANDARD = os.path.dirname(os.__file__)


def _is_installed(name: Any, table: dict[str, Any]) -> bool:
    """False for a user's file that has the name of a standard module, such as `trace.py`."""
    file = table.get("__file__")
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return not (is_standard and isinstance(file, str)) or file.startswith(_STANDARD)
