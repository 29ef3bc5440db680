"""Sums of second derivatives, in one forward pass."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.autodiff.forward import split
from oarlock.autodiff.laplacian import jacobian_of, laplacian_level
from oarlock.func.boundary import chosen, fresh, pass_on_write, released, tensors_in
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Value, changed, settled
from oarlock.ir.graph import spell_spec
from oarlock.ir.shapes import Shape
from oarlock.primitives.movement import dense, full, moved, reshaped
from oarlock.tensor import Tensor
from oarlock.tensor.views import alias
from oarlock.tracebacks import hiding_frames


class ForwardLaplacian(NamedTuple):
    """Each is nested like the function's outputs. A Jacobian is laid out as by `jacfwd`."""

    value: Any
    jacobian: Any
    laplacian: Any


def _jacobian(y: Value, level: Level, shape: Shape) -> Tensor:
    with changed(device=y.device):
        if (found := jacobian_of(y, level)) is None:
            return fresh(full((*y.shape, *shape), 0, y.dtype))
    return fresh(reshaped(moved(found, 0, len(y.shape)), (*y.shape, *shape)))


def _transformed(func: Callable[..., Any], argnums: int, name: str, *, whole: bool) -> Any:
    @hiding_frames
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        partial, x = chosen(func, argnums, args, kwargs, name)
        if not isinstance(x, Tensor) or x.dtype not in dtypes.FLOATING:
            found = spell_spec(x) if isinstance(x, Tensor) else f"a {type(x).__name__}"
            raise TypeError(f"{name}: the variable must be one tensor of real floats, not {found}")
        with laplacian_level(x.value) as variable:
            level, stand_in = variable.level, alias(x, variable)
            result = partial(stand_in)
            outputs, nesting = tensors_in(result, name, "the function's outputs")
            values = [settled(y.value) for y in outputs]
            made: Any = nesting.unflatten(fresh(dense(split(y, level)[1], y)) for y in values)
            if whole:
                jacobians = nesting.unflatten(_jacobian(y, level, x.shape) for y in values)
                made = ForwardLaplacian(released(result, level), jacobians, made)
            pass_on_write(x, stand_in, variable, level)
        return made

    return differentiated


def laplacian(func: Callable[..., Any], argnums: int = 0) -> Callable[..., Any]:
    """For each output element, the sum of its second derivatives by each element of one argument.

    That is the trace of its Hessian, for a fraction of the work. Give positions the shape
    [particles, dimensions]: what depends on a few particles alone then costs only theirs.

    >>> ol.func.laplacian(lambda x: x[0] ** 2 * x[1] ** 3)(ol.tensor([2.0, 1.0])).item()
    26.0
    """
    return _transformed(func, argnums, "laplacian", whole=False)  # type: ignore[no-any-return]


def forward_laplacian(
    func: Callable[..., Any], argnums: int = 0
) -> Callable[..., ForwardLaplacian]:
    """Like `laplacian`, with the `value` and the `jacobian` that the same pass finds.

    >>> found = ol.func.forward_laplacian(lambda x: ol.sum(x**3))(ol.tensor([2.0, 1.0]))
    >>> found.value.item(), found.jacobian.tolist(), found.laplacian.item()
    (9.0, [12.0, 3.0], 18.0)
    """
    return _transformed(func, argnums, "forward_laplacian", whole=True)  # type: ignore[no-any-return]
