"""Whole Jacobians: `vjp` or `jvp`, mapped over a basis."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.func.boundary import Argnums, chosen, flatten, fresh, variables_in
from oarlock.func.derivatives import Recording, push_forward
from oarlock.func.vectorize import vmap
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed
from oarlock.ir.shapes import numel
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.elementwise import add, eq
from oarlock.primitives.movement import moved, narrow, reshaped
from oarlock.tensor import Tensor, wrap
from oarlock.tracebacks import hiding_frames


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The identity matrix over all the tensors' elements, as one batch for each tensor."""
    total, start = sum(numel(x.shape) for x in tensors), 0
    batches = []
    for x in tensors:
        size: Any = numel(x.shape)
        with changed(device=x.value.device):
            ones = eq(positions(total, 0, 2), add(positions(size, 1, 2), start))
        batches.append(wrap(converted(reshaped(ones, (total, *x.shape)), x.dtype)))
        start += size
    return batches


def _blocks(value: Value, axis: int, tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Cut an axis that runs over the basis of `tensors` into the shape of each."""
    start: Any = 0
    for x in tensors:
        block = narrow(value, axis, start, numel(x.shape))
        yield fresh(reshaped(block, (*value.shape[:axis], *x.shape, *value.shape[axis + 1 :])))
        start += numel(x.shape)


def _require_real(tensors: Sequence[Tensor], name: str) -> None:
    for x in tensors:
        if x.dtype not in dtypes.FLOATING:
            raise TypeError(f"{name}: inputs and outputs must be real floats, not {x.dtype}")


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian by reverse mode, which suits few outputs.

    It is nested like the outputs and, within each, like the arguments. A block has the output's
    axes and then the input's.

    >>> ol.func.jacrev(lambda x: x * x[0])(ol.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """

    @hiding_frames
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, selected = chosen(func, argnums, args, kwargs, "jacrev")
        call = Recording(partial, (selected,), has_aux, "jacrev")
        _require_real([*call.inputs, *call.outputs], "jacrev")

        def row(*seeds: Tensor) -> Any:
            return call.pull_back([g.value for g in seeds], retain_graph=True)[0]

        rows, structure = flatten(vmap(row, chunk_size=chunk_size)(*_basis(call.outputs)))
        by_input = [list(_blocks(x.value, 0, call.outputs)) for x in rows]
        result = call.nesting.unflatten(
            structure.unflatten(blocks[i] for blocks in by_input) for i in range(len(call.outputs))
        )
        return (result, call.aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """The Jacobian by forward mode, which suits few inputs. It is laid out as by `jacrev`."""

    @hiding_frames
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, selected = chosen(func, argnums, args, kwargs, "jacfwd")
        inputs, structure = variables_in(selected, "jacfwd")

        def column(*tangents: Tensor) -> Any:
            direction = structure.unflatten(tangents)
            return push_forward(partial, (selected,), (direction,), has_aux, "jacfwd")[1:]

        found, aux = vmap(column, out_dims=(0, None), randomness=randomness)(*_basis(inputs))
        columns, nesting = flatten(found)
        _require_real([*inputs, *columns], "jacfwd")
        result = nesting.unflatten(
            structure.unflatten(_blocks(moved(y.value, 0, y.ndim - 1), y.ndim - 1, inputs))
            for y in columns
        )
        return (result, aux) if has_aux else result

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The second derivatives, by forward mode over reverse mode.

    >>> ol.func.hessian(lambda x: x[0] ** 2 * x[1])(ol.tensor([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    return jacfwd(jacrev(func, argnums), argnums)
