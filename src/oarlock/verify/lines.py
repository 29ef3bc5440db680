"""The lines of case files, and choosing among them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oarlock.verify.case import name_in
from oarlock.verify.registry import RULES
from oarlock.verify.settings import Refusal


@dataclass(frozen=True)
class Line:
    text: str
    file: str | None = None
    number: int | None = None

    @property
    def api(self) -> str:
        return name_in(self.text).partition("/")[0]


def read(path: Path) -> Iterator[Line]:
    """The lines that are neither blank nor comments. A byte that is not UTF-8 spoils one line."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(file, 1):
            if number == 1 and "\0" in text:
                raise Refusal(f"{path} is not UTF-8 text: save it as UTF-8")
            if text.strip() and not text.lstrip().startswith("#"):
                yield Line(text.removesuffix("\n"), str(path), number)


def chosen(
    lines: Iterable[Line], apis: Sequence[str], families: Sequence[str], first: int | None
) -> Iterator[Line]:
    """The `first` lines of each API that matches a pattern in `apis` or is of one of `families`."""
    try:
        patterns = [re.compile(rf"(paddle\.)?(?:{api})") for api in apis]
    except re.error as error:
        raise Refusal(f"--api takes a regular expression: {error}") from None
    members = {api for api, rule in RULES.items() if rule.family in families}
    seen: Counter[str] = Counter()
    for line in lines:
        api = name_in(line.text)
        seen[api] += 1
        names = {api, *api.split("/")}
        matches = names & members or any(p.fullmatch(name) for p in patterns for name in names)
        if (matches or not (apis or families)) and (first is None or seen[api] <= first):
            yield line
