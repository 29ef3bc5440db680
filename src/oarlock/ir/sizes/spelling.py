"""Writes an expression out, in Python's syntax. Nothing reads that text back."""

from collections.abc import Callable
from typing import Any

from oarlock.ir.sizes.expressions import INFIX, POLYNOMIAL, SYMBOLS, WORKERS, Expression

_HEAVIEST_SHOWN = 32  # an atom may hold an earlier one twice, so texts can double at each step
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def name_of(symbol: int) -> str:
    return f"s{symbol}"


def spell_node(x: Expression, spell_argument: Callable[[Any], str]) -> str:
    """One node that is not a symbol."""
    if x.function == POLYNOMIAL:
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [*map(spell_argument, atoms)])
            for atoms, factor in x.terms.items()
        )
        first, *rest = products
        return first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in rest)
    arguments = list(map(spell_argument, x.arguments))
    if x.function in _COMPARISONS:
        return f" {x.function} ".join(arguments)
    if x.function in INFIX:
        sign = x.function if x.is_integer else f" {x.function} "
        return f"(({arguments[0]}){sign}({arguments[1]}))"
    if x.function == "not":
        return f"not {arguments[0]}"
    return x.function if x.function == WORKERS else f"{x.function}({', '.join(arguments)})"


def spell(x: Any, name: Callable[[int], str] = name_of) -> str:
    """For people to read. A long part is shown as `size_9f3c...(s0)`, with its symbols."""
    if not isinstance(x, Expression):
        return str(x)
    if x.function in SYMBOLS:
        return name(x.arguments[0])
    if x.weight > _HEAVIEST_SHOWN and x.function not in (POLYNOMIAL, "not", *_COMPARISONS):
        return f"size_{x.digest % 2**64:016x}({', '.join(map(name, sorted(x.symbols)))})"
    return spell_node(x, lambda argument: spell(argument, name))
