"""Reaches the places where an object keeps its attributes, and runs none of its code."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from types import CellType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from oarlock.capture.values import MISSING, is_a

CELL_CONTENTS = vars(CellType)["cell_contents"]


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (table := vars(base)):
            return table[name]
    return MISSING


def dict_getter(kind: type) -> Callable[[Any], Any] | None:
    if issubclass(kind, threading.local):
        return vars
    for base in () if issubclass(kind, type) else kind.__mro__:
        descriptor = vars(base).get("__dict__")
        if isinstance(descriptor, GetSetDescriptorType | MemberDescriptorType):
            return descriptor.__get__
    return None


def dict_of(thing: Any) -> Any:
    """The object's `__dict__`, or None."""
    getter = dict_getter(type(thing))
    return None if getter is None else getter(thing)


def members_of(kind: type) -> list[Any]:
    """The descriptors of a class's `__slots__`."""
    tables = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [x for table in tables for x in table.values() if type(x) is MemberDescriptorType]


def member_of(thing: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(thing)
    except (AttributeError, ValueError):
        return MISSING


def plain_type(container: Any) -> Any:
    """The class whose methods reach a container's items, whatever a subclass overrides."""
    if (own := type(container)) is dict or own is list:
        return own
    kinds = OrderedDict, dict, deque, list, set, tuple, frozenset
    return next(kind for kind in kinds if is_a(container, kind))


def refill(table: Any, items: Iterable[tuple[Any, Any]]) -> None:
    kind = plain_type(table)
    kind.clear(table)
    for key, value in items:
        kind.__setitem__(table, key, value)


def extend(sequence: Any, items: Iterable[Any]) -> None:
    plain_type(sequence).extend(sequence, items)
