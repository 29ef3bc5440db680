"""Python numbers that a program takes as inputs, and the functions that let them stay symbols."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from oarlock.capture.guards import Guards
from oarlock.capture.host import Host
from oarlock.capture.values import NUMBERS, UNKNOWN, is_a
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Symbolic, SymInt, formula_of

_LIMIT = 2**53  # of an integer that is a symbol: programs hold it in 64 bits, of either kind
_SCALAR_BUILTINS = {id(x) for x in (abs, float, int, max, min, pow, round)}


class Numbers:
    def __init__(self, host: Host, guards: Guards) -> None:
        self._host, self._guards = host, guards
        self._scope, self._variations = host.scope, host.variations

    def varies(self, value: Any, label: str, expected: bool = False) -> bool:
        if not _fits(value):
            return False
        is_float = is_a(value, float | np.floating)
        return (expected and is_float) or self._variations.is_symbolic_number(label, value)

    def symbol(self, value: Any, source: str, label: str) -> Symbolic:
        """A symbol for the number that the guards find with `source`."""
        guards, name = self._guards, self._guards.let(source)
        claim = f"{label} is a {type(value).__name__}"
        guards.require(f"type({name}) is {guards.constant(type(value))}", claim)
        symbol: Symbolic
        if is_a(value, float | np.floating):
            symbol = self._scope.number(label, value)
        else:
            guards.require(f"-{_LIMIT} < {name} < {_LIMIT}", f"{label} is of a usual size")
            symbol, name = self._scope.integer(label, int(value)), f"int({name})"
        guards.bind(symbol.symbol, name)
        return symbol

    def note_write(self, label: str, old: Any, new: Any) -> None:
        if type(old) in NUMBERS and new is not old:
            self._variations.expect_change(label)

    def applied(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)` for a pure function of numbers, which every call evaluates."""
        symbols = [x for x in arguments if is_a(x, Symbolic)]
        if not symbols or not all(type(x) in NUMBERS or is_a(x, Symbolic) for x in arguments):
            return function(*arguments)
        if (formula := formula_of(function, *arguments)) is not None:
            return formula
        if not self._guards.bound.issuperset(symbols_in(symbols)):
            return function(*arguments)
        value = function(*map(self.traced_value, arguments))
        constant, scope = self._guards.constant, self._scope
        spelled = (
            self._guards.computed(x) if is_a(x, Symbolic) else constant(x) for x in arguments
        )
        source = f"{constant(function)}({', '.join(spelled)})"
        label = f"{function.__name__}({', '.join(map(scope.describe, arguments))})"
        if _fits(value):
            return self.symbol(value, source, label)
        if type(value) in (bool, np.bool_):
            self._guards.require(f"{source} == {bool(value)}", f"{label} is {value}")
            return value
        return function(*arguments)

    def traced_value(self, thing: Any) -> Any:
        """What a symbol, or a tuple or slice of them, is in the traced call."""
        thing = self._host.unwrap(thing)
        if is_a(thing, Symbolic):
            return UNKNOWN if thing.hint is None else thing.hint
        if type(thing) not in (tuple, slice):
            return thing
        given = thing if type(thing) is tuple else (thing.start, thing.stop, thing.step)
        parts = tuple(map(self.traced_value, given))
        if any(x is UNKNOWN for x in parts):
            return UNKNOWN
        return parts if type(thing) is tuple else slice(*parts)

    def is_symbol(self, thing: Any) -> bool:
        return is_a(self._host.unwrap(thing), Symbolic)

    def has_symbol(self, key: Any) -> bool:
        if type(key) is tuple:
            return any(map(self.has_symbol, key))
        return is_a(key, Symbolic) or self._host.unwrap(key) is not key

    def lacks(self, thing: Any, name: str) -> bool:
        """Whether it is a symbol without an attribute that its number has."""
        return (
            self.is_symbol(thing)
            and hasattr(self._example(thing), name)
            and not hasattr(thing, name)
        )

    def index_source(self, key: Any) -> str | None:
        """How the guards compute a key, if it is a changing integer such as a step's number."""
        key = self._host.unwrap(key)
        if not is_a(key, SymInt) or not is_a(self._scope.resolve(key), SymInt):
            return None
        is_known = self._are_integers(key) and symbols_in(key) <= self._guards.bound
        return self._guards.computed(key) if is_known else None

    def _are_integers(self, numbers: Any) -> bool:
        """Whether they depend on no size."""
        return all(self._scope.symbols[i].kind == "integer" for i in symbols_in(numbers))

    def _example(self, thing: Any) -> Any:
        """A number of the type that a symbol stands for."""
        thing = self._host.unwrap(thing)
        if not is_a(thing, Symbolic):
            return thing
        return thing.hint if thing.hint is not None else 0 if is_a(thing, SymInt) else 0.0

    def aware(self, function: Any) -> Callable[..., Any] | None:
        """What to call in place of a function of C that would misjudge a symbol, or fix it."""
        if function is isinstance:
            return lambda x, kinds: isinstance(self._example(x), kinds) or isinstance(x, kinds)
        if function is type:
            return lambda *args, **kwargs: type(*map(self._example, args), **kwargs)
        is_scalar = is_a(function, BuiltinFunctionType) and function.__self__ is math
        if not (is_scalar or type(function) is np.ufunc or id(function) in _SCALAR_BUILTINS):
            return None

        def call(*args: Any, **kwargs: Any) -> Any:
            if function in (int, float) and len(args) == 1 and is_a(args[0], self._host.tensor):
                return self._host.as_number(function, args[0])
            if kwargs or not any(map(self.is_symbol, args)):
                return function(*args, **kwargs)
            result = self._on_symbols(function, *map(self._host.unwrap, args))
            return self._host.wrap(result) if is_a(result, Symbolic) else result

        return call

    def _on_symbols(self, function: Any, *args: Any) -> Any:
        if not (function in (abs, int, min, max, pow) and all(is_a(x, int | SymInt) for x in args)):
            return self.applied(function, *args)
        if function is int and self._are_integers(args):
            return args[0]
        # Comparing or fixing sizes keeps what is known of them, which a new symbol would lose.
        return function(*args)


def _fits(value: Any) -> bool:
    is_integer = is_a(value, int | np.integer)
    return type(value) in NUMBERS and not (is_integer and abs(int(value)) >= _LIMIT)
