"""One call of a user's operator, seen as a function that writes nothing.

Its outputs are what the user's function returns, and then the new values of what it writes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.backends import versions
from oarlock.ir.dispatch import raw
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap


@dataclass(frozen=True)
class Invocation:
    function: Callable[..., Any]
    names: Sequence[str]  # of the positional arguments
    written: Sequence[int]  # their positions
    keywords: dict[str, Any]

    def undeclared_write(self, position: int) -> ValueError:
        return ValueError(f"it wrote to {self.names[position]}, which mutates_args does not name")


def listed(result: Any) -> list[Any]:
    """What a function returned: nothing, one item or several."""
    return [] if result is None else list(result) if isinstance(result, tuple | list) else [result]


def packed(items: Sequence[Any]) -> Any:
    """The reverse of `listed`."""
    return tuple(items) if len(items) > 1 else items[0] if items else None


def copied(x: Any) -> Any:
    """A tensor's copy, which costs nothing in a compiled program. Anything else as it is."""
    return wrap(copy(x.value)) if isinstance(x, Tensor) else x


def run_composite(call: Invocation, args: Sequence[Any]) -> list[Tensor]:
    """The outputs of a function of tensors. It gets copies, so a failure changes nothing."""
    copies = list(map(copied, args))
    before = {i: raw(x.value) for i, x in enumerate(copies) if isinstance(x, Tensor)}
    start = versions.tick()
    results = listed(call.function(*copies, **call.keywords))
    for i, data in before.items():
        is_changed = raw(copies[i].value) is not data or versions.written_since(data, start)
        if is_changed and i not in call.written:
            raise call.undeclared_write(i)
    for y in results:
        if not isinstance(y, Tensor):
            raise TypeError(
                f"it must return tensors, not {type(y).__name__}; a function of NumPy arrays "
                "needs a shape_rule"
            )
    return [*map(copied, results), *(copies[i] for i in call.written)]
