"""Sample calls of the operators on sets."""

import numpy as np
import torch

from tests.samples.manipulation import EMPTY, NUMBER
from tests.samples.record import Array, Call, Record
from tests.samples.reductions import HOLED, REAL
from tests.samples.sorting import NUMBERS, TIED, VARIABLE_SHAPE

BITS = Array((7, 2), make=lambda rng, shape: rng.integers(0, 2, shape))
UNIQUES = [
    Call(TIED).without("derivatives"),
    Call(Array((5,))).without("half"),
    Call(HOLED).without("bool", "integer", "derivatives"),
    Call(EMPTY),
    Call(NUMBER),
]
GROUPS = [
    Call(Array((5,))).without("half"),
    Call(BITS, return_inverse=True, return_counts=True).without("derivatives"),
    Call(BITS, return_inverse=True, return_counts=True, dim=0).without("derivatives", "symbolic"),
    Call(Array((0,)), return_counts=True),
]


def numpy_unique(*fields):
    def reference(x):
        found = np.unique(
            (x.float() if x.dtype == torch.bfloat16 else x).numpy(),
            True,
            True,
            True,
            equal_nan=False,
        )
        values, *rest = map(torch.tensor, found)
        parts = [values.to(x.dtype), *rest]
        return [parts[field] for field in fields]

    return reference


RECORDS = [
    *[
        Record(f"unique_{name}", UNIQUES, numpy_unique(*fields), REAL, exempt=VARIABLE_SHAPE)
        for name, fields in [
            ("all", (0, 1, 2, 3)),
            ("counts", (0, 3)),
            ("inverse", (0, 2)),
            ("values", (0,)),
        ]
    ],
    Record("unique", GROUPS, torch.unique, REAL, exempt=VARIABLE_SHAPE),
    Record("unique_consecutive", GROUPS, dtypes=REAL, exempt=VARIABLE_SHAPE),
    Record(
        "isin",
        [
            Call(TIED, Array((2, 2), make=TIED.make)),
            Call(TIED, 1, invert=True),
            Call(HOLED, HOLED).without("integer"),
            Call(TIED, EMPTY),
        ],
        torch.isin,
        NUMBERS,
    ),
]
