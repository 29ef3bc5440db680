"""Numbers that are known only when a compiled program runs.

A `SymInt` or a `SymFloat` is an expression (`ir/sizes`) that acts as a Python number. Arithmetic
makes a new one. A comparison asks the trace's `Scope`, which records the answer as a guard.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from enum import Enum, auto
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from oarlock.ir.sizes import algebra, expressions
from oarlock.ir.sizes.assumptions import Assumptions, Symbol
from oarlock.ir.sizes.expressions import NAMED, SYMBOLS, Expression, formula
from oarlock.ir.sizes.spelling import spell

_NAMES = {id(function): name for name, function in NAMED.items()}


def expression_of(number: Any) -> Any:
    """The expression of a symbolic number. Any other becomes a plain int or float."""
    if isinstance(number, Symbolic):
        return number.expression
    if type(number) is int:
        return number
    return int(number) if isinstance(number, int | np.integer | np.bool_) else float(number)


def _is_real(other: Any) -> bool:
    if isinstance(other, np.generic):
        other = other.item()
    return isinstance(other, int | float | Symbolic)


def _arithmetic(sign: str, reflected: bool = False) -> Callable[[Symbolic, Any], Any]:
    exact = algebra.OPERATIONS.get(sign)

    def method(self: Symbolic, other: Any) -> Any:
        if type(other) is not int and not _is_real(other):
            return NotImplemented
        scope, a, b = self.scope, self.expression, expression_of(other)
        are_integers = a.is_integer and (type(b) is int or isinstance(other, SymInt))
        if reflected:
            a, b = b, a
        if are_integers and exact is not None:
            return scope.number_of(exact(a, b))
        if are_integers and sign == "**" and _is_whole_power(scope, a, b):
            return scope.number_of(algebra.power(a, b))
        return scope.number_of(formula(sign, a, b))

    return method


def _is_whole_power(scope: Scope, a: Any, b: Any) -> bool:
    if isinstance(b, int):
        return b >= 0
    bounded = [(b, ">=", 0), (b, "<", 64)]
    is_known = scope.hint(a) is not None and scope.hint(b) is not None
    if not (is_known and all(scope.holds(*condition) for condition in bounded)):
        return False
    power = algebra.power(a, b)
    return scope.holds(power, ">", -(2**53)) and scope.holds(power, "<", 2**53)


def _comparison(sign: str) -> Callable[[Symbolic, Any], Any]:
    def method(self: Symbolic, other: Any) -> Any:
        if not _is_real(other):
            return NotImplemented
        return self.scope.holds(self.expression, sign, expression_of(other))

    return method


class Audience(Enum):
    """Who asks for the text or the hash of a symbol."""

    COMPILER = auto()  # gets its formula
    PROGRAM = auto()  # the user's: it gets the number, to which the trace is then bound
    READER = auto()  # of what is printed or logged: gets the number, with no guard


class Symbolic:
    """A run-time number. `hint` is its value in the traced call, or None if data decides it."""

    __slots__ = ("expression", "hint", "scope")
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected methods

    def __init__(self, scope: Scope, expression: Expression) -> None:
        self.scope = scope
        self.expression = expression
        self.hint = scope.hint(expression)

    @property
    def symbol(self) -> int:
        """The position among a call's symbols of this one, which must be a symbol itself."""
        assert self.expression.function in SYMBOLS
        return self.expression.arguments[0]  # type: ignore[no-any-return]

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self.scope.holds(self.expression, "!=", 0)

    def __int__(self) -> int:
        return int(self.scope.fix(self))

    def __float__(self) -> float:
        return float(self.scope.fix(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.scope.fix(self), digits)

    def __hash__(self) -> int:
        if self.scope.audience is None or self._audience(sys._getframe(1)) is Audience.COMPILER:
            return self.expression.digest
        return hash(self.scope.fix(self, declared=True))

    def __repr__(self) -> str:
        return self._shown(sys._getframe(1), "")

    def __format__(self, spec: str) -> str:
        return self._shown(sys._getframe(1), spec)

    def _audience(self, frame: FrameType) -> Audience:
        return Audience.COMPILER if self.scope.audience is None else self.scope.audience(frame)

    def _shown(self, frame: FrameType, spec: str) -> str:
        audience = self._audience(frame)
        is_size = self.hint is None and isinstance(self, SymInt) and not spec
        if audience is Audience.COMPILER or (audience is Audience.READER and is_size):
            return spell(self.expression)
        is_free = audience is Audience.READER
        if is_free and self.hint is None:
            return f"<{self.scope.describe(self)}>"
        return format(self.hint if is_free else self.scope.fix(self, declared=True), spec)

    def __copy__(self) -> Symbolic:
        return self

    def __deepcopy__(self, memo: Any) -> Symbolic:
        return self


class SymFloat(Symbolic):
    """A run-time float, such as `n * 0.5` or a learning rate."""

    __slots__ = ()


class SymInt(Symbolic):
    """A run-time integer, such as a number of edges."""

    __slots__ = ()

    def __index__(self) -> int:
        return int(self)


Size: TypeAlias = int | SymInt


class Scope(Assumptions):
    """Makes the symbolic numbers of one trace."""

    def __init__(self) -> None:
        super().__init__()
        self.audience: Callable[[FrameType], Audience] | None = None  # while user code runs
        self._numbers: dict[Expression, Symbolic] = {}

    def number_of(self, x: Any) -> Any:
        """An expression as a symbolic number. Equal ones are one object, which `==` sees first."""
        if not isinstance(x, Expression):
            return x
        if (number := self._numbers.get(x)) is None:
            number = self._numbers[x] = (SymInt if x.is_integer else SymFloat)(self, x)
        return number

    def _new(self, symbol: Symbol) -> Any:
        self.symbols.append(symbol)
        return self.number_of(expressions.symbol(symbol.kind, len(self.symbols) - 1))

    def size(self, label: str, hint: int | None, *, declared: bool = False) -> SymInt:
        """A new symbol for a size. With no hint, the program itself will compute it."""
        return self._new(Symbol("size", label, hint, declared))  # type: ignore[no-any-return]

    def shards(self, label: str, lengths: Sequence[int]) -> tuple[SymInt, ...]:
        """New symbols for the shards of an axis. All count as the mean, so ranks plan alike."""
        mean = -(-sum(lengths) // len(lengths))
        return tuple(
            self._new(Symbol("size", f"shard {i} of {label}", n, typical=mean))
            for i, n in enumerate(lengths)
        )

    def integer(self, label: str, hint: int | None) -> SymInt:
        """A new symbol for an integer of either sign."""
        return self._new(Symbol("integer", label, hint))  # type: ignore[no-any-return]

    def number(self, label: str, hint: float | None) -> SymFloat:
        """A new symbol for a float that is read at every call, or that the program computes."""
        return self._new(Symbol("number", label, hint))  # type: ignore[no-any-return]

    def workers(self, hint: int) -> SymInt:
        """The number of threads that share one run of a program."""
        return self.number_of(expressions.workers(hint))  # type: ignore[no-any-return]

    def of_kind(self, *kinds: str) -> set[int]:
        return {i for i, symbol in enumerate(self.symbols) if symbol.kind in kinds}

    def resolve(self, size: Size) -> Size:
        """`size` in its simplest form, given every equality assumed so far."""
        if isinstance(size, int) or not self.equalities:
            return size
        return self.number_of(self.simplest(size.expression))  # type: ignore[no-any-return]

    def expect(self, a: Symbolic, sign: str, b: Any) -> bool:
        """Whether `a sign b`, where False is an error. What data decides is checked as it runs."""
        return self.must_hold(a.expression, sign, expression_of(b))

    def fix(self, number: Symbolic, *, declared: bool = False) -> Any:
        return self.fixed(number.expression, declared=declared)

    def estimate(self, size: Size) -> int:
        return size if isinstance(size, int) else self.likely(size.expression)


def formula_of(function: Any, *numbers: Any) -> SymFloat | None:
    """`function(*numbers)` with no guard, if an expression can hold it and it gives a float."""
    name = _NAMES.get(id(function))
    if name is None or (name == "round" and len(numbers) == 1) or not all(map(_is_real, numbers)):
        return None
    are_integers = [isinstance(n, int | np.integer | np.bool_ | SymInt) for n in numbers]
    if name in ("abs", "max", "min", "round") and all(are_integers):
        return None
    scope = next(n.scope for n in numbers if isinstance(n, Symbolic))
    result: SymFloat = scope.number_of(formula(name, *map(expression_of, numbers)))
    # `max(0, w)` is an integer or a float as the values have it, and a tensor's dtype may follow.
    is_mixed = name in ("max", "min") and any(are_integers)
    return None if is_mixed and result.hint is not None else result


def terms_of(size: Size) -> expressions.Terms:
    return expressions.terms_of(expression_of(size))


def never_negative(size: Size) -> bool:
    """Whether `size` is sure to be at least 0, with no guard."""
    if isinstance(size, int):
        return size >= 0
    return not (size.hint or 0) < 0 and algebra.never_negative(size.expression)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` if that is a polynomial."""
    if isinstance(a, SymInt):
        return a.scope.number_of(algebra.exact_quotient(a.expression, expression_of(b)))  # type: ignore[no-any-return]
    if isinstance(b, SymInt):
        return None if a else 0
    return a // b if b and a % b == 0 else None


def _positive_part(size: Size) -> Size:
    if isinstance(size, SymInt):
        return size.scope.number_of(algebra.positive_part(size.expression))  # type: ignore[no-any-return]
    return max(size, 0)


def size_max(a: Size, b: Size) -> Size:
    """The larger size, with no guard on which it is."""
    return b + _positive_part(a - b)


def size_min(a: Size, b: Size) -> Size:
    """The smaller size, with no guard on which it is."""
    return a - _positive_part(a - b)
