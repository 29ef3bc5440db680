"""Sharded tensors as users make them, move them and take them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from oarlock.autodiff.gradients import detached, is_leaf, requires_grad, requires_grad_
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context, raw
from oarlock.ir.graph import spell_spec
from oarlock.ir.mesh import DeviceMesh, group_of, position, shared
from oarlock.ir.placements import (
    REPLICATE,
    Lengths,
    Partial,
    Placement,
    Replicate,
    Shard,
    Sharding,
)
from oarlock.ir.shapes import Shape, normalize_axis, shapes_agree
from oarlock.nn import Module, Parameter
from oarlock.ops.dispatch.operator import MEMBERS, explain, method
from oarlock.ops.shape.creation import shape_from
from oarlock.primitives.collectives import Split, exchange
from oarlock.primitives.creation import number
from oarlock.primitives.movement import copy, narrow, reshaped
from oarlock.primitives.searching import as_run_time_size
from oarlock.sharding import boundaries
from oarlock.sharding.redistribution import real_group
from oarlock.sharding.values import (
    Sharded,
    checked,
    core,
    on_mesh,
    resharded,
    sharding_of,
    with_core,
)
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import set_history

Placements = Sequence[Placement] | None
Model = TypeVar("Model", bound=Module)


def _checked(name: str, x: Any, mesh: Any, placements: Placements) -> tuple[Placement, ...]:
    """One placement for each mesh axis, whose `dim` is not negative."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: expected a tensor, not {type(x).__name__}")
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"{name}: expected a mesh from init_device_mesh, not {type(mesh).__name__}")
    if placements is None:
        return (REPLICATE,) * mesh.ndim
    if not isinstance(placements, Sequence) or not all(
        isinstance(p, Shard | Replicate | Partial) for p in placements
    ):
        raise TypeError(
            f"{name}: placements must be a list of Shard(axis), Replicate() or Partial(), "
            f"not {placements!r}"
        )
    try:
        if len(placements) != mesh.ndim:
            raise ValueError(f"{mesh} needs one placement for each axis, not {list(placements)}")
        return tuple(
            Shard(normalize_axis(p.dim, x.ndim)) if isinstance(p, Shard) else p for p in placements
        )
    except (TypeError, ValueError) as error:
        explain(error, name, (x,))
        raise


def _plain(name: str, x: Tensor, mesh: DeviceMesh) -> Value:
    if sharding_of(x.value) is not None:
        raise ValueError(f"{name}: the tensor is sharded already; use its redistribute()")
    on_mesh(core(x.value), mesh)
    return x.value


def _sharding(x: Tensor, name: str) -> Sharding:
    if (sharding := sharding_of(x.value)) is None:
        raise AttributeError(f"only a sharded tensor has {name}; see ol.distributed")
    return sharding


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh,
    placements: Placements = None,
    *,
    src_data_rank: int | None = 0,
) -> Tensor:
    """A tensor that every rank has whole, spread over a mesh. It is replicated by default.

    The values are those of the rank `src_data_rank`. With None, each rank takes its part of its
    own, and nothing is sent. A leaf gives a new leaf; otherwise derivatives flow through.

    >>> mesh = ol.distributed.init_device_mesh("cpu", (1,))
    >>> x = ol.distributed.distribute_tensor(ol.ones(4, 2), mesh, [ol.distributed.Shard(0)])
    >>> x.placements, ol.sum(x, axis=0).placements
    ((Shard(dim=0),), (Partial(),))
    """
    name, mesh = "distribute_tensor", device_mesh
    wanted = _checked(name, tensor, mesh, placements)
    value = _plain(name, tensor, mesh)
    if src_data_rank not in (None, *range(mesh.size())):
        raise ValueError(f"{name}: {mesh} has no rank {src_data_rank!r}")
    is_variable = is_leaf(tensor) and requires_grad(tensor) and len(context.levels) == 1
    value = detached(value) if is_variable else value
    target = Sharding.replicated(mesh, tensor.ndim).placed(wanted, tensor.shape)
    if src_data_rank is not None and mesh.size() > 1:
        value = with_core(value, _scattered(core(value), value.shape, target, src_data_rank))
    else:
        value = resharded(with_core(value, on_mesh(core(value), mesh)), target)
        value = with_core(value, checked(core(value)))
    kind = Parameter if isinstance(tensor, Parameter) and is_leaf(tensor) else Tensor
    result = wrap(copy(resharded(value, target)), kind)
    return requires_grad_(result) if is_variable else result


def _scattered(whole: Value, shape: Shape, target: Sharding, source: int) -> Sharded:
    """Each rank's part of the `whole` that one of them has."""
    target, group = target.summed(), group_of(target.mesh, range(target.mesh.ndim))
    for _ in range(len(whole.shape) - len(shape)):
        target = target.batched()
    # One more axis, of which only the source holds anything.
    ranks, sizes = range(group.size), list(enumerate(whole.shape))
    have = (
        tuple((0, int(rank == source)) for rank in ranks),
        *(((0, n),) * group.size for _, n in sizes),
    )
    want = (
        ((0, 1),) * group.size,
        *(tuple(target.span(*x, c) for c in group.members) for x in sizes),
    )
    offered = narrow(reshaped(whole, (1, *whole.shape)), 0, 0, int(group.index == source))
    part = exchange(offered, group=group, have=have, want=want, kind="scatter")
    return Sharded(reshaped(part, part.shape[1:]), whole.shape, target)


def from_local(
    local_tensor: Tensor,
    device_mesh: DeviceMesh,
    placements: Placements = None,
    *,
    shape: Sequence[int] | None = None,
) -> Tensor:
    """The sharded tensor of which each rank has a part. It is a copy, and is differentiable.

    Shards may have any lengths, which the ranks tell each other. Given the whole's `shape`, they
    must be those of `distribute_tensor`, and nothing is sent. Parts that are said to be
    replicated must be the same, or the next collective raises an error.
    """
    name, mesh = "from_local", device_mesh
    wanted = _checked(name, local_tensor, mesh, placements)
    value = _plain(name, local_tensor, mesh)
    if shape is not None:
        whole = shape_from(shape)
        fits = len(whole) == len(value.shape)
        sharding = Sharding.replicated(mesh, len(whole)).placed(wanted if fits else (), whole)
        if not (fits and shapes_agree(sharding.local_shape(whole), value.shape)):
            raise ValueError(
                f"{name}: {spell_spec(value)} is not rank {mesh.get_rank()}'s part of shape "
                f"{whole} under {wanted}; leave out shape= if the shards have lengths of their own"
            )
    else:
        find = _lengths_now if context.trace is None else _lengths_later
        sharding = Sharding(mesh, wanted, find(value, Sharding(mesh, wanted, ())))
        whole = tuple(sum(cut or (n,)) for n, cut in zip(value.shape, sharding.lengths))
    params = {"shape": whole, "sharding": sharding, "dual": sharding.summed()}
    return wrap(boundaries.from_local(copy(value), **params))


def _lengths_now(value: Value, sharding: Sharding) -> tuple[Lengths | None, ...]:
    mesh = sharding.mesh
    group = group_of(mesh, range(mesh.ndim))
    parts = shared(
        group.world, f"from_local {sharding.placements}", (value.dtype.name, value.shape)
    )
    found: list[dict[int, int]] = [{} for _ in value.shape]  # for each axis, by shard
    for coordinate, (dtype, shape) in zip(group.members, parts):
        fits = dtype == value.dtype.name and len(shape) == len(found)
        for axis, size in enumerate(shape if fits else ()):
            shard = position(mesh, coordinate, sharding.along(axis))
            fits &= found[axis].setdefault(shard, size) == size
        if not fits:
            listed = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in parts)
            raise ValueError(f"from_local: {listed} make no whole under {sharding.placements}")
    return tuple(
        tuple(sizes[i] for i in sorted(sizes)) if sharding.along(axis) else None
        for axis, sizes in enumerate(found)
    )


def _lengths_later(value: Value, sharding: Sharding) -> tuple[Lengths | None, ...]:
    """In a trace, the lengths are sizes that the program finds."""
    lengths: list[Lengths | None] = []
    for axis, size in enumerate(value.shape):
        group = real_group(sharding.mesh, sharding.along(axis))
        if group is None:
            lengths.append((size,) if sharding.along(axis) else None)
            continue
        own = reshaped(copy(number(size, dtypes.int64)), (1,))
        every = Split(group, (), None).gathered(own, 0)
        counts = (reshaped(narrow(every, 0, i, 1), ()) for i in range(group.size))
        lengths.append(tuple(map(as_run_time_size, counts)))
    return tuple(lengths)


@method
def redistribute(
    x: Tensor, device_mesh: DeviceMesh | None = None, placements: Placements = None
) -> Tensor:
    """A copy of this sharded tensor with other placements on its mesh."""
    sharding = _sharding(x, "redistribute")
    if placements is None:
        raise TypeError("redistribute: give the mesh and the placements, or placements= alone")
    mesh = sharding.mesh if device_mesh is None else device_mesh
    wanted = _checked("redistribute", x, mesh, placements)
    on_mesh(core(x.value), mesh)
    return wrap(copy(resharded(x.value, sharding.placed(wanted, x.shape))))


@method
def to_local(x: Tensor, *, grad_placements: Placements = None) -> Tensor:
    """A read-only copy of this rank's part of a sharded tensor, as a plain one.

    `grad_placements` says how the ranks' gradients make up the whole. Give `Partial()` where each
    rank uses a replicated tensor for its own share of the work.
    """
    sharding = _sharding(x, "to_local")
    dual = sharding.summed()
    if grad_placements is not None:
        wanted = _checked("to_local", x, sharding.mesh, grad_placements)
        if any(isinstance(a, Shard) and a != b for a, b in _both_ways(wanted, dual.placements)):
            raise ValueError(
                f"to_local: {wanted} does not have the shards of {sharding.placements}"
            )
        dual = Sharding(sharding.mesh, wanted, sharding.lengths)
    part = copy(boundaries.to_local(x.value, sharding=sharding, dual=dual))
    if isinstance(data := raw(part), np.ndarray):
        data.flags.writeable = False  # or a write that was meant for `x` would be lost
    return wrap(part)


def _both_ways(a: Sequence[Placement], b: Sequence[Placement]) -> list[tuple[Placement, Placement]]:
    return [*zip(a, b), *zip(b, a)]


@method
def full_tensor(x: Tensor) -> Tensor:
    """The whole of this tensor on every rank, as a plain copy. Every rank must call it."""
    if (sharding := sharding_of(x.value)) is None:
        return wrap(copy(x.value))
    whole = Sharding.replicated(sharding.mesh, x.ndim)
    value = boundaries.to_local(x.value, sharding=whole, dual=whole)
    core(x.value).verify()
    return wrap(copy(value))


def _placements(x: Tensor) -> tuple[Placement, ...]:
    """How a sharded tensor lies along each axis of its mesh."""
    return _sharding(x, "placements").placements


def _device_mesh(x: Tensor) -> DeviceMesh:
    """The mesh of a sharded tensor."""
    return _sharding(x, "device_mesh").mesh


MEMBERS.update(placements=property(_placements), device_mesh=property(_device_mesh))


def distribute_module(
    module: Model,
    device_mesh: DeviceMesh,
    partition_fn: Callable[[str, Module, DeviceMesh], object] | None = None,
    input_fn: Callable[[Module, Any, DeviceMesh], Any] | None = None,
    output_fn: Callable[[Module, Any, DeviceMesh], Any] | None = None,
) -> Model:
    """Put a module's parameters and buffers on a mesh, in place. Make its optimizer afterwards.

    `partition_fn(name, submodule, mesh)` may replace parameters by sharded ones. The rest become
    replicas of the first rank's. `input_fn(module, inputs, mesh)` and `output_fn(module, output,
    mesh)` may replace what goes into a call and what comes out.
    """
    if not isinstance(module, Module):
        raise TypeError(f"distribute_module: expected a module, not {type(module).__name__}")
    if partition_fn is not None:
        for name, part in list(module.named_modules()):
            partition_fn(name, part, device_mesh)
    for x in (*module.parameters(), *module.buffers()):
        if sharding_of(x.value) is None:  # the same objects, so that tied weights stay tied
            replica = distribute_tensor(wrap(detached(x.value)), device_mesh).value
            set_history(x, with_core(x.value, replica))
            x.grad = None
    if input_fn is not None:
        module.register_forward_pre_hook(lambda m, inputs: input_fn(m, inputs, device_mesh))
    if output_fn is not None:
        module.register_forward_hook(lambda m, _, output: output_fn(m, output, device_mesh))
    return module
