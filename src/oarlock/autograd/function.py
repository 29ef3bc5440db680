"""`Function`: an operation whose derivatives its author writes."""

from __future__ import annotations

import copy as objects
from collections.abc import Sequence
from typing import Any

from oarlock.autodiff import custom
from oarlock.autodiff.custom import Values
from oarlock.autodiff.gradients import detached, requires_grad
from oarlock.autograd.grad_mode import no_grad
from oarlock.backends import versions
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, raw, settled
from oarlock.ir.graph import spell_spec
from oarlock.ir.primitive import Outline, outline
from oarlock.ir.shapes import broadcasts_to, shapes_agree
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.movement import copy, dense, sum_to
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import alias
from oarlock.tensor.writes import assign, followers
from oarlock.tracebacks import hide_frames


class FunctionCtx:
    """What `forward` leaves for `backward` and `jvp`. Attributes may be added freely."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Any, ...]

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad, self.saved_tensors = needs_input_grad, ()
        self._for_jvp: tuple[Any, ...] | None = None
        self._constant: set[Tensor] = set()
        self._dirty: set[Tensor] = set()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`. Overwriting one before it is used is an error."""
        self.saved_tensors = _tensors_to_save(tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Give `jvp` other `saved_tensors` than `backward` gets."""
        self._for_jvp = _tensors_to_save(tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare that these outputs, or saved intermediates, have no derivative."""
        self._constant.update(tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` overwrites. It must return them."""
        self._dirty.update(tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """With False, a cotangent or tangent that is known to be zero arrives as None."""
        self._materialize = value


def _tensors_to_save(tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    for x in tensors:
        if not isinstance(x, Tensor | None):
            raise TypeError(f"only tensors can be saved, not {type(x).__name__}; use an attribute")
    return tensors


class Function:
    """Subclasses define the static methods `forward` and `backward`, and are called by `apply`.

    `jvp` adds forward mode. `vmap` and `compile` need nothing more, as long as the methods are
    written with Oarlock's operators; then `backward` can be differentiated too.

    >>> class StraightThrough(ol.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return ol.round(x)
    ...
    ...     @staticmethod
    ...     def backward(ctx, gradient):
    ...         return gradient
    >>> float(ol.func.grad(lambda x: StraightThrough.apply(x) ** 2)(ol.tensor(2.75)))
    6.0
    """

    def __init__(self) -> None:
        raise TypeError(f"call {type(self).__name__}.apply(...); a Function has no instances")

    @staticmethod
    def forward(*args: Any) -> Any:
        """The outputs, from `ctx` and the arguments. With `setup_context`, it gets no `ctx`."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[Any, ...], output: Any) -> None:
        """If defined, fills `ctx` once `forward` has run."""

    @classmethod
    def backward(cls, ctx: Any, *gradients: Any) -> Any:
        """A gradient or None for each argument, from a gradient for each output."""
        raise NotImplementedError(f"reverse mode needs {cls.__name__}.backward")

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        """A tangent for each output, from a tangent for each argument."""
        raise NotImplementedError(f"forward mode needs {cls.__name__}.jvp")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        try:
            call = _Call(cls, args)
            inputs = [x for x in args if isinstance(x, Tensor)]
            outputs = list(map(wrap, custom.apply(call, [x.value for x in inputs])))
            for index, position in call.overwrites.items():
                assign(inputs[position], outputs[index].value)
                outputs[index] = inputs[position]
            result = _filled(call.outputs, outputs)
            return result[0] if call.single else tuple(result)
        except Exception:
            hide_frames()
            raise


def _specs(items: Sequence[Any]) -> list[Any]:
    return [outline(x.value) if isinstance(x, Tensor) else x for x in items]


def _filled(template: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """`template` with one of `tensors` in the place of each spec."""
    rest = iter(tensors)
    return [next(rest) if type(x) is Outline else x for x in template]


class _Position(int):
    """Stands in a context for one of the saved values."""


class _Call:
    """Runs a `Function`'s methods on values. Once `forward` has run, it holds no tensor."""

    results: int
    varies: Sequence[bool]
    saved: Sequence[int]

    def __init__(self, function: type[Function], args: tuple[Any, ...]) -> None:
        self.function, self.name, self.arguments = function, function.__name__, _specs(args)
        self._inputs = [x for x in args if isinstance(x, Tensor)]
        self._ctx = FunctionCtx(tuple(isinstance(x, Tensor) and requires_grad(x) for x in args))

    def forward(self, inputs: Values) -> Values:
        originals, ctx = vars(self).pop("_inputs"), self._ctx
        given, start = list(map(alias, originals, inputs)), versions.tick()
        differentiated = [bool(followers(x.value)) for x in originals]
        arguments = tuple(_filled(self.arguments, given))
        with no_grad():
            if self.function.setup_context is Function.setup_context:
                result = self.function.forward(ctx, *arguments)
            else:
                result = self.function.forward(*arguments)
                self.function.setup_context(ctx, arguments, result)
        self.single = not isinstance(result, tuple)
        items = (result,) if self.single else result
        self.outputs, outputs = _specs(items), [y for y in items if isinstance(y, Tensor)]
        self.results = len(outputs)

        if not ctx._dirty <= set(given) & set(outputs):
            raise RuntimeError(f"{self.name}: what is marked dirty must be an input and an output")
        for x, before, matters in zip(given, map(raw, inputs), differentiated):
            written = raw(x.value) is not before or versions.written_since(before, start)
            if written and matters and x not in ctx._dirty:
                raise RuntimeError(f"{self.name}: forward overwrote an input; call ctx.mark_dirty")
        positions = {x: i for i, x in enumerate(given)}
        self.overwrites = {i: positions[y] for i, y in enumerate(outputs) if y in ctx._dirty}

        # An input that is returned unchanged is saved as the input.
        places = {y: len(given) + i for i, y in enumerate(outputs)}
        places |= {x: i for x, i in positions.items() if x not in ctx._dirty}
        saved: list[int] = []

        def stored(x: Any) -> Any:
            if isinstance(x, Tensor):
                if x not in places:
                    places[x] = len(given) + len(outputs)
                    outputs.append(x)
                saved.append(places[x])
                return _Position(len(saved) - 1)
            return type(x)(map(stored, x)) if type(x) in (list, tuple) else x

        vars(ctx).update({name: stored(x) for name, x in vars(ctx).items()})
        self.saved = saved
        self.varies = [y.dtype in dtypes.INEXACT and y not in ctx._constant for y in outputs]
        ctx._constant, ctx._dirty = set(), set()
        values = [detached(settled(y.value)) for y in outputs]
        return [*map(copy, values[: self.results]), *values[self.results :]]

    def backward(self, saved: Values, cotangents: Values, wanted: Sequence[bool]) -> Values:
        ctx = self._context(saved)
        needed = _filled([x if type(x) is Outline else False for x in self.arguments], wanted)
        ctx.needs_input_grad = tuple(needed)
        gradients = [None if g is None else conjugated(g) for g in cotangents]
        found = self.function.backward(ctx, *self._vectors(gradients, self.outputs))
        checked = self._checked(found, self.arguments, "backward", "argument")
        return [None if g is None else conjugated(g) for g in checked]

    def jvp(self, saved: Values, tangents: Values) -> Values:
        ctx = self._context(saved)
        ctx.saved_tensors = ctx.saved_tensors if ctx._for_jvp is None else ctx._for_jvp
        found = self.function.jvp(ctx, *self._vectors(tangents, self.arguments))
        checked = self._checked(found, self.outputs, "jvp", "output")
        return [t if varies else None for t, varies in zip(checked, self.varies)]

    def _context(self, saved: Values) -> FunctionCtx:
        def restored(x: Any) -> Any:
            if type(x) is _Position:
                return wrap(saved[x])
            return type(x)(map(restored, x)) if type(x) in (list, tuple) else x

        ctx = objects.copy(self._ctx)
        vars(ctx).update({name: restored(x) for name, x in vars(ctx).items()})
        return ctx

    def _vectors(self, values: Values, template: Sequence[Any]) -> list[Tensor | None]:
        """A tangent or gradient for each item of `template`, which the method may overwrite."""
        slots = [x if type(x) is Outline else None for x in template]
        return [
            None
            if like is None or (x is None and not self._ctx._materialize)
            else wrap(copy(dense(x, like)))
            for x, like in zip(_filled(slots, values), slots)
        ]

    def _checked(self, found: Any, template: Sequence[Any], method: str, role: str) -> Values:
        """What a method returned for each tensor of `template`, in that one's shape and dtype."""
        found = found if isinstance(found, tuple) else (found,)
        where = f"{self.name}.{method}"
        if len(found) < len(template) or any(x is not None for x in found[len(template) :]):
            raise RuntimeError(f"{where} returned {len(found)} values for {len(template)} {role}s")
        fits = broadcasts_to if method == "backward" else shapes_agree
        values: list[Value] = []
        for i, (x, like) in enumerate(zip(found, template)):
            if x is None:
                values += [None] * (type(like) is Outline)
                continue
            if not (isinstance(x, Tensor) and type(like) is Outline):
                allowed = (
                    "a tensor or None" if type(like) is Outline else "None, as that is no tensor"
                )
                raise TypeError(f"{where} must return for {role} {i} {allowed}")
            if not fits(like.shape, x.shape):
                raise RuntimeError(
                    f"{where} returned {spell_spec(x)} for {role} {i}, which is {spell_spec(like)}"
                )
            varies = like.dtype in dtypes.INEXACT
            values.append(converted(sum_to(x.value, like.shape), like.dtype) if varies else None)
        return values
