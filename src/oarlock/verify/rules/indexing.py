"""Reading and writing by index tensors and masks."""

import math
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, axis_of, between, indices
from oarlock.verify.rules.elementwise import spellings
from oarlock.verify.rules.sizes import along, axis_in, single, with_size


def _length(a: Any) -> int:
    return int(np.atleast_1d(a.x).shape[single(a.axis) or 0])


def _vector(index: Any) -> Any:
    is_column = index.ndim == 2 and index.shape[1] == 1
    require(index.ndim <= 1 or is_column, "the index must be a vector")
    return index.reshape(-1).long()


@rule(
    "gather Tensor.gather",
    static=("axis",),
    inputs={"axis": axis_of("x"), "index": indices(_length)},
)
def gather(xp: Any, x: Any, index: Any, axis: Any = None) -> Any:
    axis = axis_in(single(axis) or 0, x.ndim)
    result = xp.index_select(x, axis, _vector(index))
    return result if index.ndim else result.squeeze(axis)


@rule("index_select Tensor.index_select", inputs={"index": indices(_length)})
def index_select(xp: Any, x: Any, index: Any, axis: int = 0) -> Any:
    return xp.index_select(x, axis, _vector(index))


@rule("index_sample Tensor.index_sample", inputs={"index": indices(lambda a: a.x.shape[-1])})
def index_sample(xp: Any, x: Any, index: Any) -> Any:
    require(x.ndim == index.ndim == 2 and x.shape[0] == index.shape[0], "the rows must match")
    return xp.gather(x, 1, index.long())


def _flat_positions(draw: Draw) -> Any:
    reach = max(draw.a.x.size, 1) * (1 if draw.a.mode == "raise" else 2)
    return draw.rng.integers(-reach, reach, draw.shape)


@rule("take Tensor.take", inputs={"index": _flat_positions})
def take(xp: Any, x: Any, index: Any, mode: str = "raise") -> Any:
    require(mode in ("raise", "wrap", "clip"), f"there is no mode {mode}")
    require(not index.is_floating_point(), "the index must hold integers")
    index = index.long()
    if mode != "raise" and x.numel():
        index = index % x.numel() if mode == "wrap" else xp.clamp(index, 0, x.numel() - 1)
    return x.reshape(-1)[index]


def _coordinates(shape_of: Any) -> Any:
    def constraint(draw: Draw) -> Any:
        sizes = np.resize(np.maximum(shape_of(draw.a), 1), draw.shape[-1:])
        return draw.rng.integers(0, sizes, draw.shape)

    return constraint


def _rows(xp: Any, x: Any, index: Any) -> tuple[Any, Any]:
    """`x` with the axes that `index` addresses merged into one, and the positions along that."""
    require(index.ndim and index.shape[-1] <= x.ndim, "the index has too many coordinates")
    depth = int(index.shape[-1])
    positions = xp.zeros(index.shape[:-1], dtype=xp.int64)
    for axis in range(depth):
        positions = positions * x.shape[axis] + index[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), positions


@rule("gather_nd Tensor.gather_nd", inputs={"index": _coordinates(lambda a: a.x.shape)})
def gather_nd(xp: Any, x: Any, index: Any) -> Any:
    rows, positions = _rows(xp, x, index)
    return rows[positions]


@rule("scatter_nd_add Tensor.scatter_nd_add", inputs={"index": _coordinates(lambda a: a.x.shape)})
def scatter_nd_add(xp: Any, x: Any, index: Any, updates: Any) -> Any:
    rows, positions = _rows(xp, x, index)
    require(updates.shape == (*positions.shape, *rows.shape[1:]), "updates must match the index")
    updates = updates.reshape(positions.numel(), *rows.shape[1:])
    return index_add(xp, rows, positions.reshape(-1), 0, updates).reshape(x.shape)


@rule("scatter_nd", inputs={"index": _coordinates(lambda a: a.shape)})
def scatter_nd(xp: Any, index: Any, updates: Any, shape: Any) -> Any:
    return scatter_nd_add(xp, updates.new_zeros(tuple(shape)), index, updates)


def _scattered_rows(draw: Draw) -> Any:
    return indices(draw.a.x.shape[0], unique=draw.a.overwrite)(draw)


@rule("scatter Tensor.scatter scatter_ Tensor.scatter_", inputs={"index": _scattered_rows})
def scatter(xp: Any, x: Any, index: Any, updates: Any, overwrite: bool = True) -> Any:
    if index.ndim == 0 and updates.ndim < x.ndim:
        updates = updates[None]
    index = _vector(index)
    require(index.shape[0] <= updates.shape[0], "each index needs a row of updates")
    updates = updates[: index.shape[0]]
    if overwrite:
        return xp.index_copy(x, 0, index, updates)
    return xp.index_add(xp.index_fill(x, 0, index, 0), 0, index, updates)


@rule("index_add Tensor.index_add index_add_ Tensor.index_add_", inputs={"index": indices(_length)})
def index_add(xp: Any, x: Any, index: Any, axis: int, value: Any, alpha: Any = 1) -> Any:
    # PyTorch does not look at the indices when there is nothing to add to.
    require(x.shape[axis] != 0 or index.numel() == 0, "an empty axis has no positions")
    return xp.index_add(x, axis, _vector(index), value, alpha=alpha)


def _number(xp: Any, value: Any, like: Any) -> Any:
    # Not every device has float64.
    return (value if xp.is_tensor(value) else xp.tensor(np.asarray(value), device="cpu")).to(like)


@rule(
    "index_fill Tensor.index_fill index_fill_ Tensor.index_fill_",
    inputs={"index": indices(_length, unique=True)},
)
def index_fill(xp: Any, x: Any, index: Any, axis: int, value: Any) -> Any:
    return xp.index_fill(x, axis, _vector(index), _number(xp, value, x))


def _along_axis(unique: Any) -> Any:
    def constraint(draw: Draw) -> Any:
        axis = draw.a.axis
        length = max(draw.a.arr.shape[axis], 1)
        if not unique(draw.a):
            return indices(length)(draw)
        axis %= len(draw.shape)
        orders = draw.rng.random(with_size(draw.shape, axis, length)).argsort(axis)
        return along(orders, axis, np.arange(draw.shape[axis]) % length)

    return constraint


def _check_along(arr: Any, indices: Any) -> None:
    require(arr.ndim == indices.ndim, "arr and indices must have one rank")
    require(not indices.is_floating_point(), "the indices must be integers")


_ALONG = {"input": "arr", "x": "arr", "index": "indices"}


@rule(
    "take_along_axis Tensor.take_along_axis take_along_dim Tensor.take_along_dim",
    inputs={"indices": _along_axis(lambda a: False)},
    aliases=_ALONG,
)
def take_along_axis(xp: Any, arr: Any, indices: Any, axis: int, broadcast: bool = True) -> Any:
    _check_along(arr, indices)
    axis = axis_in(axis, arr.ndim)
    if broadcast and arr.ndim:
        both = xp.broadcast_shapes(*[with_size(t.shape, axis, 1) for t in (arr, indices)])
        arr, indices = (t.expand(with_size(both, axis, t.shape[axis])) for t in (arr, indices))
    return xp.gather(arr, axis, indices.long())


_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}


@rule(
    "put_along_axis Tensor.put_along_axis put_along_axis_ Tensor.put_along_axis_",
    inputs={"indices": _along_axis(lambda a: a.reduce == "assign")},
    aliases=_ALONG,
)
def put_along_axis(
    xp: Any,
    arr: Any,
    indices: Any,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Any:
    _check_along(arr, indices)
    axis, values = axis_in(axis, arr.ndim), _number(xp, values, arr)
    if (
        broadcast
        and arr.ndim
        and all(n >= m for n, m in zip(arr.shape, indices.shape, strict=True))
    ):
        indices = indices.expand(with_size(arr.shape, axis, indices.shape[axis]))
    if broadcast or values.numel() == 1:
        values = values.expand(indices.shape)
    require(values.ndim == indices.ndim, "values and indices must have one rank")
    values = values[tuple(slice(size) for size in indices.shape)]
    if reduce == "assign":
        return xp.scatter(arr, axis, indices.long(), values)
    reduce = _REDUCTIONS.get(reduce, reduce)
    return xp.scatter_reduce(arr, axis, indices.long(), values, reduce, include_self=include_self)


_SOURCES = {"index": indices(lambda a: a.x.shape[a.axis])}


@rule(spellings("scatter_add"), inputs=_SOURCES)
def scatter_add(xp: Any, x: Any, axis: int, index: Any, src: Any) -> Any:
    return scatter_reduce(xp, x, axis, index, src, "sum")


@rule(spellings("scatter_reduce", in_place=False), inputs=_SOURCES)
def scatter_reduce(
    xp: Any, x: Any, axis: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    return put_along_axis(xp, x, index, src, axis, reduce, include_self, broadcast=False)


@rule("multiplex", inputs={"index": indices(lambda a: len(a.inputs))})
def multiplex(xp: Any, inputs: Any, index: Any) -> Any:
    require(len(inputs) > 1 and inputs[0].ndim >= 2, "it takes two or more matrices")
    require(index.ndim == 2 and index.shape[1] == 1, "the index must be a column")
    return xp.stack(list(inputs))[_vector(index), xp.arange(index.shape[0])]


@rule(
    "_C_ops.put_along_axis _C_ops.put_along_axis_",
    inputs={"indices": _along_axis(lambda a: a.reduce == "assign")},
)
def put_along_axis_kernel(
    xp: Any, arr: Any, indices: Any, values: Any, axis: int, reduce: str, include_self: bool
) -> Any:
    return put_along_axis(xp, arr, indices, values, axis, reduce, include_self, broadcast=False)


@rule("shard_index", inputs={"x": between(0, lambda a: a.index_num - 1)})
def shard_index(
    xp: Any, x: Any, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Any:
    require(0 <= shard_id < nshards, "there is no such shard")
    require(x.ndim >= 2 and x.shape[-1] == 1, "the last axis must have size 1")
    size = -(-index_num // nshards)
    return xp.where(x // size == shard_id, x % size, ignore_value)


@rule("masked_fill Tensor.masked_fill masked_fill_ Tensor.masked_fill_")
def masked_fill(xp: Any, x: Any, mask: Any, value: Any) -> Any:
    value = _number(xp, value, x)
    if value.numel() == 1:
        return xp.masked_fill(*xp.broadcast_tensors(x, mask.bool()), value.reshape(()))
    return xp.where(mask.bool(), value, x)


@rule("masked_select Tensor.masked_select")
def masked_select(xp: Any, x: Any, mask: Any) -> Any:
    return xp.masked_select(x, mask)


def _within_value(draw: Draw) -> Any:
    copies = max(draw.a.x.size // draw.values.size, 1)
    return draw.values & (np.cumsum(draw.values).reshape(draw.shape) * copies <= draw.a.value.size)


@rule(
    "masked_scatter Tensor.masked_scatter masked_scatter_ Tensor.masked_scatter_",
    inputs={"mask": _within_value},
)
def masked_scatter(xp: Any, x: Any, mask: Any, value: Any) -> Any:
    return xp.masked_scatter(*xp.broadcast_tensors(x, mask), value)


@rule("where Tensor.where", branches=lambda a: [0] * (a.x is None))
def where(xp: Any, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return xp.argwhere(condition).unbind(1)
    require(x is not None and y is not None, "give both x and y, or neither")
    x, y = (side if xp.is_tensor(side) else xp.tensor(side) for side in (x, y))
    return xp.where(condition, x, y)


@rule("where_ Tensor.where_", writes=True)
def where_(xp: Any, condition: Any, x: Any, y: Any) -> Any:
    return x.copy_(xp.where(condition, x, y))
