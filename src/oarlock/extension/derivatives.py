"""Both modes of differentiation from a user's one rule, which is for reverse mode."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autodiff.batching import Batched
from oarlock.autograd.function import Function
from oarlock.autograd.grad_mode import enable_grad
from oarlock.extension.invocation import Invocation, copied, listed, packed
from oarlock.func.derivatives import vjp
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import spell_spec
from oarlock.ir.shapes import broadcasts_to
from oarlock.ops.shape.creation import zeros_like
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import sum_to
from oarlock.sharding.values import core
from oarlock.tensor import Tensor, wrap

Run = Callable[[Invocation, Sequence[Any]], list[Tensor]]


def with_derivatives(name: str, run: Run, rule: Callable[..., Any] | None) -> Run:
    """`run`, differentiated by `rule` and not by what it is made of."""
    function: Any = type(name, (_Ruled,), {"run": run, "rule": rule})

    def outputs(call: Invocation, args: Sequence[Any]) -> list[Tensor]:
        # The rule reads the arguments as they were before the call.
        kept = [copied(x) if i in call.written else x for i, x in enumerate(args)]
        return list(function.apply(*kept, call))

    return outputs


def _is_differentiated(value: Value) -> bool:
    while isinstance(value, Batched):
        value = value.inner
    return value is not core(value)


def _checked(gradient: Any, x: Tensor, name: str, label: str) -> Tensor:
    """`gradient` in the shape and dtype of `x`, which the function may have broadcast and cast."""
    if gradient is None:
        raise RuntimeError(
            f"{name} has no derivative by {label}; return one from backward, even if it is zeros, "
            "or detach() that argument"
        )
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{name}.backward returned {type(gradient).__name__} for {label}")
    if gradient.dtype not in dtypes.INEXACT or not broadcasts_to(x.shape, gradient.shape):
        raise RuntimeError(
            f"{name}.backward returned {spell_spec(gradient)} for {label}, which is {spell_spec(x)}"
        )
    return wrap(converted(sum_to(gradient.value, x.shape), x.dtype))


class _Ruled(Function):
    """Takes the user's positional arguments, and then the `Invocation`."""

    run: Any
    rule: Any

    @classmethod
    def forward(cls, ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        *args, call = arguments
        with enable_grad():
            outputs = cls.run(call, args)
        if any(_is_differentiated(y.value) for y in outputs):
            raise RuntimeError(
                "it uses a tensor that is being differentiated, and that backward knows nothing "
                "of; pass it as an argument, or detach() it"
            )
        ctx.call, ctx.args, ctx.outputs = call, args, outputs
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @classmethod
    def backward(cls, ctx: Any, *gradients: Any) -> Any:
        name, call = cls.__name__, ctx.call
        if cls.rule is None:
            raise RuntimeError(
                f"{name} has no derivative; give custom_op a backward, or detach() the arguments"
            )
        filled = [zeros_like(y) if g is None else g for g, y in zip(gradients, ctx.outputs)]
        outputs, args = list(map(copied, ctx.outputs)), map(copied, ctx.args)
        found = listed(cls.rule(packed(filled), packed(outputs), *args, **call.keywords))
        if len(found) > len(call.names):
            raise RuntimeError(
                f"{name}.backward returned {len(found)} values for {len(call.names)} arguments"
            )
        found += [None] * (len(ctx.needs_input_grad) - len(found))
        return tuple(
            _checked(found[i], ctx.args[i], name, call.names[i]) if is_needed else None
            for i, is_needed in enumerate(ctx.needs_input_grad)
        )

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        """The rule is linear in the gradients, so its own reverse mode is forward mode."""
        varying = [i for i, y in enumerate(ctx.outputs) if y.dtype in dtypes.INEXACT]
        moved = [i for i, t in enumerate(tangents) if t is not None]
        ctx.needs_input_grad = tuple(t is not None for t in tangents)
        slopes: dict[int, Tensor] = {}

        def pull_back(*gradients: Tensor) -> list[Tensor]:
            given = dict(zip(varying, map(copied, gradients)))
            found = cls.backward(ctx, *map(given.get, range(len(ctx.outputs))))
            return [found[i] for i in moved]

        if varying:
            _, transposed = vjp(pull_back, *[zeros_like(ctx.outputs[i]) for i in varying])
            slopes = dict(zip(varying, transposed([tangents[i] for i in moved])))
        return tuple(map(slopes.get, range(len(ctx.outputs))))
