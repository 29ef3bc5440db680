"""Chooses how ranks share one primitive: the way that its rule allows and that moves least.

Nothing here looks at this rank's coordinates or its own sizes, so all ranks choose alike.
"""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import (
    PARTIAL,
    REPLICATE,
    Factors,
    Labels,
    Lengths,
    Placement,
    Shard,
    Sharding,
    even,
)
from oarlock.ir.primitive import Spec
from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size


class Unsplit(Enum):
    TERMS = 0  # each rank works on its own term of a sum
    WHOLE = 1  # each does all of the work


Choice: TypeAlias = int | Unsplit  # for one mesh axis: the label that is split along it, or none


class Plan(NamedTuple):
    choices: list[Choice]
    operands: list[Sharding]
    result: Sharding  # `Partial` wherever the ranks' results are still to be combined
    lengths: dict[int, tuple[Lengths, Lengths]]  # by label: its first operand's, and the result's


def plan(rule: Factors, out: Spec, operands: Sequence[Value], given: Sequence[Sharding]) -> Plan:
    mesh, sizes = given[0].mesh, [_bytes(x) for x in (*operands, out)]
    choices = [
        _cheapest(rule, out, operands, [x.placements[i] for x in given], sizes, count)
        for i, count in enumerate(mesh.shape)
    ]
    own: list[list[Lengths | None]] = [[None] * len(x.shape) for x in operands]
    lengths = {}
    for label in dict.fromkeys(choice for choice in choices if isinstance(choice, int)):
        along = tuple(i for i, choice in enumerate(choices) if choice == label)

        def evenly(size: Size, along: Sequence[int] = along) -> Lengths:
            return even(size, [mesh.shape[i] for i in along]) or ()

        axes = {i: names.index(label) for i, names in enumerate(rule.operands) if label in names}
        had = {
            i: given[i].lengths[axis] if given[i].along(axis) == along else None
            for i, axis in axes.items()
        }
        if label in rule.cuts:
            needed, made = rule.cuts[label](list(had.values()), evenly)
        else:
            largest = max(had, key=lambda i: (had[i] is not None, sizes[i]))
            made = had[largest] or evenly(operands[largest].shape[axes[largest]])
            needed = [made] * len(axes)
        for (i, axis), cut in zip(axes.items(), needed):
            own[i][axis] = cut
        lengths[label] = needed[0], made
    *placements, results = zip(*[_placements(rule, choice) for choice in choices])
    made_lengths = tuple(lengths[label][1] if label in lengths else None for label in rule.result)
    wanted = [Sharding(mesh, *parts) for parts in zip(placements, map(tuple, own))]
    return Plan(choices, wanted, Sharding(mesh, results, made_lengths), lengths)


def _bytes(x: Value) -> int:
    return estimate(numel(x.shape)) * int(x.dtype.itemsize)


def _placements(rule: Factors, choice: Choice) -> list[Placement]:
    """What a choice asks of each operand, and then what it gives."""
    count = len(rule.operands)
    if choice is Unsplit.WHOLE:
        return [REPLICATE] * (count + 1)
    if choice is Unsplit.TERMS:
        return [*(PARTIAL if i in rule.linear else REPLICATE for i in range(count)), PARTIAL]

    def placed(names: Labels, otherwise: Placement) -> Placement:
        return Shard(names.index(choice)) if choice in names else otherwise

    result = placed(rule.result, PARTIAL)
    terms = rule.addend if result == PARTIAL else None
    rest = (PARTIAL if i == terms else REPLICATE for i in range(count))
    return [*map(placed, rule.operands, rest), result]


def _cheapest(
    rule: Factors,
    out: Spec,
    operands: Sequence[Value],
    given: Sequence[Placement],
    sizes: Sequence[int],
    count: int,
) -> Choice:
    """A choice that needs no collective now, or else the one with the fewest bytes in all."""
    sharded = [(i, p.dim) for i, p in enumerate(given) if isinstance(p, Shard)]
    found = [label for i, axis in sharded if (label := rule.operands[i][axis]) is not None]
    # Where the sharded axis is needed whole, another can take over in one all-to-all.
    found = found or [
        label
        for i, _ in sharded
        for label, size in zip(rule.operands[i], operands[i].shape)
        if label is not None and estimate(size) >= count
    ]
    # Terms of a half type would each be rounded before they are added.
    has_terms = any(given[i] == PARTIAL for i in rule.linear) and out.dtype not in dtypes.HALF
    choices: list[Choice] = [*[Unsplit.TERMS] * has_terms, *dict.fromkeys(found), Unsplit.WHOLE]

    def cost(choice: Choice) -> tuple[bool, float]:
        *wanted, result = _placements(rule, choice)
        shares = [_share(old, new, count) for old, new in zip(given, wanted)]
        is_free = not any(shares) and choice is not Unsplit.TERMS
        shares.append(_share(result, REPLICATE, count) if result == PARTIAL else 0)
        return not is_free, sum(share * size for share, size in zip(shares, sizes))

    return min(choices, key=cost)


def _share(old: Placement, new: Placement, count: int) -> float:
    """About how much of a whole value each rank sends, to change its placement."""
    if old in (new, REPLICATE):
        return 0
    if old == PARTIAL:
        return 2 if new == REPLICATE else 1
    return 1 / count if isinstance(new, Shard) else 1
