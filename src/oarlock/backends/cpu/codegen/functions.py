"""The instructions for each elementwise primitive. They follow its reference in every corner."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from oarlock.backends.cpu.codegen import vector_math
from oarlock.backends.cpu.codegen.code import BITS, Value, matched, packed
from oarlock.backends.cpu.codegen.elements import converted, rounded
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.primitives.random import GROUPS, KEY_PARITY, ROTATIONS

Function = Callable[..., Value]


def _library(name: str, *operands: Value) -> Value:
    """A function of the C library, lane by lane."""
    x, *others = matched(*operands)
    name += "f" * (x.element == "float")
    return packed([x.code.call(name, *(v.lane(i) for v in (x, *others))) for i in range(x.lanes)])


def _comparison(predicate: str) -> Function:
    return lambda x, y: x.compare(predicate, y)


def _intrinsic(name: str) -> Function:
    return lambda x, *others: x.intrinsic(name, *others)


def _extreme(predicate: str) -> Function:
    return lambda x, y: x.compare("uno", x).choose(x, x.compare(predicate, y).choose(x, y))


def _real_sign(x: Value) -> Value:
    return x.compare("one", 0).choose(x.like(1).intrinsic("copysign", x), x + 0)


def _hypot(x: Value, y: Value) -> Value:
    if x.element == "double":
        return _library("hypot", x, y)
    a, b = (part.intrinsic("fabs").cast("fpext", "double") for part in (x, y))  # to hold squares
    length = (a * a + b * b).intrinsic("sqrt").cast("fptrunc", "float")
    is_endless: Value = a.compare("oeq", math.inf) | b.compare("oeq", math.inf)
    return is_endless.choose(math.inf, length)


def _real_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    rest = x.apply("frem", y)
    wraps = rest.compare("one", 0) & (rest.compare("olt", 0) ^ y.compare("olt", 0))
    quotient = (x - rest) / y
    quotient = wraps.choose(quotient - 1, quotient)
    whole = quotient.intrinsic("floor")
    whole = (quotient - whole).compare("ogt", 0.5).choose(whole + 1, whole)
    whole = quotient.compare("oeq", 0).choose(x.like(0).intrinsic("copysign", x / y), whole)
    rest = wraps.choose(rest + y, rest).intrinsic("copysign", y)
    return y.compare("oeq", 0).choose(x / y, whole), rest


def _signed_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    traps = y.compare("eq", 0) | y.compare("eq", -1)
    divisor = traps.choose(1, y)
    quotient, rest = x.apply("sdiv", divisor), x.apply("srem", divisor)
    wraps = rest.compare("ne", 0) & (rest ^ y).compare("slt", 0)
    quotient = traps.choose(x * y, wraps.choose(quotient - 1, quotient))
    return quotient, wraps.choose(rest + y, rest)


def _unsigned_division(instruction: str, x: Value, y: Value) -> Value:
    return y.compare("eq", 0).choose(0, x.apply(instruction, y.intrinsic("umax", 1)))


def _shift(instruction: str, x: Value, y: Value) -> Value:
    last = BITS[x.element] - 1
    shifted = x.apply(instruction, y.intrinsic("umin", last))
    return shifted if instruction == "ashr" else y.compare("ugt", last).choose(0, shifted)


def _threefry(key: Value, counter: Value) -> Value:
    k0, k1, a, b = ((word >> n).cast("trunc", "i32") for word in (key, counter) for n in (0, 32))
    keys = (k0, k1, k0 ^ k1 ^ KEY_PARITY)
    a, b = a + k0, b + k1
    for group in range(1, GROUPS + 1):
        for distance in ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = b.intrinsic("fshl", b, distance) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a.cast("zext", "i64") | b.cast("zext", "i64") << 32  # type: ignore[no-any-return]


_NUMERIC: dict[str, Function] = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
_BITWISE: dict[str, Function] = {
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": _comparison("eq"),
    "ne": _comparison("ne"),
}
_UNSIGNED: dict[str, Function] = {
    **_NUMERIC,
    **_BITWISE,
    "lt": _comparison("ult"),
    "le": _comparison("ule"),
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "abs": lambda x: x,
    "sign": lambda x: x.intrinsic("umin", 1),
    "floor_divide": partial(_unsigned_division, "udiv"),
    "remainder": partial(_unsigned_division, "urem"),
    "shift_left": partial(_shift, "shl"),
    "shift_right": partial(_shift, "lshr"),
    "random_bits": _threefry,
}
_SIGNED: dict[str, Function] = _UNSIGNED | {
    "lt": _comparison("slt"),
    "le": _comparison("sle"),
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "abs": lambda x: x.intrinsic("smax", -x),
    "sign": lambda x: x.intrinsic("smax", -1).intrinsic("smin", 1),
    "floor_divide": lambda x, y: _signed_divmod(x, y)[0],
    "remainder": lambda x, y: _signed_divmod(x, y)[1],
    "shift_right": partial(_shift, "ashr"),
}
_BOOL: dict[str, Function] = {
    **_BITWISE,
    **dict.fromkeys(("add", "maximum"), operator.or_),
    **dict.fromkeys(("mul", "minimum"), operator.and_),
    "lt": lambda x, y: ~x & y,
    "le": lambda x, y: ~x | y,
    "abs": lambda x: x,
}
_FROM_LIBRARY = "pow tan sinh cosh asin acos atan asinh acosh atanh atan2 log2 log10"
_HALF: dict[str, Function] = {
    **_NUMERIC,
    **{name: partial(_library, name) for name in f"{_FROM_LIBRARY} lgamma".split()},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "rint", "copysign")},
    **{
        name: getattr(vector_math, name)
        for name in ("exp", "expm1", "log", "log1p", "logaddexp", "sin", "cos", "tanh", "sigmoid")
    },
    "hypot": _hypot,
    "erf": vector_math.erf,
    "erfc": vector_math.erfc,
    "div": operator.truediv,
    "eq": _comparison("oeq"),
    "ne": _comparison("une"),
    "lt": _comparison("olt"),
    "le": _comparison("ole"),
    "maximum": _extreme("ogt"),
    "minimum": _extreme("olt"),
    "abs": _intrinsic("fabs"),
    "sign": _real_sign,
    "floor_divide": lambda x, y: _real_divmod(x, y)[0],
    "remainder": lambda x, y: _real_divmod(x, y)[1],
}
_NATIVE = _HALF | {"nextafter": partial(_library, "nextafter")}
_BY_DTYPE: dict[DType, dict[str, Function]] = {
    dtypes.bool_: _BOOL,
    **dict.fromkeys(dtypes.UNSIGNED, _UNSIGNED),
    **dict.fromkeys(dtypes.SIGNED, _SIGNED),
    dtypes.bfloat16: _HALF,
    dtypes.float16: _HALF | {"maximum": _extreme("oge"), "minimum": _extreme("ole")},  # of 0 and -0
    dtypes.float32: _NATIVE,
    dtypes.float64: _NATIVE,
}


def has_function(name: str, dtype: DType) -> bool:
    """Whether there is code for a primitive whose first operand has this dtype."""
    return name in ("select", "convert") or name in _BY_DTYPE[dtype]


def apply(name: str, operands: Sequence[Value], source: DType, dtype: DType) -> Value:
    """A primitive's result of `dtype`, where its first operand is of dtype `source`."""
    if name == "select":
        return operands[0].choose(*operands[1:])
    if name == "convert":
        return converted(operands[0], source, dtype)
    return rounded(_BY_DTYPE[source][name](*operands), dtype)
