"""Sample calls of the operators that send each element to the position that its index names."""

import numpy as np
import torch

from tests.samples.indexing import MATRIX, NOTHING, NUMBER, VECTOR, beyond, both_forms, index
from tests.samples.record import Array, Call, Record

REAL = ("integer", "floating")
SOURCE, WHERE = Array((5, 4)), index((5, 3), 3)
MISFITS = [
    (Call(MATRIX, 0, WHERE, MATRIX), ValueError),
    (Call(MATRIX, 1, WHERE, SOURCE), ValueError),
    (Call(VECTOR, 0, beyond((4,), 4), VECTOR), IndexError),
]
NEGATIVE = Array((2,), -1, 0, "int64")

RECORDS = [
    *both_forms(
        "scatter",
        Call(MATRIX, 0, WHERE, SOURCE),
        Call(MATRIX, -1, index((2, 2), 4), value=1),
        Call(VECTOR, 0, index((0,), 4), NOTHING),
        Call(NUMBER, 0, index((), 1), NUMBER),
        bad=[*MISFITS, (Call(MATRIX, 0, WHERE), TypeError)],
    ),
    *both_forms(
        "scatter_add",
        Call(MATRIX, 0, WHERE, SOURCE),
        Call(VECTOR, -1, index((0,), 4), VECTOR),
        bad=MISFITS,
    ),
    Record(
        "scatter_reduce",
        [
            *[
                Call(MATRIX, 0, index((3, 3), 3), MATRIX, reduce, include_self=include_self)
                for reduce in ("sum", "mean", "prod", "amax", "amin")
                for include_self in (True, False)
            ],
            Call(NOTHING, 0, index((0,), 1), NOTHING, "amax"),
            Call(NUMBER, 0, index((), 1), NUMBER, "prod"),
        ],
        dtypes=REAL,
        errors=[
            (Call(MATRIX, 0, WHERE, SOURCE, "median"), ValueError),
            (Call(VECTOR, 0, beyond((4,), 4), VECTOR, "amin"), IndexError),
        ],
    ),
    Record(
        "index_reduce",
        [
            Call(MATRIX, 0, index((5,), 3), SOURCE, "mean", include_self=False),
            Call(MATRIX, -1, index((4,), 4), MATRIX, "amax"),
            Call(VECTOR, 0, index((0,), 4), NOTHING, "amin"),
        ],
        dtypes=REAL,
        errors=[(Call(MATRIX, 0, index((4,), 3), SOURCE, "mean"), ValueError)],
    ),
    Record(
        "bincount",
        [
            Call(index((9,), 4), Array((9,))),
            Call(index((9,), 4), minlength=6),
            Call(index((0,), 4)),
        ],
        lambda x, weights=None, minlength=0: torch.bincount(x, weights, minlength).to(
            x.dtype if weights is None else weights.dtype
        ),
        errors=[
            (Call(NEGATIVE), IndexError),
            (Call(WHERE), ValueError),
            (Call(index((3,), 3), VECTOR), ValueError),
        ],
        exempt={"vmap": "the data decides the shape"},
    ),
    Record(
        "histc",
        [
            Call(SOURCE, 5),
            Call(SOURCE, 4, -1, 1),
            Call(NUMBER, 3),
            Call(Array((3,), make=lambda rng, shape: np.full(shape, np.nan)), 2, 0, 1),
            Call(NOTHING, 2),
        ],
        errors=[
            (Call(VECTOR, 0), ValueError),
            (Call(VECTOR, 2, 1, 0), ValueError),
            (Call(Array((2,), make=lambda rng, shape: [0, np.inf])), IndexError),
        ],
    ),
    Record(
        "one_hot",
        [
            Call(WHERE, 4),
            Call(WHERE).without("vmap"),
            Call(index((0,), 1), 2),
            Call(index((), 2), 2),
        ],
        torch.nn.functional.one_hot,
        errors=[
            (Call(NEGATIVE, 3), IndexError),
            (Call(beyond((2,), 3), 3), IndexError),
            (Call(index((0,), 1)), ValueError),
        ],
    ),
]
