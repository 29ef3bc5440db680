"""Which draws a case needs, so that each comparison, mask and branch has both of its outcomes."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.verify.case import DTYPES, is_inexact, limits, specs_in
from oarlock.verify.evaluation import Trial, Values
from oarlock.verify.registry import setting
from oarlock.verify.values import Plan, around

_FEW = 16  # more random signs than this are as good as never all alike
_MOST_TURNS = 12
_OF_BOOLEANS = ("equal", "all_zero", "one_nonzero", "one_zero")
_LAST_RESORTS = ("nan", "infinities")
_EPSILON = re.compile(r"(.*_)?eps(ilon)?")
_SPARE = 1 << 16  # the elements that may go into draws that only look behind a mask


def _numbers(values: Any) -> list[float]:
    return list(dict.fromkeys(x for x in values if type(x) in (int, float) and not abs(x) > 1e300))


class Coverage:
    """The draws that follow the normal one, whose boolean results had the values `truths`."""

    def __init__(self, normal: Trial, truths: set[bool], has_floats: bool, zeros: Values) -> None:
        self.normal, self.truths = normal, set(truths)
        self.hidden = {name: x for name, x in zeros.items() if x.sum() > 0.1 * x.size}
        """The elements of masked values that have been 0 in every draw."""
        is_compared = setting(normal.rule.compare, normal.a) == "values"
        self.specs = [spec for spec in normal.inputs.values() if spec.size and is_compared]
        masks = [normal.arrays[spec] for spec in self.specs if spec.dtype == "bool"]
        self.is_one_sided = any(mask.all() or not mask.any() for mask in masks)
        self.has_gradients = has_floats and bool(normal.variables)
        self.is_one_sided |= bool(self.hidden) and self.has_gradients
        declared = setting(normal.rule.branches, normal.a) if self.specs else ()
        self.pivots = [x for x in declared if type(x) in (int, float)]
        self.is_declared = bool(self.pivots)
        if truths:  # a number in the line is likely to be what a tensor is compared with
            self.pivots += _numbers([*normal.arguments.values(), 0])[:4]

    def add(self, truths: set[bool], zeros: Values) -> None:
        """Take note of what a further draw gave."""
        self.truths |= truths
        for name in self.hidden.keys() & zeros.keys():
            if self.hidden[name].shape == zeros[name].shape:
                self.hidden[name] = self.hidden[name] & zeros[name]

    def _unmasking(self) -> Iterator[Plan]:
        """Other values, for as long as they show elements that a mask or an index has hidden."""
        sizes = [*(spec.size for spec in self.specs), *(x.size for x in self.hidden.values())]
        counts = [math.inf] * 2
        for turn in range(min(_SPARE // max(sizes), _MOST_TURNS)):
            counts.append(sum(x.sum() for x in self.hidden.values()))
            if not 0 < counts[-1] < counts[-3]:
                return
            yield Plan("redrawn", turn)

    def _near_epsilons(self) -> Iterator[Plan]:
        """Beside values of about 1, an epsilon is lost in the tolerance.

        It may be added to their squares, as in a norm layer, or be compared with them.
        """
        given = [x for name, x in self.normal.arguments.items() if _EPSILON.fullmatch(name)]
        dtypes = [DTYPES[spec.dtype] for spec in self.specs if is_inexact(DTYPES[spec.dtype])]
        least = max((float(limits(dtype).smallest_normal) for dtype in dtypes), default=math.inf)
        for turn, epsilon in enumerate(x for x in _numbers(given) if 1e-15 <= x <= 0.05):
            for edge, scale in (("small", math.sqrt(epsilon)), ("tiny", epsilon / 4)):
                if scale >= 8 * least:
                    yield Plan(edge, turn, scale=scale)

    def _lacks_duplicates(self) -> bool:
        """Whether some constrained integers, which are likely to be indices, are all different."""
        specs = specs_in([self.normal.arguments[name] for name in self.normal.rule.inputs])
        arrays = (self.normal.arrays[s] for s in specs if s in self.specs and 1 < s.size < _SPARE)
        return any(x.dtype.kind in "iu" and np.unique(x).size == x.size for x in arrays)

    def _turns(self, edge: str) -> Iterator[Plan]:
        """Enough draws for the largest tensor that is not a mask to have each value once."""
        if specs := [spec for spec in self.specs if spec.dtype != "bool"]:
            spec = max(specs, key=lambda spec: spec.size)
            count = len(around(self.pivots, DTYPES[spec.dtype], edge == "at_branches"))
            for turn in range(min(math.ceil(count / spec.size), _MOST_TURNS)):
                yield Plan(edge, turn, self.pivots)

    def plans(self) -> Iterator[Plan]:
        """The caller calls `add` after each draw."""
        if not self.specs:
            return
        largest = max(spec.size for spec in self.specs)
        if self.is_one_sided or largest < _FEW:
            yield Plan("mirrored")
        if largest < _FEW and not self.has_gradients:  # a few integers may be right by chance
            yield from (Plan("redrawn", turn) for turn in range(math.ceil(_FEW / 2 / largest)))
        if self.is_declared and self.has_gradients:
            yield from self._turns("near_branches")
        if self.has_gradients:
            yield from self._unmasking()
        if self._lacks_duplicates():
            yield Plan("duplicates")
        yield from self._near_epsilons()
        yield from self._turns("at_branches")
        if self.truths:
            yield from (Plan(edge, 0, self.pivots) for edge in _OF_BOOLEANS)
        for edge in _LAST_RESORTS:
            for turn in range(8 if self.specs[0].size == 1 else 1):  # for an infinity of each sign
                if len(self.truths) == 1:
                    yield Plan(edge, turn)
