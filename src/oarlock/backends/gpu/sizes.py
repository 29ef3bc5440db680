"""Works out all the sizes of a call at once, in straight-line Python.

A step has hundreds, which an interpreter would take longer over than the GPU's driver takes over
the launches. Python's integers cannot overflow, so a size that is too large is seen to be.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from oarlock.ir.sizes.expressions import FUNCTIONS, INFIX
from oarlock.ir.sizes.programs import CONSTANT, SYMBOL, SizeProgram

_ALIGNMENT = 256  # of a slot, in bytes


def compiled(program: SizeProgram, *groups: Iterable[Any]) -> Callable[[Sequence[Any]], Any]:
    """A function from the symbols' values to `groups`: nested tuples of numbers of steps."""
    names: dict[str, Any] = {}
    lines = ["def sizes(symbols):"]
    for i, (function, *arguments) in enumerate(program.steps):
        operands = [f"v{x}" for x in arguments]
        if function is CONSTANT:
            names[f"v{i}"] = arguments[0]
        elif function is SYMBOL:
            lines.append(f" v{i} = symbols[{arguments[0]}]")
        elif function in INFIX:
            lines.append(f" v{i} = {f' {function} '.join(operands)}")
        elif function == "max" and len(operands) == 2:
            lines.append(" v{0} = {1} if {1} > {2} else {2}".format(i, *operands))
        else:
            names[f"f{i}"] = FUNCTIONS[function]
            lines.append(f" v{i} = f{i}({', '.join(operands)})")

    def spelled(x: Any) -> str:
        return f"v{x}" if isinstance(x, int) else f"({''.join(f'{spelled(y)},' for y in x)})"

    exec("\n".join([*lines, f" return {spelled(groups)}"]), names)
    return names["sizes"]  # type: ignore[no-any-return]


class SlotSizes:
    """From the values of `needs`, the bytes of each slot: its largest buffer's, aligned.

    A step has a thousand slots, whose buffers have far fewer different sizes.
    """

    def __init__(self, program: SizeProgram, slots: Sequence[Sequence[Any]]) -> None:
        steps = [program.value(size) for sizes in slots for size in sizes]
        self.needs = list(dict.fromkeys(steps))
        places = {step: i for i, step in enumerate(self.needs)}
        self._order = np.array([places[step] for step in steps], np.intp)
        self._starts = np.array([0, *accumulate(map(len, slots))][:-1], np.intp)
        self._roomy = (1 << 61) // max(len(slots), 1)  # so that their sum cannot overflow

    def __call__(self, needs: Sequence[int]) -> Any:
        fits = max(max(needs), -min(needs)) < self._roomy
        sizes = np.array(needs, np.int64 if fits else object).take(self._order)
        return (
            np.maximum(np.maximum.reduceat(sizes, self._starts), 0) + _ALIGNMENT - 1
        ) & -_ALIGNMENT
