"""Surveys the arrays behind a call's inputs: their layouts, and what its writes will touch."""

from collections.abc import Collection, Sequence
from operator import is_
from typing import Any, NamedTuple

from oarlock.compiler.overlap import FOREIGN, Relations, owner, relations
from oarlock.tensor.versions import storage_id


class _Facts(NamedTuple):
    arrays: list[Any]
    strided: list[int]
    storages: list[int]
    is_writable: bool
    owners: set[int]
    relations: Relations


class Memory:
    """All positions are among the inputs' arrays. Those `captured` are seldom new in a call."""

    def __init__(self, count: int, captured: Collection[int], written: Collection[int]) -> None:
        self._captured = sorted(captured)
        self._passed = [i for i in range(count) if i not in captured]
        self._written = written
        self._passed_and_written = [i for i in self._passed if i in written]
        self._facts = _Facts([None] * len(captured), [], [], True, set(), {})

    def survey(self, arrays: Sequence[Any]) -> tuple[list[int], list[int], Relations | None]:
        """Which are not contiguous, the storages that are written, and how those overlap others.

        The last is None if one of them is read-only.
        """
        facts = self._facts
        if self._captured and not all(
            map(is_, map(arrays.__getitem__, self._captured), facts.arrays)
        ):
            facts = self._facts = self._of_captured(arrays)
        strided = facts.strided + [i for i in self._passed if not arrays[i].flags.c_contiguous]
        if not self._written:
            return strided, facts.storages, facts.relations
        written = [arrays[i] for i in self._passed_and_written]
        storages = [*facts.storages, *map(storage_id, written)]
        if not (facts.is_writable and all(a.flags.writeable for a in written)):
            return strided, storages, None
        owners = {owner(arrays[i]) for i in self._passed}
        is_apart = len(owners) == len(self._passed) and owners.isdisjoint(facts.owners)
        if is_apart and not (owners and (FOREIGN in owners or FOREIGN in facts.owners)):
            return strided, storages, facts.relations
        return strided, storages, facts.relations | relations(arrays, self._written, self._passed)

    def _of_captured(self, arrays: Sequence[Any]) -> _Facts:
        held = [arrays[i] for i in self._captured]
        written = [arrays[i] for i in self._captured if i in self._written]
        found = relations(arrays, self._written, self._captured) if written else {}
        return _Facts(
            held,
            [i for i in self._captured if not arrays[i].flags.c_contiguous],
            list(map(storage_id, written)),
            all(a.flags.writeable for a in written),
            set(map(owner, held)),
            {pair: how for pair, how in found.items() if set(pair).isdisjoint(self._passed)},
        )
