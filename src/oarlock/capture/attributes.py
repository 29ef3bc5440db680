"""Python's attribute look-up, done again beside the real one, to tell which slots that uses."""

from __future__ import annotations

import os
import sys
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import TYPE_CHECKING, Any

from oarlock.capture import values
from oarlock.capture.fields import class_attribute, dict_of, member_of
from oarlock.capture.holders import Contents, Members, Slots
from oarlock.capture.packages import Trust
from oarlock.capture.state import Found, State
from oarlock.capture.values import MISSING, UNKNOWN, is_a, is_constant

if TYPE_CHECKING:
    from oarlock.capture.calls import Calls

_DESCRIPTIONS = frozenset({"shape", "dtype", "ndim", "size", "itemsize"})  # of an array


def _is_data_descriptor(thing: Any) -> bool:
    return thing is not MISSING and class_attribute(type(thing), "__set__") is not MISSING


class Attributes:
    def __init__(self, state: State, calls: Calls) -> None:
        self._state, self._calls = state, calls
        self._of_classes: dict[tuple[type, ...], list[type]] = {}
        self._searched: dict[tuple[str, bool], int] = {}  # how many loose objects, for each name

    def _owner(self, thing: Any) -> Found | None:
        """The object, if its attributes are state."""
        found, packages = self._state.found(thing), self._state.packages
        if found is None or is_a(thing, self._state.host.tensor | ModuleType):
            return found
        return None if packages.of_class(type(thing)) in (Trust.CORE, Trust.SILENT) else found

    def unfollowed(self, value: Any, label: str) -> Any:
        """A value from a library's own state. Only what leads out of the library is followed."""
        state = self._state
        owner = value.__self__ if type(value) is MethodType else values.receiver_of(value)
        if value is os.environ or value is sys.argv or values.is_generator(value):
            state.pin(value, label)
        elif values.is_generator(owner):
            state.pin(owner, label.rpartition(".")[0])
        elif not is_constant(value):
            state.unfollowed[id(value)] = value
        return value

    def of_class(self, bases: tuple[type, ...], name: str) -> Any:
        """What the first of the classes has under `name`."""
        state = self._state
        if bases not in self._of_classes:
            self._of_classes[bases] = [x for x in bases if state.can_change(x)]
        changing = self._of_classes[bases]
        for base in bases:
            if base in changing:
                if (value := state.class_attributes(base).read(name)) is not MISSING:
                    return value
            elif name in vars(base):
                return self.unfollowed(vars(base)[name], f"{base.__name__}.{name}")
        return MISSING

    def special(self, thing: Any, name: str) -> Any:
        """The method that an operator such as `[]` would call, not bound."""
        return self.of_class(type(thing).__mro__, name)

    def global_(self, table: dict[str, Any], name: str) -> Any:
        if self._state.packages.of_globals(table) is Trust.USER:
            return self._state.globals(table).read(name)
        return self.unfollowed(table.get(name, MISSING), f"{table.get('__name__')}.{name}")

    def builtin(self, table: dict[str, Any], name: str) -> Any:
        """Some scripts add names of their own to `builtins`, to have them in every module."""
        value = table.get(name, MISSING)
        is_pythons = value is MISSING or is_a(value, type | BuiltinFunctionType)
        return value if is_pythons else self._state.globals(table).read(name)

    def load(self, thing: Any, name: str) -> Any:
        """`thing.name`, or UNKNOWN. It is MISSING if that is an AttributeError."""
        if thing is UNKNOWN:
            self.search(name)
            return UNKNOWN
        if is_a(thing, values.PROXIES):
            return self.load(values.viewed(thing), name)
        if self._state.numbers.lacks(thing, name):
            self._state.refuse(f"this asks a symbolic number for its {name}", "keep it a tensor")
        if is_a(thing, super):
            owner, start = thing.__self__, thing.__self_class__
            bases = start.__mro__[start.__mro__.index(thing.__thisclass__) + 1 :]
            return self._bound(self.of_class(bases, name), None if owner is start else owner, start)
        if type(hook := self.special(thing, "__getattribute__")) is FunctionType:
            return self._calls.call(hook, [thing, name])
        value = self.load_plainly(thing, name)
        if value is MISSING and (hook := self.special(thing, "__getattr__")) is not MISSING:
            return self._calls.call(hook, [thing, name])
        if value is MISSING:  # C code may have attributes that no class lists
            self._state.check_hidden_state(thing)
        return value

    def load_plainly(self, thing: Any, name: str) -> Any:
        """`object.__getattribute__(thing, name)`."""
        kind = type(thing)
        if kind is MethodType:
            return (
                getattr(thing, name)
                if name in ("__self__", "__func__")
                else self.load(thing.__func__, name)
            )
        if issubclass(kind, type):
            return self._load_of_class(thing, name)
        inherited = self.of_class(kind.__mro__, name)
        is_tensors_own = inherited is not MISSING and issubclass(kind, self._state.host.tensor)
        if not (is_tensors_own or _is_data_descriptor(inherited)):
            if (value := self._own(thing, name)) is not MISSING:
                return value
            if inherited is MISSING and issubclass(kind, ModuleType):
                return UNKNOWN if "__getattr__" in vars(thing) else MISSING
        return self._bound(inherited, thing, kind, name)

    def _own(self, thing: Any, name: str) -> Any:
        if is_a(thing, ModuleType):
            return self.global_(vars(thing), name)
        found = self._owner(thing)
        if found is not None and (holder := self._state.attributes(found)) is not None:
            return holder.read(name)
        state, table = self._state, dict_of(thing)
        value = dict.get(table or {}, name, MISSING)
        if state.found(thing) is None and not is_constant(thing):
            return value
        # An enum's member, or a progress bar, may have settings that the user reads.
        is_setting = value is not MISSING and is_constant(value) and not name.startswith("_")
        if is_setting and state.packages.of_globals(self._calls.frame.f_globals) is Trust.USER:
            label = f"{type(thing).__name__}.{name}"
            source = f"{state.guards.constant(table)}[{state.guards.constant(name)}]"
            return state.reach(value, source, label, None, False)
        return self.unfollowed(value, name)

    def _load_of_class(self, kind: type, name: str) -> Any:
        of_metaclass = self.special(kind, name)
        if name == "__dict__":
            self._state.expose(kind)
            return UNKNOWN
        if _is_data_descriptor(of_metaclass):
            return self._bound(of_metaclass, kind, type(kind), name)
        if (value := self.of_class(kind.__mro__, name)) is not MISSING:
            return self._bound(value, None, kind)
        return self._bound(of_metaclass, kind, type(kind), name)

    def _bound(self, value: Any, thing: Any, kind: type, name: str = "") -> Any:
        """What a class's attribute gives for an instance, or for the class if that is None."""
        state, getter = self._state, class_attribute(type(value), "__get__")
        if getter is MISSING:
            return value
        if type(getter) is FunctionType:
            return self._calls.call(self.special(value, "__get__"), [value, thing, kind])
        if is_a(value, staticmethod):
            return value.__func__
        if is_a(value, classmethod):
            return MethodType(value.__func__, kind)
        if is_a(value, values.NATIVE_METHODS):
            return getter(value, thing, kind)
        if thing is None:
            return value
        if is_a(value, property):
            return self._calls.call(value.fget, [thing]) if value.fget else MISSING
        if callable(value):
            return MethodType(value, thing)
        if name == "__class__":
            if state.numbers.is_symbol(thing):
                state.refuse("this asks for the class of a symbolic number", "use isinstance")
            return kind
        if is_a(thing, state.host.tensor):
            return UNKNOWN
        return self._field(value, thing, name)

    def _field(self, descriptor: Any, thing: Any, name: str) -> Any:
        """An attribute that C keeps."""
        state, found = self._state, self._owner(thing)
        if name == "__dict__":
            if is_a(thing, ModuleType):
                return state.globals(vars(thing)).thing
            holder = found and state.attributes(found)
            return holder.thing if holder else dict_of(thing)
        if is_a(thing, tuple | type) or is_constant(thing):
            return member_of(thing, descriptor)
        if not is_a(descriptor, GetSetDescriptorType | MemberDescriptorType):
            state.expose(thing)  # to an extension's own kind of property
            return UNKNOWN
        if isinstance(array := state.container(thing), Contents):
            if name in _DESCRIPTIONS:
                array.describe(name)
            else:
                state.escape(thing)
            return UNKNOWN
        if found is None:
            return (
                member_of(thing, descriptor)
                if type(descriptor) is MemberDescriptorType
                else UNKNOWN
            )
        state.check_hidden_state(thing)
        if is_constant(value := member_of(thing, descriptor)) or value is member_of(
            thing, descriptor
        ):
            return state.holder(found, Members).read(descriptor)
        return UNKNOWN

    def _slot(self, thing: Any, name: str) -> tuple[Slots, Any] | None:
        """Where `object.__setattr__` would write, if that is state."""
        state = self._state
        if is_a(thing, type):
            return (state.class_attributes(thing), name) if state.can_change(thing) else None
        if (found := self._owner(thing)) is None:
            return None
        descriptor = class_attribute(type(thing), name)
        if _is_data_descriptor(descriptor):
            is_field = type(descriptor) is MemberDescriptorType or name == "cell_contents"
            is_own = is_field and not is_a(thing, state.host.tensor)
            return (state.holder(found, Members), descriptor) if is_own else None
        holder = state.attributes(found)
        return None if holder is None else (holder, name)

    def store(self, thing: Any, name: str, value: Any) -> None:
        """`thing.name = value`, or `del thing.name` if the value is MISSING."""
        if thing is UNKNOWN:
            self.search(name, writes=True)
            self._state.escape(value)
            return
        if is_a(thing, values.PROXIES):
            thing = values.viewed(thing)
        operands = [thing, name] if value is MISSING else [thing, name, value]
        hook = self.special(thing, "__delattr__" if value is MISSING else "__setattr__")
        self._calls.call(hook, operands)

    def store_plainly(self, thing: Any, name: str, value: Any) -> None:
        state, descriptor = self._state, self.special(thing, name)
        if slot := self._slot(thing, name):
            self._calls.write(*slot, value)
            return
        state.escape(value)
        is_native = _is_data_descriptor(descriptor) and not is_a(descriptor, property)
        is_native = (
            is_native and type(class_attribute(type(descriptor), "__set__")) is not FunctionType
        )
        if is_native and (found := self._owner(thing)) and not is_a(thing, state.host.tensor):
            state.refuse(f"this sets {found.label}.{name}", "do that outside the function")

    def search(self, name: str, writes: bool = False) -> None:
        """An attribute is used of a value that may be any loose object."""
        state, loose = self._state, self._state.loose
        while (count := self._searched.get((name, writes), 0)) < len(loose):
            self._searched[name, writes] = count + 1
            thing = loose[count]
            if writes:
                for owner in (thing, type(thing)):
                    if slot := self._slot(owner, name):
                        state.escape(slot[0].suspect(slot[1]))
            elif name == "__dict__":
                state.expose(thing)
            elif self._may_have(thing, name):
                self._peek(thing, name)

    @staticmethod
    def _may_have(thing: Any, name: str) -> bool:
        kind = thing if is_a(thing, type) else type(thing)
        if not is_a(thing, type) and dict.__contains__(dict_of(thing) or {}, name):
            return True
        return any(class_attribute(kind, x) is not MISSING for x in (name, "__getattr__"))

    def _peek(self, thing: Any, name: str) -> None:
        """Python code that a look-up runs is seen when it runs, so only slots matter here."""
        state, is_class = self._state, is_a(thing, type)
        inherited = self.of_class((thing if is_class else type(thing)).__mro__, name)
        if is_class:
            state.escape(inherited)
        elif is_a(inherited, (FunctionType, property)) or is_a(thing, state.host.tensor):
            state.escape(self._own(thing, name))
        elif type(class_attribute(type(inherited), "__get__")) is FunctionType:
            state.escape((inherited, self._own(thing, name)))
        else:
            state.escape(self.load_plainly(thing, name))
