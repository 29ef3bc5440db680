"""`scan`, `while_loop`, `cond` and `checkpoint`, for functions of nested tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.control import rules
from oarlock.control.segments import in_segments
from oarlock.control.tracing import Body, Groups, bound, current_scope
from oarlock.control.writes import Writes
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import spell_spec
from oarlock.ir.origin import user_line
from oarlock.ir.shapes import agree, as_size, estimate, numel, shapes_agree
from oarlock.ir.symbolic import Size, Symbolic
from oarlock.ops.conversion import asarray
from oarlock.primitives import elementwise as ew
from oarlock.primitives.control import Control, row_of
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import reshaped
from oarlock.sharding.values import sharding_of
from oarlock.tensor import Tensor
from oarlock.tracebacks import hiding_frames

__all__ = ["cond", "scan", "while_loop"]

_NUMBERS = bool, int, float, complex, np.generic, Symbolic


class _Tree:
    """Nested tensors. A number among them becomes a tensor, and a None stays as it is."""

    def __init__(self, tree: Any, name: str, role: str) -> None:
        import optree  # slow to import, and most programs never need it

        paths, leaves, self.structure = optree.tree_flatten_with_path(tree)
        self.name, self.labels = name, [role + "".join(f"[{k!r}]" for k in path) for path in paths]
        for label, x in zip(self.labels, leaves):
            if not isinstance(x, (Tensor, *_NUMBERS)):
                raise self.error(TypeError, f"{label} is a {type(x).__name__}, not a tensor")
        self.tensors = [x if isinstance(x, Tensor) else asarray(x) for x in leaves]

    def error(self, kind: type[Exception], message: str) -> Exception:
        return kind(f"{self.name}: {message} (at {user_line()})")

    def values(self) -> list[Value]:
        return [x.value for x in self.tensors]

    def around(self, tensors: Sequence[Tensor]) -> Any:
        return self.structure.unflatten(tensors)

    def require_like(self, other: "_Tree", pairs: Any, whose: tuple[str, str]) -> None:
        """`pairs` has the values of both, and `whose` says where each is from."""
        if self.structure != other.structure:
            nests = f"{self.structure} {whose[0]}, but {other.structure} {whose[1]}"
            raise self.error(TypeError, f"the tensors are nested as {nests}")
        for label, (a, b) in zip(self.labels, pairs):
            differs = "dtype" if a.dtype != b.dtype else ""
            differs = differs or ("" if shapes_agree(a.shape, b.shape) else "shape")
            differs = differs or ("device" if a.shape and a.device != b.device else "")
            if differs:
                specs = f"{spell_spec(a)} {whose[0]}, but {spell_spec(b)} {whose[1]}"
                raise self.error(TypeError, f"the {differs} of {label} differs: it is {specs}")


def _next_carries(carries: _Tree, body: Body, inputs: Sequence[Value], new: Any) -> list[Value]:
    made = _Tree(new, carries.name, "the new carry")
    nodes = list(map(body.result, made.tensors))
    carries.require_like(made, zip(inputs, nodes), ("before a step", "after it"))
    return nodes


def _length(xs: _Tree, length: Any) -> Size:
    sizes = [] if length is None else [("length", as_size(length))]
    for label, x in zip(xs.labels, xs.tensors):
        if not x.ndim:
            raise xs.error(ValueError, f"{label} is 0-d, and so has no rows to scan")
        sizes.append((label, x.shape[0]))
    if not sizes:
        raise xs.error(ValueError, "with no xs, give the length")
    for label, size in sizes[1:]:
        if not agree(size, sizes[0][1]):
            raise xs.error(ValueError, f"{label} has {size} rows, but {sizes[0][0]} {sizes[0][1]}")
    if length is not None and sizes[0][1] < 0:
        raise xs.error(ValueError, f"the length cannot be {length}")
    return sizes[0][1]


@hiding_frames
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """The last carry and the stacked `y`s of `carry, y = step(carry, x)`, for each row `x` of `xs`.

    All may be nested, and `xs` and `y` may be None. `step` is traced once. A backward pass keeps
    each step's carry and computes the rest again; with `checkpoint`, it keeps about `sqrt(length)`
    carries twice over, for one more forward pass.

    >>> total, sums = ol.scan(lambda s, x: (s + x, s + x), ol.tensor(0), ol.arange(4))
    >>> int(total), sums.tolist()
    (6, [0, 1, 3, 6])
    """
    carries, rows = _Tree(init, "scan", "carry"), _Tree(xs, "scan", "xs")
    steps, count = _length(rows, length), len(carries.tensors)
    groups: Groups = carries.values(), rows.values(), ()
    body = Body(current_scope(), [*groups[0], *map(row_of, groups[1])], as_called=True)
    with body.running():
        given = body.arguments()
        made = step(carries.around(given[:count]), rows.around(given[count:]))
        if not (isinstance(made, tuple | list) and len(made) == 2):
            raise carries.error(TypeError, "step must return (carry, y), where y may be None")
        ys = _Tree(made[1], "scan", "y")
        body.made = _next_carries(carries, body, body.inputs, made[0])
        body.made += map(body.result, ys.tensors)
    writes = Writes([body])
    groups = writes.carried(body, groups)
    apply: Any = rules.scan
    if checkpoint and (size := math.isqrt(estimate(steps))) > 1:
        apply = functools.partial(in_segments, size)
    results = bound(apply, [body], groups, length=steps, reverse=bool(reverse), history=False)
    tensors = writes.commit(results, count)
    return carries.around(tensors[:count]), ys.around(tensors[count:])


def _test(flag: Any, name: str, role: str) -> Value:
    tree = _Tree(flag, name, role)
    if not tree.structure.is_leaf() or numel(tree.tensors[0].shape) != 1:
        found = spell_spec(flag) if isinstance(flag, Tensor) else repr(flag)
        raise tree.error(TypeError, f"{role} must be a bool or have one element, not {found}")
    return converted(reshaped(tree.values()[0], ()), dtypes.bool_)


def _operands(given: Any, name: str, role: str) -> tuple[Any, ...]:
    if not isinstance(given, tuple | list):
        found = type(given).__name__
        raise TypeError(f"{name}: {role} must be a tuple, not a {found} (at {user_line()})")
    return tuple(given)


@hiding_frames
def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried: Sequence[Any]
) -> tuple[Any, ...]:
    """The tuple that `while cond_fn(*carried): carried = body_fn(*carried)` ends with.

    The functions are traced, and not called for each step. Derivatives work in both modes.

    >>> x, steps = ol.while_loop(lambda x, i: x < 100, lambda x, i: (x * x, i + 1), (2.0, 0))
    >>> float(x), int(steps)
    (256.0, 3)
    """
    carries = _Tree(_operands(carried, "while_loop", "carried"), "while_loop", "carried")
    count, role = len(carries.tensors), "what cond_fn returns"
    first = _test(cond_fn(*carries.around(carries.tensors)), "while_loop", role)
    groups: Groups = [first, np.int64(0), *carries.values()], (), ()
    body = Body(current_scope(), groups[0], as_called=True)
    with body.running():
        new = body_fn(*carries.around(body.arguments()[2:]))
        new = tuple(new) if isinstance(new, tuple | list) else (new,)
        nodes = _next_carries(carries, body, body.inputs[2:], new)
        again = _test(cond_fn(*carries.around(body.arguments(nodes))), "while_loop", role)
        body.made = [again, ew.add(body.inputs[1], 1), *nodes]
    writes = Writes([body])
    results = bound(rules.while_loop, [body], writes.carried(body, groups))
    return carries.around(writes.commit(results[2:], count))  # type: ignore[no-any-return]


def _called(primitive: Control, bodies: Sequence[Body], test: Sequence[Value]) -> list[Tensor]:
    writes, count = Writes(bodies), len(bodies[0].made)
    for body in bodies:
        body.made += writes.latest(body)
    return writes.commit(bound(primitive, bodies, ((), (), test)), count)


@hiding_frames
def cond(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, where a tensor may decide.

    Both functions are then traced, and must return like tensors. Only one runs, and only that one
    has a say in derivatives, under `vmap` too.

    >>> x = ol.tensor(-4.0)
    >>> float(ol.cond(x > 0, ol.sqrt, ol.abs, (x,)))
    4.0
    """
    operands = _operands(operands, "cond", "operands")
    if isinstance(pred, _NUMBERS):
        return (true_fn if pred else false_fn)(*operands)
    test, scope, trees = _test(pred, "cond", "pred"), current_scope(), []
    bodies = [Body(scope, [test], as_called=True) for _ in range(2)]
    for body, function in zip(bodies, (true_fn, false_fn)):
        with body.running():
            trees.append(_Tree(function(*operands), "cond", "result"))
            body.made = list(map(body.result, trees[-1].tensors))
    pairs = zip(bodies[0].made, bodies[1].made)
    trees[0].require_like(trees[1], pairs, ("from true_fn", "from false_fn"))
    return trees[0].around(_called(rules.cond, bodies, [test]))


def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, but a backward pass keeps only the tensors that it reads, and computes the rest again.

    `fn` is traced once for each call, so it sees the same random numbers both times, and its
    writes happen once.

    >>> block = ol.func.checkpoint(lambda x: ol.sin(x * x))
    >>> float(ol.func.grad(block)(ol.tensor(0.0)))
    0.0
    """

    @hiding_frames
    @functools.wraps(fn, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        import optree

        nest: Any = args, kwargs
        given = optree.tree_leaves(nest)
        if any(isinstance(x, Tensor) and sharding_of(x.value) for x in given):
            return fn(*args, **kwargs)  # a body would gather its operands
        body = Body(current_scope(), (), as_called=True)
        with body.running():
            leaves, structure = optree.tree_flatten(fn(*args, **kwargs))
            body.made = [body.result(x) for x in leaves if isinstance(x, Tensor)]
        made = iter(_called(rules.checkpoint, [body], ()))
        return structure.unflatten(next(made) if isinstance(x, Tensor) else x for x in leaves)

    return checkpointed
