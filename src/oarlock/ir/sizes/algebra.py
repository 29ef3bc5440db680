"""Integer arithmetic on expressions, which keeps them simple by construction.

Nested atoms collapse where an identity allows it, so any chain of trims and strides leaves a size
of the form `max((s0 + a)//b - c, 0)`. Each identity holds for all values of the symbols.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeVar, cast

from oarlock.ir.sizes.expressions import (
    Expression,
    Integer,
    Monomial,
    Terms,
    atom,
    polynomial,
    terms_of,
)

# A proof may branch at each atom that it opens, so these bound its cost.
_PROOF_DEPTH = 5
_PROOF_TERMS = 6
_F = TypeVar("_F", bound=Callable[..., Any])


def _remembered(function: _F) -> _F:
    """A trace repeats the same few sums."""
    return cast(_F, lru_cache(1 << 14)(function))


@_remembered
def add(a: Integer, b: Integer, times: int = 1) -> Integer:
    """`a + times * b`."""
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + times * factor
    return polynomial(terms)


def subtract(a: Integer, b: Integer) -> Integer:
    return add(a, b, -1)


@_remembered
def multiply(a: Integer, b: Integer) -> Integer:
    terms: Terms = {}
    for left, p in terms_of(a).items():
        for right, q in terms_of(b).items():
            monomial = tuple(sorted(left + right, key=lambda x: x.order))
            terms[monomial] = terms.get(monomial, 0) + p * q
    return polynomial(terms)


def _product(factors: list[Integer], start: Integer = 1) -> Integer:
    return reduce(multiply, factors, start)


def _leading(x: Integer) -> tuple[Monomial, int]:
    return min(terms_of(x).items(), key=lambda term: (-len(term[0]), [y.order for y in term[0]]))


@_remembered
def exact_quotient(a: Integer, b: Integer) -> Integer | None:
    """`a / b` if that is a polynomial, found by long division."""
    if not b:
        return None
    divisor, scale = _leading(b)
    quotient: Integer = 0
    while a:
        monomial, factor = _leading(a)
        atoms = list(monomial)
        for x in divisor:
            if x not in atoms:
                return None
            atoms.remove(x)
        if factor % scale:
            return None
        step = polynomial({tuple(atoms): factor // scale})
        quotient, a = add(quotient, step), subtract(a, multiply(step, b))
    return quotient


class _Opened(NamedTuple):
    """A size as `factor * (inner // divisor) + rest`, or with `max(inner, 0)` for no divisor."""

    factor: int
    inner: Integer
    divisor: int | None
    rest: Integer


def _opened(x: Expression) -> _Opened | None:
    """`x` by its largest atom, if that is a term of its own and has a known slope."""
    terms = terms_of(x)
    largest = max((y for monomial in terms for y in monomial), key=lambda y: (y.weight, y.order))
    if [monomial for monomial in terms if largest in monomial] != [(largest,)]:
        return None
    match largest.function, largest.arguments:
        case "max", (inner, _):
            divisor = None
        case "//", (inner, int(divisor)) if divisor > 0:
            pass
        case _:
            return None
    return _Opened(terms[largest,], inner, divisor, polynomial(terms | {(largest,): 0}))


def _quotient(a: Integer, b: Integer) -> Integer:
    low, high = (a, a) if isinstance(a, int) else (a.low, a.high)
    low = max(low, 0) if never_negative(a) else low
    if isinstance(b, int):
        low, high = (n // b if isinstance(n, int) else n for n in (low, high))
    else:
        low, high = (0, high) if low >= 0 and never_negative(b) else (-math.inf, math.inf)
    is_fixed = low == high and isinstance(b, int)
    return int(low) if is_fixed else atom("//", a, b, low=low, high=high)


@_remembered
def floor_divide(a: Integer, b: Integer) -> Integer:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if not isinstance(b, int):
        return _quotient(a, b)
    if b < 0:
        return floor_divide(multiply(a, -1), -b)
    # (4*p + q + 6)//4 -> p + 1 + (q + 2)//4
    whole = polynomial({m: f // b for m, f in terms_of(a).items() if f % b == 0 or not m})
    a = add(a, whole, -b)
    if isinstance(a, int):
        return whole
    # (2*p + 1)//4 -> p//2
    if (common := math.gcd(b, *(f for m, f in terms_of(a).items() if m))) > 1:
        reduced = polynomial({m: f // common for m, f in terms_of(a).items()})
        return add(whole, floor_divide(reduced, b // common))
    match _opened(a):
        case 1, inner, int(divisor), rest:  # (p//2 + r)//b -> (p + 2*r)//(2*b)
            return add(whole, floor_divide(add(inner, rest, divisor), divisor * b))
        case factor, inner, None, int(rest) if factor > 0:  # max(p, 0)//b -> max(p//b, 0)
            return add(whole, positive_part(floor_divide(add(rest, inner, factor), b)))
    return add(whole, _quotient(a, b))


def remainder(a: Integer, b: Integer) -> Integer:
    return subtract(a, multiply(b, floor_divide(a, b)))


def power(a: Integer, b: Integer) -> Integer:
    """For an exponent that is never negative."""
    if isinstance(b, int):
        return _product([a] * b)
    return atom("**", a, b, low=0 if never_negative(a) else -math.inf)


@_remembered
def positive_part(x: Integer) -> Integer:
    """`max(x, 0)`."""
    if never_negative(x):
        return x
    if isinstance(x, int) or never_negative(multiply(x, -1)):
        return 0
    match _opened(x):  # max(max(p, 0) - 1, 0) -> max(p - 1, 0)
        case factor, inner, None, rest if factor > 0 and never_negative(multiply(rest, -1)):
            return positive_part(add(rest, inner, factor))
    # max(-p, 0) -> max(p, 0) - p; one spelling gives x[1:] and x[:-1] the same length
    if next(iter(terms_of(x).values())) < 0:
        return add(x, positive_part(multiply(x, -1)))
    return atom("max", x, 0, low=0, high=x.high)


def never_negative(x: Integer, depth: int = _PROOF_DEPTH) -> bool:
    """Whether the range or the form of `x` proves that it is at least 0."""
    if isinstance(x, int):
        return x >= 0
    if x.low >= 0:
        return True
    return x.high >= 0 and depth > 0 and len(x.terms) <= _PROOF_TERMS and _follows(x, depth - 1)


@_remembered
def _follows(x: Expression, depth: int) -> bool:
    """The same from the bounds of its largest atom, with `depth` more to be opened."""
    if (opened := _opened(x)) is None:
        return False
    factor, inner, divisor, rest = opened
    if divisor is None:  # max(p, 0) is at least both p and 0, and is one of them
        cases = (never_negative(case, depth) for case in (rest, add(rest, inner, factor)))
        return any(cases) if factor > 0 else all(cases)
    # d*(p//d) lies between p - (d - 1) and p, and an integer above -1 is at least 0.
    least = add(multiply(rest, divisor), add(inner, 1 - divisor) if factor > 0 else inner, factor)
    return never_negative(add(least, divisor - 1), depth)


OPERATIONS: dict[str, Callable[[Integer, Integer], Integer]] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "//": floor_divide,
    "%": remainder,
}


def rebuilt(function: str, a: Integer, b: Integer) -> Integer:
    """An atom with these arguments, in its simplest form."""
    if function == "max":
        return positive_part(a)
    return power(a, b) if function == "**" else floor_divide(a, b)


def substituted(x: Expression, atoms: Mapping[Expression, Any]) -> Integer:
    """A polynomial with other integers in place of all its atoms."""
    return reduce(add, (_product([atoms[y] for y in m], f) for m, f in x.terms.items()))


def with_factor(x: Expression, product: Expression, equal: Integer) -> Integer:
    """A polynomial with `equal` in place of a product of atoms, if that lowers its degree."""
    if len(product.terms) != 1 or _degree(equal) >= _degree(product):
        return x
    result: Integer = x
    for monomial, factor in x.terms.items():
        if (rest := exact_quotient(term := polynomial({monomial: factor}), product)) is not None:
            result = add(subtract(result, term), multiply(rest, equal))
    return result


def _degree(x: Integer) -> int:
    return max(map(len, terms_of(x)), default=0)
