"""How much memory a case needs."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from oarlock.verify.case import DTYPES, TensorSpec, is_inexact, leaves, specs_in
from oarlock.verify.chunks import CHUNK
from oarlock.verify.evaluation import Trial, evaluator
from oarlock.verify.frameworks import Shapes
from oarlock.verify.results import Finding
from oarlock.verify.settings import Settings
from oarlock.verify.values import Elementwise

_CONSTRAINT = 24  # bytes an element, for the float64 arrays of a constraint that takes it whole
_GENEROUS = 256  # bytes an element that leave room for any temporaries, and for the arbiters
_ABSURD = 1 << 50
_REQUEST = re.compile(
    r"alloc(?:ate| memory of) (?:more than )?(\d+(?:\.\d*)?) ?(?:([KMGTPE])i?B|bytes|size)",
    re.IGNORECASE,
)


def _requested(detail: str) -> float:
    """The bytes of the allocation that failed, if the error tells."""
    if not (match := _REQUEST.search(detail)):
        return 0
    return float(match[1]) * 1024.0 ** " KMGTPE".index((match[2] or " ").upper())


def _bytes(spec: TensorSpec) -> int:
    return spec.size * DTYPES[spec.dtype].itemsize


def _asked(call: Trial) -> int:
    """The elements of the shape that the call is given, if it is given one."""
    return abs(math.prod(x for x in leaves(call.arguments.get("shape")) if type(x) is int))


def _results(call: Trial, settings: Settings) -> list[Any] | None:
    """Arrays without memory that are like the results, unless their sizes depend on values."""
    if settings.target_only:
        return None
    try:
        specs = call.case.tensors
        arrays = {s: np.broadcast_to(np.ones((), DTYPES[s.dtype]), s.shape) for s in specs}
    except ValueError:  # too large even to describe
        return None
    if any(spec.size > CHUNK for spec in specs if spec not in call.inputs.values()):
        return None  # sizes and axes are read, whatever their number
    outcome = evaluator(Shapes(settings), replace(call, arrays=arrays), 0)(arrays)
    if not outcome.orders:
        return None
    found = (x for name, x in outcome.orders[0].items() if name.startswith("result"))
    return [x for x in found if isinstance(x, np.ndarray)]


def _refusal(words: str, memory: float) -> Finding:
    return Finding("too_large", f"{words}, and a worker has {memory / 2**30:.3g} GiB")


def too_large(call: Trial, settings: Settings, orders: int, memory: float) -> Finding | None:
    """The finding on a case whose tensors, with no temporaries to speak of, would not fit."""
    specs, rule = call.case.tensors, call.rule
    if (sum(spec.size for spec in specs) + _asked(call)) * _GENEROUS <= memory:
        return None
    given = sum(map(_bytes, specs))
    results = _results(call, settings) if 2 * given <= memory else None
    guess = max([_asked(call), *map(_bytes, specs)])
    made = guess if results is None else sum(x.nbytes for x in results)
    # The values, and one side's copy of them at a time; each side's results.
    needed = 2 * (given + made) + given * (rule.writes + 2 * rule.is_in_place)
    floats = sum(_bytes(spec) for spec in specs if is_inexact(DTYPES[spec.dtype]))
    if floats and rule.grad and not rule.no_grad:
        needed += orders * 3 * (floats + made)
    whole = [name for name, kind in rule.inputs.items() if not isinstance(kind, Elementwise)]
    sizes = [spec.size for name in whole for spec in specs_in(call.arguments[name])]
    needed = max(needed, given + _CONSTRAINT * max(sizes, default=0))
    if needed <= memory:
        return None
    return _refusal(f"it needs about {min(needed, 1 << 100) / 2**30:.3g} GiB", memory)


def exhausted(call: Trial, settings: Settings, memory: float, detail: str) -> Finding:
    """The finding on a case that ran out of memory. It is a fault only if there was ample.

    Or if one request was for more than any machine has, as when a size overflows in 32 bits.
    """
    sizes = [x.size for x in (*call.case.tensors, *(_results(call, settings) or ()))]
    ample = (sum(sizes) + _asked(call)) * _GENEROUS
    if ample <= memory or _requested(detail) > max(ample, _ABSURD):
        return Finding("out_of_memory", detail)
    return _refusal(f"it ran out of memory ({detail})", memory)
