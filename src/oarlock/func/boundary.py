"""How nested arguments enter a transformation, and how results leave it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Value, Wrapped, settled
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import assign, followers

if TYPE_CHECKING:
    from optree import PyTreeSpec

Argnums: TypeAlias = int | tuple[int, ...]


def flatten(tree: Any) -> tuple[list[Any], PyTreeSpec]:
    import optree  # slow to import, and most programs never need it

    return optree.tree_flatten(tree, none_is_leaf=True)


def tensors_in(tree: Any, name: str, role: str) -> tuple[list[Tensor], PyTreeSpec]:
    """The leaves of `tree`, which must be tensors, and its structure."""
    leaves, structure = flatten(tree)
    for x in leaves:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: {role} must be tensors, not {type(x).__name__}")
    return leaves, structure


def variables_in(tree: Any, name: str) -> tuple[list[Tensor], PyTreeSpec]:
    leaves, structure = tensors_in(tree, name, "the arguments to differentiate by")
    for x in leaves:
        if x.dtype not in dtypes.INEXACT:
            raise TypeError(f"{name}: cannot differentiate by a tensor of {x.dtype}")
    return leaves, structure


def lowered(value: Value, level: Level) -> Value:
    """`value` as the code around the transformation at `level` sees it."""
    return value.inner if isinstance(value, Wrapped) and value.level is level else value


def fresh(value: Value) -> Tensor:
    """A result that shares memory with no argument, no saved value and no other result."""
    return wrap(copy(value))


def released(tree: Any, level: Level) -> Any:
    """`tree` with its tensors taken out of the transformation at `level`."""
    leaves, structure = flatten(tree)
    return structure.unflatten(
        fresh(lowered(settled(x.value), level)) if isinstance(x, Tensor) else x for x in leaves
    )


def pass_on_write(x: Tensor, stand_in: Tensor, given: Value, level: Level) -> None:
    """If `stand_in` was written since it held `given`, give `x` the derivatives of that write.

    The two share their data already.
    """
    if stand_in.value is not given:
        new = lowered(stand_in.value, level)
        if followers(new) or followers(x.value):
            assign(x, new)


def without_aux(result: Any, has_aux: bool, name: str) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{name}: with has_aux=True, the function must return (output, aux)")
    return result


def chosen(
    func: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any, name: str
) -> tuple[Callable[[Any], Any], Any]:
    """`func` as a function of what `argnums` selects, one argument or a tuple, and that value."""
    single = not isinstance(argnums, tuple | list)
    numbers: Any = (argnums,) if single else argnums
    for number in numbers:
        if not isinstance(number, int) or not -len(args) <= number < len(args):
            raise ValueError(f"{name}: argnums={argnums}, with {len(args)} positional arguments")
    positions = [number % len(args) for number in numbers]
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums={argnums} must name one or more distinct arguments")

    def partial(selected: Any) -> Any:
        given = dict(zip(positions, (selected,) if single else selected))
        return func(*[given.get(i, x) for i, x in enumerate(args)], **kwargs)

    return partial, args[positions[0]] if single else tuple(args[i] for i in positions)
