"""Reading a line as a `Case`. Nothing in a line is ever evaluated or imported."""

import json
import math
import re
from typing import Any, NoReturn

from oarlock.verify.case import DTYPES, Case, Symbol, TensorSpec

MAX_LENGTH = 1_000_000
MAX_DEPTH = 32
MAX_RANK = 64
_MAX_DIGITS = 100

_REAL = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"[+-]?{_REAL}(?:j|[+-]{_REAL}j)?", re.ASCII)
_NON_FINITE = re.compile(r"([+-]?)(?:math\.)?(inf|nan)\b")
_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
_KEYWORD = re.compile(r"([A-Za-z_]\w*)\s*=", re.ASCII)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"' r"|'[^'\\]*'")
_SYMBOL = re.compile(r"[\w.:]+", re.ASCII)
_SPACE = re.compile(r"\s*")
_CONSTANTS = {"True": True, "False": False, "None": None, "Ellipsis": Ellipsis}


class ParseError(ValueError):
    def __init__(self, message: str, column: int) -> None:
        super().__init__(message)
        self.column = column


def parse(line: str) -> Case:
    if len(line) > MAX_LENGTH:
        raise ParseError(f"a line may have at most {MAX_LENGTH} characters", MAX_LENGTH + 1)
    return _Parser(line).case()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at, self.depth = text, 0, 0
        self.take(_SPACE)

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        raise ParseError(message, (self.at if at is None else at) + 1)

    def expected(self, what: str) -> NoReturn:
        found = self.text[self.at : self.at + 12]
        self.fail(f"expected {what}, found {repr(found) if found else 'the end of the line'}")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at)
        if match:
            self.at = match.end()
            if pattern is not _SPACE:
                self.take(_SPACE)
        return match

    def accept(self, mark: str) -> bool:
        if not self.text.startswith(mark, self.at):
            return False
        self.at += len(mark)
        self.take(_SPACE)
        return True

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            self.expected(repr(mark))

    def case(self) -> Case:
        start = self.at
        name = self.take(_NAME) or self.expected("the name of an API")
        if not name[0].startswith("paddle."):
            self.fail("the name of an API begins with 'paddle.'", start)
        args, kwargs = self.arguments("(", ")", keywords=True)
        if self.at < len(self.text) and not self.accept("#"):
            self.expected("the end of the line")
        return Case(name[0], tuple(args), kwargs)

    def arguments(
        self, opening: str, closing: str, keywords: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"brackets may nest at most {MAX_DEPTH} deep")
        self.expect(opening)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        while not self.accept(closing):
            start = self.at
            if keywords and (keyword := self.take(_KEYWORD)):
                if keyword[1] in kwargs:
                    self.fail(f"{keyword[1]} is given twice", start)
                kwargs[keyword[1]] = self.value()
            else:
                args.append(self.value())
            if not self.accept(",") and not self.text.startswith(closing, self.at):
                self.expected(f"',' or {closing!r}")
        self.depth -= 1
        return args, kwargs

    def value(self) -> Any:
        start = self.at
        if match := self.take(_NUMBER):
            return self.number(match[0], start)
        if match := self.take(_NON_FINITE):
            return math.nan if match[2] == "nan" else float(f"{match[1]}inf")
        if match := self.take(_STRING):
            try:
                return match[0][1:-1] if match[0][0] == "'" else json.loads(match[0], strict=False)
            except ValueError:
                self.fail("a string has an unknown escape", start)
        if self.text.startswith("[", start):
            return self.arguments("[", "]")[0]
        name = self.take(_NAME) or self.expected("a value")
        return _CONSTANTS[name[0]] if name[0] in _CONSTANTS else self.constructed(name[0], start)

    def number(self, text: str, start: int) -> complex:
        if len(text) > _MAX_DIGITS:
            self.fail(f"a number may have at most {_MAX_DIGITS} characters", start)
        if text.endswith("j"):
            return complex(text)
        return int(text) if text.lstrip("+-").isdigit() else float(text)

    def constructed(self, name: str, start: int) -> Any:
        if name == "list":
            return self.arguments("[", "]")[0]
        if name == "Tensor":
            return self.tensor(start)
        if name in ("Dtype", "VarType", "type", "Place"):
            return self.symbol(name)
        if name not in ("tuple", "slice", "complex", "paddle.Size"):
            self.fail(f"unknown name {name[:40]!r}", start)
        match name, self.arguments("(", ")")[0]:
            case "tuple", items:
                return tuple(items)
            case "slice", [_, _, _] as bounds:
                return slice(*bounds)
            case "complex", [int() | float() as real, int() | float() as imaginary]:
                return complex(real, imaginary)
            case "paddle.Size", [list() as sizes]:
                return sizes
        raise ParseError(f"wrong arguments for {name}", start + 1)

    def symbol(self, kind: str) -> Symbol:
        self.expect("(")
        start = self.at
        symbol = Symbol(kind, (self.take(_SYMBOL) or self.expected("a name"))[0])
        if kind != "Place" and symbol.name not in DTYPES:
            self.fail(f"unknown dtype {symbol.text[:40]!r}", start)
        self.expect(")")
        return symbol

    def tensor(self, start: int) -> TensorSpec:
        args, options = self.arguments("(", ")", keywords=True)
        if len(args) != 2 or not _are_sizes(args[0]) or not isinstance(args[1], str):
            self.fail(f"a Tensor takes a list of at most {MAX_RANK} sizes, and a dtype", start)
        shape, dtype = args
        if dtype not in DTYPES:
            self.fail(f"unknown dtype {dtype[:40]!r}", start)
        if unknown := options.keys() - {"place", "is_contiguous", "strides"}:
            self.fail(f"a Tensor has no option {min(unknown)[:40]!r}", start)
        strides = options.get("strides")
        if strides is not None and not (_are_sizes(strides) and len(strides) == len(shape)):
            self.fail("a Tensor has one stride for each axis", start)
        return TensorSpec(tuple(shape), dtype, None if strides is None else tuple(strides))


def _are_sizes(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) <= MAX_RANK
        and all(type(size) is int and size >= 0 for size in value)
    )
