"""The ways into and out of sharded values that derivatives have to know of.

`from_local` and `to_local` are each other's transposes. `sharding` says how the local values make
up the whole, and `dual` how their cotangents do.
"""

from collections.abc import Sequence
from typing import Any

from oarlock.ir.dispatch import Value
from oarlock.ir.mesh import DeviceMesh
from oarlock.ir.placements import Sharding
from oarlock.ir.shapes import Shape
from oarlock.sharding.values import Boundary, Sharded, checked, following, on_mesh


class _Crossing(Boundary):
    def transpose(
        self,
        i: int,
        g: Value,
        out: Value,
        x: Value,
        *,
        sharding: Sharding,
        dual: Sharding,
        **_: Any,
    ) -> Value:
        if self is from_local:
            return to_local(g, sharding=dual, dual=sharding)
        if dual.is_replicated and sharding.is_replicated:
            return g
        return from_local(g, shape=x.shape, sharding=dual, dual=sharding)

    def batch(
        self, mapped: Sequence[bool], x: Value, *, sharding: Sharding, dual: Sharding, **params: Any
    ) -> Value:
        shapes = {name: (x.shape[0], *shape) for name, shape in params.items()}
        return self(x, sharding=sharding.batched(), dual=dual.batched(), **shapes)


class FromLocal(_Crossing):
    def lifted(self, value: Value, mesh: DeviceMesh) -> Sharded:
        return on_mesh(value, mesh)  # it is this rank's own

    def cross(self, x: Sharded, *, shape: Shape, sharding: Sharding, dual: Sharding) -> Value:
        own = x.part(Sharding.replicated(sharding.mesh, len(x.shape)))
        return checked(Sharded(own, shape, sharding))


class ToLocal(_Crossing):
    def cross(self, x: Sharded, *, sharding: Sharding, dual: Sharding) -> Value:
        return x.part(sharding)


class Follow(Boundary):
    """`following`, as a step that a view can repeat."""

    is_view = True

    def cross(self, x: Sharded, *, sharding: Sharding) -> Value:
        return following(x, sharding)

    def reference(self, x: Any, *, sharding: Sharding) -> Any:
        return x

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, sharding: Sharding) -> Value:
        return g

    def restore(self, x: Value, new: Value, *, sharding: Sharding) -> Value:
        return new

    def batch(self, mapped: Sequence[bool], x: Value, *, sharding: Sharding) -> Value:
        return self(x, sharding=sharding)


from_local = FromLocal("from_local")
to_local = ToLocal("to_local")
follow = Follow("follow")
