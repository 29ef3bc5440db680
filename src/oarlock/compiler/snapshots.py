"""Guards on Python state: globals, closure cells and the attributes of modules."""

import dis
import functools
import weakref
from collections.abc import Callable, Iterator
from itertools import chain
from operator import is_
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from oarlock.compiler.guards import Guards

_BY_VALUE = (bool, int, str, bytes, range, frozenset, np.dtype)
_MISSING = object()


class _Identity:
    __slots__ = ("thing",)

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing


def frozen(thing: Any, opened: dict[int, Any] | None = None) -> Any:
    """What to compare: a scalar's value, a tuple's items, or else the identity.

    Lists, sets and dicts are compared by their items if there is an `opened` to note them in.
    """
    kind = type(thing)
    if isinstance(thing, float | complex | np.generic):
        return kind, np.asarray(thing).tobytes()  # -0.0 is not 0.0, and NaN is NaN
    if isinstance(thing, _BY_VALUE):
        return kind, thing
    if kind is slice:
        return kind, frozen((thing.start, thing.stop, thing.step))
    if kind is MethodType:
        return kind, thing.__func__, _Identity(thing.__self__)
    if isinstance(thing, tuple):
        return kind, [frozen(item, opened) for item in thing]
    if opened is not None and isinstance(thing, list | set | dict):
        if id(thing) in opened:
            return _Identity(thing)
        opened[id(thing)] = thing
        contents = chain(thing, thing.values()) if isinstance(thing, dict) else thing
        return kind, [frozen(item, opened) for item in contents]
    return _Identity(thing)


def unchanged(guards: Guards, name: str, thing: object) -> str:
    """The condition that the variable `name` still compares equal to `thing`."""
    if isinstance(thing, set):
        return f"type({name}) is set and {name} == {guards.constant(set(thing))}"
    same, key = guards.constant(thing), guards.constant(frozen(thing))
    return f"{name} is {same} or {guards.constant(frozen)}({name}) == {key}"


class _Contents:
    """Called, tells whether a container and those within it hold what they first did."""

    def __init__(self, container: Any) -> None:
        self._container = container
        opened: dict[int, Any] = {}
        self._first = frozen(container, opened)
        self._remember(list(opened.values()))

    def _remember(self, opened: list[Any]) -> None:
        views = [*opened, *(x.values() for x in opened if isinstance(x, dict))]
        self._last = opened, list(map(len, opened)), views, list(chain.from_iterable(views))

    def __call__(self) -> bool:
        opened, lengths, views, held = self._last
        if list(map(len, opened)) == lengths and all(map(is_, chain.from_iterable(views), held)):
            return True
        found: dict[int, Any] = {}
        if frozen(self._container, found) != self._first:
            return False
        self._remember(list(found.values()))
        return True


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> list[str]:
    steps = chain.from_iterable(map(dis.get_instructions, _codes(code)))
    return sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})


def _held(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def functions_of(function: Any) -> Iterator[FunctionType]:
    """The Python functions behind a method, a partial, a module or a decorated function."""
    if isinstance(function, FunctionType):
        yield function
    elif isinstance(function, MethodType):
        yield from functions_of(function.__func__)
    elif isinstance(function, functools.partial):
        yield from functions_of(function.func)
    elif callable(function) and not isinstance(function, type):
        for name in ("__call__", "forward"):
            method = getattr(type(function), name, None)
            if isinstance(method, FunctionType):
                yield from functions_of(method)
    if (wrapped := getattr(function, "__dict__", {}).get("__wrapped__")) is not None:
        yield from functions_of(wrapped)


class Snapshots:
    """The Python state that a trace depends on, as it was when the trace first met it."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._seen: dict[Any, Callable[[], object]] = {}
        self._pending: list[tuple[Callable[[], object], str, str]] = []
        self._made: list[Callable[[], object]] = []

    def _is_new(self, key: Any, owner: object) -> bool:
        if key in self._seen and self._seen[key]() is owner:
            return False
        try:
            self._seen[key] = weakref.ref(owner)
        except TypeError:
            self._seen[key] = lambda: owner
        return True

    def _slot(self, key: Any, read: str, thing: object, label: str) -> None:
        condition = f"[held := {read}] and ({unchanged(self._guards, 'held', thing)})"
        shown = repr(thing) if isinstance(thing, bool | int | float) else "unchanged"
        self._pending.append((self._seen[key], condition, f"{label} is {shown}"))

    def _entry(self, key: Any, table: dict[str, Any], name: str, label: str) -> None:
        read = "{}.get({}, {})".format(*map(self._guards.constant, (table, name, _MISSING)))
        self._slot(key, read, table.get(name, _MISSING), label)

    def watch(self, state: Any) -> None:
        """Guard a container's items, or all of an object's attributes."""
        if self._is_new(id(state), state):
            self._snapshot(state)

    def watch_later(self, state: Any) -> None:
        """`watch` an object that the trace is making, as it is when the trace ends."""
        if self._is_new(id(state), state):
            self._made.append(self._seen[id(state)])

    def _snapshot(self, state: Any) -> None:
        is_container = isinstance(state, list | dict)
        contents = self._guards.constant(_Contents(state if is_container else vars(state)))
        what = "items" if is_container else "attributes"
        claim = f"the {what} of a {type(state).__name__} are unchanged"
        self._pending.append((self._seen[id(state)], f"{contents}()", claim))

    def watch_function(self, callee: Any) -> None:
        """Guard the globals that a function reads, its closure, and what it names of `self`."""
        for function in functions_of(callee):
            code, table = function.__code__, function.__globals__
            if table.get("__name__", "").partition(".")[0] == "oarlock":
                continue
            for name in _globals_read(code):
                if name in table and self._is_new((id(table), name), table):
                    self._entry((id(table), name), table, name, f"the global {name}")
            if self._is_new(("cells", id(function)), function):
                for name, cell in zip(code.co_freevars, function.__closure__ or ()):
                    read = "{}({})".format(*map(self._guards.constant, (_held, cell)))
                    self._slot(("cells", id(function)), read, _held(cell), f"the variable {name}")
        self.watch_named(getattr(callee, "__self__", callee), callee, "self")

    def watch_named(self, thing: object, callee: Any, label: str) -> None:
        """Guard those attributes of `thing` whose names appear in a function."""
        table = getattr(thing, "__dict__", None)
        if not isinstance(table, dict) or isinstance(thing, FunctionType):
            return
        codes = [code for function in functions_of(callee) for code in _codes(function.__code__)]
        for name in sorted(table.keys() & {name for code in codes for name in code.co_names}):
            if self._is_new((id(thing), name), thing):
                self._entry((id(thing), name), table, name, f"{label}.{name}")

    def finish(self) -> None:
        """Write the guards. Objects that lived only during the trace need none."""
        while self._made:
            if (state := self._made.pop()()) is not None:
                self._snapshot(state)
        for owner, condition, claim in self._pending:
            if owner() is not None:
                self._guards.require(f"{condition} or just_traced", claim)
        self._pending.clear()
        self._seen.clear()
