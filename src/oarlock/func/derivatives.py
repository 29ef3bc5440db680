"""Derivatives of functions along one direction: `jvp`, `vjp` and `grad`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autodiff.backward import backpropagate
from oarlock.autodiff.forward import Dual, split
from oarlock.autodiff.sharded import placed_gradients
from oarlock.autodiff.tape import Entry, Tracked, peeled, spelled_out
from oarlock.func.boundary import (
    Argnums,
    chosen,
    fresh,
    pass_on_write,
    released,
    tensors_in,
    variables_in,
    without_aux,
)
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed, context, new_level, settled
from oarlock.ir.graph import spell_spec
from oarlock.ir.shapes import shapes_agree
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.movement import dense, filled_like
from oarlock.tensor import Tensor
from oarlock.tensor.views import alias
from oarlock.tracebacks import hiding_frames


def _matching(
    tree: Any, like: Sequence[Tensor], structure: Any, name: str, role: str
) -> list[Value]:
    """The values in `tree`, one in the shape and dtype of each tensor of `like`."""
    leaves, found = tensors_in(tree, name, role)
    if found != structure:
        raise ValueError(f"{name}: {role} are nested as {found}, but should be as {structure}")
    for x, model in zip(leaves, like):
        if not shapes_agree(x.shape, model.shape):
            raise ValueError(f"{name}: {role} hold shape {x.shape} where {model.shape} belongs")
    return [converted(x.value, model.dtype) for x, model in zip(leaves, like)]


def push_forward(
    func: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool, name: str
) -> tuple[Any, Any, Any]:
    """The outputs of `func(*primals)`, their tangents and its auxiliary result."""
    inputs, structure = variables_in(primals, name)
    directions = _matching(tangents, inputs, structure, name, "the tangents")
    with new_level() as level:
        values = [Dual(x.value, level, t) for x, t in zip(inputs, directions)]
        stand_ins = list(map(alias, inputs, values))
        result, aux = without_aux(func(*structure.unflatten(stand_ins)), has_aux, name)
        outputs, nesting = tensors_in(result, name, "the function's outputs")
        slopes = [fresh(dense(split(settled(y.value), level)[1], y.value)) for y in outputs]
        result, aux = released((result, aux), level)
        for x, stand_in, value in zip(inputs, stand_ins, values):
            pass_on_write(x, stand_in, value, level)
    return result, nesting.unflatten(slopes), aux


@hiding_frames
def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, by forward mode.

    >>> value, slope = ol.func.jvp(lambda x: x**3, (ol.tensor(2.0),), (ol.tensor(1.0),))
    >>> float(value), float(slope)
    (8.0, 12.0)
    """
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise TypeError("jvp: primals and tangents must be tuples, with one item per argument")
    return push_forward(func, primals, tangents, has_aux, "jvp")[: 3 if has_aux else 2]


class Recording:
    """One call of a function, on a tape of its own, ready to be run backward."""

    def __init__(
        self, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, name: str
    ) -> None:
        self.inputs, self.structure = variables_in(primals, name)
        self._variables = [Entry() for _ in self.inputs]
        with new_level(reverse=True) as level:
            stand_ins = [
                alias(x, Tracked(x.value, level, variable))
                for x, variable in zip(self.inputs, self._variables)
            ]
            arguments: Any = self.structure.unflatten(stand_ins)
            result, aux = without_aux(func(*arguments), has_aux, name)
            outputs, self.nesting = tensors_in(result, name, "the function's outputs")
            self._roots = [peeled(settled(y.value), level)[1] for y in outputs]
            self.outputs, self.aux = released((outputs, aux), level)
        self.result: Any = self.nesting.unflatten(self.outputs)

    def pull_back(self, cotangents: Sequence[Value], *, retain_graph: bool) -> Any:
        """The gradient of each argument, nested like it, given one cotangent per output."""
        pairs = zip(self._roots, cotangents)
        seeds = [(root, conjugated(g)) for root, g in pairs if root is not None]
        found = backpropagate(seeds, self._variables, retain_graph=retain_graph)
        found = [conjugated(spelled_out(g, x.value)) for g, x in zip(found, self.inputs)]
        return self.structure.unflatten(map(fresh, placed_gradients(found, self.inputs)))


@hiding_frames
def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple of the arguments'.

    >>> value, pull_back = ol.func.vjp(lambda x: x**3, ol.tensor(2.0))
    >>> float(pull_back(ol.tensor(0.5))[0])
    6.0
    """
    call = Recording(func, primals, has_aux, "vjp")

    @hiding_frames
    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        paused = {None: context.paused, True: -1, False: len(context.levels) - 1}[create_graph]
        with changed(paused=paused):
            seeds = _matching(cotangents, call.outputs, call.nesting, "vjp", "the cotangents")
            return call.pull_back(seeds, retain_graph=retain_graph)

    return (call.result, pull_back, call.aux) if has_aux else (call.result, pull_back)


def _gradient(func: Callable[[Any], Any], selected: Any, has_aux: bool) -> tuple[Any, Any, Any]:
    call = Recording(func, (selected,), has_aux, "grad")
    y = call.result
    if not isinstance(y, Tensor) or y.ndim or y.dtype not in dtypes.FLOATING:
        found = spell_spec(y) if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise TypeError(
            f"grad: the function must return a real 0-d tensor, not {found}; use jacrev or vjp "
            "for other outputs, or has_aux=True to return more"
        )
    return call.pull_back([filled_like(y.value, 1)], retain_graph=False)[0], y, call.aux


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, for a function that returns the gradient and then what `func` returns."""

    @hiding_frames
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value, aux = _gradient(*chosen(func, argnums, args, kwargs, "grad"), has_aux)
        return gradient, ((value, aux) if has_aux else value)

    return differentiated


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a real scalar function by the arguments `argnums`, nested like them.

    With `has_aux`, `func` returns `(scalar, aux)` and the result returns `(gradient, aux)`.

    >>> float(ol.func.grad(ol.func.grad(lambda x: x**3))(ol.tensor(2.0)))
    12.0
    """

    @hiding_frames
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, _, aux = _gradient(*chosen(func, argnums, args, kwargs, "grad"), has_aux)
        return (gradient, aux) if has_aux else gradient

    return differentiated
