"""Writes size expressions, and text, as C."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock.ir.origin import TraceError
from oarlock.ir.sizes.expressions import POLYNOMIAL, SYMBOLS, Expression, in_order

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_WHOLE = {"//": "floor_divide", "**": "power"}
_REAL = {"/": "real_divide", "//": "real_floor_divide", "%": "real_remainder"}


def string(text: str) -> str:
    """A literal that is nothing but text, whatever `text` holds."""
    plain = {*b" .,:;=<>()[]{}_-+*/'!"}
    data = text.encode(errors="backslashreplace")
    pieces = (chr(x) if x in plain or bytes([x]).isalnum() else f"\\{x:03o}" for x in data)
    return '"' + "".join(pieces) + '"'


def listed(items: Iterable[Any]) -> str:
    """An initializer. C has no empty one."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def is_whole(x: Any) -> bool:
    """Whether C holds it as an integer, as it does a condition."""
    if isinstance(x, Expression):
        return x.is_integer or x.function in (*_COMPARISONS, "not")
    return isinstance(x, int) and -(2**63) < x < 2**63


def _literal(x: float) -> str:
    if is_whole(x):
        return f"INT64_C({int(x)})"
    if math.isfinite(x):
        return float(x).hex()
    return "NAN" if math.isnan(x) else "INFINITY" if x > 0 else "(-INFINITY)"


class Body:
    """The statements of a function that has the symbols `s`, and `fault` as `numbers.h` sets it."""

    def __init__(self) -> None:
        self.lines = ["int fault = 0;"]
        self._names: dict[Expression, str] = {}

    def add(self, *lines: str) -> None:
        self.lines += lines

    def value(self, x: Any) -> str:
        """The name of a number, after any statements that it takes."""
        x = getattr(x, "expression", x)
        if not isinstance(x, Expression):
            return _literal(x)
        for part in in_order([x], self._names):
            text, name = self._spelled(part), f"n{len(self._names)}"
            self.add(f"const {'int64_t' if is_whole(part) else 'double'} {name} = {text};")
            self._names[part] = name
        return self._names[x]

    def _whole(self, x: Any) -> str:
        return self.value(x) if is_whole(x) else "(fault = 1)"

    def _spelled(self, x: Expression) -> str:
        function = x.function
        if function in SYMBOLS:
            return f"s[{x.arguments[0]}].{'integer' if x.is_integer else 'real'}"
        if function == POLYNOMIAL:
            total = "0"
            for atoms, factor in x.terms.items():
                term = self._whole(factor)
                for atom in atoms:
                    term = f"multiply(&fault, {term}, {self.value(atom)})"
                total = f"add(&fault, {total}, {term})"
            return total
        if x.is_integer:
            a, b = map(self._whole, x.arguments)
            return (
                f"{a} > {b} ? {a} : {b}"
                if function == "max"
                else f"{_WHOLE[function]}(&fault, {a}, {b})"
            )
        given = list(map(self.value, x.arguments))
        if function in _COMPARISONS:
            return f" {function} ".join(given)
        return (
            f"!{given[0]}"
            if function == "not"
            else _real(function, [f"(double){y}" for y in given])
        )


def _real(function: str, given: list[str]) -> str:
    listed, (a, b) = ", ".join(given), (given[0], given[-1])
    package, _, name = function.rpartition("_")
    if function in ("+", "-", "*"):
        return f"{a} {function} {b}"
    if function in _REAL:
        return f"{_REAL[function]}(&fault, {listed})"
    if function in ("max", "min") and len(given) == 2:
        return f"{b} {'>' if function == 'max' else '<'} {a} ? {b} : {a}"
    if function in ("abs", "float"):
        return f"fabs({a})" if function == "abs" else a
    if package == "numpy":
        return f"{name}({listed})"
    if function == "**" or (package and len(given) == 1 + (name in ("atan2", "hypot", "pow"))):
        return f"in_domain(&fault, {name if package else 'pow'}({listed}), {a}, {b})"
    raise TraceError(
        f"cannot export {name} of {len(given)} numbers that change with each call; compute it "
        "with tensors"
    )
