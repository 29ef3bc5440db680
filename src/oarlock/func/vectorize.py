"""`vmap`: runs a function of one example on a whole batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autodiff.batching import Batched
from oarlock.func.boundary import flatten, fresh, lowered, pass_on_write
from oarlock.ir.dispatch import new_level, settled
from oarlock.ir.shapes import agree, normalize_axis
from oarlock.ir.symbolic import Size
from oarlock.primitives.movement import broadcast, concat, moved, permute, slice_
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import alias, view
from oarlock.tracebacks import hiding_frames


def _axes(dims: Any, tree: Any, name: str) -> list[int | None]:
    """One axis or None for each leaf of `tree`, from a prefix of it."""
    import optree

    if isinstance(dims, list | tuple) and type(tree) in (list, tuple):
        dims = type(tree)(dims)
    try:
        axes: list[Any] = optree.broadcast_prefix(dims, tree, none_is_leaf=True)
    except ValueError:
        raise ValueError(f"vmap: {name}={dims} does not fit {flatten(tree)[1]}") from None
    if not all(axis is None or isinstance(axis, int) for axis in axes):
        raise TypeError(f"vmap: {name}={dims} may hold only integers and None")
    return axes


def _examples_first(x: Any, axis: int) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"vmap: cannot map over a {type(x).__name__}; give it in_dims=None")
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"vmap: cannot map over axis {axis} of a tensor of shape {x.shape}")
    axis %= x.ndim
    others = (i for i in range(x.ndim) if i != axis)
    return view(x, permute, axes=(axis, *others)) if axis else x


def _batch_size(batches: Sequence[Tensor]) -> Size:
    sizes = [x.shape[0] for x in batches]
    if not sizes:
        raise ValueError("vmap: no positional argument is mapped")
    if not all(agree(size, sizes[0]) for size in sizes):
        raise ValueError(f"vmap: the mapped axes differ in size: {sizes}")
    return sizes[0]


def _run(
    call: Callable[[dict[int, Tensor]], Any],
    batches: dict[int, Tensor],
    out_dims: Any,
    randomness: str,
) -> tuple[list[Any], list[int | None], Any]:
    """The leaves of `call(examples)`, the axis that holds the examples in each, and their nest."""
    size = _batch_size(list(batches.values()))
    with new_level() as level:
        vars(level).update(randomness=randomness, batch_size=size)
        values = {i: Batched(x.value, level) for i, x in batches.items()}
        examples = {i: alias(x, values[i]) for i, x in batches.items()}
        result = call(examples)
        outputs, nesting = flatten(result)
        single = nesting.is_leaf() and isinstance(out_dims, tuple) and len(out_dims) == 1
        axes = _axes(out_dims[0] if single else out_dims, result, "out_dims")
        for i, (y, axis) in enumerate(zip(outputs, axes)):
            if not isinstance(y, Tensor):
                if axis is not None:
                    raise TypeError(f"vmap: an output is a {type(y).__name__}, not a tensor")
                continue
            value = settled(y.value)
            whole = lowered(value, level)
            if axis is not None:
                whole = broadcast(value, shape=(size, *y.shape)) if whole is value else whole
                whole = moved(whole, 0, normalize_axis(axis, y.ndim + 1))
            elif whole is not value:
                raise ValueError("vmap: an output with out_dims=None differs between examples")
            outputs[i] = fresh(whole)
        for i, x in batches.items():
            pass_on_write(x, examples[i], values[i], level)
    return outputs, axes, nesting


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` mapped over the axes `in_dims` of its positional arguments, with no Python loop.

    `in_dims` and `out_dims` are axes or None, nested like the arguments and the results or less
    deeply. `randomness` is "error", "same" or "different": whether examples share random draws.
    `chunk_size` bounds memory by running that many examples at a time.

    >>> rows = ol.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> ol.func.vmap(lambda x, y: ol.sum(x * y), in_dims=(0, None))(rows, rows[0]).tolist()
    [5.0, 11.0]
    """
    if randomness not in ("error", "same", "different"):
        raise ValueError(f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be positive, not {chunk_size}")
    if chunk_size is not None and randomness == "same":
        raise ValueError("vmap: chunks cannot share random draws; leave chunk_size out")

    @hiding_frames
    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        batches = {
            i: _examples_first(leaves[i], axis)
            for i, axis in enumerate(_axes(in_dims, args, "in_dims"))
            if axis is not None
        }

        def call(examples: dict[int, Tensor]) -> Any:
            arguments: Any = structure.unflatten(examples.get(i, x) for i, x in enumerate(leaves))
            return func(*arguments, **kwargs)

        size = _batch_size(list(batches.values()))
        if chunk_size is None or size <= chunk_size:
            outputs, _, nesting = _run(call, batches, out_dims, randomness)
            return nesting.unflatten(outputs)
        chunks = []
        for start in range(0, size, chunk_size):
            where = {"axis": 0, "start": start, "size": min(chunk_size, size - start), "step": 1}
            part = {i: view(x, slice_, **where) for i, x in batches.items()}
            outputs, axes, nesting = _run(call, part, out_dims, randomness)
            chunks.append(outputs)
        return nesting.unflatten(
            ys[0] if axis is None else wrap(concat(*[y.value for y in ys], axis=axis % ys[0].ndim))
            for ys, axis in zip(zip(*chunks), axes)
        )

    return mapped
