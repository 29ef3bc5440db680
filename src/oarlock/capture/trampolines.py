"""Stand in for built-in functions, so that the observer sees their arguments as local variables."""

from typing import Any

from oarlock.capture.values import MISSING


def _getattr(thing: Any, name: str, default: Any = MISSING, /) -> Any:
    return getattr(thing, name) if default is MISSING else getattr(thing, name, default)


def _hasattr(thing: Any, name: str, /) -> bool:
    return hasattr(thing, name)


def _setattr(thing: Any, name: str, value: Any, /) -> None:
    setattr(thing, name, value)


def _delattr(thing: Any, name: str, /) -> None:
    delattr(thing, name)


TRAMPOLINES = {
    id(getattr): _getattr,
    id(hasattr): _hasattr,
    id(setattr): _setattr,
    id(delattr): _delattr,
}
