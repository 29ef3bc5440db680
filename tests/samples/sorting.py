"""Sample calls of the operators that order elements, or find their positions."""

import numpy as np
import torch

from tests.samples.indexing import beyond, index
from tests.samples.manipulation import EMPTY, NUMBER, X
from tests.samples.record import KINDS, Array, Call, Record
from tests.samples.reductions import HOLED, MATRIX, NO_ELEMENT, REAL, SPARSE

NUMBERS = ("integer", "floating")
VARIABLE_SHAPE = {"vmap": "the data decides the shape"}


def distinct(rng, shape):
    """Which of equal elements PyTorch picks is unspecified, so these have none."""
    count = int(np.prod(shape))
    return rng.permutation(count).reshape(shape) - count // 2


def ascending(rng, shape):
    return np.sort(rng.integers(-2, 3, shape))


def whole(rng, shape):
    return rng.integers(-3, 4, shape)


DISTINCT, TIED = Array((3, 4), make=distinct), Array((3, 4), make=whole)
TABLE = Array((6,), make=ascending)
NAN = Call(HOLED, axis=1).without("bool", "integer", "derivatives")
ORDERS = [
    Call(X),
    Call(TIED, axis=0, descending=True).without("derivatives"),
    NAN,
    Call(EMPTY, axis=1),
    Call(NUMBER),
]
FIRSTS = [Call(TIED), Call(TIED, axis=0, keepdims=True), NAN, Call(EMPTY, axis=2), Call(NUMBER)]
FRACTIONS = Array((3,), 0, 1)

RECORDS = [
    Record("argsort", ORDERS, dtypes=REAL, errors=[(Call(X, 3), IndexError)]),
    Record("sort", ORDERS, dtypes=REAL, errors=[(Call(X, dim=1), TypeError)]),
    Record(
        "topk",
        [Call(DISTINCT, 2), Call(DISTINCT, 3, 0, False), Call(X, 0), Call(NUMBER, 1)],
        dtypes=NUMBERS,
        errors=[(Call(MATRIX, 5), ValueError), (Call(MATRIX, -1), ValueError)],
    ),
    Record(
        "kthvalue",
        [Call(DISTINCT, 2), Call(DISTINCT, 3, 0, True), Call(EMPTY, 1), Call(NUMBER, 1)],
        dtypes=NUMBERS,
        errors=[(Call(MATRIX, 5), ValueError), (Call(MATRIX, 0), ValueError)],
    ),
    Record("msort", [Call(X), Call(EMPTY), Call(NUMBER)], dtypes=REAL),
    Record(
        "mode",
        [
            Call(Array((3, 9), make=whole)).without("derivatives"),
            Call(DISTINCT, 0, True),
            Call(EMPTY),
            Call(NUMBER),
        ],
        dtypes=NUMBERS,
        errors=[(Call(EMPTY, 1), ValueError)],
    ),
    *[
        Record(
            name,
            [
                Call(MATRIX),
                Call(DISTINCT, 1),
                Call(DISTINCT, 0, True),
                Call(HOLED).without("integer", "derivatives"),
                Call(HOLED, 1).without("integer", "derivatives"),
                Call(Array((0,))).without("integer"),
                Call(NUMBER, 0),
            ],
            dtypes=NUMBERS,
            errors=[(Call(EMPTY, 1), ValueError)],
        )
        for name in ("median", "nanmedian")
    ],
    *[
        Record(
            name,
            [
                Call(X, 0.3),
                Call(X, FRACTIONS, 1, True),
                *[
                    Call(MATRIX, 0.4, -1, interpolation=way)
                    for way in ("lower", "higher", "midpoint", "nearest")
                ],
                Call(HOLED, 0.5, 0).without("derivatives"),
                Call(X, Array((0,)), 0),
                Call(NUMBER, 1.0),
            ],
            errors=[
                (Call(X, 1.5), IndexError),
                (Call(X, -0.1), IndexError),
                (Call(EMPTY, 0.5), ValueError),
                (Call(X, 0.5, interpolation="cubic"), ValueError),
            ],
        )
        for name in ("quantile", "nanquantile")
    ],
    *[Record(name, FIRSTS, dtypes=NUMBERS, errors=NO_ELEMENT) for name in ("argmax", "argmin")],
    Record(
        "argwhere", [Call(SPARSE), Call(EMPTY), Call(NUMBER)], None, KINDS, exempt=VARIABLE_SHAPE
    ),
    Record(
        "nonzero_static",
        [
            Call(SPARSE, size=3),
            Call(SPARSE, size=14, fill_value=-5),
            Call(EMPTY, size=2),
            Call(NUMBER, size=2),
        ],
        dtypes=KINDS,
        errors=[(Call(X, size=-1), ValueError)],
    ),
    Record(
        "nonzero",
        [Call(SPARSE), Call(X, as_tuple=False), Call(EMPTY)],
        lambda x, as_tuple=True: torch.nonzero(x, as_tuple=as_tuple),
        KINDS,
        [(Call(NUMBER), ValueError)],
        VARIABLE_SHAPE,
    ),
    Record(
        "Tensor.nonzero",
        [Call(SPARSE, as_tuple=True), Call(EMPTY, as_tuple=False)],
        torch.nonzero,
        errors=[(Call(SPARSE), TypeError)],
        exempt=VARIABLE_SHAPE,
    ),
    Record(
        "searchsorted",
        [
            Call(TABLE, TIED),
            Call(Array((3, 5), make=ascending), TIED, side="right", out_int32=True),
            Call(
                Array((5,), make=lambda rng, shape: 2 - np.arange(shape[0])),
                TIED,
                sorter=Array((5,), dtype="int64", make=lambda rng, shape: np.arange(*shape)[::-1]),
            ),
            Call(TABLE, 0, right=True),
            Call(Array((0,)), TIED),
        ],
        torch.searchsorted,
        NUMBERS,
        [
            (Call(TABLE, TIED, side="top"), ValueError),
            (Call(X, TIED), ValueError),
            (Call(NUMBER, TIED), ValueError),
        ],
    ),
    Record(
        "bucketize",
        [Call(TIED, TABLE), Call(NUMBER, TABLE, right=True), Call(EMPTY, TABLE)],
        dtypes=NUMBERS,
        errors=[(Call(X, MATRIX), ValueError)],
    ),
    Record(
        "unravel_index",
        [Call(index((2, 3), 24), (2, 3, 4)), Call(index((0,), 1), (3, 0)), Call(index((), 5), 5)],
        errors=[(Call(beyond((1,), 6), (2, 3)), IndexError)],
    ),
]
