"""Sample calls of arithmetic, comparisons, logic, rounding and the transcendental functions."""

import math

import numpy as np
import scipy.special
import torch

from tests.samples.record import KINDS, Array, Call, Record

FLOATS = ("floating",)
INEXACT = ("floating", "complex")
BITS = ("bool", "integer")
ORDERED = ("integer", "floating")
REAL = ("bool", *ORDERED)
NUMBERS = ("integer", *INEXACT)
POSITIVE = {"low": 0.3, "high": 3}
UNIT = {"low": -0.9, "high": 0.9}
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, math.inf, -math.inf, math.nan]
MISMATCH = [(Call(Array((2, 3)), Array((4,))), ValueError)]


def given(values):
    return Array(np.shape(values), make=lambda rng, shape: np.resize(values, shape))


def exactly(*args, **kwargs):
    """A call on floats at which there need be no derivative."""
    arrays = [given(x) if isinstance(x, list) else x for x in args]
    return Call(*arrays, **kwargs).without("derivatives", "bool", "integer", "complex")


def every_pair(values=EDGES):
    return exactly([[x] for x in values], values)


def refused(dtype, count=1):
    return [(Call(*[Array((3,), dtype=dtype)] * count), TypeError)]


def unary(name, dtypes, *more, edges=EDGES, reference=None, errors=(), **domain):
    calls = [Call(Array(shape, **domain)) for shape in ((3, 5), (), (2, 0))]
    calls += [exactly(edges)] if edges and "floating" in dtypes else []
    return Record(name, [*calls, *more], reference or getattr(torch, name), dtypes, errors)


def binary(name, dtypes, *more, x=None, y=None, scalars=(2,), reference=None, errors=(), **options):
    """`x` and `y` are the operands' domains, and each of `scalars` stands in for `y` once."""
    x, y = x or {}, y or {}
    shapes = [((3, 5), (3, 5)), ((2, 1, 3), (4, 1)), ((), ()), ((2, 0), (1,))]
    calls = [Call(Array(a, **x), Array(b, **y)) for a, b in shapes]
    calls += [Call(Array((4,), **x), scalar).without("bool") for scalar in scalars]
    reference = reference or getattr(torch, name)
    return Record(name, [*calls, *more], reference, dtypes, [*MISMATCH, *errors], **options)


def on_tensors(function):
    """For PyTorch's functions that take no scalar operands."""

    def reference(x, y):
        dtype = torch.result_type(x, y)
        return function(torch.as_tensor(x, dtype=dtype), torch.as_tensor(y, dtype=dtype))

    return reference


def floor_divide(x, y):
    """With an infinite operand, the standard wants `floor(x / y)`."""
    x, y = torch.as_tensor(x), y if torch.is_tensor(y) else torch.as_tensor(y, dtype=x.dtype)
    whole = torch.floor_divide(x, y)
    if not whole.is_floating_point():
        return whole
    return torch.where(x.isinf() | y.isinf(), torch.floor(x / y), whole)


def power(x, y):
    """PyTorch takes a square root for an exponent of 0.5, which is wrong at -inf."""
    return torch.pow(x, torch.full_like(x, y) if isinstance(y, float) and abs(y) == 0.5 else y)


def sign(x):
    return torch.where(x.isnan(), x, x.sgn())


def by_parts(function):
    def reference(x, **options):
        if x.is_complex():
            return torch.complex(function(x.real, **options), function(x.imag, **options))
        return function(x, **options)

    return reference


def polygamma(n, x):
    """PyTorch's own has only nine digits."""
    return torch.from_numpy(np.asarray(scipy.special.polygamma(n, x.double()))).to(x.dtype)


VECTOR, DIVISOR = Array((4,)), Array((4,), 1, 4)
NEGATIVE = Array((4,), -4, -1)
QUOTIENTS = {"x": {"low": -9, "high": 9}, "y": {"low": 1, "high": 4}, "scalars": (3, -2)}
SIGNED = Call(Array((4,), -9, 9), NEGATIVE)
FINITE_DIVISORS = exactly([[x] for x in EDGES], [1.0, -1.0, 0.5, -2.0, 0.0, math.nan])
MIXED = [
    Call(VECTOR, Array((3, 1), 1, 4, dtype="int32")),
    Call(Array((4,), dtype="float32"), DIVISOR).without("derivatives"),
]
TERNARY = [((3, 5),) * 3, ((2, 1), (3,), ()), ((2, 0), (0,), (2, 1))]


def scaled_sums(name, dtypes):
    more = [Call(VECTOR, VECTOR, alpha=3).without("bool"), Call(2, VECTOR).without("bool")]
    halves = (Call(*[Array((3,), dtype="int64")] * 2, alpha=0.5), TypeError)
    return binary(name, dtypes, *more, *MIXED, every_pair(), scalars=(2, 0.25), errors=[halves])


ARITHMETIC = [
    scaled_sums("add", KINDS),
    scaled_sums("subtract", NUMBERS),
    binary("multiply", KINDS, *MIXED, every_pair(), scalars=(2, 1e-3)),
    binary(
        "divide",
        NUMBERS,
        *MIXED,
        every_pair(),
        *[
            Call(Array((9,), -9, 9), y, rounding_mode=mode).without("complex")
            for mode in ("floor", "trunc")
            for y in (Array((9,), 1, 4), -2)
        ],
        errors=[(Call(VECTOR, VECTOR, rounding_mode="up"), ValueError)],
        **QUOTIENTS,
    ),
    binary("floor_divide", ORDERED, SIGNED, every_pair(), reference=floor_divide, **QUOTIENTS),
    binary("remainder", ORDERED, SIGNED, FINITE_DIVISORS, **QUOTIENTS),
    binary("fmod", ORDERED, SIGNED, every_pair(), errors=refused("complex64", 2), **QUOTIENTS),
    binary(
        "pow",
        NUMBERS,
        every_pair(),
        Call(1.5, VECTOR),
        *[Call(VECTOR, n) for n in (0, 1, 2, 7)],
        *[Call(DIVISOR, n).without("integer") for n in (-1, -3, 0.5, -0.5, 1.7)],
        *[exactly(EDGES, n) for n in (0.5, -0.5, -2, 3)],
        x={"low": 1, "high": 3},
        y={"low": 0, "high": 3},
        scalars=(),
        reference=power,
        errors=[(Call(Array((3,), dtype="int64"), -1), ValueError)],
    ),
    binary("float_power", NUMBERS, x={"low": 1, "high": 3}),
    binary(
        "ldexp",
        FLOATS,
        Call(VECTOR, Array((4,), -9, 9, dtype="int32")),
        scalars=(),
    ),
    unary("negative", NUMBERS, errors=refused("bool")),
    unary("positive", NUMBERS),
    unary("square", NUMBERS),
    unary("reciprocal", NUMBERS, low=1, high=4),
    *[
        Record(
            name,
            [
                *[Call(Array(a), Array(b), Array(c, 1, 4)) for a, b, c in TERNARY],
                Call(VECTOR, VECTOR, DIVISOR, value=-3),
            ],
            dtypes=dtypes,
            errors=[(Call(VECTOR, VECTOR, Array((3,))), ValueError)],
        )
        for name, dtypes in (("addcmul", NUMBERS), ("addcdiv", INEXACT))
    ],
    Record(
        "lerp",
        [
            *[Call(*map(Array, shapes)) for shapes in TERNARY],
            *[Call(VECTOR, VECTOR, weight) for weight in (0.25, 0.75, 1)],
        ],
        dtypes=INEXACT,
    ),
]

BOUNDS = [
    Call(Array((3, 5)), -1, 1),
    Call(Array((3, 5)), min=Array((5,))),
    Call(Array((5,)), Array((2, 1), -2, 0), Array((5,), 0, 2)),
    Call(VECTOR, 1, -1),
    Call(Array((2, 0)), max=1),
    exactly(EDGES, -1, 0.5),
    exactly([[x] for x in EDGES], None, EDGES),
]
CLOSENESS = [
    Call(Array((3, 5)), Array((5,)), rtol=0.5, atol=0.25),
    Call(VECTOR, VECTOR, 0, 10),
    Call(Array((2, 0)), Array((0,))),
    every_pair(),
    exactly(EDGES, EDGES, equal_nan=True),
]
CONDITION = Array((3, 1), dtype="bool")
COMPARISONS = [
    *[
        binary(name, dtypes, every_pair(), scalars=(1, 0.5), reference=getattr(torch, theirs))
        for name, theirs, dtypes in (
            ("equal", "eq", KINDS),
            ("not_equal", "ne", KINDS),
            ("less", "lt", REAL),
            ("less_equal", "le", REAL),
            ("greater", "gt", REAL),
            ("greater_equal", "ge", REAL),
        )
    ],
    *[unary(name, KINDS) for name in ("isnan", "isinf", "isfinite", "isreal")],
    *[unary(name, REAL) for name in ("isposinf", "isneginf", "signbit")],
    Record("isclose", CLOSENESS, dtypes=NUMBERS, errors=[(Call(VECTOR, VECTOR, -1), ValueError)]),
    Record(
        "allclose",
        CLOSENESS,
        dtypes=NUMBERS,
        exempt=dict.fromkeys(("compiled", "vmap"), "it gives a Python bool"),
    ),
    Record(
        "where",
        [
            Call(CONDITION, Array((3, 5)), Array((5,))),
            Call(CONDITION, VECTOR, 1).without("bool"),
            Call(CONDITION, 0.5, 2),
            Call(CONDITION, Array((0,)), Array(())),
            Call(CONDITION).without("vmap"),
        ],
        torch.where,
        KINDS,
        [(Call(VECTOR, VECTOR, VECTOR), TypeError), (Call(CONDITION, VECTOR), TypeError)],
    ),
    *[
        binary(name, REAL, every_pair(), scalars=(1,), reference=on_tensors(getattr(torch, name)))
        for name in ("maximum", "minimum", "fmax", "fmin")
    ],
    Record("clamp", BOUNDS, torch.clamp, ORDERED, MISMATCH),
    Record("clip", BOUNDS, torch.clip, ORDERED, MISMATCH),
    *[binary(name, ORDERED, every_pair(), scalars=(1,)) for name in ("clamp_min", "clamp_max")],
    unary("relu", ORDERED),
    binary(
        "heaviside",
        ORDERED,
        every_pair(),
        reference=on_tensors(torch.heaviside),
    ),
    unary("nan_to_num", KINDS, exactly(EDGES, 1.0, 2.0, -3.0), edges=EDGES[:6]),
]

SHIFTS = {"x": {"low": -99, "high": 99}, "y": {"low": 0, "high": 7}}
LOGIC = [
    unary("logical_not", KINDS),
    unary("bitwise_invert", BITS, reference=torch.bitwise_not, errors=refused("float32")),
    *[binary(f"logical_{name}", KINDS, every_pair(), scalars=()) for name in ("and", "or", "xor")],
    *[
        binary(f"bitwise_{name}", BITS, errors=refused("float32", 2))
        for name in ("and", "or", "xor")
    ],
    *[binary(f"bitwise_{side}_shift", ("integer",), **SHIFTS) for side in ("left", "right")],
]

HALF_PARTS = {"half": "no complex dtype has half-precision parts"}
PARTS = [
    unary("abs", NUMBERS),
    unary("sign", KINDS, reference=sign),
    unary("sgn", KINDS, reference=torch.sgn),
    binary("copysign", ORDERED, every_pair(), scalars=(-1, -0.0)),
    unary("real", INEXACT),
    unary("imag", ("complex",), errors=refused("float32")),
    unary("conj", NUMBERS, reference=torch.conj),
    unary("angle", NUMBERS),
    binary("complex", FLOATS, every_pair(), scalars=(), exempt=HALF_PARTS),
    binary("polar", FLOATS, x=POSITIVE, scalars=(), exempt=HALF_PARTS),
    unary(
        "view_as_real",
        ("complex",),
        errors=refused("float32"),
    ),
    Record(
        "view_as_complex",
        [Call(Array(shape)) for shape in ((3, 5, 2), (2,), (0, 2))],
        lambda x: torch.view_as_complex(x if x.numel() else x.new_empty(x.shape)),
        errors=[(Call(VECTOR), ValueError), (Call(Array(())), ValueError)],
        exempt=HALF_PARTS,
    ),
]

WIDE = {"low": -9, "high": 9}
ROUNDING = [
    *[unary(name, ORDERED, **WIDE) for name in ("floor", "ceil", "trunc")],
    unary("frac", FLOATS, **WIDE),
    unary(
        "round",
        NUMBERS,
        exactly([0.5, 1.5, 2.5, -0.5]),
        *[Call(Array((9,), -99, 99), decimals=n).without("integer") for n in (1, -1)],
        reference=by_parts(torch.round),
        **WIDE,
    ),
    binary("nextafter", FLOATS, every_pair(EDGES[2:6]), reference=on_tensors(torch.nextafter)),
]

ORDERS = [(0, (3, 5)), (1, (3, 5)), (3, ()), (2, (2, 0))]
TRANSCENDENTAL = [
    *[
        unary(name, NUMBERS)
        for name in ("exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "asinh", "sinc")
    ],
    *[unary(name, NUMBERS, **UNIT) for name in ("tan", "asin", "acos", "atan", "atanh")],
    *[
        unary(name, NUMBERS, **POSITIVE)
        for name in ("sqrt", "rsqrt", "log", "log1p", "log2", "log10")
    ],
    unary("acosh", NUMBERS, low=1.2, high=4),
    *[unary(name, ORDERED) for name in ("sigmoid", "erf", "erfc", "deg2rad", "rad2deg")],
    unary("erfinv", ORDERED, errors=refused("complex64"), **UNIT),
    unary("lgamma", ORDERED, Call(Array((4,), -0.8, -0.2)).without("integer"), **POSITIVE),
    unary("digamma", ORDERED, **POSITIVE),
    unary("logit", FLOATS, Call(Array((9,), -0.5, 1.5), 0.125), low=0.1, high=0.9),
    Record(
        "polygamma",
        [Call(n, Array(shape, 1, 4)) for n, shape in ORDERS],
        polygamma,
        errors=[(Call(-1, VECTOR), ValueError)],
    ),
    Record(
        "Tensor.polygamma",
        [Call(Array(shape, 1, 4), n) for n, shape in ORDERS],
        lambda x, n: polygamma(n, x),
    ),
    *[
        binary(name, FLOATS, every_pair(), reference=on_tensors(getattr(torch, name)))
        for name in ("atan2", "hypot", "logaddexp", "logaddexp2")
    ],
    binary("xlogy", ORDERED, every_pair(), y=POSITIVE),
]

RECORDS = [*ARITHMETIC, *COMPARISONS, *LOGIC, *PARTS, *ROUNDING, *TRANSCENDENTAL]
