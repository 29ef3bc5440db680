"""The declarations in `wgsl/`, of which a kernel's source takes only those that it reaches."""

import re
from functools import cache
from importlib.resources import files

# Only a declaration's first line begins with a letter.
_DECLARATION = re.compile(r"^(?:fn|const|struct|var<private>) (\w+).*(?:\n[ }].*)*", re.MULTILINE)


@cache
def declarations() -> dict[str, str]:
    paths = (files(__package__) / "wgsl").iterdir()
    text = re.sub(r" *//.*\n", "\n", "\n".join(path.read_text("utf-8") for path in paths))
    return {match[1]: match[0] for match in _DECLARATION.finditer(re.sub(r"\n+", "\n", text))}


def needed_by(text: str) -> str:
    """The source of all that `text` names, and that those name in turn."""
    names = {name for first in _named(text) for name in _reached(first)}
    return "\n".join(declarations()[name] for name in sorted(names))


def _named(text: str) -> set[str]:
    return set(re.findall(r"\w+", text)) & declarations().keys()


@cache
def _reached(name: str) -> frozenset[str]:
    return frozenset({name}).union(*map(_reached, _named(declarations()[name]) - {name}))
