"""A tensor's place in the tape: `backward`, `detach`, `requires_grad` and hooks."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.autodiff import gradients
from oarlock.autodiff.gradients import detach
from oarlock.autodiff.tape import Entry, spelled_out, tracked
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context, raw
from oarlock.ir.primitive import Outline, outline
from oarlock.ir.shapes import shapes_agree
from oarlock.ops.dispatch.operator import MEMBERS, method
from oarlock.primitives.conversion import conjugated
from oarlock.primitives.movement import copy, transferred
from oarlock.tensor import Tensor, views, wrap
from oarlock.tensor.writes import rebind
from oarlock.tracebacks import hiding_frames

__all__ = ["detach"]


@method
def backward(
    x: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of each leaf, or of `inputs` alone."""
    gradients.backward(x, gradient, retain_graph, create_graph, inputs=inputs)


@method
def detach_(x: Tensor) -> Tensor:
    """Cut this tensor loose from its history."""
    views.set_history(x, gradients.detached(x.value))
    return x


def _set_data(x: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data must be a tensor, not {type(data).__name__}")
    if gradients.requires_grad(x) and data.dtype not in dtypes.INEXACT:
        raise TypeError(f"a tensor that requires grad cannot hold {data.dtype}")
    if raw(data.value) is not raw(x.value):  # `x.data -= step` assigns what is already there
        rebind(x, data)


def _grad_fn(x: Tensor) -> Entry | None:
    """None for a leaf. Otherwise the tensor's entry on the tape, whose fields are internal."""
    return None if gradients.is_leaf(x) else _hooked_entry(x)


def _hooked_entry(x: Tensor) -> Entry:
    follower = tracked(x.value)
    if follower is None:
        raise RuntimeError("this tensor does not require grad, so no gradient will reach it")
    return follower.entry


@dataclass(eq=False)
class Hook:
    """A function on a gradient, which `remove` takes off its tensor."""

    hooks: list[Callable[[Value], Value]]
    function: Callable[[Tensor], Tensor | None]
    spec: Outline

    def __call__(self, g: Value) -> Value:
        g = spelled_out(g, self.spec)
        gradient = wrap(copy(conjugated(g)))
        result = self.function(gradient)
        value = (gradient if result is None else result).value
        if value.dtype != g.dtype or not shapes_agree(value.shape, g.shape):
            raise RuntimeError(f"a hook must return None or a {g.dtype} tensor of shape {g.shape}")
        return conjugated(transferred(value, g.device))

    def remove(self) -> None:
        if self in self.hooks:
            self.hooks.remove(self)


@method
def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Hook:
    """Call `hook` on each gradient of this tensor. What it returns replaces the gradient."""
    entry = _hooked_entry(x)
    hooks = entry.hooks = [] if entry.hooks is None else entry.hooks
    handle = Hook(hooks, hook, outline(x.value))
    hooks.insert(sum(not isinstance(other, _Retainer) for other in hooks), handle)
    return handle


@dataclass(eq=False)
class _Retainer:
    """The last of a tensor's hooks, which keeps the gradient."""

    tensor: weakref.ref[Tensor]

    def __call__(self, g: Value) -> Value:
        if (x := self.tensor()) is not None:
            follower = tracked(x.value)
            if follower is None or self not in (follower.entry.hooks or ()):
                raise RuntimeError("a tensor was written to after retain_grad(); call that later")
            gradient = wrap(copy(conjugated(spelled_out(g, x.value))))
            gradients.accumulate(x, gradient, context.paused < follower.level)
        return g


@method
def retain_grad(x: Tensor) -> None:
    """Keep this tensor's gradient in `.grad`, although it is not a leaf."""
    entry = _hooked_entry(x)
    hooks = entry.hooks = [] if entry.hooks is None else entry.hooks
    if not gradients.is_leaf(x) and not any(isinstance(hook, _Retainer) for hook in hooks):
        hooks.append(_Retainer(weakref.ref(x)))


MEMBERS.update(
    data=property(detach, hiding_frames(_set_data)),
    detach=detach,
    grad_fn=property(_grad_fn),
    is_leaf=property(gradients.is_leaf),
    requires_grad=property(gradients.requires_grad, hiding_frames(gradients.requires_grad_)),  # type: ignore[arg-type]
    requires_grad_=gradients.requires_grad_,
)
