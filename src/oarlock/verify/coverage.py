"""Which draws a case needs, so that each comparison, mask and branch has both of its outcomes."""

import math
from collections.abc import Iterator
from typing import Any

from oarlock.verify.case import DTYPES
from oarlock.verify.evaluation import Trial
from oarlock.verify.registry import setting
from oarlock.verify.values import Plan, around

_FEW = 16  # more random signs than this are as good as never all alike
_MOST_TURNS = 12
_OF_BOOLEANS = ("equal", "all_zero", "one_nonzero", "one_zero")
_LAST_RESORTS = ("nan", "infinities")


def _numbers(values: Any) -> list[float]:
    return list(dict.fromkeys(x for x in values if type(x) in (int, float) and not abs(x) > 1e300))


class Coverage:
    """The draws that follow the normal one, whose boolean results had the values `truths`."""

    def __init__(self, normal: Trial, truths: set[bool], has_floats: bool, is_masked: bool) -> None:
        self.truths = set(truths)
        is_compared = setting(normal.rule.compare, normal.a) == "values"
        self.specs = [spec for spec in normal.inputs.values() if spec.size and is_compared]
        masks = [normal.arrays[spec] for spec in self.specs if spec.dtype == "bool"]
        self.is_one_sided = any(mask.all() or not mask.any() for mask in masks)
        self.has_gradients = has_floats and bool(normal.variables)
        self.is_one_sided |= is_masked and self.has_gradients
        declared = setting(normal.rule.branches, normal.a) if self.specs else ()
        self.pivots = [x for x in declared if type(x) in (int, float)]
        self.is_declared = bool(self.pivots)
        if truths:  # a number in the line is likely to be what a tensor is compared with
            self.pivots += _numbers([*normal.arguments.values(), 0])[:4]

    def _turns(self, edge: str) -> Iterator[Plan]:
        """Enough draws for the largest tensor that is not a mask to have each value once."""
        if specs := [spec for spec in self.specs if spec.dtype != "bool"]:
            spec = max(specs, key=lambda spec: spec.size)
            count = len(around(self.pivots, DTYPES[spec.dtype], edge == "at_branches"))
            for turn in range(min(math.ceil(count / spec.size), _MOST_TURNS)):
                yield Plan(edge, turn, self.pivots)

    def plans(self) -> Iterator[Plan]:
        """The caller adds to `truths` after each draw."""
        if not self.specs:
            return
        largest = max(spec.size for spec in self.specs)
        if self.is_one_sided or largest < _FEW:
            yield Plan("mirrored")
        if largest < _FEW and not self.has_gradients:  # a few integers may be right by chance
            yield from (Plan("redrawn", turn) for turn in range(math.ceil(_FEW / 2 / largest)))
        if self.is_declared and self.has_gradients:
            yield from self._turns("near_branches")
        yield from self._turns("at_branches")
        if self.truths:
            yield from (Plan(edge, 0, self.pivots) for edge in _OF_BOOLEANS)
        for edge in _LAST_RESORTS:
            for turn in range(8 if self.specs[0].size == 1 else 1):  # for an infinity of each sign
                if len(self.truths) == 1:
                    yield Plan(edge, turn)
