"""Sharded values, which report the whole's shape and hold one rank's part.

They lie beneath every other wrapper, so derivatives and batching see only wholes. Where a value's
parts are is no part of its meaning: it can be moved inside its wrappers, and no tape need know.
A plain value that meets a sharded one counts as replicated, which `replicas` checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends import versions
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Params, Value, Wrapped, context
from oarlock.ir.mesh import DeviceMesh
from oarlock.ir.placements import PARTIAL, REPLICATE, Factors, Placement, Shard, Sharding
from oarlock.ir.primitive import BUNDLE, Linear, Primitive, Several, Spec, bind
from oarlock.ir.shapes import Shape, numel
from oarlock.primitives.collectives import Split, note_decision
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.movement import copy, reshaped
from oarlock.primitives.reductions import combined
from oarlock.sharding.redistribution import moved, real_group
from oarlock.sharding.replicas import check_claims, claimed
from oarlock.sharding.strategies import Plan, plan

_BENEATH_ALL = Level(-1)


class Sharded(Wrapped):
    __slots__ = ("_claims", "_sum", "shape", "sharding")

    def __init__(self, inner: Value, shape: Shape, sharding: Sharding) -> None:
        self.inner, self.level = inner, _BENEATH_ALL
        self.shape, self.sharding = shape, sharding  # type: ignore[misc]
        self._sum: tuple[int, Sharded] | None = None
        self._claims = sharding.mesh.claims or None  # those that it may rest on

    def around(self, inner: Value) -> Value:
        return Sharded(inner, self.shape, self.sharding)

    def latest(self) -> Sharded:
        """The same value, with its terms summed if they already have been."""
        if self._sum is None or versions.written_since(self.inner, self._sum[0]):
            return self
        return self._sum[1]

    def verify(self) -> None:
        """Before the value is relied on: check any claims under it that no collective has."""
        if self._claims is self.sharding.mesh.claims and context.record is None:
            check_claims(self.sharding.mesh)

    def part(self, target: Sharding) -> Value:
        """This rank's part under another sharding. It may share memory with other values."""
        is_summed = PARTIAL not in target.placements
        source = self.latest() if is_summed else self
        terms = [i for i, p in enumerate(source.sharding.placements) if p == PARTIAL]
        if terms and is_summed and all(target.placements[i] == REPLICATE for i in terms):
            summed = self.sharding.summed()
            source = Sharded(
                moved(self.inner, self.shape, self.sharding, summed), self.shape, summed
            )
            self._sum = versions.tick(), source
        return moved(source.inner, self.shape, source.sharding, target)

    def handle(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        if isinstance(primitive, Boundary):
            return primitive.cross(operands[0], **params)
        if primitive is copy:
            return self.around(copy(self.inner))
        given = [lifted(x, self.sharding.mesh).latest() for x in operands]
        if all(x.sharding.is_replicated for x in given):
            local = bind(primitive, *[x.inner for x in given], **params)
            if type(local) is tuple:
                return tuple(on_mesh(x, self.sharding.mesh) for x in local)
            result = on_mesh(local, self.sharding.mesh)
        elif isinstance(primitive, Several):
            return _applied_several(primitive, given, params)
        else:
            # A rule may look at how an operand was computed, which a trace's marks would hide.
            unmarked = [on_mesh(x, self.sharding.mesh).latest() for x in operands]
            out = primitive.infer(*given, **params)
            result = _applied(
                primitive, primitive.shard(out, *unmarked, **params), out, given, params
            )
        if primitive.is_view and isinstance(data := result.inner, np.ndarray):
            # Only a write that goes through the base could reach it.
            data.flags.writeable &= not data.size or np.may_share_memory(data, operands[0].inner)
        return result


def _applied(
    primitive: Primitive, rule: Factors, out: Spec, operands: Sequence[Sharded], params: Params
) -> Sharded:
    chosen = plan(rule, out, operands, [x.sharding for x in operands])
    note_decision(primitive.name, chosen.choices)
    parts = [x.part(target) for x, target in zip(operands, chosen.operands)]
    sharding = chosen.result
    combining = [i for i, p in enumerate(sharding.placements) if p == PARTIAL]
    is_wide = bool(combining) and out.dtype in dtypes.HALF
    if is_wide:
        parts = [converted(x, dtypes.working(x.dtype)) for x in parts]
    local = _locally(primitive, rule, chosen, out, parts, params)
    if not combining or (rule.combine == "add" and not is_wide):
        return Sharded(local, out.shape, sharding)
    if rule.combine == "add":
        local = moved(local, out.shape, sharding, sharding.summed())
    elif group := real_group(sharding.mesh, combining):
        local = combined(Split(group, (), None), local, rule.combine)
    return Sharded(converted(local, out.dtype), out.shape, sharding.summed())


def _applied_several(
    primitive: Several, operands: Sequence[Sharded], params: Params
) -> tuple[Sharded, ...]:
    specs = primitive.infer_each(*operands, **params)
    rule = primitive.shard(specs, *operands, **params)
    chosen = plan(rule, BUNDLE, operands, [x.sharding for x in operands])
    note_decision(primitive.name, chosen.choices)
    parts = [x.part(target) for x, target in zip(operands, chosen.operands)]
    how, results = chosen.result, []
    for local, (shape, *_) in zip(bind(primitive, *parts, **params), specs):
        lengths = (*how.lengths, *[None] * (len(shape) - len(how.lengths)))
        results.append(Sharded(local, shape, Sharding(how.mesh, how.placements, lengths)))
    return tuple(results)


def _locally(
    primitive: Primitive, rule: Factors, chosen: Plan, out: Spec, parts: list[Value], params: Params
) -> Value:
    for i in rule.counting:
        parts[i] = reshaped(iota(size=numel(parts[i].shape)), parts[i].shape)
    if rule.special is not None:
        label, function = rule.special
        along = [i for i, choice in enumerate(chosen.choices) if choice == label]
        if group := real_group(chosen.result.mesh, along):
            return function(Split(group, *chosen.lengths[label]), *parts)
    if rule.takes_shape:
        params = params | {"shape": chosen.result.local_shape(out.shape)}
    return bind(primitive, *parts, **params)


class Boundary(Linear):
    """A primitive that changes only how a value is sharded. `cross` stands for its reference."""

    def __init__(self, name: str) -> None:
        self.name = name  # not registered, since no back end ever meets it

    def __call__(self, *operands: Value, **params: Any) -> Value:
        (x,) = operands
        return bind(self, with_core(x, self.lifted(core(x), params["sharding"].mesh)), **params)

    def cross(self, x: Sharded, /, *_: Any, **params: Any) -> Value:
        raise NotImplementedError

    def lifted(self, value: Value, mesh: DeviceMesh) -> Sharded:
        return lifted(value, mesh)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return self(tangents[0], **params)


def core(value: Value) -> Value:
    """What the transformations' wrappers hold: a sharded value, or else the raw one."""
    while isinstance(value, Wrapped) and type(value) is not Sharded:
        value = value.inner
    return value


def with_core(value: Value, new: Value) -> Value:
    if not isinstance(value, Wrapped) or type(value) is Sharded:
        return new
    return value.around(with_core(value.inner, new))


def sharding_of(value: Value) -> Sharding | None:
    """How `value` is sharded, if it is. Under vmap, that of one example."""
    if type(held := core(value)) is not Sharded:
        return None
    sharding = held.sharding
    for _ in range(len(held.shape) - len(value.shape)):
        sharding = sharding.example()
    return sharding


def lifted(value: Value, mesh: DeviceMesh) -> Sharded:
    """A core as a value on `mesh`. A plain one must be the same on all ranks."""
    held = on_mesh(value, mesh)
    return held if held is value else checked(held)


def checked(value: Sharded) -> Sharded:
    """`value`, whose parts must be the same along the mesh axes where it says so."""
    axes = [i for i, p in enumerate(value.sharding.placements) if p == REPLICATE]
    inner = claimed(value.inner, value.sharding.mesh, axes)
    return Sharded(inner, value.shape, value.sharding)


def on_mesh(value: Value, mesh: DeviceMesh) -> Sharded:
    """`lifted`, on trust."""
    if type(value) is not Sharded:
        if value.device != "cpu":
            raise RuntimeError(f"a mesh holds tensors on the CPU, but one is on {value.device}")
        return Sharded(value, value.shape, Sharding.replicated(mesh, len(value.shape)))
    if value.sharding.mesh is not mesh:
        raise ValueError(
            f"the tensors are on different meshes, {mesh} and {value.sharding.mesh}; "
            "take the full_tensor() of one"
        )
    return value


def redistributed(value: Value, target: Sharding | None) -> Value:
    """`value` with its core sharded as `target`, or plain. It may share memory with others."""
    held = core(value)
    if target is not None:
        return with_core(value, Sharded(lifted(held, target.mesh).part(target), held.shape, target))
    if type(held) is not Sharded:
        return value
    whole = held.part(Sharding.replicated(held.sharding.mesh, len(held.shape)))
    held.verify()
    return with_core(value, whole)


def resharded(value: Value, target: Sharding) -> Value:
    """`redistributed`, where `target` is for one example of a batch."""
    for _ in range(len(core(value).shape) - len(value.shape)):
        target = target.batched()
    return redistributed(value, target)


def on_first_rank(value: Sharded) -> Value:
    """The whole on the first rank. The others get a part that means nothing, and is often empty."""
    how = value.sharding.summed()
    lengths = tuple(cut and (n, *[0] * (len(cut) - 1)) for n, cut in zip(value.shape, how.lengths))
    part = value.part(Sharding(how.mesh, how.placements, lengths))
    value.verify()
    return part


def placed_like(value: Value, model: Value) -> Value:
    """`value`, of the shape of `model`, sharded as that is, or plain if that is."""
    target = held.sharding if type(held := core(model)) is Sharded else None
    is_refused = len(core(value).shape) != len(held.shape)  # a batch is written to one example
    return value if is_refused else redistributed(value, target)


def following(value: Value, model: Sharding) -> Value:
    """`value` with the shards that `model` gives its last axes, where it has none of its own.

    A replicated value that follows its like costs nothing, and spares every rank the work and
    memory of the others' shares. A partial one is summed at half the price of an all-reduce.
    """
    held = lifted(core(value), model.mesh).latest()
    extra = len(held.shape) - len(model.lengths)
    placements: list[Placement] = [
        Shard(theirs.dim + extra) if type(theirs) is Shard and type(own) is not Shard else own
        for own, theirs in zip(held.sharding.placements, model.placements)
    ]
    if tuple(placements) == held.sharding.placements:
        return with_core(value, held)
    target = held.sharding.placed(placements, held.shape)
    lengths = list(target.lengths)
    for axis, theirs in enumerate(model.lengths):
        if target.along(axis + extra) == model.along(axis) != held.sharding.along(axis + extra):
            lengths[axis + extra] = theirs
    return redistributed(value, Sharding(model.mesh, target.placements, tuple(lengths)))
