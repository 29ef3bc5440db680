"""Sample calls of norms, distances and sums of exponentials."""

from math import inf

import numpy as np

from tests.samples.matrices import well_conditioned
from tests.samples.record import Array, Call, Record

INEXACT = ("floating", "complex")
FLOAT64 = np.dtype("float64")


def masked(rng, shape):
    """Scores too large to exponentiate, of which the first in each row is masked out."""
    scores = rng.uniform(100, 104, shape)
    scores[..., :1] = -inf
    return scores


def softmax(name):
    calls = [
        Call(Array((3, 5)), -1),
        Call(Array((4, 2, 3)), 0),
        Call(Array((2, 4), make=masked), 1),
        Call(Array((5,), dtype="float32"), 0, dtype=FLOAT64),
        Call(Array(()), 0),
        Call(Array((2, 0)), 1),
    ]
    errors = [
        (Call(Array((3,)), 1), IndexError),
        (Call(Array((3,), dtype="complex64"), 0), TypeError),
    ]
    return Record(name, calls, errors=errors)


RECORDS = [
    softmax("softmax"),
    softmax("log_softmax"),
    Record(
        "logsumexp",
        [
            Call(Array((3, 5)), -1),
            Call(Array((4, 2, 3)), (0, 2), keepdim=True),
            Call(Array((2, 4), make=masked), 1).without("integer"),
            Call(Array((2, 0)), 1),
        ],
        dtypes=("integer", *INEXACT),
        errors=[(Call(Array((3,)), 1), IndexError)],
    ),
    Record(
        "linalg.vector_norm",
        [
            Call(Array((3, 4))),
            *(Call(Array((3, 4)), ord=p, axis=1) for p in (0, 1, 3, 4, 0.5, -2, inf, -inf)),
            Call(Array((2, 3, 4)), axis=(0, -1), keepdims=True),
            Call(Array((3,), dtype="float32"), dtype=FLOAT64),
            Call(Array((2, 0)), axis=1),
        ],
        dtypes=INEXACT,
        errors=[
            (Call(Array((3,)), ord="fro"), ValueError),
            (Call(Array((0,)), ord=-inf), ValueError),
            (Call(Array((3,)), dtype=np.dtype("int64")), TypeError),
        ],
    ),
    Record(
        "linalg.matrix_norm",
        [
            *(Call(Array((2, 3, 4)), ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)),
            Call(Array((3, 2, 4)), ord=1, dim=(2, 0), keepdim=True),
            Call(Array((0, 2, 2)), ord="nuc"),
            Call(Array((2, 0))),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((3,))), IndexError), (Call(Array((2, 2)), ord=3), ValueError)],
    ),
    Record(
        "linalg.norm",
        [
            Call(Array((2, 3, 4))),
            Call(Array((3, 4)), 1),
            Call(Array((3, 4)), 1, dim=0, keepdim=True),
            Call(Array((2, 3, 4)), dim=(0, 2)),
            Call(Array((0, 3)), dim=1),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((2, 3, 4)), 2), ValueError), (Call(Array((3,)), "nuc"), ValueError)],
    ),
    Record(
        "norm",
        [
            Call(Array((2, 3, 4))),
            Call(Array((3, 4)), 1),
            Call(Array((3, 4)), "nuc"),
            Call(Array((3, 4)), p=3, dim=-1, keepdim=True),
            Call(Array((0, 3)), dim=1),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((3,)), "nuc"), ValueError)],
    ),
    Record(
        "linalg.cond",
        [
            Call(Array((2, 3, 5))),
            Call(Array((5, 3)), -2),
            *(Call(Array((2, 3, 3), make=well_conditioned), p) for p in ("fro", 1, -inf)),
            Call(Array((0, 2, 2))),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((2, 3)), 1), ValueError)],
    ),
    Record(
        "dist",
        [
            Call(Array((3, 4)), Array((4,))),
            Call(Array((3,)), Array((3,)), 1),
            Call(Array((0,)), Array(())),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((3,)), Array((4,))), ValueError)],
    ),
    Record(
        "cdist",
        [
            Call(Array((4, 3)), Array((5, 3))),
            *(Call(Array((2, 1, 4, 3)), Array((2, 5, 3)), p) for p in (1, 3, inf)),
            Call(Array((4, 3), 1, 2), Array((5, 3), -2, 0), compute_mode="use_mm_for_euclid_dist"),
            Call(Array((0, 3)), Array((2, 3))),
            Call(Array((2, 0)), Array((3, 0))),
        ],
        errors=[
            (Call(Array((4, 3)), Array((4, 1))), ValueError),
            (Call(Array((3,)), Array((4, 3))), ValueError),
            (Call(Array((4, 3)), Array((4, 3)), -1), ValueError),
            (Call(Array((4, 3)), Array((4, 3)), compute_mode="fast"), ValueError),
        ],
    ),
]
