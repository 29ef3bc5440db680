"""Gives gradients their placements, and sums the partial ones in few collectives."""

from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.ir.dispatch import Value, context
from oarlock.ir.placements import PARTIAL, REPLICATE
from oarlock.ir.shapes import numel
from oarlock.primitives.collectives import all_reduce, unpacked
from oarlock.sharding.redistribution import real_group
from oarlock.sharding.values import (
    Sharded,
    core,
    following,
    redistributed,
    resharded,
    sharding_of,
    with_core,
)
from oarlock.tensor.tensor import Tensor

BUCKET_BYTES = 32 << 20


def placed_gradients(gradients: Sequence[Value], variables: Sequence[Tensor]) -> list[Value]:
    """Each gradient, or None, with the shards of its variable.

    That of a plain tensor is plain, and that of a parameter has its very placements. Any other may
    be left `Partial`.
    """
    results, finished = list(gradients), []
    for i, (g, x) in enumerate(zip(gradients, variables)):
        if g is not None and (model := sharding_of(x.value)) is not None:
            results[i] = following(g, model)
            finished += [i] * x._is_parameter
        elif type(core(g)) is Sharded:
            finished.append(i)
    for i, g in zip(finished, _summed([_with_one_source(results[i]) for i in finished])):
        model = sharding_of(variables[i].value)
        if model is not None:
            results[i] = resharded(g, model.summed())
            core(g).verify()
        elif _has_sharded_batch(g):
            results[i] = g  # under vmap, each rank keeps its own examples' gradients
        else:
            results[i] = redistributed(g, None)
    return results


def _with_one_source(g: Value) -> Value:
    """Where ranks round differently, the first one's replica goes to all, as a term of the sums.

    Adam would make whole steps of the rounding errors, and the ranks' weights would drift apart.
    """
    held = core(g).latest()
    if not held.sharding.mesh.is_mixed:
        return g
    placements = [PARTIAL if p == REPLICATE else p for p in held.sharding.placements]
    return redistributed(with_core(g, held), held.sharding.placed(placements, held.shape))


def _has_sharded_batch(value: Value) -> bool:
    held = core(value)
    return any(held.sharding.lengths[: len(held.shape) - len(value.shape)])


def _summed(values: Sequence[Value]) -> list[Value]:
    """The values with `Replicate` for `Partial`. A compiled program forms its own buckets."""
    results = list(values)
    kinds: dict[Any, list[int]] = {}
    for i, held in enumerate(map(core, values)):
        if context.record is None and type(held) is Sharded and held.latest() is held:
            axes = [k for k, p in enumerate(held.sharding.placements) if p == PARTIAL]
            if group := real_group(held.sharding.mesh, axes):
                kinds.setdefault((group, held.dtype), []).append(i)
    for (group, _), members in kinds.items():
        for bucket in _buckets(members, values):
            held = [core(values[i]) for i in bucket]
            parts = [x.inner for x in held]
            for i, x, total in zip(bucket, held, unpacked(all_reduce(*parts, group=group), parts)):
                results[i] = with_core(values[i], Sharded(total, x.shape, x.sharding.summed()))
    return results


def _buckets(members: list[int], values: Sequence[Value]) -> Iterator[list[int]]:
    bucket: list[int] = []
    filled: Any = 0
    for i in members:
        bucket.append(i)
        filled += numel(core(values[i]).shape) * values[i].dtype.itemsize  # the same on every rank
        if filled >= BUCKET_BYTES or i == members[-1]:
            yield bucket
            bucket, filled = [], 0
