"""Functions of two tensors, element by element: arithmetic, comparisons, logic and bits."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from oarlock.verify import renames, require, rule
from oarlock.verify.constraints import Draw, between, nonzero, positive
from oarlock.verify.rules import differences
from oarlock.verify.rules.elementwise import namesakes, spellings, stored
from oarlock.verify.rules.promotion import as_tensors, inexact, kind, promoted


def _operator(names: str, apply: Callable[[Any, Any], Any], **options: Any) -> None:
    @rule(names, **options)
    def function(xp: Any, x: Any, y: Any) -> Any:
        return apply(*promoted(xp, x, y))


def _functions(table: dict[str, str], **options: Any) -> None:
    def calling(name: str) -> Callable[..., Any]:
        return lambda xp, x, y: getattr(xp, name)(*as_tensors(xp, x, y))

    for names, name in table.items():
        rule(names, **options)(calling(name))


def _reflected(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: apply(y, x)


def _base(exponent: str) -> Callable[[Draw], Any]:
    def constraint(draw: Draw) -> Any:
        power = getattr(draw.a, exponent)
        if draw.values.dtype.kind in "biu" and np.asarray(power).dtype.kind in "biu":
            return draw.values
        if isinstance(power, int | float) and power % 1 == 0:
            return draw.values if power >= 0 else nonzero(draw)
        return positive(draw)

    return constraint


def _exponent(draw: Draw) -> Any:
    return between(0, 4)(draw) if draw.values.dtype.kind in "iu" else draw.values


def _shift(draw: Draw) -> Any:
    return between(0, 8 * draw.values.itemsize - 1)(draw)


_operator("Tensor.__add__ Tensor.__radd__", operator.add)
_operator("Tensor.__sub__", operator.sub)
_operator("Tensor.__rsub__", _reflected(operator.sub))
_operator(
    spellings("multiply") + " mul Tensor.mul Tensor.mul_ Tensor.__mul__ Tensor.__rmul__"
    " _C_ops.multiply _C_ops.multiply_",
    operator.mul,
)
for _names, _mirror, _apply in [
    (
        "Tensor.__truediv__ Tensor.__div__ true_divide Tensor.true_divide",
        "__rtruediv__",
        operator.truediv,
    ),
    (spellings("floor_divide") + " Tensor.__floordiv__", "__rfloordiv__", operator.floordiv),
    (spellings("remainder mod floor_mod") + " Tensor.__mod__", "__rmod__", operator.mod),
]:
    _steps = {"grad": False, "known": differences.FLOOR} if _apply is operator.floordiv else {}
    _operator(_names, _apply, inputs={"y": nonzero}, **_steps)
    _operator(f"Tensor.{_mirror}", _reflected(_apply), inputs={"x": nonzero}, **_steps)
_operator(
    spellings("pow") + " Tensor.__pow__", operator.pow, inputs={"y": _exponent, "x": _base("y")}
)
_operator("Tensor.__rpow__", _reflected(operator.pow), inputs={"x": _exponent, "y": _base("x")})

for _names, _method in {
    "equal": "eq",
    "not_equal": "ne",
    "less_than less": "lt",
    "less_equal": "le",
    "greater_than": "gt",
    "greater_equal": "ge",
}.items():
    _short = f"{_method} Tensor.{_method} Tensor.__{_method}__"
    _operator(f"{spellings(_names)} {_short}", getattr(operator, _method))
_operator("greater Tensor.greater", operator.gt)


def _logic(word: str) -> None:
    of_bits, of_truths = f"bitwise_{word}", f"logical_{word}"

    @rule(f"{of_bits} Tensor.{of_bits} Tensor.__{word}__ Tensor.__r{word}__", writes=True)
    def bitwise(xp: Any, x: Any, y: Any, out: Any = None) -> Any:
        return stored(getattr(xp, of_bits)(*as_tensors(xp, x, y)), out)

    @rule(f"{of_truths} Tensor.{of_truths}", writes=True)
    def logical(xp: Any, x: Any, y: Any, name: Any = None, *, out: Any = None) -> Any:
        return stored(getattr(xp, of_truths)(*as_tensors(xp, x, y)), out)

    _functions({f"{name}_ Tensor.{name}_": name for name in (of_bits, of_truths)})


for _word in ("and", "or", "xor"):
    _logic(_word)

_functions(namesakes("gcd lcm"), known=differences.NEGATIVE_DIVISOR)
_functions(namesakes("hypot"))
_functions(namesakes("maximum minimum logaddexp", in_place=False))
_functions(namesakes("fmax fmin", in_place=False), branches=[math.nan])
_functions(namesakes("nextafter", in_place=False), grad=False)
renames(
    "x y",
    {spellings("gammainc"): "igamma", spellings("gammaincc"): "igammac"},
    inputs={"x": positive, "y": positive},
    constant=("x",),
)


@rule(spellings("add") + " _C_ops.add _C_ops.add_")
def add(xp: Any, x: Any, y: Any, *, alpha: Any = 1) -> Any:
    return xp.add(*promoted(xp, x, y), alpha=alpha)


@rule(spellings("subtract sub") + " _C_ops.subtract _C_ops.subtract_")
def subtract(xp: Any, x: Any, y: Any, *, alpha: Any = 1) -> Any:
    return xp.sub(*promoted(xp, x, y), alpha=alpha)


@rule(spellings("divide div"), inputs={"y": nonzero})
def divide(xp: Any, x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    return xp.div(*promoted(xp, x, y), rounding_mode=rounding_mode)


@rule("add_n")
def add_n(xp: Any, inputs: Any) -> Any:
    terms = [inputs] if xp.is_tensor(inputs) else inputs
    require(len({tuple(term.shape) or (1,) for term in terms}) == 1, "the shapes must be equal")
    return reduce(operator.add, terms[1:], terms[0].clone())


@rule("atan2 Tensor.atan2")
def atan2(xp: Any, x: Any, y: Any) -> Any:
    x, y = promoted(xp, x, y)
    return xp.atan2(x, y) if kind(x) > 1 else xp.atan2(x.double(), y.double())


@rule(spellings("copysign"))
def copysign(xp: Any, x: Any, y: Any) -> Any:
    y = y if xp.is_tensor(y) else xp.tensor(float(y))
    if kind(x) == 2:
        return xp.copysign(x, y.to(x.dtype))
    return x.clone() if kind(x) == 0 else xp.where(y < 0, -xp.abs(x), xp.abs(x))


@rule("heaviside Tensor.heaviside", known=differences.SIGN_OF_NAN, branches=[0])
def heaviside(xp: Any, x: Any, y: Any) -> Any:
    x, y = promoted(xp, x, y)
    return xp.where(x == 0, y, xp.clamp(xp.sign(x), 0))


@rule(spellings("ldexp"))
def ldexp(xp: Any, x: Any, y: Any) -> Any:
    dtype = xp.float64 if xp.float64 in (x.dtype, y.dtype) else xp.float32
    return x.to(dtype) * 2 ** y.to(dtype)


@rule("lerp Tensor.lerp Tensor.lerp_", constant=("weight",))
def lerp(xp: Any, x: Any, y: Any, weight: Any) -> Any:
    return xp.lerp(x, y, weight.to(x.dtype) if xp.is_tensor(weight) else weight)


@rule(spellings("bitwise_left_shift") + " Tensor.__lshift__", inputs={"y": _shift})
def left_shift(xp: Any, x: Any, y: Any, is_arithmetic: bool = True) -> Any:
    return x << y


@rule(spellings("bitwise_right_shift") + " Tensor.__rshift__", inputs={"y": _shift})
def right_shift(xp: Any, x: Any, y: Any, is_arithmetic: bool = True) -> Any:
    if is_arithmetic or x.dtype == xp.uint8:
        return x >> y
    # The copies of the sign bit that an arithmetic shift brings in are cleared.
    signs = (xp.full_like(x, xp.iinfo(x.dtype).min) >> y) << 1
    return (x >> y) & ~signs


_operator("Tensor.__rlshift__", _reflected(operator.lshift), inputs={"x": _shift})
_operator("Tensor.__rrshift__", _reflected(operator.rshift), inputs={"x": _shift})


def often_equal(draw: Draw) -> Any:
    """Independent values are never close, so half of the draws start from `x` instead."""
    if np.shape(draw.a.x) != draw.shape or draw.rng.random() < 0.5:
        return draw.values
    return np.where(draw.rng.random(draw.shape) * draw.values.size < 0.5, draw.values, draw.a.x)


def _often_close(draw: Draw) -> Any:
    """At the branches, each element is half or twice the tolerance away from its `x`.

    In one more draw all are half of it away, which alone shows `allclose` to be too strict.
    """
    x = draw.a.x
    steps = {"at_branches": [-2, -0.5, 0.5, 2], "one_zero": [-0.5, 0.5]}.get(draw.edge)
    if not steps or np.shape(x) != draw.shape or x.dtype.kind != "f":
        return often_equal(draw)
    tolerance = abs(draw.a.atol) + abs(draw.a.rtol) * np.abs(x)
    is_resolved = tolerance > 16 * np.abs(np.spacing(x))  # or rounding would decide
    return x + is_resolved * tolerance * draw.rng.choice(steps, draw.shape)


@rule("isclose Tensor.isclose", inputs={"y": _often_close})
def isclose(
    xp: Any, x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    require(xp.is_tensor(x) and xp.is_tensor(y), "x and y must be tensors")
    x, y = inexact(x), inexact(y)
    if rtol < 0 or atol < 0:  # which PyTorch refuses
        return (x == y) | (xp.abs(x - y) <= atol + rtol * xp.abs(y))
    return xp.isclose(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)


@rule("allclose Tensor.allclose", inputs={"y": _often_close})
def allclose(
    xp: Any, x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    return xp.all(isclose(xp, x, y, rtol, atol, equal_nan))


@rule("equal_all Tensor.equal_all", inputs={"y": often_equal})
def equal_all(xp: Any, x: Any, y: Any) -> Any:
    return xp.all(x == y) if x.shape == y.shape else xp.tensor(False)
