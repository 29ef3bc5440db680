"""Functions that run around a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

from oarlock.autograd.function import Function
from oarlock.autograd.grad_mode import is_grad_enabled
from oarlock.ir.primitive import outline
from oarlock.ops.shape.creation import zeros
from oarlock.tensor import Tensor

Items = tuple[Any, ...]


class Moment(Enum):
    BEFORE_FORWARD = auto()
    AFTER_FORWARD = auto()
    BEFORE_BACKWARD = auto()
    AFTER_BACKWARD = auto()


@dataclass(eq=False)
class Hook:
    """A function on a module, until `remove` is called or a `with` block on the hook ends."""

    owner: list[Hook] = field(repr=False)
    moment: Moment
    function: Callable[..., Any]
    with_kwargs: bool = False

    def install(self, prepend: bool) -> Self:
        if not callable(self.function):
            raise TypeError(f"a hook must be callable, not {type(self.function).__name__}")
        self.owner.insert(0 if prepend else len(self.owner), self)
        return self

    def remove(self) -> None:
        if self in self.owner:
            self.owner.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class _Tap(Function):
    """The identity, whose gradients pass through a function all together."""

    @staticmethod
    def forward(ctx: Any, edit: Callable[[Items], Items], *tensors: Tensor) -> Items:
        ctx.edit = edit
        ctx.set_materialize_grads(False)
        return tensors

    @classmethod
    def backward(cls, ctx: Any, *gradients: Any) -> Items:
        return None, *ctx.edit(gradients)

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Items:
        return tangents[1:]


def _varied(items: Items) -> list[int]:
    return [i for i, x in enumerate(items) if isinstance(x, Tensor) and x.requires_grad]


def _tapped(items: Items, edit: Callable[[Items], Items]) -> Items:
    """`items`, whose gradients `edit` may replace. It gets None for an item that has none."""
    varied, count = _varied(items), len(items)

    def edit_varied(gradients: Items) -> Items:
        edited = edit(tuple(map(dict(zip(varied, gradients)).get, range(count))))
        return tuple(edited[i] for i in varied)

    taps = dict(zip(varied, _Tap.apply(edit_varied, *[items[i] for i in varied])))
    return tuple(taps.get(i, x) for i, x in enumerate(items))


def _edited(hooks: list[Hook], module: object, gradients: Items, *more: Items) -> Items:
    for hook in hooks:
        result = hook.function(module, gradients, *more)
        if result is not None and (isinstance(result, Tensor) or len(result) != len(gradients)):
            raise RuntimeError(f"a backward hook returns None or {len(gradients)} in a tuple")
        gradients = gradients if result is None else tuple(result)
    return gradients


def _forward_with_taps(
    module: Any, before: list[Hook], after: list[Hook], args: Items, run: Callable[[Items], Any]
) -> Any:
    arrived: list[Items] = []
    inputs_vary = bool(_varied(args))
    specs = [outline(x.value) if isinstance(x, Tensor) else None for x in args]

    def at_inputs(gradients: Items) -> Items:
        if not arrived:  # a second derivative can get here without passing through the outputs
            return gradients
        dense = [
            zeros(x.shape, dtype=x.dtype, device=x.device) if g is None and x is not None else g
            for g, x in zip(gradients, specs)
        ]
        return _edited(after, module, tuple(dense), arrived.pop())

    def at_outputs(gradients: Items) -> Items:
        arrived[:] = [gradients := _edited(before, module, gradients)]
        if not inputs_vary:
            _edited(after, module, (None,) * len(specs), arrived.pop())
        return gradients

    result = run(_tapped(args, at_inputs))
    if isinstance(result, Tensor):
        return _tapped((result,), at_outputs)[0]
    if not isinstance(result, tuple):
        raise TypeError(f"a backward hook needs a tensor or a tuple, not {type(result).__name__}")
    return getattr(result, "_make", tuple)(_tapped(result, at_outputs))


def call_with_hooks(module: Any, hooks: list[Hook], args: Items, kwargs: dict[str, Any]) -> Any:
    at = {moment: [hook for hook in hooks if hook.moment is moment] for moment in Moment}
    for hook in at[Moment.BEFORE_FORWARD]:
        if hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif (new := hook.function(module, args)) is not None:
            args = new if isinstance(new, tuple) else (new,)

    def run(args: Items) -> Any:
        result = module.forward(*args, **kwargs)
        for hook in at[Moment.AFTER_FORWARD]:
            new = hook.function(module, args, *[kwargs] * hook.with_kwargs, result)
            result = result if new is None else new
        return result

    before, after = at[Moment.BEFORE_BACKWARD], at[Moment.AFTER_BACKWARD]
    if (before or after) and is_grad_enabled():
        return _forward_with_taps(module, before, after, args, run)
    return run(args)
