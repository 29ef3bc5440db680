"""Finds the loops that put their items straight into variables, where the observer sees them."""

import dis
from collections.abc import Sequence
from types import CodeType

_STORES = {
    "STORE_FAST": 1,
    "STORE_DEREF": 1,
    "STORE_FAST_LOAD_FAST": 1,
    "STORE_FAST_STORE_FAST": 2,
}


def _targets(steps: Sequence[dis.Instruction], start: int) -> int | None:
    """Of the first loop from `start` on."""
    at = next((i for i in range(start, len(steps)) if steps[i].opname == "FOR_ITER"), None)
    if at is None:
        return None
    first, stored = steps[at + 1], 0
    if first.opname != "UNPACK_SEQUENCE":
        return 0 if first.opname in _STORES else None
    for step in steps[at + 2 : at + 2 + first.argval]:
        if stored < first.argval and step.opname not in _STORES:
            return None
        stored += _STORES.get(step.opname, 0)
    return first.argval or None


def loop_targets(steps: Sequence[dis.Instruction]) -> dict[int, int]:
    """By the position of its GET_ITER, into how many variables a loop unpacks each item, or 0."""
    found, comprehensions = {}, []
    for i, step in enumerate(steps):
        if type(step.argval) is CodeType and step.argval.co_varnames[:1] == (".0",):
            comprehensions.append(step.argval)
        elif step.opname == "GET_ITER":
            if steps[i + 1].opname not in ("PRECALL", "CALL"):
                targets = _targets(steps, i)
            else:
                inner = dis.get_instructions(comprehensions.pop()) if comprehensions else ()
                targets = _targets(list(inner), 0)
            if targets is not None:
                found[i] = targets
    return found
