"""Sample calls of subscripts, and of the operators that take an index tensor or a mask."""

import numpy as np
import torch

from tests.samples.manipulation import NUMBER, X, record
from tests.samples.record import KINDS, Array, Call, Record

MATRIX, VECTOR, NOTHING = Array((3, 4)), Array((4,)), Array((0,))


def index(shape, size, *, signed=False):
    return Array(shape, -size if signed else 0, size, "int64")


def beyond(shape, size):
    return Array(shape, size, size + 1, "int64")


def mask(*shape):
    return Array(shape, dtype="bool")


def both_forms(name, *calls, bad=()):
    """The records of a function and of its in-place method."""
    method = getattr(torch.Tensor, f"{name}_")
    return [
        Record(name, calls, getattr(torch.Tensor, name), KINDS, bad),
        Record(f"Tensor.{name}_", calls, method, KINDS, bad),
    ]


def take(x, indices, axis=None):
    return x[(*[slice(None)] * (axis % x.ndim), indices)].clone() if axis else x.flatten()[indices]


def take_along_axis(x, indices, axis=-1):
    return torch.take_along_dim(x, indices % max(x.shape[axis], 1), axis)


def setitem(x, key, value):
    x[key] = value


def enough(rng, shape):
    """A mask with as many true elements as its last axis has positions."""
    return rng.permutation(np.arange(np.prod(shape)) < shape[-1]).reshape(shape)


ALL = slice(None)

RECORDS = [
    record(
        "getitem",
        Call(X, (-1, None, ..., slice(1, None, 2))),
        Call(X, (ALL, index((2, 1), 3, signed=True), index((3,), 4))),
        Call(X, (index((5,), 2), slice(-2, 9), index((5,), 4))),
        Call(X, (..., mask(3, 4))).without("vmap"),
        Call(X, slice(2, 1)),
        Call(MATRIX, index((0,), 3)),
        Call(NUMBER, None),
        reference=lambda x, key: x[key],
        bad=[
            Call(VECTOR, 4),
            Call(VECTOR, (0, 0)),
            Call(VECTOR, (..., ...)),
            Call(VECTOR, 1.0),
            Call(VECTOR, [0, -5]),
            Call(VECTOR, beyond((2,), 4)),
            Call(VECTOR, VECTOR),
            Call(VECTOR, mask(3)),
            Call(NOTHING, [0]),
            Call(MATRIX, ([0, 1], [0, 1, 2])),
        ],
        error=IndexError,
    ),
    Record(
        "setitem",
        [
            Call(X, (ALL, slice(1, None), slice(None, None, 2)), Array((2, 1, 1))),
            Call(MATRIX, index((5,), 3, signed=True), Array((5, 4))).without("vmap"),
            Call(X, (ALL, mask(3, 4)), 1),
            Call(MATRIX, index((0,), 3), VECTOR),
            Call(NUMBER, ..., NUMBER),
        ],
        setitem,
        KINDS,
        [
            (Call(MATRIX, 0, Array((3,))), ValueError),
            (Call(MATRIX, [0, 1], MATRIX), ValueError),
            (Call(MATRIX, [0, 3], 1), IndexError),
            (Call(MATRIX, 0, 1j), TypeError),
        ],
    ),
    record(
        "take",
        Call(X, index((5,), 3, signed=True), axis=1),
        Call(MATRIX, index((2, 3), 12)),
        Call(MATRIX, index((0,), 4), axis=-1),
        Call(NUMBER, index((2,), 1)),
        reference=take,
        bad=[Call(VECTOR, beyond((1,), 4)), Call(VECTOR, mask(4))],
        error=IndexError,
    ),
    record(
        "take_along_axis",
        Call(MATRIX, index((3, 5), 4, signed=True)),
        Call(X, index((1, 2, 4), 3), axis=1),
        Call(MATRIX, index((0, 4), 3), axis=0),
        reference=take_along_axis,
        bad=[Call(MATRIX, index((3,), 3)), Call(MATRIX, index((3, 4), 3), axis=2)],
    ),
    record(
        "take_along_dim",
        Call(MATRIX, index((2, 4), 3), 0),
        Call(MATRIX, index((2, 2), 12)),
        Call(VECTOR, index((0,), 4), 0),
    ),
    record(
        "gather",
        Call(X, 1, index((2, 5, 3), 3)),
        Call(MATRIX, -1, index((0, 2), 4)),
        Call(NUMBER, 0, index((), 1)),
        bad=[Call(MATRIX, 0, index((2, 5), 3)), Call(MATRIX, 0, index((2,), 3))],
    ),
    record(
        "index_select",
        Call(X, 1, index((5,), 3)),
        Call(MATRIX, 0, Array((), 0, 3, "int32")),
        Call(MATRIX, -1, index((0,), 4)),
        Call(NUMBER, 0, index((1,), 1)),
        bad=[Call(MATRIX, 0, beyond((1,), 3)), Call(MATRIX, 0, index((2, 2), 3))],
        error=IndexError,
    ),
    *both_forms(
        "index_add",
        Call(MATRIX, 0, index((5,), 3), Array((5, 4))),
        Call(X, -1, index((5,), 4), Array((2, 3, 5)), alpha=-2).without("bool"),
        Call(VECTOR, 0, index((0,), 4), NOTHING),
        Call(NUMBER, 0, index((1,), 1), NUMBER),
        bad=[
            (Call(MATRIX, 0, index((2,), 3), Array((1, 4))), ValueError),
            (Call(VECTOR, 0, beyond((4,), 4), VECTOR), IndexError),
        ],
    ),
    *both_forms(
        "index_copy",
        Call(MATRIX, 1, index((5,), 4), Array((3, 5))),
        Call(VECTOR, 0, index((0,), 4), NOTHING),
        bad=[(Call(MATRIX, 0, index((2,), 3), MATRIX), ValueError)],
    ),
    *both_forms(
        "index_fill",
        Call(MATRIX, 1, index((3,), 4, signed=True), NUMBER),
        Call(VECTOR, 0, index((0,), 4), 1),
        bad=[(Call(MATRIX, 0, index((2,), 3), VECTOR), ValueError)],
    ),
    *both_forms(
        "index_put",
        Call(MATRIX, (index((5,), 3, signed=True),), Array((5, 4))),
        Call(X, (index((3, 1), 2), index((4,), 3, signed=True)), VECTOR, accumulate=True),
        Call(MATRIX, (mask(3),), Array((1, 4)), accumulate=True),
        Call(MATRIX, (index((0,), 3),), NUMBER),
        bad=[
            (Call(MATRIX, (index((2,), 3),), MATRIX), ValueError),
            (Call(VECTOR, (beyond((4,), 4),), VECTOR), IndexError),
            (Call(VECTOR, index((4,), 4), VECTOR), TypeError),
        ],
    ),
    Record(
        "masked_fill",
        [Call(X, mask(3, 1), 1), Call(MATRIX, mask(3, 4), NUMBER), Call(NOTHING, mask(), 0)],
        dtypes=KINDS,
        errors=[(Call(VECTOR, VECTOR, 0), TypeError), (Call(VECTOR, mask(3), 0), ValueError)],
    ),
    Record(
        "masked_select",
        [Call(MATRIX, mask(2, 1, 4)), Call(NOTHING, mask(0)), Call(NUMBER, mask())],
        dtypes=KINDS,
        errors=[(Call(VECTOR, VECTOR), TypeError)],
        exempt={"vmap": "the data decides the shape"},
    ),
    record(
        "masked_scatter",
        Call(MATRIX, Array((3, 4), dtype="bool", make=enough), VECTOR),
        Call(MATRIX, mask(4), Array((4, 4))),
        Call(NOTHING, mask(0), NOTHING),
        bad=[Call(MATRIX, Array((3, 4), dtype="bool", make=enough), Array((3,)))],
        error=IndexError,
    ),
]
