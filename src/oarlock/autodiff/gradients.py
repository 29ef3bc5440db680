"""Derivatives as tensors see them: `requires_grad`, `detach`, `grad` and `backward`.

The tape transposes complex cotangents. Gradients follow PyTorch, whose are their conjugates, so
this module conjugates on the way in and on the way out.
"""

from collections.abc import Sequence
from typing import Any

from oarlock.autodiff.backward import backpropagate, history
from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual
from oarlock.autodiff.sharded import placed_gradients
from oarlock.autodiff.tape import ZERO, Entry, Flat, Leaf, Tracked, is_variable, tracked
from oarlock.ir import dtypes
from oarlock.ir.bodies import stopped
from oarlock.ir.dispatch import Level, Value, Wrapped, changed, context, new_level, settled
from oarlock.ir.shapes import agree, numel, shapes_agree
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.elementwise import add
from oarlock.primitives.movement import broadcasted, copy, filled_like
from oarlock.tensor.tensor import Tensor, current, wrap
from oarlock.tensor.views import alias, set_history
from oarlock.tensor.writes import assign
from oarlock.tracebacks import hiding_frames


def requires_grad(x: Tensor) -> bool:
    return tracked(x.value) is not None


def is_leaf(x: Tensor) -> bool:
    follower = tracked(x.value)
    return follower is None or is_variable(follower.entry)


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording derivatives with respect to `x`."""
    value, follower = x.value, tracked(x.value)
    if not requires_grad:
        if not is_leaf(x):
            raise RuntimeError("only a leaf can stop requiring grad; use detach()")
        if follower is not None:
            current(x)._leaf = follower.level, follower.entry
            set_history(x, detached(value))
        return x
    level = next(level for level in reversed(context.levels) if level.differentiates_in_reverse)
    if follower is not None and follower.level is level:
        return x
    if value.dtype not in dtypes.INEXACT:
        raise TypeError(f"only floating and complex tensors can require grad, not {value.dtype}")
    value = settled(value)
    if isinstance(value, Wrapped) and value.level > level:
        raise RuntimeError("inside vmap or jvp, differentiate with ol.func.grad, not requires_grad")
    # A leaf that was frozen for a while keeps its hooks, and its place in earlier graphs.
    former = getattr(current(x), "_leaf", None)
    entry = former[1] if former and former[0] is level else Leaf(current(x))
    set_history(x, Tracked(value, level, entry))
    return x


def detached(value: Value) -> Value:
    """`value` as a constant for every derivative."""
    if isinstance(value, Batched):
        return value.around(detached(value.inner))
    return detached(value.inner) if isinstance(value, Tracked | Dual) else stopped(value)


def detach(x: Tensor) -> Tensor:
    """A tensor on the same memory through which no derivative flows."""
    return alias(x, detached(x.value))


def _entry(x: Tensor, role: str) -> tuple[Entry, Level]:
    value, follower = x.value, tracked(x.value)
    if follower is None:
        raise RuntimeError(
            f"{role} does not require grad: call requires_grad_() on the variables before "
            "computing with them, outside no_grad"
        )
    while value is not follower:
        if not value.level.finished:
            raise RuntimeError("inside vmap or jvp, differentiate with ol.func.grad or ol.func.vjp")
        value = value.leftover()
    return follower.entry, follower.level


def _seed(output: Tensor, gradient: Tensor | None) -> Value:
    if gradient is None:
        if output.dtype in dtypes.COMPLEX or numel(output.shape) != 1:
            raise RuntimeError(
                f"a gradient is implied only for one real number, not for {output.dtype} of shape "
                f"{output.shape}; sum the output, or pass its gradient"
            )
        return filled_like(output.value, 1)
    if not shapes_agree(gradient.shape, output.shape):
        raise ValueError(f"a gradient of shape {gradient.shape} for an output of {output.shape}")
    if (given := gradient.value.device) != (wanted := output.value.device):
        raise RuntimeError(f"a gradient on {given} for an output on {wanted}; move it with .to")
    return conjugated(converted(gradient.value, output.dtype))


def _gradients(
    outputs: Sequence[Tensor],
    grad_outputs: Sequence[Tensor | None],
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[tuple[Tensor, Tensor | None]]:
    """Each input, or each leaf if none are named, with its gradient in fresh memory."""
    if len(outputs) != len(grad_outputs):
        raise ValueError(f"{len(grad_outputs)} gradients for {len(outputs)} outputs")
    roots = [_entry(x, "an output") for x in outputs]
    named = [_entry(x, "an input") for x in inputs or ()]
    levels = {level for _, level in roots + named}
    if len(levels) > 1:
        raise RuntimeError(
            "inside an ol.func transformation, call requires_grad_() inside it too, or use "
            "ol.func.grad"
        )
    entries = [entry for entry, _ in roots]
    targets = [entry for entry, _ in named]
    if context.trace is not None:
        context.trace.note_backward(entries, None if inputs is None else targets)
    owners: Sequence[Tensor | None] = inputs or ()
    if inputs is None:
        # A leaf that nobody holds still counts, for the hooks and Functions on the way to it.
        leaves = [(e, e.tensor()) for e in history(entries) if isinstance(e, Leaf)]
        leaves = [(entry, x) for entry, x in leaves if x is None or requires_grad(x)]
        targets, owners = [entry for entry, _ in leaves], [x for _, x in leaves]
    with changed(paused=-1 if create_graph else max(levels, default=0)):
        seeds = list(zip(entries, map(_seed, outputs, grad_outputs)))
        retain = create_graph if retain_graph is None else retain_graph
        found = backpropagate(seeds, targets, create_graph=create_graph, retain_graph=retain)

        def spelled(x: Tensor, g: Value) -> Value:
            if g is not ZERO:
                return None if g is None else conjugated(g)
            zeros = filled_like(x.value, 0)
            return Tracked(zeros, max(levels), Flat(entries)) if create_graph else zeros

        tensors = [x for x in owners if x is not None]
        found = [spelled(x, g) for x, g in zip(owners, found) if x is not None]
        found = placed_gradients(found, tensors)
        return [(x, None if g is None else wrap(copy(g))) for x, g in zip(tensors, found)]


def _batched_gradients(
    outputs: Sequence[Tensor], batches: Sequence[Tensor | None], *options: Any
) -> list[tuple[Tensor, Tensor | None]]:
    """`_gradients`, mapped over the first axis of the cotangents."""
    values = [g.value for g in batches if g is not None and g.ndim]
    if not values or len(values) < len(batches):
        raise RuntimeError("grad: with is_grads_batched, each output needs a batch of gradients")
    size = values[0].shape[0]
    if not all(agree(g.shape[0], size) for g in values):
        raise ValueError(f"grad: the batches differ in size: {[g.shape[0] for g in values]}")
    with new_level() as level:
        vars(level).update(randomness="error", batch_size=size)

        def whole(g: Value) -> Tensor:
            is_mapped = isinstance(g, Batched) and g.level is level
            return wrap(g.inner if is_mapped else copy(broadcasted(g, (size, *g.shape))))

        pairs = _gradients(outputs, [wrap(Batched(g, level)) for g in values], *options)
        return [(x, None if g is None else whole(g.value)) for x, g in pairs]


def _listed(tensors: Tensor | Sequence[Tensor | None] | None, count: int = 0) -> list[Tensor]:
    if tensors is None:
        return [None] * count  # type: ignore[list-item]
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)  # type: ignore[arg-type]


@hiding_frames
def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    With `create_graph`, the gradients can be differentiated in turn. An input that the outputs
    don't depend on is an error; it gets None with `allow_unused`, zeros with `materialize_grads`.
    With `is_grads_batched`, `grad_outputs` and the gradients have one more axis, which comes first.

    >>> x = ol.tensor(3.0, requires_grad=True)
    >>> (slope,) = ol.autograd.grad(x**3, x, create_graph=True)
    >>> float(slope), float(ol.autograd.grad(slope, x)[0])
    (27.0, 18.0)
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use backward")
    outputs = _listed(outputs)
    seeds = _listed(grad_outputs, len(outputs))
    find = _batched_gradients if is_grads_batched else _gradients
    pairs = find(outputs, seeds, _listed(inputs), retain_graph, create_graph)
    batch = seeds[0].shape[:1] if is_grads_batched else ()
    for i, (x, gradient) in enumerate(pairs):
        if gradient is None and materialize_grads:
            pairs[i] = x, wrap(copy(broadcasted(filled_like(x.value, 0), (*batch, *x.shape))))
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {i}; pass allow_unused=True to get None"
            )
    return tuple(gradient for _, gradient in pairs)


@hiding_frames
def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of each leaf, or of `inputs` alone."""
    outputs = _listed(tensors)
    seeds = _listed(grad_tensors, len(outputs))
    named = None if inputs is None else list(dict.fromkeys(_listed(inputs)))
    for x, gradient in _gradients(outputs, seeds, named, retain_graph, create_graph):
        if gradient is not None:
            accumulate(x, gradient, create_graph)


def accumulate(x: Tensor, gradient: Tensor, create_graph: bool) -> None:
    if x.grad is None:
        x.grad = gradient
        return
    with changed(paused=-1 if create_graph else len(context.levels)):
        total = add(x.grad.value, gradient.value)
        if create_graph:
            x.grad = wrap(total)
        else:
            assign(x.grad, total)
