"""Sample calls of the operators that combine the elements along axes."""

import numpy as np
import torch

from tests.samples.manipulation import EMPTY, NUMBER, X
from tests.samples.record import KINDS, Array, Call, Record

REAL, INEXACT = KINDS[:3], KINDS[2:]
MATRIX = Array((3, 4))
BAD_AXES = [(Call(X, axis=3), IndexError), (Call(X, axis=(1, -2)), ValueError)]
NO_ELEMENT = [(Call(EMPTY), ValueError), (Call(EMPTY, axis=1), ValueError)]


def with_some(special):
    def make(rng, shape):
        return np.where(rng.random(shape) < 0.3, special, rng.uniform(-2, 2, shape))

    return make


SPARSE, HOLED = Array((3, 4), make=with_some(0)), Array((3, 4), make=with_some(np.nan))


def along_axes(x=X, empty_axis=1):
    return [
        Call(x),
        Call(x, axis=-1, keepdims=True),
        Call(X, axis=(2, 0)),
        Call(EMPTY, axis=empty_axis),
        Call(NUMBER),
    ]


def spreads(name):
    def reference(x, axis=None, *, correction=0, unbiased=None, keepdims=False):
        correction = correction if unbiased is None else int(unbiased)
        return getattr(torch, name)(x, axis, correction=correction, keepdim=keepdims)

    calls = [
        Call(X, axis=(0, 2), correction=1, keepdims=True),
        Call(MATRIX, 1, correction=1.5),
        Call(MATRIX, unbiased=True),
        Call(EMPTY, axis=0, correction=0),
    ]
    return [
        Record(
            name,
            [Call(X), *calls, Call(NUMBER), Call(EMPTY, axis=1).without("derivatives")],
            reference,
            INEXACT,
            [(Call(X, 1), TypeError), (Call(X, dim=1), TypeError), *BAD_AXES],
        ),
        Record(f"Tensor.{name}", calls[1:], reference, INEXACT, [(Call(X), TypeError)]),
        Record(f"{name}_mean", [Call(MATRIX), Call(EMPTY, 2, correction=0, keepdim=True)]),
    ]


def extremes(name):
    pairs = [(Call(X, 1), TypeError), (Call(X, dim=1), TypeError), (Call(X, X), TypeError)]
    nan = Call(HOLED, axis=0).without("bool", "integer", "derivatives")
    return [
        Record(name, [*along_axes(empty_axis=0), nan], None, REAL, [*pairs, *NO_ELEMENT]),
        Record(
            f"a{name}",
            [Call(X), Call(EMPTY, (0, 2), True), Call(NUMBER, -1)],
            None,
            REAL,
            NO_ELEMENT,
        ),
    ]


RECORDS = [
    Record(
        "sum",
        [
            *along_axes(),
            Call(X, axis=()).without("bool"),
            Call(MATRIX, dtype=np.dtype("complex128")),
        ],
        dtypes=KINDS,
        errors=BAD_AXES,
    ),
    Record("prod", along_axes(SPARSE), dtypes=KINDS, errors=BAD_AXES),
    Record(
        "mean",
        [*along_axes(empty_axis=0), Call(EMPTY, axis=1).without("derivatives")],
        dtypes=INEXACT,
        errors=[*BAD_AXES, (Call(X, dtype=np.dtype("int64")), TypeError)],
    ),
    Record("nansum", [Call(HOLED), Call(HOLED, 1, True), Call(EMPTY, 1), Call(X, ())]),
    Record("nanmean", [Call(HOLED), Call(HOLED, 1, True), Call(EMPTY, 0)]),
    *spreads("var"),
    *spreads("std"),
    Record(
        "cov",
        [
            Call(MATRIX),
            Call(MATRIX, correction=0, fweights=Array((4,), 1, 4, "int64")),
            Call(MATRIX, fweights=Array((4,), 1, 4, "int64"), aweights=Array((4,), 1, 2)).without(
                "complex"
            ),
            Call(Array((5,))),
            Call(Array((0, 3))),
        ],
        dtypes=INEXACT,
        errors=[(Call(X), ValueError), (Call(MATRIX, aweights=Array((3,))), ValueError)],
    ),
    Record("corrcoef", [Call(MATRIX), Call(Array((5,))), Call(Array((0, 3)))], dtypes=INEXACT),
    *extremes("max"),
    *extremes("min"),
    Record("aminmax", [Call(X), Call(EMPTY, dim=2, keepdim=True)], None, REAL, NO_ELEMENT),
    *[Record(name, along_axes(SPARSE), dtypes=KINDS) for name in ("all", "any", "count_nonzero")],
]
