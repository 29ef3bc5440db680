"""Numbers that are known only when a compiled program runs.

A `SymInt` is a polynomial with integer coefficients over atoms: symbols, floor quotients and
positive parts. A `SymFloat` is any other arithmetic. Both print as Python source, which is how
they are compared, hashed and later evaluated. Comparing one asks its `Scope`, which records the
outcome as a guard.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from oarlock.ir.scope import Scope

Monomial: TypeAlias = tuple[str, ...]
Terms: TypeAlias = dict[Monomial, int]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def _arithmetic(sign: str, reflected: bool = False) -> Callable[[Symbolic, Any], Any]:
    def method(self: Symbolic, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, int | float | Symbolic):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        if isinstance(a, int | SymInt) and isinstance(b, int | SymInt):
            if sign in _EXACT:
                key, known = (sign, repr(a), repr(b)), self.scope.results
                if key not in known:
                    known[key] = _EXACT[sign](self.scope, a, b)
                return known[key]
            if sign == "**" and isinstance(b, int) and b >= 0:
                return math.prod([a] * b)
        return SymFloat(self.scope, f"(({a}) {sign} ({b}))", _hint(_OPERATORS[sign], a, b))

    return method


def _comparison(sign: str) -> Callable[[Symbolic, Any], Any]:
    def method(self: Symbolic, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, int | float | Symbolic):
            return NotImplemented
        return self.scope.decide(self, sign, other)

    return method


class Symbolic:
    """A run-time number. `hint` is its value in the traced call, or None if data decides it."""

    __slots__ = ("hint", "scope", "text")
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected methods

    def __init__(self, scope: Scope, text: str, hint: Any) -> None:
        self.scope = scope
        self.text = text
        self.hint = hint

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self.scope.decide(self, "!=", 0)

    def __int__(self) -> int:
        return int(self.scope.fix(self))

    def __float__(self) -> float:
        return float(self.scope.fix(self))

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class SymFloat(Symbolic):
    """A run-time float, such as `n * 0.5` or a learning rate."""

    __slots__ = ()


class SymInt(Symbolic):
    """A run-time integer, such as a number of edges."""

    __slots__ = ("terms",)

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        parts = (
            "*".join(atoms if factor == 1 and atoms else (str(factor), *atoms))
            for atoms, factor in self.terms.items()
        )
        super().__init__(scope, " + ".join(parts).replace("+ -", "- "), self.evaluate(scope.hints))

    def evaluate(self, atoms: dict[str, Any]) -> Any:
        """The polynomial at the given values of its atoms; None if one of them is None."""
        if any(atoms[atom] is None for monomial in self.terms for atom in monomial):
            return None
        return sum(
            math.prod((atoms[atom] for atom in monomial), start=factor)
            for monomial, factor in self.terms.items()
        )

    def __index__(self) -> int:
        return int(self)


Size: TypeAlias = int | SymInt


def _hint(function: Callable[..., Any], *numbers: Any) -> Any:
    hints = [n.hint if isinstance(n, Symbolic) else n for n in numbers]
    try:
        return None if None in hints else function(*hints)
    except ZeroDivisionError:
        return math.nan


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, SymInt) else {(): int(size)} if size else {}


def _polynomial(scope: Scope, terms: Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return SymInt(scope, terms) if any(terms) else terms.get((), 0)


def _add(scope: Scope, a: Size, b: Size, sign: int = 1) -> Size:
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return _polynomial(scope, terms)


def _multiply(scope: Scope, a: Size, b: Size) -> Size:
    if isinstance(a, int) and a == 1:
        return b
    terms: Terms = {}
    for left, p in terms_of(a).items():
        for right, q in terms_of(b).items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + p * q
    return _polynomial(scope, terms)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` if that is a polynomial, found by long division."""
    if isinstance(a, int):
        if isinstance(b, int):
            return a // b if b and a % b == 0 else None
        return None if a else 0
    if not terms_of(b):
        return None

    def leading(size: Size) -> tuple[Monomial, int]:
        return min(terms_of(size).items(), key=lambda term: (-len(term[0]), term[0]))

    divisor, scale = leading(b)
    quotient: Size = 0
    rest: Size = a
    while terms_of(rest):
        monomial, factor = leading(rest)
        atoms = list(monomial)
        for atom in divisor:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % scale:
            return None
        step = _polynomial(a.scope, {tuple(atoms): factor // scale})
        quotient, rest = quotient + step, rest - step * b
    return quotient


def _floor_divide(scope: Scope, a: Size, b: Size) -> Size:
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    whole: Size = 0
    if isinstance(b, int):
        whole = _polynomial(scope, {m: f // b for m, f in terms_of(a).items() if f % b == 0})
        a = a - whole * b
        if isinstance(a, int):
            return whole + a // b
    atom = scope.atom(f"(({a})//({b}))", _hint(operator.floordiv, a, b), operator.floordiv, a, b)
    return whole + atom  # type: ignore[no-any-return]


_EXACT: dict[str, Callable[[Scope, Size, Size], Size]] = {
    "+": _add,
    "-": lambda scope, a, b: _add(scope, a, b, -1),
    "*": _multiply,
    "//": _floor_divide,
    "%": lambda scope, a, b: a - b * _floor_divide(scope, a, b),
}


def never_negative(size: Size) -> bool:
    """Whether the form of `size` proves that it is at least 0."""
    if isinstance(size, int):
        return size >= 0
    signed = size.scope.signed
    return all(f > 0 and signed.isdisjoint(monomial) for monomial, f in size.terms.items())


def _positive_part(size: Size) -> Size:
    if never_negative(size):
        return size
    if isinstance(size, int) or never_negative(-size):
        return 0
    # One spelling for max(p, 0) and max(-p, 0) gives x[1:] and x[:-1] the same length.
    if next(iter(size.terms.values())) < 0:
        return size + _positive_part(-size)  # type: ignore[no-any-return]
    hint = _hint(max, size, 0)
    return size.scope.atom(f"max({size}, 0)", hint, _positive_part, size, signed=False)


def size_max(a: Size, b: Size) -> Size:
    """The larger size, with no guard on which it is."""
    return b + _positive_part(a - b)


def size_min(a: Size, b: Size) -> Size:
    """The smaller size, with no guard on which it is."""
    return a - _positive_part(a - b)
