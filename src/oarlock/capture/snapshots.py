"""Guards an object whose state is hidden in C, such as a pandas table, by its pickle."""

import io
import pickle
from types import FunctionType
from typing import Any

from oarlock.capture.values import is_a

_OF_DATA = {"pandas", "pydantic_core", "scipy"}


class _Pickler(pickle.Pickler):
    tensor: type

    def persistent_id(self, thing: Any) -> int | None:
        # A tensor's values are the program's business. Local classes cannot be pickled by name.
        return id(thing) if is_a(thing, (self.tensor, type, FunctionType)) else None


def tells_all(kind: type) -> bool:
    """Whether a class holds data alone. A connection's pickle, say, leaves the other end out."""
    return any(str(x.__module__).partition(".")[0] in _OF_DATA for x in kind.__mro__)


def snapshot(thing: Any, tensor: type) -> bytes | None:
    """All that the object tells of its state. None if it will not tell."""
    pickler = _Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.tensor = tensor
    try:
        pickler.dump(thing)
    except Exception:
        return None
    return stream.getvalue()
