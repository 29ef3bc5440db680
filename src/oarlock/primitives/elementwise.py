"""Elementwise primitives, which broadcast their operands as NumPy does.

One table of partial derivatives serves both modes. A partial multiplies `g`, a tangent or a
cotangent, by the derivative. Its other parameters name what it reads (`x`, `y` and `z` for the
operands, `out` for the result), and only those are kept for the backward pass.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.calls import Composite
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.placements import Factors, aligned, labels
from oarlock.ir.primitive import RESULT, Linearity, Primitive, Spec, ZeroSign, bind
from oarlock.ir.shapes import Shape, broadcast_shapes
from oarlock.ir.symbolic import Symbolic
from oarlock.primitives.creation import number
from oarlock.primitives.movement import broadcasted, sum_to, with_batched_rank

_POSITIONS = {"x": 0, "y": 1, "z": 2, "out": RESULT}
_NUMBERS = (int, float, complex, Symbolic)


def _is_number(x: Any) -> bool:
    return isinstance(x, _NUMBERS) and not isinstance(x, np.generic)


def _shape_of(operands: Sequence[Value]) -> Shape:
    """Most often one operand has the result's shape, which takes no reasoning about sizes."""
    shape: Shape = ()
    for x in operands:
        own = x.shape
        if own is shape or not own:
            continue
        if len(own) > len(shape):
            own, shape = shape, own
        for a, b in zip(reversed(own), reversed(shape)):
            if not (a is b or (type(a) is int and (a == 1 or (type(b) is int and a == b)))):
                return broadcast_shapes(*[x.shape for x in operands])
    return shape


class Elementwise(Primitive):
    """Takes operands of one dtype in `accepts`. Rules may pass Python numbers for some."""

    is_cheap = True

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        *partials: Callable[..., Value] | None,
        accepts: frozenset[DType] = dtypes.ALL,
        returns: DType | None = None,
        linearity: Linearity = Linearity.NONE,
        zero_sign: ZeroSign = ZeroSign.MATTERS,
        commutes: bool = False,
        has_slow_reference: bool = True,
    ) -> None:
        super().__init__(name)
        self.reference = reference  # type: ignore[method-assign]
        self.linearity, self.zero_sign, self.commutes = linearity, zero_sign, commutes
        self.has_slow_reference = has_slow_reference
        self.partials = partials
        self.accepts = accepts
        self.returns = returns
        codes = [partial and partial.__code__ for partial in partials]
        self._reads = [
            [_POSITIONS[name] for name in code.co_varnames[1 : code.co_argcount]] if code else []
            for code in codes
        ]

    def __call__(self, *operands: Value, **params: Any) -> Value:
        for x in operands:
            if isinstance(x, _NUMBERS) and not isinstance(x, np.generic):
                dtype = next(x.dtype for x in reversed(operands) if not _is_number(x))
                operands = tuple([number(x, dtype) if _is_number(x) else x for x in operands])
                break
        return bind(self, *operands, **params)

    def result_dtype(self, *operands: Value, **params: Any) -> DType:
        dtype: DType = operands[0].dtype
        for x in operands:
            if x.dtype != dtype or dtype not in self.accepts:
                given = " and ".join(dict.fromkeys(str(x.dtype) for x in operands))
                raise TypeError(f"{self.name} is not defined for {given}")
        return dtype if self.returns is None else self.returns

    def infer(self, *operands: Value, **params: Any) -> Spec:
        return Spec(_shape_of(operands), self.result_dtype(*operands, **params))

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return self._reads[i]

    def _scale(self, i: int, g: Value, values: Sequence[Value], params: dict[str, Any]) -> Value:
        partial = self.partials[i]
        return partial and partial(g, *[values[k] for k in self._reads[i]], **params)

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        values = (*operands, out)
        total = add_all(
            *[self._scale(i, t, values, params) for i, t in enumerate(tangents) if t is not None]
        )
        return None if total is None else broadcasted(total, out.shape)

    def transpose(self, i: int, g: Value, out: Value, *operands: Value, **params: Any) -> Value:
        scaled = self._scale(i, g, (*operands, out), params)
        return None if scaled is None else sum_to(scaled, operands[i].shape)

    def batch(self, mapped: Sequence[bool], *operands: Value, **params: Any) -> Value:
        rank = max(len(x.shape) - m for m, x in zip(mapped, operands))
        raised = [with_batched_rank(x, rank) if m else x for m, x in zip(mapped, operands)]
        return bind(self, *raised, **params)

    def shard(self, out: Value, *operands: Value, **params: Any) -> Factors:
        given = [aligned(x.shape, out.shape) for x in operands]
        # Not for products: infinity times each term of a sum is NaN wherever one term is 0.
        is_additive = self.linearity is Linearity.ADDITIVE
        terms = range(isinstance(self, Select), len(operands)) if is_additive else ()
        return Factors(given, labels(out), terms)


class Select(Elementwise):
    def result_dtype(self, *operands: Value, **params: Any) -> DType:
        if operands[0].dtype != dtypes.bool_:
            raise TypeError(f"the condition must be bool, not {operands[0].dtype}")
        return super().result_dtype(*operands[1:])


def _exponents(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype).maxexp)  # type: ignore[no-untyped-call]


def moderate_limit(dtype: DType) -> float:
    """Between this and its reciprocal, the powers that third derivatives hold stay in range."""
    return 2.0 ** (_exponents(dtype) // 10)


class Rescaling(Composite):
    """A factor that brings a magnitude near 1. It is 1 for a moderate one, for 0 and for NaN.

    It is for results that do not depend on their unit, and so has no derivative.
    """

    def infer(self, size: Value) -> Spec:
        return Spec(size.shape, size.dtype)

    def expand(self, size: Value) -> Value:
        limit, most = moderate_limit(size.dtype), 2.0 ** (_exponents(size.dtype) - 3)
        is_extreme = or_(lt(limit, size), and_(lt(0, size), lt(size, 1 / limit)))
        return select(is_extreme, div(1, minimum(maximum(size, 1 / most), most)), 1)

    def jvp(self, tangents: Sequence[Value], out: Value, size: Value) -> None:
        return None

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return ()

    def batch(self, mapped: Sequence[bool], size: Value) -> Value:
        return self(size)


rescaling = Rescaling("rescaling")


def add_all(*terms: Value) -> Value:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None


def _share(g: Value, wins: Value, ties: Value) -> Value:
    return select(ties, mul(g, 0.5), select(wins, g, 0))


def _power_by_base(g: Value, x: Value, y: Value) -> Value:
    if isinstance(y, np.generic):
        exponent: Any = y.item()
        if exponent in (0, 1):
            return g if exponent else None
        return mul(g, mul(y, x if exponent == 2 else pow_(x, exponent - 1)))
    # 0 * 0**-1 would be NaN where the function is the constant 1.
    flat = and_(eq(x, 0), eq(y, 0))
    return mul(g, mul(y, pow_(x, select(flat, 1, sub(y, 1)))))


def _unit(x: Value, length: Value) -> Value:
    """`x / length`, and 0 at the tip of the cone, where 0 is a subgradient."""
    tip = eq(length, 0)
    return select(tip, 0, div(x, select(tip, 1, length)))


def _over_squares(top: Value, x: Value, y: Value) -> Value:
    """`top / (x**2 + y**2)`, and 0 at the origin, where padding puts points that have no angle."""
    size = maximum(abs_(x), abs_(y))
    scale = rescaling(size)
    top, x, y = (mul(part, scale) for part in (top, x, y))
    return mul(div(top, select(eq(size, 0), 1, add(mul(x, x), mul(y, y)))), scale)


def _over_one_plus_square(g: Value, x: Value) -> Value:
    if x.dtype in dtypes.COMPLEX:
        return div(div(g, add(x, 1j)), sub(x, 1j))
    scale = rescaling(maximum(abs_(x), 1))
    x = mul(x, scale)
    return mul(div(mul(g, scale), add(mul(scale, scale), mul(x, x))), scale)


def _weight(x: Value, y: Value) -> Value:
    """The share of `exp(x)` in `exp(x) + exp(y)`; equal infinities have half each."""
    both = and_(eq(x, y), eq(abs_(x), math.inf))
    return sigmoid(select(both, 0, sub(x, y)))


def _sigmoid(x: Any) -> Any:
    wide = x.astype(dtypes.working(x.dtype))
    small = np.exp(-np.abs(wide))
    return (np.where(wide < 0, small, 1) / (1 + small)).astype(x.dtype)


def _power(x: Any, y: Any) -> Any:
    if x.dtype in dtypes.SIGNED:  # NumPy refuses negative exponents; truncate 1 / x**-y instead
        return np.where(y < 0, (np.abs(x) == 1) * x ** (y & 1), x ** np.maximum(y, 0))
    if x.dtype in dtypes.FLOATING and not y.shape and y == 0.5:
        y = np.full(x.shape, y)  # NumPy would take a square root, which differs at -0 and -inf
    return np.power(x, y)


def _expm1(x: Any) -> Any:
    if x.dtype not in dtypes.COMPLEX:
        return np.expm1(x)
    # NumPy's own mishandles infinities. Adding +0 clears the sign of a real part of -0.
    return np.where(np.abs(x.real) < 1, np.expm1(x) + complex(0, -0.0), np.exp(x) - 1)


def _log1p(x: Any) -> Any:
    out = np.asarray(np.log1p(x))
    if x.dtype in dtypes.COMPLEX:  # NumPy's own rounds `1 + x` first
        near = np.log1p(x.real * (x.real + 2) + x.imag * x.imag) / 2
        out.real = np.where(np.abs(x) < 0.5, near, out.real)
    return out


def _same(x: Any) -> Any:
    return x


_REAL = dtypes.ALL - dtypes.COMPLEX
_NUMERIC = dtypes.ALL - {dtypes.bool_}
_BITS = dtypes.INTEGER | {dtypes.bool_}


_ADDITIVE, _BILINEAR = Linearity.ADDITIVE, Linearity.BILINEAR
_PASSES, _IGNORED = ZeroSign.PASSES, ZeroSign.IGNORED


def _analytic(
    name: str, reference: Any, partial: Callable[..., Value], zero_sign: ZeroSign = ZeroSign.MATTERS
) -> Elementwise:
    return Elementwise(name, reference, partial, accepts=dtypes.INEXACT, zero_sign=zero_sign)


def _floating(
    name: str, reference: Any, *partials: Callable[..., Value] | None, **traits: Any
) -> Elementwise:
    return Elementwise(name, reference, *partials, accepts=dtypes.FLOATING, **traits)


def _comparison(name: str, reference: Any, accepts: frozenset[DType], **traits: Any) -> Elementwise:
    traits |= {"accepts": accepts, "returns": dtypes.bool_, "zero_sign": _IGNORED}
    return Elementwise(name, reference, None, None, **traits)


def _additive(
    name: str, reference: Any, *partials: Callable[..., Value], **traits: Any
) -> Elementwise:
    return Elementwise(name, reference, *partials, linearity=_ADDITIVE, zero_sign=_PASSES, **traits)


neg: Elementwise = _additive("neg", np.negative, lambda g: neg(g), accepts=_NUMERIC)
add: Elementwise = _additive("add", np.add, _same, _same, commutes=True)
sub: Elementwise = _additive("sub", np.subtract, _same, lambda g: neg(g), accepts=_NUMERIC)
mul: Elementwise = Elementwise(
    "mul",
    np.multiply,
    lambda g, y: mul(g, y),
    lambda g, x: mul(g, x),
    linearity=_BILINEAR,
    zero_sign=_PASSES,
    commutes=True,
)
div: Elementwise = Elementwise(
    "div",
    np.divide,
    lambda g, y: div(g, y),
    lambda g, y, out: neg(mul(g, div(out, y))),
    accepts=dtypes.INEXACT,
)
pow_: Elementwise = Elementwise(
    "pow",
    _power,
    _power_by_base,
    lambda g, x, out: mul(g, mul(out, log(select(eq(x, 0), 1, x)))),
    accepts=_NUMERIC,
    has_slow_reference=False,  # NumPy's knows the usual exponents
)
floor_divide = Elementwise("floor_divide", np.floor_divide, None, None, accepts=_REAL & _NUMERIC)
remainder = Elementwise(
    "remainder",
    np.remainder,
    _same,
    lambda g, x, y: neg(mul(g, floor_divide(x, y))),
    accepts=_REAL & _NUMERIC,
)
# Adding 0 clears the sign that bfloat16, unlike NumPy's own dtypes, leaves on -0.
sign = Elementwise(
    "sign",
    lambda x: np.sign(x) + x.dtype.type(0),
    None,
    accepts=_REAL & _NUMERIC,
    zero_sign=_IGNORED,
)
abs_ = Elementwise("abs", np.abs, lambda g, x: mul(g, sign(x)), accepts=_REAL, zero_sign=_IGNORED)
maximum = Elementwise(
    "maximum",
    np.maximum,
    lambda g, x, y: _share(g, not_(lt(x, y)), eq(x, y)),
    lambda g, x, y: _share(g, not_(lt(y, x)), eq(x, y)),
    accepts=_REAL,
    zero_sign=_PASSES,
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    lambda g, x, y: _share(g, not_(lt(y, x)), eq(x, y)),
    lambda g, x, y: _share(g, not_(lt(x, y)), eq(x, y)),
    accepts=_REAL,
    zero_sign=_PASSES,
)
select: Elementwise = Select(
    "select",
    np.where,
    None,
    lambda g, x: select(x, g, 0),
    lambda g, x: select(x, 0, g),
    linearity=_ADDITIVE,
    zero_sign=_PASSES,
)

eq: Elementwise = _comparison("eq", np.equal, dtypes.ALL, commutes=True)
ne = _comparison("ne", np.not_equal, dtypes.ALL, commutes=True)
lt: Elementwise = _comparison("lt", np.less, _REAL)
le = _comparison("le", np.less_equal, _REAL)

not_: Elementwise = Elementwise("not", np.invert, None, accepts=_BITS)
and_ = Elementwise("and", np.bitwise_and, None, None, accepts=_BITS, commutes=True)
or_ = Elementwise("or", np.bitwise_or, None, None, accepts=_BITS, commutes=True)
xor = Elementwise("xor", np.bitwise_xor, None, None, accepts=_BITS, commutes=True)
shift_left = Elementwise("shift_left", np.left_shift, None, None, accepts=dtypes.INTEGER)
shift_right = Elementwise("shift_right", np.right_shift, None, None, accepts=dtypes.INTEGER)

floor = _floating("floor", np.floor, None, zero_sign=_PASSES)
rint = _floating("rint", np.rint, None, zero_sign=_PASSES)
copysign = _floating(
    "copysign", np.copysign, lambda g, x, out: mul(g, mul(sign(x), sign(out))), None
)
nextafter = _floating("nextafter", np.nextafter, _same, None)

sqrt = _analytic("sqrt", np.sqrt, lambda g, out: mul(g, div(0.5, out)), _PASSES)
exp = _analytic("exp", np.exp, lambda g, out: mul(g, out), _IGNORED)
expm1 = _analytic("expm1", _expm1, lambda g, x: mul(g, exp(x)), _PASSES)
log: Elementwise = _analytic("log", np.log, lambda g, x: div(g, x), _IGNORED)
# Exact at powers of the base, which `log(x) / log(base)` is not.
log2 = _analytic("log2", np.log2, lambda g, x: div(g, mul(x, math.log(2))))
log10 = _analytic("log10", np.log10, lambda g, x: div(g, mul(x, math.log(10))))
log1p = _analytic("log1p", _log1p, lambda g, x: div(g, add(x, 1)), _PASSES)
sin: Elementwise = _analytic("sin", np.sin, lambda g, x: mul(g, cos(x)), _PASSES)
cos: Elementwise = _analytic("cos", np.cos, lambda g, x: mul(g, neg(sin(x))), _IGNORED)
tan = _analytic("tan", np.tan, lambda g, out: mul(g, add(1, mul(out, out))))
sinh: Elementwise = _analytic("sinh", np.sinh, lambda g, x: mul(g, cosh(x)))
cosh: Elementwise = _analytic("cosh", np.cosh, lambda g, x: mul(g, sinh(x)), _IGNORED)
tanh = _analytic("tanh", np.tanh, lambda g, out: mul(g, sub(1, mul(out, out))), _PASSES)
asin = _analytic("asin", np.arcsin, lambda g, x: div(g, sqrt(mul(sub(1, x), add(1, x)))))
acos = _analytic("acos", np.arccos, lambda g, x: neg(div(g, sqrt(mul(sub(1, x), add(1, x))))))
atan = _analytic("atan", np.arctan, _over_one_plus_square)
asinh = _analytic("asinh", np.arcsinh, lambda g, out: div(g, cosh(out)))
acosh = _analytic("acosh", np.arccosh, lambda g, out: div(g, sinh(out)))
atanh = _analytic("atanh", np.arctanh, lambda g, x: div(g, mul(sub(1, x), add(1, x))))
sigmoid = _floating(
    "sigmoid", _sigmoid, lambda g, out: mul(g, mul(out, sub(1, out))), zero_sign=_IGNORED
)
atan2 = _floating(
    "atan2",
    np.arctan2,
    lambda g, x, y: mul(g, _over_squares(y, x, y)),
    lambda g, x, y: mul(g, _over_squares(neg(x), x, y)),
)
hypot = _floating(
    "hypot",
    np.hypot,
    lambda g, x, out: mul(g, _unit(x, out)),
    lambda g, y, out: mul(g, _unit(y, out)),
    zero_sign=_IGNORED,
)
logaddexp = _floating(
    "logaddexp",
    np.logaddexp,
    lambda g, x, y: mul(g, _weight(x, y)),
    lambda g, x, y: mul(g, _weight(y, x)),
)
