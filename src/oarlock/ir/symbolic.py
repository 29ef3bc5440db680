"""Numbers that are known only when a compiled program runs.

A `SymInt` is a polynomial with integer coefficients over atoms: symbols, floor quotients and
positive parts. A `SymFloat` is any other arithmetic. Both print as Python source, which is how
they are compared, hashed and later evaluated. Comparing one asks its `Scope`, which records the
outcome as a guard.

Nested atoms collapse where an identity allows it, so any chain of trims and strides leaves a size
of the form `max((s0 + a)//b - c, 0)`. The scope abbreviates an atom that grows long anyway.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from oarlock.ir.scope import Scope

Monomial: TypeAlias = tuple[str, ...]
Terms: TypeAlias = dict[Monomial, int]

# A proof may branch at each atom that it opens, so these bound its cost.
_PROOF_DEPTH = 5
_PROOF_TERMS = 6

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
            is_known = sign == "**" and _hint(operator.add, a, b) is not None
            if is_known and 0 <= b < 64 and -(2**53) < (power := _power(self.scope, a, b)) < 2**53:
                return power
        text = self.scope.formula(f"(({a}) {sign} ({b}))")
        return SymFloat(self.scope, text, _hint(_OPERATORS[sign], a, b))

    return method


def _comparison(sign: str) -> Callable[[Symbolic, Any], Any]:
    def method(self: Symbolic, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, int | float | Symbolic):
            return NotImplemented
        return self.scope.decide(self, sign, other)

    return method


class Audience(Enum):
    """Who asks for the text or the hash of a symbol."""

    COMPILER = auto()  # gets its formula
    PROGRAM = auto()  # the user's: it gets the number, to which the trace is then bound
    READER = auto()  # of what is printed or logged: gets the number, with no guard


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
        return self.scope.decide(self, "!=", 0)

    def __int__(self) -> int:
        return int(self.scope.fix(self))

    def __float__(self) -> float:
        return float(self.scope.fix(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.scope.fix(self), digits)

    def __hash__(self) -> int:
        if self.scope.audience is None or self._audience(sys._getframe(1)) is Audience.COMPILER:
            return hash(self.text)
        return hash(self.scope.fix(self, declared=True))

    def __repr__(self) -> str:
        return self.text if self.scope.audience is None else self._shown(sys._getframe(1), "")

    def __format__(self, spec: str) -> str:
        return self.text if self.scope.audience is None else self._shown(sys._getframe(1), spec)

    def _audience(self, frame: FrameType) -> Audience:
        assert self.scope.audience is not None
        return self.scope.audience(frame)

    def _shown(self, frame: FrameType, spec: str) -> str:
        audience = self._audience(frame)
        is_size = self.hint is None and isinstance(self, SymInt) and not spec
        if audience is Audience.COMPILER or (audience is Audience.READER and is_size):
            return self.text
        is_free = audience is Audience.READER
        if is_free and self.hint is None:
            return f"<{self.scope.describe(self.text)}>"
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

_SMOOTH = "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 fabs hypot log log10 "
_SMOOTH += "log1p log2 pow sin sinh sqrt tan tanh"
# What a formula may call, by its name there.
FUNCTIONS: dict[str, Any] = {f"math_{name}": getattr(math, name) for name in _SMOOTH.split()}
FUNCTIONS |= {f"numpy_{name}": getattr(np, name) for name in ("exp", "log", "log10", "sqrt")}
FUNCTIONS |= {"abs": abs, "float": float, "max": max, "min": min, "round": round}
_FUNCTION_NAMES = {id(function): name for name, function in FUNCTIONS.items()}


def formula_of(function: Any, *numbers: Any) -> SymFloat | None:
    """`function(*numbers)` with no guard, if it is one of the `FUNCTIONS` and gives a float."""
    name = _FUNCTION_NAMES.get(id(function))
    numbers = tuple(n.item() if isinstance(n, np.generic) else n for n in numbers)
    if name is None or (name == "round" and len(numbers) == 1):
        return None
    keeps_kind = name in ("abs", "max", "min", "round")
    if keeps_kind and all(isinstance(n, int | SymInt) for n in numbers):
        return None
    scope = next(n.scope for n in numbers if isinstance(n, Symbolic))
    text = f"{name}({', '.join(map(str, numbers))})"
    result = SymFloat(scope, scope.formula(text), _hint(function, *numbers))
    # `max(0, w)` is an integer or a float as the values have it, and a tensor's dtype may follow.
    is_mixed = name in ("max", "min") and any(isinstance(n, int | SymInt) for n in numbers)
    return None if is_mixed and result.hint is not None else result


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


class _Opened(NamedTuple):
    """A size as `factor * (inner // divisor) + rest`, or with `max(inner, 0)` for no divisor."""

    factor: int
    inner: Size
    divisor: int | None
    rest: Size


def _opened(size: SymInt) -> _Opened | None:
    """`size` by its longest atom, if that is a term of its own and has a known slope."""
    atom = max((atom for monomial in size.terms for atom in monomial), key=lambda a: (len(a), a))
    if atom not in size.scope.recipes or [m for m in size.terms if atom in m] != [(atom,)]:
        return None
    recipe, arguments = size.scope.recipes[atom]
    if recipe is _positive_part:
        divisor = None
    elif recipe is operator.floordiv and isinstance(arguments[1], int) and arguments[1] > 0:
        divisor = arguments[1]
    else:
        return None
    rest = _polynomial(size.scope, size.terms | {(atom,): 0})
    return _Opened(size.terms[atom,], arguments[0], divisor, rest)


def _quotient_atom(scope: Scope, a: Size, b: Size) -> Size:
    return scope.atom(f"(({a})//({b}))", _hint(operator.floordiv, a, b), operator.floordiv, a, b)


def _power(scope: Scope, a: Size, b: Size) -> Size:
    return scope.atom(f"(({a})**({b}))", _hint(operator.pow, a, b), operator.pow, a, b)


def _floor_divide(scope: Scope, a: Size, b: Size) -> Any:
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    if not isinstance(b, int):
        return _quotient_atom(scope, a, b)
    if b < 0:
        return -a // -b
    whole = _polynomial(scope, {m: f // b for m, f in terms_of(a).items() if f % b == 0 or not m})
    a = a - whole * b
    if isinstance(a, int):
        return whole
    # (2*p + 1)//4 -> p//2
    if (common := math.gcd(b, *(f for m, f in a.terms.items() if m))) > 1:
        reduced = _polynomial(scope, {m: f // common for m, f in a.terms.items()})
        return whole + reduced // (b // common)
    match _opened(a):
        case 1, inner, int(divisor), rest:  # (p//2 + r)//b -> (p + 2*r)//(2*b)
            return whole + (inner + rest * divisor) // (divisor * b)
        case factor, inner, None, int(rest) if factor > 0:  # max(p, 0)//b -> max(p//b, 0)
            return whole + _positive_part((factor * inner + rest) // b)
    return whole + _quotient_atom(scope, a, b)


_EXACT: dict[str, Callable[[Scope, Size, Size], Size]] = {
    "+": _add,
    "-": lambda scope, a, b: _add(scope, a, b, -1),
    "*": _multiply,
    "//": _floor_divide,
    "%": lambda scope, a, b: a - b * _floor_divide(scope, a, b),
}


def never_negative(size: Size, depth: int = _PROOF_DEPTH) -> bool:
    """Whether the form of `size` proves that it is at least 0, with `depth` atoms opened."""
    if isinstance(size, int):
        return size >= 0
    scope = size.scope
    if all(f > 0 and scope.signed.isdisjoint(monomial) for monomial, f in size.terms.items()):
        return True
    if not depth or len(size.terms) > _PROOF_TERMS or (size.hint or 0) < 0:
        return False
    if (size.text, depth) not in scope.proofs:
        scope.proofs[size.text, depth] = _follows_from_bounds(size, depth - 1)
    return scope.proofs[size.text, depth]


def _follows_from_bounds(size: SymInt, depth: int) -> bool:
    if (opened := _opened(size)) is None:
        return False
    factor, inner, divisor, rest = opened
    if divisor is None:  # max(p, 0) is at least both p and 0, and is one of them
        cases = (never_negative(case, depth) for case in (rest, rest + factor * inner))
        return any(cases) if factor > 0 else all(cases)
    # d*(p//d) lies between p - (d - 1) and p, and an integer above -1 is at least 0.
    least = factor * (inner - (divisor - 1) if factor > 0 else inner) + divisor * rest
    return never_negative(least + (divisor - 1), depth)


def _positive_part(size: Size) -> Size:
    if never_negative(size):
        return size
    if isinstance(size, int) or never_negative(-size):
        return 0
    match _opened(size):  # max(max(p, 0) - 1, 0) -> max(p - 1, 0)
        case factor, inner, None, rest if factor > 0 and never_negative(-rest):
            return _positive_part(factor * inner + rest)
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
