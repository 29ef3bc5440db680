"""Joining tensors, and cutting them into parts."""

from typing import Any

import numpy as np

from oarlock.verify import renames, require, rule
from oarlock.verify.constraints import Draw
from oarlock.verify.rules.sizes import completing, entries, gaps, single

renames(
    "x",
    {
        "hstack": "hstack",
        "vstack row_stack": "vstack",
        "dstack": "dstack",
        "column_stack": "column_stack",
    },
)


def _joinable_axis(draw: Draw) -> int:
    shapes = np.array([part.shape for part in draw.a.x])
    return int(np.argmax((shapes != shapes[0]).any(0)))


@rule("concat cat concatenate _C_ops.concat", static=("axis",), inputs={"axis": _joinable_axis})
def concat(xp: Any, x: Any, axis: Any = 0) -> Any:
    axis = single(axis)
    require(len({part.ndim for part in x}) == 1, "the tensors must have one rank")
    return xp.cat(list(x), axis)


@rule("stack")
def stack(xp: Any, x: Any, axis: int = 0) -> Any:
    return xp.stack(list(x), axis)


@rule("block_diag")
def block_diag(xp: Any, inputs: Any) -> Any:
    return xp.block_diag(*inputs)


def _divisible_axis(parts: str) -> Any:
    def constraint(draw: Draw) -> int:
        given, shape = getattr(draw.a, parts), draw.a.x.shape
        if isinstance(given, int):
            return int(np.argmax([size % given == 0 for size in shape]))
        sizes = gaps(given)
        is_open = None in sizes or -1 in sizes
        return int(np.argmax(shape if is_open else [size == sum(entries(given)) for size in shape]))

    return constraint


def _sections(a: Any, given: list[Any]) -> list[int]:
    rest = a.x.shape[single(a.axis)] - sum(size for size in given if size not in (None, -1))
    share, extra = divmod(rest, given.count(None) + given.count(-1))
    return [share + extra * (i == given.index(None)) for i in range(len(given))]


@rule(
    "split Tensor.split",
    static=("num_or_sections", "axis"),
    inputs={
        "axis": _divisible_axis("num_or_sections"),
        "num_or_sections": completing("num_or_sections", _sections),
    },
)
def split(xp: Any, x: Any, num_or_sections: Any, axis: Any = 0) -> Any:
    axis = single(axis)
    length = x.shape[axis]
    if isinstance(num_or_sections, int):
        require(num_or_sections > 0 and length % num_or_sections == 0, "the parts must be equal")
        return xp.split(x, [length // num_or_sections] * num_or_sections, axis)
    sizes = entries(num_or_sections)
    require(sizes.count(-1) <= 1, "only one size may be -1")
    return xp.split(x, [length - sum(sizes) - 1 if size == -1 else size for size in sizes], axis)


@rule("chunk Tensor.chunk", static=("axis",), inputs={"axis": _divisible_axis("chunks")})
def chunk(xp: Any, x: Any, chunks: Any, axis: Any = 0) -> Any:
    return split(xp, x, chunks, axis)


@rule("tensor_split Tensor.tensor_split", aliases={"indices_or_sections": "num_or_indices"})
def tensor_split(xp: Any, x: Any, num_or_indices: Any, axis: int = 0) -> Any:
    return xp.tensor_split(x, num_or_indices, axis)


@rule("hsplit Tensor.hsplit")
def hsplit(xp: Any, x: Any, num_or_indices: Any) -> Any:
    return xp.tensor_split(x, num_or_indices, int(x.ndim > 1))


@rule("vsplit Tensor.vsplit")
def vsplit(xp: Any, x: Any, num_or_indices: Any) -> Any:
    require(x.ndim >= 2, "x needs two axes")
    return xp.tensor_split(x, num_or_indices, 0)


@rule("dsplit Tensor.dsplit")
def dsplit(xp: Any, x: Any, num_or_indices: Any) -> Any:
    return xp.tensor_split(x, num_or_indices, 2)


@rule("unbind Tensor.unbind")
def unbind(xp: Any, x: Any, axis: int = 0) -> Any:
    return xp.unbind(x, axis)


@rule("unstack Tensor.unstack")
def unstack(xp: Any, x: Any, axis: int = 0, num: Any = None) -> Any:
    require(num is None or num == x.shape[axis], "num must be the size of the axis")
    return xp.unbind(x, axis)
