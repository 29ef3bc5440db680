"""Sample calls of `nn.functional`. `tests/nn` checks the distribution of `dropout`."""

import torch

from tests.samples.record import Array, Call, Record

MATRIX, VECTOR, NUMBER, NOTHING = Array((3, 5)), Array((5,)), Array(()), Array((0, 5))
SHAPES = [Call(MATRIX), Call(NUMBER), Call(NOTHING)]
COMPLEX = [(Call(Array((3,), dtype="complex64")), TypeError)]


def record(name, calls, errors, **more):
    reference = getattr(torch.nn.functional, name)
    return Record(f"nn.functional.{name}", calls, reference, errors=errors, **more)


def labels(*shape, low=0, high=3):
    return Array(shape, low, high, "int64")


RECORDS = [
    record("relu", [*SHAPES, Call(MATRIX, inplace=True)], COMPLEX),
    record("silu", [*SHAPES, Call(Array((9,), -60, 60)), Call(MATRIX, inplace=True)], COMPLEX),
    record("softplus", [*SHAPES, Call(Array((9,), -60, 60)), Call(MATRIX, 3, 2)], COMPLEX),
    record("gelu", [*SHAPES, Call(MATRIX, approximate="tanh")], [(Call(VECTOR, "x"), ValueError)]),
    record(
        "dropout",
        [
            *[call.without("values", "vmap") for call in (Call(MATRIX, 0.3), Call(NOTHING))],
            Call(MATRIX, inplace=True).without("values", "vmap"),
            Call(MATRIX, 1.0).without("vmap"),
            Call(MATRIX, training=False),
            Call(NUMBER, 0.0),
        ],
        [(Call(VECTOR, 1.5), ValueError), (Call(labels(3)), TypeError)],
    ),
    record(
        "linear",
        [
            Call(Array((2, 4, 5)), MATRIX, Array((3,))),
            Call(VECTOR, MATRIX),
            Call(MATRIX, VECTOR),
            Call(NOTHING, MATRIX, Array((3,))),
            Call(Array((2, 0)), Array((3, 0)), Array((3,))),
        ],
        [(Call(MATRIX, Array((5, 3))), ValueError), (Call(MATRIX, NUMBER), ValueError)],
        dtypes=("floating", "complex"),
    ),
    record(
        "embedding",
        [
            Call(labels(2, 4), MATRIX),
            Call(labels(), MATRIX),
            Call(labels(7), MATRIX, padding_idx=-1).without("derivatives"),
            Call(labels(0), MATRIX),
        ],
        [
            (Call(labels(2, low=3, high=4), MATRIX), IndexError),
            (Call(labels(2, low=-1, high=0), MATRIX), IndexError),
            (Call(labels(2), MATRIX, 3), ValueError),
            (Call(labels(2), VECTOR), ValueError),
        ],
    ),
    record(
        "layer_norm",
        [
            Call(MATRIX, (5,), VECTOR, VECTOR),
            Call(Array((2, 3, 5)), (3, 5), eps=0.1),
            Call(VECTOR, (5,), None, VECTOR),
            Call(NOTHING, (5,), VECTOR),
        ],
        [(Call(MATRIX, (3,)), ValueError), (Call(MATRIX, (5,), MATRIX), ValueError)],
    ),
    record(
        "mse_loss",
        [
            *[Call(MATRIX, MATRIX, reduction=name) for name in ("mean", "sum", "none")],
            Call(NUMBER, NUMBER),
            Call(NOTHING, NOTHING, reduction="sum"),
        ],
        [(Call(MATRIX, VECTOR), ValueError), (Call(VECTOR, VECTOR, reduction="max"), ValueError)],
    ),
]
