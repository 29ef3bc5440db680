"""Puts the results of max pooling back where they came from."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.ir.shapes import numel, shapes_agree
from oarlock.nn.functional.sliding import per_axis, registered
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.shape.manipulation import Sizes, listed, reshape
from oarlock.ops.shape.positions import index_of
from oarlock.primitives.indexing import unwrapped
from oarlock.tensor import Tensor, wrap


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sizes | None = None,
    ) -> Tensor:
        """Zeros, with each element of `input` at the place that max pooling gave in `indices`.

        Several sizes pool to the same one; `output_size` chooses among them.
        """
        shape, places = value_of(input).shape, index_of(indices)
        if len(shape) - rank not in (1, 2) or not shapes_agree(shape, places.shape):
            raise ValueError(f"input and indices need one shape, of {rank + 1} or {rank + 2} axes")
        kernel = per_axis(kernel_size, rank, "kernel_size", 1)
        steps = kernel if stride is None else per_axis(stride, rank, "stride", 1)
        axes = zip(shape[-rank:], kernel, steps, per_axis(padding, rank, "padding", 0))
        sizes = tuple((n - 1) * s + k - 2 * p for n, k, s, p in axes)
        if output_size is not None:
            given = per_axis(listed(output_size)[-rank:], rank, "output_size", 0)
            if not all(n - s < m < n + s for n, m, s in zip(sizes, given, steps)):
                raise ValueError(f"output_size must be within a stride of {sizes}, not {given}")
            sizes = given
        planes, area = shape[:-rank], numel(per_axis(sizes, rank, "the output's size", 0))
        flat = wrap(unwrapped(places)).flatten(-rank)
        spread = input.new_zeros((*planes, area)).scatter(-1, flat, input.flatten(-rank))
        return reshape(spread, (*planes, *sizes))

    return registered(max_unpool, f"max_unpool{rank}d")


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
