"""Sample applications of each primitive, as functions of one size `n` that may be symbolic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import oarlock as ol
from oarlock.distributed.ranks import Alone
from oarlock.ir import dtypes
from oarlock.ir.mesh import DeviceMesh, group_of
from tests.samples.matrices import hermitian, matrix
from tests.samples.record import Array, Call


def unchanged(x):
    return x


@dataclass(frozen=True)
class Samples:
    """`calls(n)` lists operands and parameters. The primitive decides which dtypes it takes.

    Derivatives are checked on `invariant(primitive(domain(x), ...))`: `domain` keeps a step among
    the matrices that the primitive is defined for, and `invariant` drops what is not unique.
    """

    calls: Callable
    sizes: Sequence[int] = (0, 1, 3, 19, 67, 1031)
    domain: Callable = unchanged
    invariant: Callable = unchanged


def unary(low=-2, high=2, each=({},)):
    return Samples(lambda n: [Call(Array((n,), low, high), **params) for params in each])


def binary(first=(-2, 2), second=(-2, 2)):
    def calls(n):
        shapes = [((n,), (n,)), ((n, 1), (5,)), ((), (2, n))]
        return [Call(Array(a, *first), Array(b, *second)) for a, b in shapes]

    return Samples(calls)


def each(names, samples):
    return dict.fromkeys(names.split(), samples)


POSITIVE = (0.5, 4)
ELEMENTWISE = {
    **each("neg sign abs not floor rint real imag conj", unary()),
    **each("exp expm1 sin cos sinh cosh tanh atan asinh sigmoid erf erfc", unary()),
    **each("sqrt log log2 log10 log1p lgamma", unary(*POSITIVE)),
    **each("tan asin acos atanh erfinv", unary(-0.9, 0.9)),
    **each("add sub mul maximum minimum eq ne lt le and or xor complex", binary()),
    **each("copysign nextafter atan2 hypot logaddexp", binary()),
    **each("div floor_divide remainder", binary((-9, 9), POSITIVE)),
    **each("shift_left shift_right", binary((-99, 99), (0, 8))),
    "acosh": unary(1.1, 4),
    "polygamma": unary(*POSITIVE, each=[{"n": 0}, {"n": 2}]),
    "bessel": unary(each=[{"n": n, "scaled": scaled} for n in (0, 3) for scaled in (False, True)]),
    "incomplete_gamma": Samples(
        lambda n: [
            Call(Array((n,), *POSITIVE), Array((n,), *POSITIVE), n=0, upper=upper)
            for upper in (False, True)
        ]
    ),
    "exponent": unary(-99, 99),
    "gcd": binary((-99, 99), (-99, 99)),
    "convert": unary(0, 100, each=[{"dtype": dtype} for dtype in sorted(dtypes.ALL, key=str)]),
    "pow": binary(POSITIVE, (-2, 4)),
    "random_bits": binary((0, 2**63), (0, 2**63)),
    "select": Samples(
        lambda n: [
            Call(Array((n,), dtype="bool"), Array((n,)), Array((n,))),
            Call(Array((n, 1), dtype="bool"), Array((5,)), Array(())),
        ]
    ),
}

MOVEMENT = {
    "transfer": Samples(lambda n: [Call(Array((n, 3)), device="cpu", source="cpu")]),
    "exclusive": Samples(lambda n: [Call(Array((n,)), block=1)]),
    **each("copy compact", Samples(lambda n: [Call(Array((n, 3))), Call(Array(()))])),
    "reshape": Samples(
        lambda n: [Call(Array((n, 6)), shape=(3, n, 2)), Call(Array((2, n)), shape=(2 * n,))]
    ),
    "permute": Samples(
        lambda n: [Call(Array((n, 11)), axes=(1, 0)), Call(Array((2, n, 3)), axes=(2, 0, 1))]
    ),
    "broadcast": Samples(
        lambda n: [Call(Array((n, 1)), shape=(2, n, 3)), Call(Array(()), shape=(n,))]
    ),
    "slice": Samples(
        lambda n: [
            Call(Array((3, n + 2)), axis=1, start=1, size=n, step=1),
            Call(Array((3 * n + 1, 2)), axis=0, start=1, size=n, step=3),
            Call(Array((n + 2,)), axis=0, start=n, size=2, step=1),
        ]
    ),
    "pad": Samples(
        lambda n: [
            Call(Array((3, n)), axis=1, start=1, size=n + 2, step=1),
            Call(Array((n, 2)), axis=0, start=1, size=3 * n + 1, step=3),
        ]
    ),
    "flip": Samples(lambda n: [Call(Array((n, 3)), axis=0), Call(Array((2, n)), axis=1)]),
    "diagonal": Samples(lambda n: [Call(Array((2, n, n))), Call(Array((n, 3, 3)))], (0, 1, 3, 19)),
    "concat": Samples(
        lambda n: [
            Call(Array((n, 2)), Array((n, 0)), Array((n, 9)), axis=1),
            Call(Array((n,)), Array((3,)), Array((n,)), axis=0),
        ]
    ),
    "iota": Samples(lambda n: [Call(size=n)]),
    "scalar": Samples(
        lambda n: [
            Call(value=2 * n + 1, dtype=dtypes.int32),
            Call(value=n * 0.25, dtype=dtypes.float32),
            Call(value=n // 2, dtype=dtypes.float64),
        ]
    ),
}


def factors(rng, shape):
    """All but a few are ±1, so that a long product neither overflows nor piles up roundings."""
    few = rng.random(shape) < 3 / max(shape)
    return rng.choice([-1, 1], shape) * np.where(few, rng.uniform(1, 2.5, shape), 1)


def terms(op, *shape):
    return Array(shape, make=factors if op == "mul" else None)


def reductions(n):
    layouts = [((3, n), (1,)), ((n, 11), (0,)), ((2, n, 3), (0, 2)), ((n, 2), (0, 1))]
    return [
        Call(terms(op, *shape), op=op, axes=axes)
        for op in ("add", "mul", "max", "min")
        for shape, axes in layouts
    ]


def ways(n):
    return [((3, n), {"axis": 1, "reverse": False}), ((n, 11), {"axis": 0, "reverse": True})]


def index(shape, size):
    return Array(shape, -size, size, "int64")


def lookups(n):
    """The indexed shape, the indices, their first axis and the shape that they select."""
    return [
        ((5, 11), [index((n,), 5)], 0, (n, 11)),
        ((2, n + 1), [index((n, 3), n + 1)], 1, (2, n, 3)),
        ((2, 4, 3, 2), [index((n, 1), 4), index((2,), 3)], 1, (2, n, 2, 2)),
        ((3, n), [index((), 3)], 0, (n,)),
    ]


def slides(n):
    """A shape, its first windowed axis, the counts of windows and taps, and their steps."""
    return [
        ((n + 2,), 0, (n, 3), (1, 1)),
        ((n, 6, 3, 2), 1, (2, 2, 2, 2), (2, 1, 2, 1)),
        ((2, 2 * n), 1, (n, 2), (2, 1)),
    ]


def ascending(rng, shape):
    return np.sort(rng.uniform(0, 9, shape))


def half_true(rng, shape):
    return rng.permuted(np.broadcast_to(np.arange(shape[-1]) % 2, shape), axis=-1)


ALONG_AXES = {
    "reduce": Samples(reductions),
    "argreduce": Samples(
        lambda n: [
            Call(Array((3, n + 1)), op="max", axis=1),
            Call(Array((n + 1, 11)), op="min", axis=0),
            Call(Array((n, 3)), op="max", axis=1),
        ]
    ),
    "scan": Samples(
        lambda n: [
            Call(terms(op, *shape), op=op, **way)
            for op in ("add", "mul", "max", "min", "logaddexp")
            for shape, way in ways(n)
        ]
    ),
    "linear_scan": Samples(
        lambda n: [Call(Array(shape, -0.7, 0.7), Array(shape), **way) for shape, way in ways(n)]
    ),
    "gather": Samples(
        lambda n: [Call(Array(shape), *at, axis=axis) for shape, at, axis, _ in lookups(n)]
    ),
    "index_put": Samples(
        lambda n: [
            *(
                Call(Array(shape), Array(selected), *at, axis=axis, accumulate=accumulate)
                for shape, at, axis, selected in lookups(n)
                for accumulate in (False, True)
            ),
            Call(Array((5, 3)), Array((3,)), index((n,), 5), axis=0, accumulate=False),
        ]
    ),
    "windows": Samples(
        lambda n: [
            Call(Array(x), axis=axis, shape=own, steps=steps) for x, axis, own, steps in slides(n)
        ]
    ),
    "overlap_add": Samples(
        lambda n: [
            Call(Array((*x[:axis], *own, *x[end:])), axis=axis, shape=x[axis:end], steps=steps)
            for x, axis, own, steps in slides(n)
            for end in [axis + len(own) // 2]
        ]
    ),
    "contract": Samples(
        lambda n: [
            Call(Array((n, 2, 3, 2)), Array((3, 2, 17)), batch=0, inner=2),
            Call(Array((2, 3, n, 2)), Array((2, n, 2, 2, 2)), batch=1, inner=2),
            Call(Array((n, 2, 3)), Array((n, 3, 1)), batch=1, inner=1),
        ],
        (0, 1, 3, 19, 67),
    ),
    "segment_extreme": Samples(
        lambda n: [
            Call(Array((n,)), Array((n,), 0, 5, "int64"), op="max", size=5),
            Call(Array((7,)), Array((7,), 0, n + 1, "int64"), op="min", size=n + 1),
        ]
    ),
    "argsort": Samples(lambda n: [Call(Array((2, n)))]),
    "searchsorted": Samples(
        lambda n: [
            Call(Array((2, n), make=ascending), Array((2, 5), 0, 9), right=False),
            Call(Array((5,), make=ascending), Array((n,), 0, 9), right=True),
        ]
    ),
    "nonzero": Samples(lambda n: [Call(Array((3, n), dtype="bool", make=half_true), size=n // 2)]),
    "fft": Samples(
        lambda n: [
            Call(Array((2, n)), axes=(1,), inverse=False),
            Call(Array((n, 2, 3)), axes=(2, 0), inverse=True),
        ]
    ),
    "rfft": Samples(
        lambda n: [Call(Array((2, n + 1)), axis=1), Call(Array((2, n + 2, 3)), axis=1)],
    ),
    "irfft": Samples(
        lambda n: [
            Call(Array((2, n + 1)), axis=1, size=2 * n + 1),
            Call(Array((n + 2, 3)), axis=0, size=2 * n + 2),
        ]
    ),
    "matmul": Samples(
        lambda n: [
            Call(Array((n, 7)), Array((7, 19))),
            Call(Array((5, n)), Array((n, 19))),
            Call(Array((3, 4)), Array((4, n))),
            Call(Array((n, 2, 3)), Array((n, 3, 1))),
        ]
    ),
}

SMALL = (0, 1, 3, 5)
PARTS = ("all", "lower", "upper")


def squares(n):
    return [Call(matrix(n, n)), Call(matrix(n, 2, 2))]


def oblongs(n):
    return [*squares(n), Call(matrix(2, n + 2, n)), Call(matrix(n, n + 1))]


def hermitians(n, **params):
    return [Call(Array(shape, make=hermitian), **params) for shape in ((n, n), (n, 2, 2))]


def hermitian_part(x):
    return (x + x.mH) / 2


def orthonormal(rng, shape):
    return np.linalg.qr(rng.normal(size=shape)).Q


def listed(out):
    """A primitive's results, whether it has one or several."""
    return list(out) if type(out) is tuple else [out]


def of_vectors(function):
    def invariant(out):
        vectors = ol.concat(out[:-1], axis=-2)
        return function(vectors, vectors.sum(-2, keepdims=True)), out[-1]

    return invariant


without_phase = of_vectors(lambda vectors, sums: vectors * sums.conj())


def pseudo_inverses(n):
    def tolerances(a):
        return [Array(a.shape[:-2], 0, 0.01, "float64")] * 2

    return [Call(a, *tolerances(a)) for call in oblongs(n) for a in call.args]


MATRICES = {
    **each("det slogdet", Samples(squares, SMALL)),
    "matrix_exp": Samples(lambda n: [Call(Array((2, n, n), -1, 1))], SMALL),
    "cofactors": Samples(lambda n: [Call(*[Array((2, n, n))] * k) for k in (1, 2)], SMALL),
    "solve": Samples(
        lambda n: [
            Call(matrix(*batch, n, n), Array((*batch, n, 2)), part=part)
            for part in PARTS
            for batch in ((), (4,))
        ],
        SMALL,
    ),
    "pinv": Samples(pseudo_inverses, SMALL),
    "cholesky": Samples(hermitians, SMALL, hermitian_part),
    "qr": Samples(oblongs, SMALL),
    "complement": Samples(
        lambda n: [Call(Array((2, n + 2, n), make=orthonormal))],
        SMALL,
        domain=lambda x: ol.linalg.qr(x).Q,
        invariant=lambda out: out @ out.mH,
    ),
    "eigh": Samples(hermitians, SMALL, hermitian_part, without_phase),
    "eig": Samples(squares, SMALL, invariant=of_vectors(ol.divide)),
    "svd": Samples(oblongs, SMALL, invariant=without_phase),
    "spectrum": Samples(
        lambda n: [call for of in ("eigh", "eig", "svd") for call in hermitians(n, of=of)],
        SMALL,
        hermitian_part,
    ),
}

# These are tried on several ranks in tests/distributed.
ALONE = {"group": group_of(DeviceMesh(Alone(), (1,)), [0]), "mark": None}
COLLECTIVES = {
    "all_reduce": Samples(lambda n: [Call(Array((n, 2)), Array(()), **ALONE)]),
    "exchange": Samples(
        lambda n: [
            Call(Array((2, n)), have=(None, ((0, n),)), want=(None, ((0, n),)), kind=kind, **ALONE)
            for kind in ("all-gather", "reduce-scatter")
        ]
    ),
}

SAMPLES = ELEMENTWISE | MOVEMENT | ALONG_AXES | MATRICES | COLLECTIVES
