"""Oarlock as a back end of DeePMD-kit. `Calculator` and `load` are public.

Every `dp` command imports this package to register the back end, so the names load lazily.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oarlock.integrations.deepmd.calculator import Calculator
    from oarlock.integrations.deepmd.potential import load

__all__ = ["Calculator", "load"]

SERIES = "3.2."  # the releases of DeePMD-kit whose insides this package knows

_HOMES = {"Calculator": "calculator", "load": "potential"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
