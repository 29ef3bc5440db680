"""Surveys the arrays behind a call's inputs: their layouts, and what its writes will touch."""

from collections import Counter
from collections.abc import Collection, Sequence
from operator import is_
from typing import Any, NamedTuple

from oarlock.backends.versions import storage_id
from oarlock.compiler.capture.overlap import FOREIGN, Relations, owner, relations

_MOST_REPLACEMENTS = 4


class _Facts(NamedTuple):
    captured: list[int]
    passed: list[int]
    arrays: list[Any]
    strided: list[int]
    storages: list[int]
    is_writable: bool
    owners: set[int]
    relations: Relations


class Memory:
    """All positions are among the inputs' arrays. Those `captured` are seldom new in a call."""

    def __init__(self, count: int, captured: Collection[int], written: Collection[int]) -> None:
        self._written = written
        self._replaced: Counter[int] = Counter()
        passed = [i for i in range(count) if i not in captured]
        self._facts = _Facts(
            sorted(captured), passed, [None] * len(captured), [], [], True, set(), {}
        )

    def survey(self, arrays: Sequence[Any]) -> tuple[list[int], list[int], Relations | None]:
        """Which are not contiguous, the storages that are written, and how those overlap others.

        The last is None if one of them is read-only.
        """
        facts = self._facts
        if facts.captured and not all(
            map(is_, map(arrays.__getitem__, facts.captured), facts.arrays)
        ):
            facts = self._facts = self._of_captured(arrays, facts)
        passed = facts.passed
        strided = facts.strided + [i for i in passed if not arrays[i].flags.c_contiguous]
        if not self._written:
            return strided, facts.storages, facts.relations
        written = [arrays[i] for i in passed if i in self._written]
        storages = [*facts.storages, *map(storage_id, written)]
        if not (facts.is_writable and all(a.flags.writeable for a in written)):
            return strided, storages, None
        owners = {owner(arrays[i]) for i in passed}
        is_apart = len(owners) == len(passed) and owners.isdisjoint(facts.owners)
        if is_apart and not (owners and (FOREIGN in owners or FOREIGN in facts.owners)):
            return strided, storages, facts.relations
        return strided, storages, facts.relations | relations(arrays, self._written, passed)

    def _of_captured(self, arrays: Sequence[Any], old: _Facts) -> _Facts:
        """One that keeps being replaced, as resampled points are, counts as passed from now on."""
        self._replaced.update(i for i, a in zip(old.captured, old.arrays) if arrays[i] is not a)
        captured = [i for i in old.captured if self._replaced[i] <= _MOST_REPLACEMENTS]
        passed = sorted(set(range(len(arrays))).difference(captured))
        held = [arrays[i] for i in captured]
        written = [arrays[i] for i in captured if i in self._written]
        found = relations(arrays, self._written, captured) if written else {}
        return _Facts(
            captured,
            passed,
            held,
            [i for i in captured if not arrays[i].flags.c_contiguous],
            list(map(storage_id, written)),
            all(a.flags.writeable for a in written),
            set(map(owner, held)),
            {pair: how for pair, how in found.items() if set(pair).isdisjoint(passed)},
        )
