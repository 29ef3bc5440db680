"""Gives a compiled module the module's attributes. A trace follows this code like a user's."""

from typing import Any

OWN = ("_cache", "_declared", "_function", "_owned")


class Reads:
    __slots__ = ("__dict__", "__weakref__", *OWN)
    _function: Any

    def __getattr__(self, name: str) -> Any:
        if name in OWN or name == "__deepcopy__":
            raise AttributeError(name)
        return getattr(self._function, name)


class Writes(Reads):
    def __setattr__(self, name: str, value: object) -> None:
        if name in OWN or name.startswith("__"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)
