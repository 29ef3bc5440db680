"""The attributes of C++ modules, as one run of the interpreter sees them."""

from dataclasses import dataclass
from typing import Any, Protocol

from oarlock.ir.origin import TraceError
from oarlock.torch.script.values import Instance, from_script, leaves, to_script

_MUTABLE = (list, dict, Instance)


class Attributes(Protocol):
    """Reads and writes attributes as `getattr` and `setattr` of a `torch.ScriptObject` do."""

    def get(self, script_object: Any, name: str, /) -> Any: ...

    def set(self, script_object: Any, name: str, value: Any, /) -> None: ...


@dataclass
class _Copy:
    owner: Any
    name: str
    declared: Any
    value: Any
    stored: list[Any]  # the leaves of `value` when it last agreed with the module's

    def is_stored(self, value: Any) -> bool:
        now = list(leaves(value))
        return len(now) == len(self.stored) and all(map(_is_same, now, self.stored))


class State:
    """Containers come out of C++ as copies. Each is fetched once, and stored back if it changed."""

    def __init__(self, attributes: Attributes) -> None:
        self._attributes = attributes
        # Every Python handle of one C++ object has that object's address for its hash.
        self._copies: dict[tuple[int, str], _Copy] = {}

    def get(self, owner: Any, name: str, declared: Any) -> Any:
        key = hash(owner), name
        if key in self._copies:
            return self._copies[key].value
        try:
            value = self._attributes.get(owner, name)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            raise TraceError(f"the attribute '{name}' has no value in Python: {error}") from error
        if declared.kind() == "TensorType":
            return value
        value = to_script(value, declared)
        if isinstance(value, (*_MUTABLE, tuple)):
            self._copies[key] = _Copy(owner, name, declared, value, list(leaves(value)))
        return value

    def set(self, owner: Any, name: str, declared: Any, value: Any) -> None:
        key = hash(owner), name
        if isinstance(value, (*_MUTABLE, tuple)):
            self._copies[key] = _Copy(owner, name, declared, value, [])
        else:
            self._copies.pop(key, None)
            self._attributes.set(owner, name, value)

    def store(self) -> None:
        """Stores what has changed."""
        holders: dict[int, _Copy] = {}
        for copy in self._copies.values():
            for leaf in leaves(copy.value):
                if isinstance(leaf, _MUTABLE) and holders.setdefault(id(leaf), copy) is not copy:
                    raise TraceError(
                        f"the attributes '{holders[id(leaf)].name}' and '{copy.name}' would share "
                        "one container, which can't be stored: give one of them a copy"
                    )
        for copy in self._copies.values():
            if not copy.is_stored(copy.value):
                self._attributes.set(copy.owner, copy.name, from_script(copy.value))
                copy.stored = list(leaves(copy.value))

    def reload(self) -> None:
        """Follows what Python code has assigned since `store`."""
        for key, copy in list(self._copies.items()):
            value = to_script(self._attributes.get(copy.owner, copy.name), copy.declared)
            if not copy.is_stored(value):
                del self._copies[key]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or isinstance(a, (*_MUTABLE, tuple)):  # contents are compared as leaves of their own
        return type(a) is type(b)
    return type(a) is type(b) and type(a) in (int, float, complex, str) and repr(a) == repr(b)
