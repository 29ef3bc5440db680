"""Sample calls of the views of part of a tensor, and of the operators on diagonals."""

import torch

from tests.samples.manipulation import EMPTY, NUMBER, X, record
from tests.samples.record import Array, Call, Record

WIDE, VECTOR = Array((3, 5)), Array((3,))
FIXED_COUNT = {"symbolic": "the number of results is a size"}

RECORDS = [
    record(
        "select",
        Call(X, 1, -1),
        Call(VECTOR, 0, 1),
        Call(EMPTY, -1, 2),
        bad=[Call(X, 0, 2), Call(X, 0, -3), Call(EMPTY, 1, 0)],
        error=IndexError,
    ),
    record(
        "narrow",
        Call(X, 2, 1, 2),
        Call(X, -2, -2, 1),
        Call(X, 0, 2, 0),
        bad=[Call(X, 2, 3, 2), Call(X, 0, -3, 1)],
        error=IndexError,
    ),
    record(
        "split",
        Call(WIDE, 2, 1),
        Call(WIDE, [1, 0, 4], dim=-1),
        Call(EMPTY, 2, 1),
        bad=[Call(WIDE, [1, 1]), Call(WIDE, 0), Call(WIDE, [4, -1])],
    ),
    record("chunk", Call(WIDE, 2, 1), Call(WIDE, 4), Call(EMPTY, 2, 1), bad=[Call(X, 0)]),
    record(
        "tensor_split",
        Call(WIDE, 3, 1),
        Call(WIDE, (1, -1, 7), dim=1),
        Call(EMPTY, 2, 1),
        bad=[Call(X, 0)],
    ),
    record(
        "hsplit", Call(Array((2, 6)), 3), Call(VECTOR, [1, 5]), Call(EMPTY, 2), bad=[Call(X, 2)]
    ),
    record("vsplit", Call(X, 2), Call(EMPTY, [1]), bad=[Call(VECTOR, 1), Call(X, 0)]),
    record("dsplit", Call(X, 2), Call(EMPTY, [-1]), bad=[Call(WIDE, 1)]),
    record(
        "select_scatter",
        Call(WIDE, VECTOR, 1, -2),
        Call(VECTOR, NUMBER, 0, 1),
        Call(EMPTY, Array((0, 3)), 0, 1),
        bad=[Call(WIDE, VECTOR, 0, 0)],
    ),
    record(
        "slice_scatter",
        Call(WIDE, Array((3, 2)), 1, 1, None, 2),
        Call(WIDE, Array((2, 5)), end=-1),
        Call(VECTOR, VECTOR),
        Call(VECTOR, Array((0,)), start=2, end=1),
        bad=[Call(WIDE, WIDE, start=1)],
    ),
    Record("unstack", [Call(X, axis=-2), Call(VECTOR), Call(EMPTY)], exempt=FIXED_COUNT),
    Record("unbind", [Call(X), Call(EMPTY, -1)], exempt=FIXED_COUNT),
    record(
        "diagonal",
        Call(WIDE),
        Call(X, -1, 2, 0),
        Call(WIDE, 3),
        Call(WIDE, -7),
        bad=[Call(VECTOR), Call(X, 0, 1, -2)],
    ),
    record(
        "diag_embed",
        Call(WIDE),
        Call(Array((2, 3)), -1, 2, 0),
        Call(Array((0,)), 2),
        bad=[Call(NUMBER)],
    ),
    record("diag", Call(VECTOR, 1), Call(WIDE, diagonal=-1), Call(Array((0,))), bad=[Call(X)]),
    record("diagflat", Call(Array((2, 2)), -1), Call(EMPTY), Call(NUMBER, 1)),
    record(
        "diagonal_scatter",
        Call(WIDE, VECTOR, 1),
        Call(X, Array((3, 2)), -1, 2, 0),
        Call(WIDE, Array((0,)), 5),
        bad=[Call(WIDE, VECTOR, -1)],
    ),
    record(
        "Tensor.fill_diagonal_",
        Call(WIDE, 1),
        Call(Array((7, 2)), 0, wrap=True),
        Call(Array((2, 2, 2)), 1),
        Call(Array((0, 2)), 1),
        reference=torch.Tensor.fill_diagonal_,
        bad=[Call(VECTOR, 1), Call(X, 1), Call(WIDE, VECTOR)],
    ),
    Record(
        "trace",
        [Call(WIDE), Call(Array((0, 2)))],
        lambda x: torch.diagonal(x).sum(),
        ("integer", "floating", "complex"),
        [(Call(X), ValueError)],
    ),
    record("block_diag", Call(WIDE, NUMBER, VECTOR), Call(Array((0, 2)), VECTOR), bad=[Call(X)]),
]
