"""Writes the function that repeats a call's changes to Python state, and builds its result."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from oarlock.capture import values
from oarlock.capture.fields import (
    CELL_CONTENTS,
    dict_of,
    extend,
    member_of,
    members_of,
    plain_type,
    refill,
)
from oarlock.capture.guards import Source
from oarlock.capture.packages import Trust
from oarlock.capture.state import State
from oarlock.capture.values import MISSING, is_a, is_constant, receiver_of
from oarlock.ir.symbolic import Symbolic

MOST_NESTING = 200
_DESCRIPTORS = GetSetDescriptorType, MemberDescriptorType


def _function_like(model: FunctionType, cells: tuple[CellType, ...]) -> FunctionType:
    function = FunctionType(model.__code__, model.__globals__, model.__name__, None, cells)
    function.__qualname__ = model.__qualname__
    return function


class Replay:
    """Made when the function has returned, and before the state is restored.

    Whatever the call made and kept is made anew at each call, with the same sharing and cycles.
    """

    def __init__(self, state: State, result: Any) -> None:
        self._state, self._source = state, Source()
        self.variables: list[str] = []  # of the guards, which hold the objects that are needed
        self.tensors: list[Any] = []  # those that were not found: the call made or captured them
        self.found_tensors: list[Any] = []
        self.numbers: list[Symbolic] = []
        self._names: dict[int, str] = {}
        self._kept: list[Any] = []
        self.changes = changes = state.changes()
        self.has_changes = bool(changes)
        # All values are built before any is stored, since building may fail.
        calls = [(x.function, [self._spelled(y, 0) for y in x.arguments]) for x in changes]
        self._result = self._spelled(result, 0)
        for function, arguments in calls:
            self._call(function, *arguments)
        del self._state, self._kept

    def function(self, tensors: Sequence[int]) -> Callable[..., Any]:
        """`replay(objects, numbers)`. Its objects are the variables, with `tensors` after them."""
        places = {f"o{i}": i for i in range(len(self.variables))}
        places |= {f"t{i}": place for i, place in enumerate(tensors)}
        lines = [f"{name} = objects[{place}]" for name, place in places.items()]
        lines += [*self._source.lines, f"return {self._result}"]
        return self._source.defined("replay", "objects, numbers", lines)

    def _call(self, function: Any, *arguments: str) -> str:
        return self._source.let(f"{self._source.constant(function)}({', '.join(arguments)})")

    def _spelled(self, thing: Any, depth: int) -> str:
        """An expression for the object, after the statements that make it."""
        state, constant = self._state, self._source.constant
        thing = state.host.unwrap(thing)
        if thing is MISSING or is_constant(thing) or is_a(thing, _DESCRIPTORS):
            return constant(thing)
        if id(thing) in self._names:
            return self._names[id(thing)]
        if depth > MOST_NESTING:
            state.refuse(
                f"what this call returns or keeps is nested more than {MOST_NESTING} deep",
                "keep it flatter",
            )
        self._kept.append(thing)
        if is_a(thing, Symbolic):
            self.numbers.append(thing)
            return self._named(thing, f"numbers[{len(self.numbers) - 1}]")
        if (found := state.found(thing)) is not None:
            self.variables.append(found.name)
            self.found_tensors += [thing] * is_a(thing, state.host.tensor)
            return self._named(thing, f"o{len(self.variables) - 1}")
        if is_a(thing, state.host.tensor):
            self.tensors.append(thing)
            return self._named(thing, f"t{len(self.tensors) - 1}")
        if id(thing) in state.unfollowed or self._is_the_frameworks(thing):
            return constant(
                state.substitutes.get(thing, thing) if type(thing) is FunctionType else thing
            )
        return self._made(thing, functools.partial(self._spelled, depth=depth + 1))

    def _named(self, thing: Any, name: str) -> str:
        self._names[id(thing)] = name
        return name

    def _is_the_frameworks(self, thing: Any) -> bool:
        """Whether it is something such as a device mesh, which no call makes or changes."""
        state = self._state
        if type(thing) is FunctionType:
            return thing in state.substitutes or "<" not in thing.__code__.co_qualname
        if is_a(thing, tuple) or state.packages.of_class(type(thing)) not in (
            Trust.CORE,
            Trust.SILENT,
        ):
            return False
        return not any(is_a(x, state.host.tensor) for x in (dict_of(thing) or {}).values())

    def _made(self, thing: Any, spelled: Callable[[Any], str]) -> str:
        kind, source = type(thing), self._source
        constant = source.constant

        def listed(items: Any) -> str:
            return f"({''.join(f'{spelled(x)}, ' for x in items)})"

        def named(expression: str) -> str:
            return self._named(thing, source.let(expression))

        if kind is tuple:
            return named(listed(thing))
        if kind is slice:
            return named(f"slice(*{listed((thing.start, thing.stop, thing.step))})")
        if kind is MethodType:
            return named(f"{constant(kind)}(*{listed((thing.__func__, thing.__self__))})")
        if (receiver := receiver_of(thing)) is not None:
            return named(f"getattr({spelled(receiver)}, {constant(thing.__name__)})")
        if kind is functools.partial:
            parts = spelled(thing.func), listed(thing.args), spelled(thing.keywords)
            return named("{}({}, *{}, **{})".format(constant(kind), *parts))
        if issubclass(kind, np.ndarray) and thing.dtype != object:
            self._refuse_view(thing)
            return named(f"{constant(thing.copy())}.copy()")
        if kind is np.ndarray:
            # NumPy keeps symbols as objects, where it would have made an array of their numbers.
            has_symbols = any(map(self._state.numbers.is_symbol, thing.flat))
            make = np.array if has_symbols else functools.partial(np.fromiter, dtype=object)
            return named(f"{constant(make)}({listed(thing.flat)}).reshape({thing.shape})")
        if kind is CellType:
            name = named(f"{constant(kind)}()")
            if (held := member_of(thing, CELL_CONTENTS)) is not MISSING:
                source.lines.append(f"{name}.cell_contents = {spelled(held)}")
            return name
        if kind is FunctionType:
            cells = listed(thing.__closure__ or ())
            name = named(f"{constant(_function_like)}({constant(thing)}, {cells})")
            for field in ("__defaults__", "__kwdefaults__"):
                source.lines.append(f"{name}.{field} = {spelled(getattr(thing, field))}")
        elif issubclass(kind, tuple | frozenset):
            base = tuple if issubclass(kind, tuple) else frozenset
            is_native = values.is_native(kind)
            maker = (
                constant(kind) + "(" if is_native else f"{base.__name__}.__new__({constant(kind)}, "
            )
            name = named(f"{maker}{listed(base.__iter__(thing))})")
        elif issubclass(kind, values.VIEWS):
            return named(f"{constant(values.viewer(thing))}({spelled(values.viewed(thing))})")
        elif values.is_opaque(kind) or issubclass(kind, (*values.BUFFERS, *values.GETTERS)):
            return self._opaque(thing)
        else:
            name = self._empty(thing, named, spelled)
        if issubclass(kind, dict):
            keys, items = plain_type(thing).keys(thing), plain_type(thing).values(thing)
            self._call(refill, name, f"zip({listed(keys)}, {listed(items)})")
        elif issubclass(kind, values.SEQUENCES):
            self._call(extend, name, listed(plain_type(thing).__iter__(thing)))
        elif issubclass(kind, set):
            self._call(set.update, name, listed(set.__iter__(thing)))
        if (table := dict_of(thing)) is thing:
            self._call(object.__setattr__, name, "'__dict__'", name)
        elif table:
            own = self._call(dict_of, name)
            source.lines.append(f"{own}.update(zip({listed(table)}, {listed(table.values())}))")
        for descriptor in members_of(kind):
            if (held := member_of(thing, descriptor)) is not MISSING:
                self._call(descriptor.__set__, name, spelled(held))
        return name

    def _empty(self, thing: Any, named: Callable[[str], str], spelled: Callable[[Any], str]) -> str:
        """An object of the same class, made without running that class's Python."""
        kind, constant = type(thing), self._source.constant
        base = next(x for x in kind.__mro__ if values.is_native(x))
        name = named(f"{constant(base.__new__)}({constant(kind)})")
        if issubclass(kind, deque):
            self._call(deque.__init__, name, "()", constant(thing.maxlen))
        elif issubclass(kind, defaultdict):
            self._call(defaultdict.__init__, name, spelled(thing.default_factory))
        elif issubclass(kind, BaseException):
            self._call(BaseException.__init__, name, f"*{spelled(thing.args)}")
        return name

    def _refuse_view(self, array: Any) -> None:
        for holder in self._state.arrays():
            if is_a(holder.thing, np.ndarray) and np.may_share_memory(array, holder.thing):
                self._state.refuse(
                    f"this call returns or keeps a NumPy view of {holder.found.label}",
                    "take the view outside the function, or copy it",
                )

    def _opaque(self, thing: Any) -> str:
        constant = self._source.constant
        if is_a(thing, Iterator):
            self._state.refuse("this call returns or keeps an iterator", "make a list of it")
        if values.hidden_state(thing) is None and not values.is_array(thing):
            return constant(thing)
        try:
            model = copy.deepcopy(thing)
        except Exception:
            self._state.refuse(
                f"this call returns or keeps a new {type(thing).__name__}",
                "make it outside the function",
            )
        return self._named(thing, self._call(copy.deepcopy, constant(model)))
