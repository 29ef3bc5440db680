"""Sample calls of the operators that join, reorder, repeat and pad."""

import numpy as np
import torch

from tests.samples.manipulation import EMPTY, NUMBER, X, record
from tests.samples.record import Array, Call

MATRIX, VECTOR, NOTHING = Array((2, 3)), Array((3,)), Array((0,))
COUNTS = Array((3,), 0, 4, "int64")
SIX = Array(
    (3,), dtype="int64", make=lambda rng, shape: rng.permutation([0, 2, 4, 1, 1][: shape[0]])
)


def repeat(x, repeats, axis=None):
    return torch.repeat_interleave(x, repeats, axis)


def flip(x, axis=None, dims=None):
    axes = range(x.ndim) if axis is None and dims is None else dims or axis
    return torch.flip(x, np.atleast_1d(axes).astype(int).tolist())


def roll(x, shift, axis=None):
    order = np.roll(np.arange(x.numel()).reshape(x.shape), shift, axis)
    return x.flatten()[torch.tensor(order)].clone()


RECORDS = [
    record(
        "concat",
        Call([MATRIX, Array((2, 1)), Array((2, 0))], axis=-1),
        Call((MATRIX, NUMBER), axis=None),
        Call([VECTOR, Array((2,), dtype="bool")]),
        Call([EMPTY]),
        bad=[Call([MATRIX, VECTOR]), Call([MATRIX, Array((2, 2))]), Call([]), Call([NUMBER])],
    ),
    record("cat", Call([MATRIX, MATRIX], 1), Call([VECTOR]), Call([NOTHING, NOTHING])),
    record(
        "stack",
        Call([MATRIX, MATRIX, MATRIX], axis=-2),
        Call([NUMBER, NUMBER]),
        Call([EMPTY], axis=3),
        bad=[Call([MATRIX, Array((3, 2))])],
    ),
    record("hstack", Call([MATRIX, Array((2, 1))]), Call([NUMBER, VECTOR, NOTHING])),
    record("vstack", Call([MATRIX, VECTOR]), Call([NUMBER, Array((0, 1))])),
    record("dstack", Call([MATRIX, X]), Call([VECTOR, VECTOR]), Call([NOTHING])),
    record("column_stack", Call([Array((2,)), MATRIX]), Call([NUMBER]), Call([NOTHING, NOTHING])),
    record(
        "flip",
        Call(X),
        Call(X, axis=-2),
        Call(EMPTY, dims=(0, 1)),
        Call(NUMBER),
        reference=flip,
        bad=[Call(X, (0, -3))],
    ),
    record("flipud", Call(MATRIX), Call(NOTHING), bad=[Call(NUMBER)]),
    record("fliplr", Call(X), Call(EMPTY), bad=[Call(VECTOR)]),
    record(
        "rot90",
        Call(MATRIX),
        Call(X, -1, (2, 0)),
        Call(MATRIX, 2),
        Call(EMPTY, 4),
        bad=[Call(X, 1, (0, 1, 2))],
    ),
    record(
        "roll",
        Call(X, 5),
        Call(X, (-1, 7), axis=(1, -1)),
        Call(MATRIX, 1, axis=(0, 1)),
        Call(EMPTY, 2, axis=1),
        Call(NUMBER, 1),
        reference=roll,
        bad=[Call(X, (1, 2), axis=0)],
    ),
    record(
        "tile",
        Call(MATRIX, (2, 1, 2)),
        Call(MATRIX, (1,)),
        Call(VECTOR, (0, 2)),
        Call(NUMBER, (3,)),
        bad=[Call(MATRIX, (-1,))],
    ),
    record(
        "repeat",
        Call(MATRIX, 2),
        Call(MATRIX, COUNTS, axis=1).without("vmap"),
        Call(MATRIX, Array((1,), 2, 3, "int32"), axis=0).without("vmap"),
        Call(EMPTY, 2, axis=1),
        reference=repeat,
        bad=[Call(MATRIX, -1), Call(MATRIX, COUNTS, axis=0)],
    ),
    record(
        "Tensor.repeat",
        Call(MATRIX, 2, axis=0),
        Call(VECTOR, 0, axis=0),
        reference=repeat,
        bad=[Call(MATRIX, 2, 3), Call(VECTOR, 2)],
        error=TypeError,
    ),
    record(
        "repeat_interleave",
        Call(MATRIX, SIX, 1, output_size=6),
        Call(COUNTS).without("vmap"),
        Call(NOTHING, Array((0,), dtype="int64")).without("vmap"),
        bad=[Call(VECTOR, SIX, output_size=5), Call(VECTOR, Array((3,), -2, 0, "int64"))],
        error=IndexError,
    ),
    record(
        "Tensor.unfold",
        Call(Array((2, 6, 3)), 1, 3, 2),
        Call(VECTOR, -1, 3, 5),
        Call(EMPTY, 1, 0, 1),
        reference=lambda x, *window: x.unfold(*window),
        bad=[Call(VECTOR, 0, 4, 1), Call(VECTOR, 0, 1, 0)],
    ),
    record(
        "combinations",
        Call(Array((4,))),
        Call(VECTOR, 3, with_replacement=True),
        Call(VECTOR, 1),
        Call(VECTOR, 4),
        bad=[Call(MATRIX), Call(VECTOR, 0)],
    ),
    record(
        "pad",
        Call(MATRIX, (1, 2, 0, 1), value=1),
        Call(MATRIX, (-1, 2, 1, -2)),
        *[
            Call(X, widths, mode).without("bool")
            for mode in ("reflect", "replicate", "circular")
            for widths in [(2, 3, 1, 0), (-1, 2)]
        ],
        Call(EMPTY, (0, 0, 1, 1)),
        Call(NUMBER, ()),
        reference=torch.nn.functional.pad,
        bad=[
            Call(VECTOR, (1,)),
            Call(VECTOR, (1, 1, 1, 1)),
            Call(VECTOR, (-2, -2)),
            Call(VECTOR, (3, 0), "reflect"),
            Call(VECTOR, (0, 4), "circular"),
            Call(NOTHING, (1, 0), "replicate"),
            Call(VECTOR, (1, 1), "reflect", 2),
            Call(VECTOR, (1, 1), "edge"),
        ],
    ),
]
