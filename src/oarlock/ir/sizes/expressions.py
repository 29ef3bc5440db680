"""The nodes of size expressions, each with the range of its values.

Nodes are interned, so equal expressions are one object and a chain of them takes linear space. An
integer is a polynomial over *atoms*: symbols, floor quotients, powers and positive parts.
`algebra.py` keeps it in that form. A float or a condition is any function of other expressions.
"""

import math
import operator
import os
import struct
import threading
import weakref
import zlib
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

import numpy as np

_SMOOTH = "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 fabs hypot log log10 "
_SMOOTH += "log1p log2 pow sin sinh sqrt tan tanh"
NAMED: dict[str, Any] = {f"math_{name}": getattr(math, name) for name in _SMOOTH.split()}
NAMED |= {f"numpy_{name}": getattr(np, name) for name in ("exp", "log", "log10", "sqrt")}
NAMED |= {"abs": abs, "float": float, "max": max, "min": min, "round": round}
INFIX: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = NAMED | INFIX | {"not": operator.not_}

# The kinds of symbol, with their ranges. The one argument of a symbol is its number.
SYMBOLS = {"size": (0, 2**63 - 1), "integer": (-(2**63), 2**64), "number": (-math.inf, math.inf)}
WORKERS, POLYNOMIAL = "workers", "polynomial"
_PRECEDENCE = {
    "//": 0,
    "**": 0,
    "max": 1,
    WORKERS: 3,
}  # among atoms; a symbol's is 2
_UNBOUNDED = 1 << 256  # a bound past this tells nothing, and could double in length at each step
_HEAVIEST = 1 << 30


class Expression:
    """`function(*arguments)`. A polynomial's arguments are its atoms, and it also has `terms`."""

    __slots__ = (
        "__weakref__",
        "arguments",
        "digest",
        "function",
        "high",
        "is_integer",
        "low",
        "order",
        "symbols",
        "terms",
        "weight",
    )
    function: str
    arguments: tuple[Any, ...]
    terms: "Terms"
    is_integer: bool
    low: Any  # an integer or an infinity, as is `high`
    high: Any
    symbols: frozenset[int]
    weight: int  # how many nodes it would have as a tree
    digest: int  # a hash that is the same in every process
    order: tuple[int, int, int]


Integer: TypeAlias = int | Expression
Number: TypeAlias = int | float | Expression
Monomial: TypeAlias = tuple[Expression, ...]
Terms: TypeAlias = dict[Monomial, int]

_interned: weakref.WeakValueDictionary[Any, Expression] = weakref.WeakValueDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def _exactly(x: Number) -> Any:
    """What tells 1 from 1.0 and 0.0 from -0.0, and finds a NaN equal to itself."""
    return struct.pack("d", x) if isinstance(x, float) else x


def _digest(x: Number) -> int:
    if isinstance(x, Expression):
        return x.digest
    return 2 * x if isinstance(x, int) else zlib.crc32(_exactly(x))  # -1 would hash as -2


def _new(
    key: Any, function: str, arguments: tuple[Any, ...], terms: Terms, bounds: Any, is_integer: bool
) -> Expression:
    new, parts = Expression(), [x for x in arguments if isinstance(x, Expression)]
    new.function, new.arguments, new.terms, new.is_integer = function, arguments, terms, is_integer
    new.low = bounds[0] if bounds[0] > -_UNBOUNDED else -math.inf
    new.high = bounds[1] if bounds[1] < _UNBOUNDED else math.inf
    new.weight = min(1 + len(terms) + sum(x.weight for x in parts), _HEAVIEST)
    content = [hash((2 * f, *(x.digest for x in m))) for m, f in terms.items()]
    new.digest = hash((zlib.crc32(function.encode()), *(content or map(_digest, arguments))))
    if function in SYMBOLS:
        new.symbols, new.order = frozenset(arguments), (2, arguments[0], 0)
    else:
        new.symbols = frozenset().union(*(x.symbols for x in parts))
        new.order = _PRECEDENCE.get(function, 4), new.weight, new.digest
    with _lock:
        return _interned.setdefault(key, new)


def atom(
    function: str, *arguments: Integer, low: Any = -math.inf, high: Any = math.inf
) -> Expression:
    """An integer that is no polynomial. The bounds must follow from the rest."""
    key = function, True, arguments
    return _interned.get(key) or _new(key, function, arguments, {}, (low, high), True)


def formula(function: str, *arguments: Number) -> Expression:
    """A float or a condition, exactly as Python would compute it."""
    key = function, False, tuple(map(_exactly, arguments))
    return _interned.get(key) or _new(key, function, arguments, {}, SYMBOLS["number"], False)


def symbol(kind: str, number: int) -> Expression:
    if kind == "number":
        return formula(kind, number)
    return atom(kind, number, low=SYMBOLS[kind][0], high=SYMBOLS[kind][1])


def workers(expected: int) -> Expression:
    """The number of threads that share one run of a program: one, or as many as are expected."""
    return atom(WORKERS, expected, low=1)


def polynomial(terms: Terms) -> Integer:
    """The sum of `factor * product of atoms`. The atoms of each monomial are in `order`."""
    items = [term for term in terms.items() if term[1]]
    if not any(monomial for monomial, _ in items):
        return terms.get((), 0)
    if len(items) == 1 and items[0][1] == len(items[0][0]) == 1:
        return items[0][0][0]
    items.sort(key=lambda term: (not term[0], [x.order for x in term[0]]))
    if found := _interned.get(key := tuple(items)):
        return found
    atoms = tuple(dict.fromkeys(x for monomial, _ in items for x in monomial))
    lows, highs = zip(*(_bounds(*term) for term in items))
    return _new(key, POLYNOMIAL, atoms, dict(items), (_total(lows), _total(highs)), True)


def _bounds(monomial: Monomial, factor: int) -> tuple[Any, Any]:
    low = high = factor
    for x in monomial:
        corners = [_times(a, b) for a in (low, high) for b in (x.low, x.high)]
        low, high = min(corners), max(corners)
    return low, high


def _times(a: Any, b: Any) -> Any:
    if not (a and b):
        return 0
    is_finite = isinstance(a, int) and isinstance(b, int)
    return a * b if is_finite else math.inf if (a > 0) == (b > 0) else -math.inf


def _total(bounds: Iterable[Any]) -> Any:
    infinite = [x for x in bounds if isinstance(x, float)]
    return infinite[0] if infinite else sum(bounds)


def terms_of(x: Integer) -> Terms:
    if isinstance(x, Expression):
        return x.terms or {(x,): 1}
    return {(): x} if x else {}


def in_order(roots: Iterable[Any], known: Container[Expression] = ()) -> list[Expression]:
    """The roots and their parts, each after its own, short of those that are `known`."""
    found: dict[Expression, None] = {}
    pending = [(x, False) for x in roots][::-1]
    while pending:  # a chain may be longer than Python's stack is deep
        x, is_ready = pending.pop()
        if is_ready:
            found[x] = None
        elif isinstance(x, Expression) and x not in found and x not in known:
            pending += [(x, True), *((part, False) for part in reversed(x.arguments))]
    return list(found)
