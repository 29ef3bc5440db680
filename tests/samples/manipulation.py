"""Sample calls of the operators that give views in another shape or order of axes."""

import numpy as np
import torch

from tests.samples.record import KINDS, Array, Call, Record

X, COLUMN, EMPTY, NUMBER = Array((2, 3, 4)), Array((3, 1)), Array((2, 0, 3)), Array(())


def record(name, *calls, reference=None, bad=(), error=ValueError):
    return Record(name, calls, reference, KINDS, [(call, error) for call in bad])


def expand_as(x, other=None, *, shape=None):
    return x.expand(other.shape if shape is None else shape)


def expand_dims(x, axis=0):
    return x.reshape(np.expand_dims(x.numpy(), axis).shape)


RECORDS = [
    record(
        "reshape",
        Call(X, (4, -1)),
        Call(X, (-1,), copy=True),
        Call(EMPTY, (3, -1)),
        Call(NUMBER, (1, 1)),
        reference=lambda x, shape, copy=None: (x.clone() if copy else x).reshape(shape),
        bad=[Call(X, (5, -1)), Call(X, (-1, -1)), Call(X, (-4, -6)), Call(EMPTY, (0, -1))],
    ),
    record(
        "Tensor.view",
        Call(X, 2, -1, 1, 4),
        Call(EMPTY, (0, 6)),
        reference=torch.Tensor.view,
        bad=[Call(X, 25)],
    ),
    record(
        "Tensor.view_as",
        Call(COLUMN, Array((3,))),
        Call(EMPTY, Array((0,))),
        reference=torch.Tensor.view_as,
    ),
    record(
        "Tensor.reshape_as",
        Call(X, Array((4, 3, 2))),
        Call(EMPTY, Array((0,))),
        reference=torch.Tensor.reshape_as,
        bad=[Call(X, COLUMN)],
    ),
    record("flatten", Call(X), Call(X, 1), Call(EMPTY, 0, -2), Call(NUMBER), bad=[Call(X, 2, 1)]),
    record("ravel", Call(X), Call(EMPTY), Call(NUMBER)),
    record("unflatten", Call(X, -1, (2, -1)), Call(EMPTY, 1, (0, 5)), bad=[Call(EMPTY, 0, (3, 1))]),
    record(
        "expand_dims",
        Call(X, axis=(0, -2)),
        Call(EMPTY, -1),
        Call(NUMBER),
        reference=expand_dims,
        bad=[Call(X, 4), Call(X, (1, 1))],
    ),
    record("unsqueeze", Call(X, -2), Call(EMPTY, 3), Call(NUMBER, 0), bad=[Call(X, -5)]),
    record("atleast_1d", Call(NUMBER), Call(X, NUMBER, EMPTY)),
    record("atleast_2d", Call(NUMBER), Call([Array((3,)), X, Array((0,))])),
    record("atleast_3d", Call(NUMBER), Call(Array((3,)), COLUMN, EMPTY)),
    record(
        "squeeze",
        Call(Array((1, 3, 1))),
        Call(Array((1, 0, 1)), (0, -1)),
        Call(COLUMN, dim=1),
        Call(NUMBER),
        reference=torch.squeeze,
        bad=[Call(X, 0)],
    ),
    record(
        "permute_dims",
        Call(X, (2, 0, -2)),
        Call(EMPTY, (1, 2, 0)),
        Call(NUMBER, ()),
        bad=[Call(X, (0, 1)), Call(X, (0, 1, 1))],
    ),
    record("permute", Call(X, 1, -1, 0), Call(EMPTY, (2, 1, 0)), reference=torch.Tensor.permute),
    record("transpose", Call(X, 0, -1), Call(EMPTY, 1, 1), Call(NUMBER, 0, 0), bad=[Call(X, 0, 3)]),
    record("t", Call(Array((2, 3))), Call(Array((0,))), Call(NUMBER), bad=[Call(X)]),
    record("matrix_transpose", Call(X), Call(EMPTY), bad=[Call(Array((3,)))]),
    record("moveaxis", Call(X, (0, 1), (-1, 0)), Call(EMPTY, 1, 0), bad=[Call(X, (0, 1), (2,))]),
    record("movedim", Call(X, -1, 0), Call(EMPTY, (0, 2), (1, 0))),
    record(
        "broadcast_to",
        Call(COLUMN, (2, 3, 4)),
        Call(COLUMN, (1, 3, 1)),
        Call(COLUMN, (3, 0)),
        Call(NUMBER, (2,)),
        bad=[Call(COLUMN, (4, 1)), Call(COLUMN, (3,)), Call(COLUMN, (3, -1))],
    ),
    record(
        "expand",
        Call(COLUMN, 2, -1, 4),
        Call(COLUMN, (0, -1, 2)),
        reference=torch.Tensor.expand,
        bad=[Call(COLUMN, -1, 3, 1)],
    ),
    record(
        "expand_as",
        Call(COLUMN, X),
        Call(COLUMN, shape=(-1, 2)),
        Call(NUMBER, EMPTY),
        reference=expand_as,
        bad=[Call(Array((2, 3)), Array((0, 3))), Call(Array((0,)), shape=(3,))],
    ),
    record(
        "broadcast_arrays",
        Call(COLUMN, Array((2, 1, 4)), NUMBER),
        Call(COLUMN, Array((0,))),
        bad=[Call(X, Array((3,)))],
    ),
    Record(
        "broadcast_shapes",
        [Call((3, 1), (2, 1, 4), ()), Call((1,), (0,)), Call()],
        np.broadcast_shapes,
        errors=[(Call((2,), (3,)), ValueError), (Call((-1,)), ValueError)],
        exempt={"0-size": "it takes shapes, not tensors"},
    ),
]
