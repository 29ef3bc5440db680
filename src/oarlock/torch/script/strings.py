"""Values as TorchScript writes them in strings."""

import re
from typing import Any

from oarlock.torch.script.values import concrete


def text(value: Any) -> str:
    value = concrete(value)
    if isinstance(value, float):
        return f"{value:.0f}." if value.is_integer() and abs(value) < 1e10 else f"{value:.17g}"
    if isinstance(value, list):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{text(key)}: {text(item)}" for key, item in value.items()) + "}"
    return str(value)


def format_braces(template: str, *values: Any) -> str:
    first, *pieces = template.split("{}")
    if len(values) < len(pieces):
        raise RuntimeError(f"Too few arguments for format string: {template}")
    return first + "".join(text(value) + piece for value, piece in zip(values, pieces))


def format_percents(template: str, *values: Any) -> str:
    if len(values) == 1 and isinstance(values[0], tuple):
        values = values[0]
    codes = [code for code in re.findall("%(.)", template) if code != "%"]
    if len(codes) != len(values):
        amount = "few" if len(values) < len(codes) else "many"
        raise RuntimeError(f"Too {amount} arguments for format string")
    return template % tuple(text(v) if c == "s" else concrete(v) for c, v in zip(codes, values))
