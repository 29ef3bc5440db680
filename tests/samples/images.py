"""Sample calls of convolution, pooling and resizing. `tests/nn` tries random geometries too."""

import numpy as np

from tests.samples.functional import record
from tests.samples.record import Array, Call

A = Array
SPACES = {1: (5,), 2: (4, 3), 3: (3, 2, 3)}


def distinct(*shape):
    """Values that stay apart in half types, and under the steps of finite differences."""
    return Array(shape, make=lambda rng, shape: rng.permutation(np.prod(shape)).reshape(shape) / 16)


def convolutions(rank, space):
    x, w, options = A((2, 2, *space)), A((4, 2, *[2] * rank)), {"stride": 2, "padding": 1}
    grouped, square = A((4, 1, *[2] * rank)), A((2, 2, *[2] * rank))
    nothing = A((0, 2, *space))
    yield record(
        f"conv{rank}d",
        [
            Call(x, w, A((4,)), **options),
            Call(A((2, *space)), grouped, padding="same", dilation=3, groups=2).without("symbolic"),
            Call(nothing, w).without("symbolic"),
        ],
        [
            (Call(x, grouped), ValueError),
            (Call(x, w, A((3,))), ValueError),
            (Call(x, w, groups=3), ValueError),
            (Call(x, w, dilation=9), ValueError),
            (Call(x, w, stride=0), ValueError),
            (Call(x, w, stride=2, padding="same"), ValueError),
            (Call(A(space), w), ValueError),
        ],
        dtypes=("floating", "complex") if rank == 1 else ("floating",),
    )
    yield record(
        f"conv_transpose{rank}d",
        [
            Call(x, square, A((2,)), output_padding=1, **options),
            Call(A((2, *space)), square, groups=2, dilation=2).without("symbolic"),
            Call(nothing, square).without("symbolic"),
        ],
        [
            (Call(x, w), ValueError),
            (Call(x, square, output_padding=1), ValueError),
            (Call(x, square, padding=3), ValueError),
        ],
    )


def pools(rank, space):
    x, unbatched, nothing = distinct(2, 2, *space), distinct(2, *space), A((0, 2, *space))
    empty = Call(nothing, 2).without("symbolic")
    misfits = [(Call(x, 6), ValueError), (Call(x, 2, padding=2), ValueError)]
    yield record(
        f"max_pool{rank}d",
        [Call(x, 3, 2, 1, ceil_mode=True, return_indices=True), Call(unbatched, 2), empty],
        misfits,
    )
    yield record(
        f"avg_pool{rank}d",
        [Call(x, 2, 1, 1, count_include_pad=False), Call(unbatched, 2, ceil_mode=True), empty],
        [*misfits, (Call(A(x.shape, dtype="int64"), 2), TypeError)],
    )
    for name, more in (("max", {"return_indices": True}), ("avg", {})):
        yield record(
            f"adaptive_{name}_pool{rank}d",
            [Call(x, 2, **more), Call(unbatched, 1), empty],
            [(Call(x, (2,) * 4), ValueError), (Call(A((2, *[0] * rank)), 1), ValueError)],
        )


IMAGES = A((2, 2, 4, 3))
RECORDS = [
    *(x for family in (convolutions, pools) for item in SPACES.items() for x in family(*item)),
    record(
        "interpolate",
        [
            Call(IMAGES, scale_factor=1.5, mode="bilinear"),
            Call(IMAGES, (3, 5), mode="bicubic", align_corners=True),
            Call(IMAGES, (2, 4), mode="lanczos", antialias=True),
            Call(A((1, 2, 5)), 3, mode="area"),
            Call(A((1, 2, 3, 2, 2)), scale_factor=2),
            Call(A((0, 2, 5)), 7, mode="nearest-exact"),
        ],
        [
            (Call(IMAGES), ValueError),
            (Call(IMAGES, 2, 2.0), ValueError),
            (Call(IMAGES, scale_factor=0.1), ValueError),
            (Call(IMAGES, 2, mode="linear"), ValueError),
            (Call(IMAGES, 2, mode="lanczos"), ValueError),
            (Call(IMAGES, 2, mode="smooth"), ValueError),
            (Call(IMAGES, 2, align_corners=False), ValueError),
        ],
    ),
    record(
        "unfold",
        [Call(IMAGES, 2, (2, 1), 1, (1, 2)), Call(A((2, 2, 2)), 1), Call(A((0, 2, 4, 3)), 2)],
        [(Call(IMAGES, 4), ValueError)],
    ),
    record(
        "fold",
        [
            Call(A((2, 8, 8)), (4, 3), 2, (2, 1), 1, (1, 2)),
            Call(A((4, 4)), 4, 2, stride=2),
            Call(A((0, 4, 4)), 3, 2),
        ],
        [(Call(A((2, 7, 4)), 3, 2), ValueError), (Call(A((2, 8, 5)), 3, 2), ValueError)],
    ),
]
