"""The objects that existed before a traced call and that its code has got hold of.

Each is *found* once, by a path from the function or its arguments, and becomes a variable of the
guards. Most are known by type and contents, and not by identity, so a new batch or a new optimizer
needs no new trace. An object that was never found is taken to be the call's own.

That is sound because a value leaves the observer's sight only by *escaping*. A container that
escapes is read whole. An object that escapes is *loose*: if code then uses an attribute of a value
that the observer does not know, that attribute is read of every loose object.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import traceback
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np

from oarlock.capture import values
from oarlock.capture.fields import (
    CELL_CONTENTS,
    class_attribute,
    dict_getter,
    dict_of,
    member_of,
    members_of,
)
from oarlock.capture.guards import Guards
from oarlock.capture.holders import (
    Change,
    ClassAttributes,
    Contents,
    Elements,
    Holder,
    Items,
    Members,
    SetItems,
    Slots,
)
from oarlock.capture.host import Host
from oarlock.capture.numbers import Numbers
from oarlock.capture.packages import Trust
from oarlock.capture.snapshots import snapshot, tells_all
from oarlock.capture.values import UNKNOWN, is_a, is_constant, receiver_of, same, shown
from oarlock.ir.origin import TraceError, user_line

MOST_OBJECTS = 100_000

Kind = TypeVar("Kind", bound=Holder)
# Functions of C that use an attribute, whose name is one of their arguments.
_REFLECTIVE = {"getattr", "setattr", "delattr", "hasattr", "vars"}
_REFLECTIVE |= {"__getattribute__", "__setattr__", "__delattr__"}
_WAYS_ROUND = {
    "a random generator": "draw with the framework's own random functions, or draw outside and "
    "pass the result",
    "an iterator": "take the next item outside the function, and pass it as an argument",
}


@dataclass(eq=False)
class Found:
    thing: Any
    name: str  # of its variable, or of its constant, in the guards
    label: str  # the path to it, as the user would write it
    is_pinned: bool = False  # whether only this very object will do
    argument: str | None = None  # the parameter that holds it
    is_data: bool = False  # whether that is so through containers and dataclasses alone
    prefix: str | None = None  # of the labels of a dict's items, if they are attributes or globals
    is_loose: bool = False
    holders: dict[type, Any] = field(default_factory=dict)


def _is_nest(thing: Any) -> bool:
    is_record = dataclasses.is_dataclass(type(thing)) and not callable(thing)
    return is_record or is_a(thing, dict | list | tuple)


def _weakly(thing: Any) -> Any:
    try:
        return weakref.ref(thing)
    except TypeError:
        return lambda: thing


class State:
    def __init__(self, host: Host, guards: Guards, earlier: dict[int, Any] | None = None) -> None:
        """`earlier` has objects, by id, that this code may hold without a path to them."""
        self.host, self.guards, self.packages = host, guards, host.packages
        self.numbers = Numbers(host, guards)
        self.loose: list[Any] = []
        self.unfollowed: dict[int, Any] = {}  # what libraries keep in their globals
        self.functions: dict[CodeType, list[Found]] = {}
        self.fetched: dict[Any, Any] = {}  # what caches and references have handed out
        self.substitutes: dict[Any, Any] = {}  # the built-in function behind each stand-in
        self.reflected: set[str] = set()  # attributes that C code may read of any loose object
        self.other_changes: list[Change] = []  # to state that the front end follows itself
        self.failure: Exception | None = None
        self._earlier = earlier or {}
        self._found: dict[int, Found] = {}
        self._holders: list[Holder] = []
        self._distinct: list[Found] = []
        self._passed_on: dict[int, dict[str, Any]] = {}
        self._snapshots: dict[Found, bytes] = {}

    def refuse(self, what: str, way_round: str) -> NoReturn:
        """The function may catch the error, so it is raised again when the trace ends."""
        self.failure = TraceError(
            f"{_scripts_line()}: {what}, which a compiled function cannot repeat at each call; "
            f"{way_round}"
        )
        raise self.failure

    def refuse_use(self, label: str, what: str) -> NoReturn:
        way_round = _WAYS_ROUND.get(what, "do that outside the function, and pass the result")
        self.refuse(f"this uses {what} ({label})", way_round)

    def found(self, thing: Any) -> Found | None:
        """None for an object that the call has made."""
        known = self._found.get(id(thing))
        if known is None and (is_a(thing, type | ModuleType) or id(thing) in self._earlier):
            label = thing.__name__ if is_a(thing, type | ModuleType) else type(thing).__name__
            return self.pin(thing, label)
        return known

    def is_earlier(self, thing: Any) -> bool:
        return id(thing) in self._earlier

    def everything(self) -> dict[int, Any]:
        return {key: x.thing for key, x in self._found.items()}

    def holder(self, found: Found, kind: type[Kind]) -> Kind:
        if kind not in found.holders:
            found.holders[kind] = kind(self, found)
            self._holders.append(found.holders[kind])
        return found.holders[kind]  # type: ignore[no-any-return]

    def container(self, thing: Any) -> Holder | None:
        """The holder of the items of something that existed before the call, if it has items."""
        if isinstance(holder := self.unsettled_container(thing), Slots):
            holder.settle()
        return holder

    def unsettled_container(self, thing: Any) -> Holder | None:
        """The same, where what was stored under symbolic keys is not yet to be seen."""
        if (found := self._found.get(id(thing)) or self.found(thing)) is None:
            return None
        if is_a(thing, dict):
            return self.holder(found, Items)
        if is_a(thing, values.SEQUENCES):
            return self.holder(found, Elements)
        if is_a(thing, set):
            return self.holder(found, SetItems)
        is_array = not is_a(thing, self.host.tensor) and values.is_array(thing)
        return self.holder(found, Contents) if is_array else None

    def attributes(self, found: Found) -> Items | None:
        """The holder of an object's `__dict__`."""
        thing = found.thing
        if (getter := dict_getter(type(thing))) is None:
            return None
        table = getter(thing)
        if (known := self._found.get(id(table))) is None:
            if is_a(thing, ModuleType):
                return self.globals(table)
            is_plain = class_attribute(type(thing), "__getattribute__") is object.__getattribute__
            source = f"{self.guards.constant(getter)}({found.name})"
            name = self.guards.let(f"{found.name}.__dict__" if is_plain else source)
            known = Found(table, name, f"vars({found.label})", prefix=f"{found.label}.")
            known.argument, known.is_data = found.argument, found.is_data
            self._found[id(table)] = known
        return self.holder(known, Items)

    def globals(self, table: dict[str, Any]) -> Items:
        if (found := self._found.get(id(table))) is None:
            module = table.get("__name__")
            found = self._add_pinned(table, f"the globals of {module}")
            found.prefix = "" if self.packages.of_globals(table) is Trust.USER else f"{module}."
        return self.holder(found, Items)

    def cell(self, cell: CellType, source: str, name: str) -> Any:
        if (found := self._found.get(id(cell))) is None:
            found = self._add(cell, self.guards.let(source), name)
        else:
            self.guards.require(f"{source} is {found.name}", f"{name} is the same variable")
        return self.holder(found, Members).suspect(CELL_CONTENTS)

    def reach(
        self, value: Any, source: str, label: str, owner: Found | None, may_stand_in: bool
    ) -> Any:
        """Guard a value that the guards find with `source`. Returns what the code is to get.

        That is the value itself unless it `may_stand_in`: then a number may become a symbol, and a
        NumPy array among the arguments a tensor.
        """
        guards = self.guards
        is_scheduled = owner is not None and self.host.is_scheduled(owner.thing)
        if may_stand_in and self.numbers.varies(value, label, is_scheduled):
            return self.host.wrap(self.numbers.symbol(value, source, label))
        if is_a(value, tuple) and not type(value).__dictoffset__:
            return self._reach_tuple(value, source, label, owner, may_stand_in)
        if is_constant(value):
            self._require_constant(value, source, label)
            return value
        is_data = owner is not None and owner.is_data
        if is_data and may_stand_in and is_a(value, np.ndarray) and self.host.from_numpy:
            name = guards.let(source)
            guards.require(f"isinstance({name}, ndarray)", f"{label} is a NumPy array")
            with self.host.untraced():
                value = self.host.from_numpy(value)
            source = f"{guards.constant(self.host.from_numpy)}({name})"
        if type(value) is MethodType:
            name = self._require_type(value, source, label)
            self.reach(value.__func__, f"{name}.__func__", label, None, False)
            self.reach(value.__self__, f"{name}.__self__", _owner_label(label), None, False)
        elif (known := self._found.get(id(value))) and not values.is_native_value(value):
            guards.require(f"{source} is {known.name}", f"{label} is {_called(known, label)}")
        elif self._needs_identity(value):
            condition = f"{source} is {guards.constant(value)}"
            if is_a(value, values.NATIVE_METHODS) or values.is_native_value(value):
                condition = (
                    f"{self._require_type(value, source, label)} == {guards.constant(value)}"
                )
            guards.require(condition, f"{label} is the same {type(value).__name__}")
            self.pin(value, label)
        else:
            found = self._add(value, self._require_type(value, source, label), label)
            found.argument = owner.argument if owner else None
            found.is_data = is_data and (_is_nest(value) or is_a(value, self.host.tensor))
            self._describe(found)
        return value

    def _require_constant(self, value: Any, source: str, label: str) -> None:
        constant = self.guards.constant
        condition = f"{source} is {constant(value)}"
        if value is not None and type(value) is not bool:
            condition = f"(held := {source}) is {constant(value)} or "
            condition += f"{constant(same)}(held, {constant(value)})"
        self.guards.require(condition, f"{label} is {shown(value)}")

    def _require_type(self, value: Any, source: str, label: str) -> str:
        name, kind = self.guards.let(source), type(value)
        claim = f"{label} is a {kind.__name__}"
        self.guards.require(f"type({name}) is {self.guards.constant(kind)}", claim)
        return name

    def _reach_tuple(
        self, value: Any, source: str, label: str, owner: Found | None, may_stand_in: bool
    ) -> Any:
        has_numbers = (
            may_stand_in
            and len(value) <= 64
            and any(type(x) in values.NUMBERS or is_a(x, tuple) for x in value)
        )
        if not has_numbers and is_constant(value):
            self._require_constant(value, source, label)
            return value
        name = self._require_type(value, source, label)
        self.guards.require(f"len({name}) == {len(value)}", f"{label} has {len(value)} items")
        can_rebuild = type(value) is tuple or hasattr(value, "_make")
        items = [
            self.reach(x, f"{name}[{i}]", f"{label}[{i}]", owner, may_stand_in and can_rebuild)
            for i, x in enumerate(tuple.__iter__(value))
        ]
        if all(new is old for new, old in zip(items, tuple.__iter__(value))):
            return value
        return tuple.__new__(type(value), items)

    def _needs_identity(self, thing: Any) -> bool:
        kind = type(thing)
        if issubclass(kind, self.host.tensor) or kind is functools.partial:
            return False
        if kind is FunctionType:
            return "<" not in thing.__qualname__ or not self.is_followed(thing)
        if issubclass(kind, (type, ModuleType, property, *values.VIEWS, *values.GETTERS)):
            return True
        if values.is_array(thing) or issubclass(kind, dict | list):
            return False
        return values.is_opaque(kind) or self.packages.of_class(kind) in (Trust.CORE, Trust.SILENT)

    def is_followed(self, function: FunctionType) -> bool:
        return self.packages.of_function(function) not in (Trust.CORE, Trust.SILENT)

    def _add(self, thing: Any, name: str, label: str) -> Found:
        if len(self._found) >= MOST_OBJECTS:
            self.refuse(
                f"this reads more than {MOST_OBJECTS:,} Python objects, such as {label}",
                "pick what a step needs outside the function, or stack it into tensors",
            )
        self._found[id(thing)] = found = Found(thing, name, label)
        self._distinct.append(found)
        return found

    def _add_pinned(self, thing: Any, label: str) -> Found:
        found = self._add(thing, self.guards.constant(thing), label)
        found.is_pinned = True
        return found

    def pin(self, thing: Any, label: str) -> Found | None:
        """Find an object to which there is no path, or tie the trace to one that is found."""
        if is_a(thing, tuple | frozenset):
            for item in thing:
                self.pin(item, label)
        elif type(thing) is MethodType:
            self.pin((thing.__func__, thing.__self__), _owner_label(label))
        elif (found := self._found.get(id(thing))) is not None:
            if not found.is_pinned:
                found.is_pinned, itself = True, self.guards.constant(_weakly(thing))
                claim = f"{found.label} is the same {type(thing).__name__}"
                self.guards.require(f"{found.name} is {itself}()", claim)
            return found
        elif not (is_constant(thing) or self.numbers.is_symbol(thing)):
            self._describe(found := self._add_pinned(thing, label))
            return found
        return None

    def _describe(self, found: Found) -> None:
        """Find at once what C code or the framework's core would take out of an object unseen."""
        thing, name, label = found.thing, found.name, found.label
        kind, constant = type(thing), self.guards.constant
        if issubclass(kind, tuple):  # with attributes too
            self.reach(
                tuple(tuple.__iter__(thing)), f"(*tuple.__iter__({name}),)", label, None, False
            )
        elif kind is FunctionType:
            if not self.is_followed(thing):
                self._pin_callables(thing, label)
                return
            self.functions.setdefault(thing.__code__, []).append(found)
            if not found.is_pinned:
                condition = f"{name}.__code__ is {constant(thing.__code__)} and "
                condition += f"{name}.__globals__ is {constant(thing.__globals__)}"
                self.guards.require(condition, f"{label} is the same function")
        elif kind is functools.partial:
            for part in ("func", "args", "keywords"):
                self.reach(getattr(thing, part), f"{name}.{part}", f"{label}.{part}", None, False)
        elif kind in (staticmethod, classmethod):
            self.pin(thing.__func__, label)
        elif kind is property:
            self.pin((thing.fget, thing.fset, thing.fdel), label)
        elif kind is values.CACHED:
            self.pin(thing.__wrapped__, label)
        elif kind is frozenset:
            self.pin(tuple(thing), label)
        elif (receiver := receiver_of(thing)) is not None:
            self.pin(receiver, _owner_label(label))
        elif issubclass(kind, values.VIEWS):
            self.pin(values.viewed(thing), label)
        elif callable(thing) and self.packages.of_class(kind) is Trust.CORE:
            self._pin_callables(thing, label)

    def _pin_callables(self, wrapper: Any, label: str, depth: int = 3) -> None:
        """The functions and modules that a wrapper such as `vmap(f)` will call."""
        cells = wrapper.__closure__ if type(wrapper) is FunctionType else None
        held = [member_of(cell, CELL_CONTENTS) for cell in cells or ()]
        held += [member_of(wrapper, x) for x in members_of(type(wrapper))]
        for thing in (*held, *(dict_of(wrapper) or {}).values()):
            if not callable(thing) or is_a(thing, type | self.host.tensor):
                continue
            if self.packages.of_class(type(thing)) is not Trust.CORE:
                self.pin(thing, label)
            elif depth:
                self._pin_callables(thing, label, depth - 1)

    def escape(self, value: Any, *, is_operand: bool = False) -> Contents | None:
        """Code that is not followed has the value, and may keep it, search it or change it.

        An array that `is_operand` is returned unread, since an operator may take it as an input.
        """
        if value is UNKNOWN or type(value) in values.NUMBERS or is_a(value, str):
            return None
        if is_operand and type(value) is np.ndarray and (array := self.container(value)):
            assert isinstance(array, Contents)
            array.remember()
            return None if array.is_open else array
        pending = [value]
        while pending:
            pending += self._escape(pending.pop())
        return None

    def passed_on(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """The values in a dict that Python makes for `**keywords` escape only when it does."""
        self._passed_on[id(keywords)] = keywords
        return keywords

    def look_through(self, thing: Any, *, unpacks: bool = False) -> None:
        """All items of a container go to variables, where they are seen, and so do not escape."""
        if type(thing) not in (dict, OrderedDict, defaultdict, list, deque, tuple):
            self.escape(thing)
            return
        if holder := self.container(thing):
            holder.open()
        if unpacks:
            items = thing.values() if is_a(thing, dict) else thing
            self.escape(tuple(x for x in items if type(x) is not tuple))

    def _escape(self, thing: Any) -> Any:
        """Returns what escapes with it."""
        kind = type(thing)
        if id(thing) in self._passed_on:
            return self._passed_on.pop(id(thing)).values()
        if issubclass(kind, tuple):
            return tuple.__iter__(thing)
        if kind is MethodType:
            if type(thing.__func__) is FunctionType and self.is_followed(thing.__func__):
                return ()
            self.check_hidden_state(thing.__self__)
            return [thing.__func__, thing.__self__]
        if (what := values.outside_world(thing)) and not self.host.is_operator(thing):
            self.refuse_use(thing.__qualname__, what)
        if is_a(thing, values.NATIVE_METHODS) and thing.__name__ in _REFLECTIVE:
            self.reflected.add("__dict__")
        if (receiver := receiver_of(thing)) is not None:
            self.check_hidden_state(receiver)
            is_append = type(receiver) is list and thing.__name__ == "append"
            if is_append and isinstance(holder := self.container(receiver), Elements):
                holder.grows_unseen = True
                return ()
            return [receiver]
        if (found := self.found(thing)) is None or found.is_loose:
            return ()
        found.is_loose = True
        if kind is functools.partial:
            return [thing.func, thing.args, thing.keywords]
        if issubclass(kind, values.VIEWS):
            return [values.viewed(thing)]
        if issubclass(kind, values.GETTERS):
            return self.pin_kept(thing, found.label)
        if issubclass(kind, Iterable):
            self.check_hidden_state(thing)
        if kind not in (dict, list, set, FunctionType):
            self.loose.append(thing)
        holder = self.container(thing)
        return () if holder is None else holder.open()

    def pin_kept(self, getter: Any, label: str) -> list[Any]:
        kept = [x for x in values.kept_by(getter) if not is_a(x, self.host.tensor | type)]
        self.pin(tuple(kept), label)
        return kept

    def check_hidden_state(self, thing: Any) -> None:
        """C code is about to use the object."""
        found = self._found.get(id(thing))
        is_opaque = found and not is_a(thing, self.host.tensor) and values.is_opaque(type(thing))
        if found and is_opaque and not values.is_array(thing):
            is_ours = self.packages.of_class(type(thing)) in (Trust.CORE, Trust.SILENT)
            if (
                not is_ours
                and found not in self._snapshots
                and (what := values.hidden_state(thing))
            ):
                self._require_snapshot(found, what)

    def _require_snapshot(self, found: Found, what: str) -> None:
        take = functools.partial(snapshot, tensor=self.host.tensor)
        if (
            what in _WAYS_ROUND
            or not tells_all(type(found.thing))
            or (taken := take(found.thing)) is None
        ):
            self.refuse_use(found.label, what)
        self._snapshots[found] = taken
        condition = f"{self.guards.constant(take)}({found.name}) == {self.guards.constant(taken)}"
        self.guards.require(condition, f"{found.label} is unchanged")

    def expose(self, thing: Any) -> None:
        """Code that is not followed has the object, and may read any attribute, or keep it."""
        self.check_hidden_state(thing)
        self.escape(thing)
        if (found := self.found(thing)) is None or is_a(thing, self.host.tensor | FunctionType):
            return
        if is_a(thing, type):
            for kind in filter(self.can_change, thing.__mro__):
                holder = self.class_attributes(kind)
                self.escape(() if holder.is_open else tuple(holder.open()))
        elif not is_a(thing, ModuleType):
            if (attributes := self.attributes(found)) is not None:
                self.escape(attributes.thing)
            for descriptor in members_of(type(thing)):
                self.escape(self.holder(found, Members).suspect(descriptor))

    def show(self, thing: Any) -> None:
        """It is compared or turned into text, which C does for a namespace by its attributes."""
        (self.expose if is_a(thing, SimpleNamespace) else self.escape)(thing)

    def can_change(self, kind: type) -> bool:
        """Whether the attributes of a class are state."""
        is_mutable = kind.__flags__ & 1 << 9 and not kind.__flags__ & 1 << 8
        return bool(is_mutable) and self.packages.of_class(kind) in (Trust.USER, Trust.FRAMEWORK)

    def class_attributes(self, kind: type) -> ClassAttributes:
        found = self.found(kind)
        assert found is not None
        return self.holder(found, ClassAttributes)

    def is_key(self, key: Any) -> bool:
        """Whether the guards can look this up in a dict."""
        if type(key) is tuple:
            return all(map(self.is_key, key))
        if is_constant(key):
            return type(key) is not slice
        by_identity = is_a(key, self.host.tensor) or values.is_hashed_by_identity(key)
        return key is not UNKNOWN and by_identity and self.found(key) is not None

    def spelled(self, key: Any) -> str:
        if is_constant(key):
            return self.guards.constant(key)
        if type(key) is tuple:
            return f"({''.join(f'{self.spelled(x)}, ' for x in key)})"
        found = self.found(key)
        return self.guards.constant(key) if found is None else found.name

    def label_of(self, key: Any) -> str:
        found = None if is_constant(key) else self.found(key)
        return shown(key) if is_constant(key) else "..." if found is None else found.label

    def changes(self) -> list[Change]:
        """What the call has done to the objects that were found."""
        for found, taken in self._snapshots.items():
            if snapshot(found.thing, self.host.tensor) != taken:
                what = f"this call changes {found.label}, whose state is hidden in C"
                self.refuse(what, "do that outside the function")
        return [change for x in self._holders for change in x.changes()] + self.other_changes

    def arrays(self) -> list[Contents]:
        return [x for x in self._holders if isinstance(x, Contents)]

    def restore(self) -> None:
        for holder in reversed(self._holders):
            holder.restore()

    def finish(self) -> None:
        """Guard that objects which were two in the trace are not one, and let go of them all."""
        varying = [x for x in self._distinct if not x.is_pinned]
        kinds = {type(x.thing) for x in varying}
        pinned = {id(x.thing) for x in self._distinct if x.is_pinned and type(x.thing) in kinds}
        if pinned or len(varying) > len(kinds):
            ids = f"set(map(id, [{', '.join(x.name for x in varying)}]))"
            condition = f"len(ids := {ids}) == {len(varying)}"
            if pinned:
                condition += f" and ids.isdisjoint({self.guards.constant(pinned)})"
            self.guards.require(condition, "no object is in two places that held two")
        for table in (
            self._found,
            self.functions,
            self.unfollowed,
            self.fetched,
            self.other_changes,
            self.substitutes,
            self._passed_on,
            self._snapshots,
        ):
            table.clear()
        self._holders, self._distinct, self.loose, self._earlier = [], [], [], {}


def _scripts_line() -> str:
    """The user's line, also if that has called an installed package, whose line follows."""
    line = user_line()
    if "-packages" in line:
        for frame, number in traceback.walk_stack(sys._getframe()):
            name, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
            is_ours = str(module).partition(".")[0] in ("oarlock", *sys.stdlib_module_names)
            if "-packages" not in name and not is_ours:
                return f"{name}:{number}: in {line}"
    return line


def _owner_label(label: str) -> str:
    return label.rpartition(".")[0] or "self"


def _called(known: Found, label: str) -> str:
    return f"the same {type(known.thing).__name__}" if known.label == label else known.label
