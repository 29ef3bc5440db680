"""What a call or a subscript does to the state, where the observer will not see it happen."""

from __future__ import annotations

import contextvars
import logging
import math
import operator
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from inspect import CO_VARARGS
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from oarlock.capture import values
from oarlock.capture.attributes import Attributes
from oarlock.capture.caches import Caches
from oarlock.capture.fields import class_attribute
from oarlock.capture.holders import Contents, Elements, Items, Slots
from oarlock.capture.packages import Trust
from oarlock.capture.state import State
from oarlock.capture.values import MISSING, UNKNOWN, is_a, receiver_of

Keywords = dict[str, Any]
NO_KEYWORDS: Keywords = {}


class Awaited(NamedTuple):
    """Stands for the result of a Python function that is about to be seen running."""

    callee: Any


# These read nothing of their arguments that is not guarded already.
_BLIND = {id(x) for x in (isinstance, issubclass, callable, print, eval, exec, object.__init__)}
# These use an argument only through its methods, or keep it.
_BY_METHODS = "builtins collections _collections itertools functools _functools _heapq _bisect math"
_BY_METHODS += " _operator _weakref weakref _abc types"
_VIEWS = {
    id(getattr(x, name)): name for x in (dict, OrderedDict) for name in ("keys", "values", "items")
}
_TABLES = (dict, OrderedDict, defaultdict, list)  # whose items are reached in no other way
_READERS = (operator.attrgetter, operator.methodcaller)
_REFLECTIVE = {"format", "format_map", "__reduce__", "__reduce_ex__", "__getstate__", "dir"}


def _takes(model: Any, count: int) -> bool:
    function = getattr(model, "func", model)
    code, is_bound = function.__code__, type(function) is MethodType
    most = math.inf if code.co_flags & CO_VARARGS else code.co_argcount - is_bound
    return bool(code.co_argcount - is_bound - len(function.__defaults__ or ()) <= count <= most)


def _has(table: Any, index: int) -> bool:
    return -len(table) <= index < len(table) if type(table) is list else index in table


def _unbound(callee: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """`dict.get, [table, key]` for `table.get, [key]`."""
    if (receiver := receiver_of(callee)) is not None:
        owner = getattr(callee, "__objclass__", type(receiver))
        for method in (vars(x).get(callee.__name__) for x in owner.__mro__):
            if is_a(method, values.NATIVE_METHODS):
                return method, [receiver, *args]
    return callee, args


class Calls:
    def __init__(self, state: State) -> None:
        self._state = state
        self.attributes = Attributes(state, self)
        self.caches = Caches(state, self)
        self.afterwards: list[Callable[[], None]] = []  # when the instruction has run
        self.frame: Any = None  # the one whose instruction this is
        self._is_substitute = False
        dicts: dict[str, Any] = {
            "__getitem__": self._get_item,
            "__setitem__": self._set_item,
            "__delitem__": self._set_item,
            "__contains__": self._contains,
            "get": self._look_up,
            "setdefault": partial(self._get, may_write=True),
            "pop": self._pop,
        }
        sequences: dict[str, Any] = {"__getitem__": self._get_item, "__setitem__": self._set_item}
        sequences["append"] = self._append
        models: dict[Any, Callable[..., Any]] = {
            getattr: self._getattr,
            hasattr: lambda thing, name: (self._getattr(thing, name), UNKNOWN)[1],
            setattr: self._setattr,
            delattr: self._setattr,
            vars: self._vars,
            locals: self._vars,
            globals: lambda: state.globals(self.frame.f_globals).thing,
            type: self._type,
            super: self._super,
            id: self._id,
            len: self._len,
            list.extend: self._extend,
            list.__iadd__: self._extend,
            weakref.ref.__call__: self.caches.dereference,
            contextvars.ContextVar.get: self.caches.get_variable,
            contextvars.ContextVar.set: self.caches.set_variable,
            contextvars.ContextVar.reset: self.caches.set_variable,
        }
        for kind in (object, type, ModuleType, SimpleNamespace, threading.local):
            models[kind.__getattribute__] = partial(self._getattr, plainly=True)
            models[kind.__setattr__] = models[kind.__delattr__] = partial(
                self._setattr, plainly=True
            )
        for kinds, methods in [((dict, OrderedDict), dicts), ((list, deque), sequences)]:
            models |= {getattr(x, name): model for x in kinds for name, model in methods.items()}
        models |= {tuple.__getitem__: self._get_item, set.__contains__: self._contains}
        self._models = {id(function): model for function, model in models.items()}

    def operands(self, *operands: Any) -> None:
        """An operator, which may be the framework's, has these."""
        for operand in operands:
            if (array := self._state.escape(operand, is_operand=True)) is not None:
                self.afterwards.append(partial(self._settle, array, array.takes))

    def _settle(self, array: Contents, takes: int) -> None:
        if array.takes == takes:
            self._state.escape(array.thing)

    def call(self, callee: Any, args: Sequence[Any], keywords: Keywords = NO_KEYWORDS) -> Any:
        """The result, if it is known, or is `Awaited`. Otherwise UNKNOWN."""
        state, kind = self._state, type(callee)
        if kind is MethodType:
            return self.call(callee.__func__, [callee.__self__, *args], keywords)
        self._is_substitute = kind is FunctionType and callee in state.substitutes
        if self._is_substitute:
            callee = state.substitutes[callee]
        if type(callee) is FunctionType:
            trust = state.packages.of_function(callee)
            if trust is Trust.CORE:
                self.operands(*args, *keywords.values())
            elif callee is logging.Logger.isEnabledFor and not keywords:
                self._ask_logger(*args)
            return UNKNOWN if trust in (Trust.CORE, Trust.SILENT) else Awaited(callee)
        callee, args = _unbound(callee, args)
        if (
            callee is isinstance
            and not self._is_substitute
            and any(map(state.numbers.is_symbol, args))
        ):
            state.refuse("this asks for the class of a symbolic number", "use isinstance by name")
        if id(callee) in _BLIND:
            return UNKNOWN
        if state.host.is_operator(callee):
            self.operands(*args, *keywords.values())
            return UNKNOWN
        model = None if keywords else self._models.get(id(callee))
        # A call with the wrong number of arguments will say so itself.
        if model and _takes(model, len(args)) and (result := model(*args)) is not NotImplemented:
            return result
        if kind is values.CACHED:
            return self.caches.fetched(callee, *args, **keywords)
        if callee is not UNKNOWN and not is_a(callee, (type, *values.NATIVE_METHODS)):
            method = self.attributes.special(callee, "__call__")
            if type(method) is FunctionType or method is weakref.ref.__call__:
                return self.call(method, [callee, *args], keywords)
        self.unseen(callee, [*args, *keywords.values()])
        return UNKNOWN

    def loop(self, callee: Any, args: Sequence[Any], targets: int) -> bool:
        """A call such as `table.items()` whose result is only looped over. False for any other."""
        callee, args = _unbound(callee, args)
        view = _VIEWS.get(id(callee))
        if view is None and callee is not zip and callee is not enumerate:
            return False
        for argument in args:
            self._state.look_through(argument, unpacks=view == "values" and targets > 0)
        return True

    def _ask_logger(self, logger: Any = UNKNOWN, level: Any = UNKNOWN, *_: Any) -> None:
        """Logging stays in the trace, but what is done only at some level does not."""
        if logger is not UNKNOWN and type(level) is int:
            guards, answer = self._state.guards, logger.isEnabledFor(level)
            condition = f"{guards.constant(logger)}.isEnabledFor({level}) == {answer}"
            guards.require(condition, f"logging at level {level} is {'on' if answer else 'off'}")

    def _vars(self, thing: Any = MISSING) -> Any:
        if thing is not MISSING:
            return self._getattr(thing, "__dict__")
        self._state.escape(tuple(self.frame.f_locals.values()))
        return UNKNOWN

    def unseen(self, callee: Any, arguments: list[Any]) -> None:
        state = self._state
        state.escape(callee)
        if is_a(callee, type):
            for name in ("__new__", "__init__"):
                self.attributes.of_class(callee.__mro__, name)
            if values.seeds_itself(callee) and all(x is None for x in arguments):
                state.refuse_use(callee.__name__, "a random generator")
        elif hasattr(callee, "__objclass__") and is_a(callee, values.NATIVE_METHODS) and arguments:
            state.check_hidden_state(arguments[0])
            if is_a(arguments[0], contextvars.ContextVar) and state.found(arguments[0]):
                state.refuse("this sets a context variable", "do that outside the function")
        if callee is UNKNOWN or is_a(callee, partial):
            self.operands(*arguments)
        elif is_a(callee, _READERS) or any(is_a(x, _READERS) for x in arguments):
            for reader in (x for x in (callee, *arguments) if is_a(x, _READERS)):
                self._read_by(reader, arguments)
        elif self._reads_attributes(callee):
            for argument in arguments:
                state.expose(argument)
        else:
            for argument in arguments:
                (state.show if callee is repr or callee is str else state.escape)(argument)
            if any(callee is x for x in _READERS):
                self._read_by(arguments, ())

    def _read_by(self, reader: Any, arguments: Sequence[Any]) -> None:
        """`attrgetter("a.b")` reads those attributes of whatever it meets, now or later."""
        self._state.escape(tuple(arguments))
        paths = reader if is_a(reader, list) else reader.__reduce__()[1]
        for path in paths:
            if path is UNKNOWN:
                self._state.reflected.add("__dict__")
            elif is_a(path, str):
                self._state.reflected.update(path.split("."))

    def _reads_attributes(self, callee: Any) -> bool:
        """Whether C code may reach into the objects that it is given."""
        if is_a(callee, type):
            makers = (class_attribute(callee, name) for name in ("__init__", "__new__"))
            if any(is_a(x, FunctionType | staticmethod) for x in makers):
                return False
        if getattr(callee, "__name__", None) in _REFLECTIVE:
            return True
        home = getattr(callee, "__objclass__", callee)
        module = (
            getattr(home, "__module__", None) or type(getattr(home, "__self__", home)).__module__
        )
        return module not in _BY_METHODS.split()

    def _getattr(
        self, thing: Any, name: Any, default: Any = UNKNOWN, *, plainly: bool = False
    ) -> Any:
        self._state.escape(default)
        if name is UNKNOWN:
            if thing is UNKNOWN:
                self.attributes.search("__dict__")
            self._state.expose(thing)
            return UNKNOWN
        is_plain = plainly and thing is not UNKNOWN
        value = (self.attributes.load_plainly if is_plain else self.attributes.load)(thing, name)
        return UNKNOWN if value is MISSING else value

    def _setattr(
        self, thing: Any, name: Any, value: Any = MISSING, *, plainly: bool = False
    ) -> Any:
        if name is UNKNOWN:
            self._getattr(thing, name, value)
        elif plainly and thing is not UNKNOWN:
            self.attributes.store_plainly(thing, name, value)
        else:
            self.attributes.store(thing, name, value)
        return UNKNOWN

    def _type(self, *args: Any) -> Any:
        if len(args) != 1:
            return NotImplemented
        return (
            UNKNOWN
            if (thing := self._state.numbers.traced_value(args[0])) is UNKNOWN
            else type(thing)
        )

    def _super(self, *args: Any) -> Any:
        if not args:
            variables, code = self.frame.f_locals, self.frame.f_code
            names = "__class__", code.co_varnames[0] if code.co_argcount else ""
            args = tuple(variables.get(name, UNKNOWN) for name in names)
        if len(args) != 2 or any(x is UNKNOWN for x in args):
            return NotImplemented
        return super(*args)

    def _id(self, thing: Any) -> Any:
        # Libraries and frameworks only use it to visit each object once.
        is_users = self._state.packages.of_globals(self.frame.f_globals) is Trust.USER
        if is_users and (found := self._state.found(thing)):
            self._state.pin(thing, found.label)
        return UNKNOWN

    def _len(self, thing: Any) -> Any:
        if thing is UNKNOWN:
            return UNKNOWN
        holder = self._state.container(thing)
        if type(method := self.attributes.special(thing, "__len__")) is FunctionType:
            return self.call(method, [thing])
        if isinstance(holder, Contents) and hasattr(thing, "shape"):
            holder.describe("shape")
        elif isinstance(holder, Items):
            holder.count()
        elif isinstance(holder, Elements):
            length = holder.length()
            # The real `len` gives a plain number.
            return length if self._is_substitute and type(thing) is list else int(length)
        elif not is_a(thing, tuple):
            self._state.escape(thing)
        return UNKNOWN

    def test(self, thing: Any) -> None:
        """`if thing`."""
        holder = None if thing is UNKNOWN else self._state.container(thing)
        if isinstance(holder, Items | Elements):
            holder.test_emptiness()
        elif holder is not None:
            self._state.escape(thing)
        elif thing is not UNKNOWN:
            self.attributes.special(thing, "__bool__")

    def subscript(self, name: str, thing: Any, *operands: Any) -> Any:
        """`thing[key]` and its like, given the name of the method."""
        method = (
            MISSING
            if thing is UNKNOWN or is_a(thing, type)
            else self.attributes.special(thing, name)
        )
        if method is MISSING or is_a(thing, self._state.host.tensor):
            self._state.escape(thing)
            self.operands(*operands)
            return UNKNOWN
        return self.call(method, [thing, *operands])

    def _slot(self, thing: Any, key: Any) -> tuple[Slots, Any] | None:
        holder, key = self._state.container(thing), self._state.numbers.traced_value(key)
        if isinstance(holder, Items) and self._state.is_key(key):
            return holder, key
        if (
            isinstance(holder, Elements)
            and type(key) is int
            and (at := holder.key(key)) is not None
        ):
            return holder, at
        return None

    def _get_item(self, thing: Any, key: Any) -> Any:
        holder, index = self._state.container(thing), self._state.numbers.traced_value(key)
        count = tuple.__len__(thing) if is_a(thing, tuple) else 0
        if type(index) is int and -count <= index < count:
            return tuple.__getitem__(thing, index)
        if (item := self._item_at_symbol(holder, key)) is not MISSING:
            return item
        if holder is None and type(thing) is dict and type(index) is str:
            return thing.get(index, UNKNOWN)  # of the call's own, or a library's: `sys.modules`
        if isinstance(holder, Elements):
            if holder.is_open and type(thing) is list and type(index) is int:
                return thing[index] if -len(thing) <= index < len(thing) else UNKNOWN
            if type(index) is int and (newest := holder.newest(index)) is not MISSING:
                return newest
            if type(index) is slice and self._reads_last(holder, index):
                return UNKNOWN
        if (slot := self._slot(thing, key)) is None:
            return NotImplemented
        value = slot[0].read(slot[1])
        if value is MISSING and is_a(thing, defaultdict):
            slot[0].suspect(slot[1])
            self.unseen(self.attributes.load_plainly(thing, "default_factory"), [])
        return UNKNOWN if value is MISSING else value

    def _item_at_symbol(self, holder: Any, key: Any) -> Any:
        """`rates[step]`: the guards look the item up, so one trace serves every step."""
        state = self._state
        if not (isinstance(holder, Slots) and type(holder.thing) in _TABLES and holder.is_intact()):
            return MISSING
        thing, index = holder.thing, state.numbers.traced_value(key)
        if (source := state.numbers.index_source(key)) is None or not _has(thing, index):
            return MISSING
        name, item = holder.found.name, thing[index]
        source = (
            f"{name}[{source}]"
            if type(thing) is list
            else f"dict.get({name}, {source}, {state.guards.constant(MISSING)})"
        )
        label = f"{holder.found.label}[...]"
        thing[index] = given = state.reach(holder.first(index), source, label, holder.found, True)
        self._unguarded(partial(holder.put, thing, index, item))
        return given

    def _tests_symbol(self, thing: Any, key: Any) -> bool:
        """`step in milestones` guards its answer, and not the step."""
        state = self._state
        holder = state.container(thing) if type(thing) in (*_TABLES, set) else None
        if (
            holder is None
            or not holder.is_intact()
            or not (source := state.numbers.index_source(key))
        ):
            return False
        verb = "in" if state.numbers.traced_value(key) in thing else "not in"
        claim = (
            f"{state.host.scope.describe(state.host.unwrap(key))} is {verb} {holder.found.label}"
        )
        state.guards.require(f"({source}) {verb} {holder.found.name}", claim)
        self._unguarded(lambda: None)
        return True

    def _store_at_symbol(self, thing: Any, key: Any, value: Any) -> bool:
        """`losses[step] = loss` is repeated with each call's own key."""
        state = self._state
        if value is MISSING or type(thing) not in _TABLES or not state.numbers.index_source(key):
            return False
        holder, index = state.unsettled_container(thing), state.numbers.traced_value(key)
        if not (isinstance(holder, Slots) and holder.is_intact()):
            return False
        key = state.host.unwrap(key)
        if isinstance(holder, Elements) and not 0 <= key < state.host.unwrap(holder.length()):
            return False
        state.escape(value)
        before = thing[index] if _has(thing, index) else MISSING

        def defer() -> None:
            if _has(thing, index):
                holder.deferred.append((key, thing[index]))
                holder.put(thing, index, before)

        self._unguarded(defer)
        return True

    def _unguarded(self, afterwards: Callable[[], None]) -> None:
        """The instruction fixes its key, which the trace as a whole does not rely on."""
        self.afterwards += [afterwards, self._state.host.scope.checkpoint()]

    def _reads_last(self, holder: Elements, part: slice) -> bool:
        """`history[-10:]` needs ten items, however long the list has grown."""
        if (
            type(part.start) is not int
            or not -1000 <= part.start < 0
            or part != slice(part.start, None)
        ):
            return False
        keys = [holder.key(i) for i in range(part.start, 0) if holder.newest(i) is MISSING]
        if None in keys:
            return False
        self._state.escape(tuple(map(holder.read, keys)))
        return True

    def write(self, holder: Slots, key: Any, value: Any) -> None:
        if value is MISSING and isinstance(holder, Items):
            holder.delete(key)
            return
        if value is not holder.get(key):
            self._state.escape(value)
        holder.write(key)

    def _set_item(self, thing: Any, key: Any, value: Any = MISSING) -> Any:
        if self._store_at_symbol(thing, key, value):
            return UNKNOWN
        if (slot := self._slot(thing, key)) is None:
            return NotImplemented
        self._state.escape(key)
        self.write(*slot, value)
        return UNKNOWN

    def _contains(self, thing: Any, key: Any) -> Any:
        if self._tests_symbol(thing, key):
            return UNKNOWN
        if is_a(thing, set):
            return NotImplemented
        if (slot := self._slot(thing, key)) is None:
            return NotImplemented
        assert isinstance(slot[0], Items)
        slot[0].test(slot[1])
        return UNKNOWN

    def _look_up(self, thing: Any, key: Any, default: Any = None) -> Any:
        if (item := self._item_at_symbol(self._state.container(thing), key)) is not MISSING:
            return item
        return default if self._tests_symbol(thing, key) else self._get(thing, key, default)

    def _get(self, thing: Any, key: Any, default: Any = None, *, may_write: bool = False) -> Any:
        if (slot := self._slot(thing, key)) is None:
            return NotImplemented
        value = (slot[0].suspect if may_write else slot[0].read)(slot[1])
        if value is MISSING and may_write:
            self._state.escape((key, default))
        return default if value is MISSING else value

    def _pop(self, thing: Any, key: Any, default: Any = UNKNOWN) -> Any:
        value = self._get(thing, key, default)
        if value is not NotImplemented:
            self._set_item(thing, key)
        return value

    def _append(self, thing: Any, item: Any, count: int | None = 1) -> Any:
        holder = self._state.container(thing)
        if not (isinstance(holder, Elements) and holder.can_append()) or item is thing:
            return NotImplemented
        self._state.escape(item)
        self.afterwards.append(partial(holder.note_appended, count))
        return UNKNOWN

    def _extend(self, thing: Any, items: Any) -> Any:
        return self._append(thing, items, None)
