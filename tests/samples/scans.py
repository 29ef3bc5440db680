"""Sample calls of the running combinations, and of differences and integrals."""

import numpy as np

from tests.samples.manipulation import EMPTY, NUMBER, X
from tests.samples.record import KINDS, Array, Call, Record
from tests.samples.reductions import HOLED, MATRIX, REAL, SPARSE, with_some

WIDEST, VECTOR = np.dtype("complex128"), Array((4,))
BAD_AXIS = [(Call(X, 3), IndexError)]
MASKED = Array((3, 4), make=with_some(-np.inf))


def scans(x):
    return [Call(x, -1), Call(X, 1), Call(EMPTY, 1), Call(NUMBER, 0)]


def cumulative(x):
    return [
        Call(x, axis=0, include_initial=True),
        Call(VECTOR, dtype=WIDEST),
        Call(EMPTY, axis=1, include_initial=True),
    ]


RECORDS = [
    Record("cumsum", [*scans(MATRIX), Call(VECTOR, 0, dtype=WIDEST)], None, KINDS, BAD_AXIS),
    Record("cumprod", scans(SPARSE), None, KINDS, BAD_AXIS),
    Record("cumulative_sum", cumulative(MATRIX), None, KINDS, [(Call(X), ValueError)]),
    Record("cumulative_prod", cumulative(SPARSE), None, KINDS, [(Call(X), ValueError)]),
    Record(
        "logcumsumexp",
        [*scans(Array((3, 4), -500, 500)), Call(MASKED, 1).without("derivatives")],
        errors=BAD_AXIS,
    ),
    *[
        Record(
            name,
            [*scans(MATRIX), Call(HOLED, 1).without("bool", "integer", "derivatives")],
            dtypes=REAL,
            errors=BAD_AXIS,
        )
        for name in ("cummax", "cummin")
    ],
    Record(
        "diff",
        [
            Call(X),
            Call(MATRIX, n=2, axis=0, prepend=Array((1, 4)), append=Array((2, 4))),
            Call(VECTOR, n=0),
            Call(VECTOR, n=5),
        ],
        dtypes=KINDS,
        errors=[(Call(VECTOR, n=-1), ValueError), (Call(NUMBER), ValueError)],
    ),
    *[
        Record(
            name,
            [
                Call(X, dx=0.25),
                Call(X, Array((3,)), dim=1),
                Call(X, MATRIX),
                Call(EMPTY, dim=1),
            ],
            dtypes=("floating", "complex"),
            errors=[
                (Call(MATRIX, Array((2,))), ValueError),
                (Call(VECTOR, VECTOR, dx=1), TypeError),
            ],
        )
        for name in ("trapezoid", "cumulative_trapezoid")
    ],
]
