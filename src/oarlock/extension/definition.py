"""`custom_op`: turns a user's function into an operator."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.capture.pytrees import leaves
from oarlock.extension.derivatives import Run, with_derivatives
from oarlock.extension.invocation import Invocation, packed, run_composite
from oarlock.extension.opaque import Opaque
from oarlock.ops.dispatch.operator import EXPLAINED, explain
from oarlock.tensor import Tensor
from oarlock.tensor.writes import assign, check_writable
from oarlock.tracebacks import hide_frames

__all__ = ["custom_op"]


def custom_op(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    shape_rule: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    mutates_args: str | Iterable[str] = (),
) -> Callable[..., Any]:
    """An operator from a function of tensors or, with `shape_rule`, of NumPy arrays.

    `shape_rule(*args)` sees each tensor as `(shape, dtype)`, and gives the same for the result.
    `backward(gradient, result, *args)` gives a gradient for each positional argument, and serves
    both modes at every order. `mutates_args` names the parameters that `fn` writes to.

    >>> import scipy.special
    >>> @ol.custom_op(shape_rule=lambda x: x, backward=lambda g, y, x: g * ol.exp(x) / x)
    ... def expi(x):
    ...     return scipy.special.expi(x)
    >>> round(ol.compile(ol.func.grad(expi))(ol.tensor(1.0)).item(), 4)
    2.7183
    """
    for role, given in (("fn", fn), ("shape_rule", shape_rule), ("backward", backward)):
        if not (given is None or callable(given)):
            raise TypeError(f"custom_op: {role} must be a function, not {type(given).__name__}")
    mutated = [mutates_args] if isinstance(mutates_args, str) else list(mutates_args)
    if fn is None:
        return functools.partial(
            custom_op, shape_rule=shape_rule, backward=backward, mutates_args=mutated
        )
    name = getattr(fn, "__name__", type(fn).__name__)
    bind = _Binder(fn, name, mutated)
    run: Run = run_composite if shape_rule is None else Opaque(name, shape_rule)
    if shape_rule is not None or backward is not None:
        run = with_derivatives(name, run, backward)

    @functools.wraps(fn, updated=())
    def operator(*args: Any, **kwargs: Any) -> Any:
        try:
            call, arguments = bind(args, kwargs)
            check_writable(*[arguments[i] for i in call.written])
            outputs = run(call, arguments)
            count = len(outputs) - len(call.written)
            for position, new in zip(call.written, outputs[count:]):
                assign(arguments[position], new.value)
            return packed(outputs[:count])
        except Exception as error:
            if isinstance(error, EXPLAINED):
                explain(error, name, (*args, *kwargs.values()))
            hide_frames()
            raise

    return operator


class _Binder:
    """Passes by position all that can be, so that the rules need not repeat names or defaults."""

    def __init__(self, fn: Callable[..., Any], name: str, mutated: Sequence[str]) -> None:
        self._fn = fn
        # The defaults of a ufunc, such as `out`, are nothing that a rule should have to accept.
        is_plain = inspect.isfunction(fn) or inspect.ismethod(fn)
        self._signature = inspect.signature(fn if is_plain else lambda *args, **kwargs: None)
        parameters = self._signature.parameters.values()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        for label in mutated:
            if label not in self._names:
                raise ValueError(
                    f"custom_op: mutates_args names {label!r}, which is no positional parameter "
                    f"of {name}"
                )
        self._written = sorted(map(self._names.index, set(mutated)))

    def __call__(self, args: Any, kwargs: dict[str, Any]) -> tuple[Invocation, tuple[Any, ...]]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        names = [*self._names, *(f"argument {i}" for i in range(len(self._names), len(args)))]
        settings = [x for x in args if not isinstance(x, Tensor)]
        if any(isinstance(x, Tensor) for x in leaves((settings, kwargs))):
            raise TypeError("a tensor must be a positional parameter, and not inside a container")
        for i in self._written:
            if not isinstance(args[i], Tensor | None):
                raise TypeError(f"{names[i]} is written to, so it must be a tensor or None")
        written = [i for i in self._written if args[i] is not None]
        return Invocation(self._fn, names, written, kwargs), args
