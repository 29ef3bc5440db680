"""Compares derivatives with finite differences.

A complex number counts as two real ones, so every Jacobian here is a real matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.autodiff.forward import Dual, split
from oarlock.autodiff.gradients import grad, requires_grad, requires_grad_
from oarlock.autograd.grad_mode import enable_grad, no_grad
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, new_level, raw
from oarlock.primitives.movement import dense, transferred
from oarlock.sharding.values import redistributed
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import alias
from oarlock.tensor.writes import assign


class GradcheckError(RuntimeError):
    """A derivative differs from its finite difference."""


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, tuple | list) else (items,)


def _variables(inputs: Sequence[Any]) -> dict[int, Tensor]:
    found = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and requires_grad(x)}
    if not found:
        raise ValueError("gradcheck: no input requires grad")
    return found


def _inexact(outputs: Any) -> list[Tensor]:
    return [y for y in _as_tuple(outputs) if isinstance(y, Tensor) and y.dtype in dtypes.INEXACT]


def _whole(value: Value) -> Any:
    return raw(redistributed(value, None))


def _vector(values: Sequence[Value]) -> Any:
    parts = [
        np.array(_whole(v), np.complex128 if v.dtype in dtypes.COMPLEX else np.float64).ravel()
        for v in values
    ]
    return np.concatenate([np.zeros(0), *(part.view(np.float64) for part in parts)])


def _directions(x: Tensor) -> Iterator[Any]:
    """The unit vectors of the space that `x` lies in, in the order of `_vector`."""
    shape: Any = x.shape
    for index in np.ndindex(*shape):
        for unit in (1, 1j) if x.dtype in dtypes.COMPLEX else (1,):
            direction = np.zeros(shape, x.dtype)
            direction[index] = unit
            yield direction


def _beside(x: Tensor, array: Any) -> Value:
    return transferred(np.asarray(array, x.dtype), x.value.device)


def _reverse_rows(outputs: Sequence[Tensor], x: Tensor) -> Iterator[Any]:
    for y in outputs:
        for direction in _directions(y):
            g = None
            if requires_grad(y):
                (g,) = grad(y, x, wrap(_beside(y, direction)), retain_graph=True, allow_unused=True)
            yield _vector([dense(None if g is None else g.value, x.value)])


def _forward_columns(func: Callable[..., Any], inputs: Sequence[Any], x: Tensor) -> Iterator[Any]:
    for direction in _directions(x):
        with no_grad(), new_level() as level:
            dual = alias(x, Dual(x.value, level, _beside(x, direction)))
            outputs = _inexact(func(*[dual if item is x else item for item in inputs]))
            column = _vector([dense(split(y.value, level)[1], y.value) for y in outputs])
        yield column


def _differences(evaluate: Callable[[], Any], x: Tensor, eps: float) -> Iterator[Any]:
    # In place, so that a function may reach its inputs through a closure, as a module does.
    centre, move = np.array(_whole(x.value)), no_grad(assign)
    for direction in _directions(x):
        sides = []
        try:
            for step in (eps, -eps):
                move(x, np.asarray(centre + step * direction, x.dtype))
                sides.append(evaluate())
        finally:
            move(x, centre)
        yield (sides[0] - sides[1]) / (2 * eps)


@enable_grad
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
) -> bool:
    """Check the derivatives of `func(*inputs)` by each input that requires grad.

    The default tolerances suit float64 and complex128.

    >>> x = ol.tensor([0.5, 2.0], dtype=ol.float64, requires_grad=True)
    >>> ol.autograd.gradcheck(lambda x: x * x, x, check_forward_ad=True)
    True
    """
    if not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: check_forward_ad and check_backward_ad are both False")
    inputs = _as_tuple(inputs)

    def evaluate() -> Any:
        return _vector([y.value for y in _inexact(func(*inputs))])

    for i, x in _variables(inputs).items():
        expected = np.array(list(_differences(evaluate, x, eps))).T
        jacobians = {}
        if check_backward_ad:
            jacobians["reverse"] = np.array(list(_reverse_rows(_inexact(func(*inputs)), x)))
        if check_forward_ad:
            jacobians["forward"] = np.array(list(_forward_columns(func, inputs, x))).T
        for mode, found in jacobians.items():
            if not expected.size or np.allclose(found, expected, rtol, atol):
                continue
            if not raise_exception:
                return False
            row, column = np.argwhere(~np.isclose(found, expected, rtol, atol))[0]
            coarse = dtypes.to_real(x.dtype) != dtypes.float64
            raise GradcheckError(
                f"gradcheck: for output element {row} and element {column} of input {i}, {mode} "
                f"mode gives {found[row, column]:.8g} and a finite difference "
                f"{expected[row, column]:.8g}"
                + (f"; {x.dtype} may be too coarse, so try float64" if coarse else "")
            )
    return True


@enable_grad
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`gradcheck` the gradient of `func`, by the inputs and by `grad_outputs` (else random)."""
    inputs = _as_tuple(inputs)
    variables = list(_variables(inputs).values())
    if grad_outputs is None:
        rng = np.random.default_rng(0)
        grad_outputs = []
        for y in _inexact(func(*inputs)):
            shape: Any = y.shape
            real, imaginary = rng.uniform(-1, 1, (2, *shape))
            data = real + 1j * imaginary if y.dtype in dtypes.COMPLEX else real
            grad_outputs.append(requires_grad_(wrap(_beside(y, data))))
    seeds = _as_tuple(grad_outputs)

    def gradients(*_: Any) -> Any:
        pairs = zip(_inexact(func(*inputs)), seeds, strict=True)
        followed = [(y, seed) for y, seed in pairs if requires_grad(y)]
        outputs, weights = [y for y, _ in followed], [seed for _, seed in followed]
        return grad(outputs, variables, weights, create_graph=True, materialize_grads=True)

    return gradcheck(
        gradients, inputs + seeds, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception
    )
