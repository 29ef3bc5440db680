"""Sample calls of warping, shuffling, unpooling and the losses and norms that go with them."""

import numpy as np
import torch

from tests.samples.functional import drawn, labels, record
from tests.samples.record import Array, Call, Record

A = Array
IMAGES, POINTS, NOTHING = A((2, 4, 4, 2)), A((2, 3, 2, 2), -1.7, 1.7), A((0, 4, 4, 2))


def fixed(values):
    return A(np.shape(values), dtype="int64", make=lambda rng, shape: np.array(values))


def unpooling(rank):
    def places(rng, shape):
        planes = [rng.permutation(4**rank)[: 2**rank] for _ in range(shape[0] * shape[1])]
        return np.reshape(planes, shape)

    x, nothing = ((n, 2, *[2] * rank) for n in (2, 0))
    operands = A(x), A(x, dtype="int64", make=places)
    return record(
        f"max_unpool{rank}d",
        [
            Call(*operands, 2),
            Call(*operands, 3, 3, 1, [5] * rank).without("symbolic"),
            Call(A(nothing), labels(*nothing), 2).without("symbolic"),
        ],
        [
            (Call(*operands, 2, output_size=[9] * rank), ValueError),
            (Call(A(x), labels(2), 2), ValueError),
            (Call(A(x), labels(*x, low=-2, high=-1), 2), IndexError),
        ],
    )


def ctc_reference(log_probs, *args, **kwargs):
    """PyTorch's gradient is too large by `exp(log_probs)`, which a softmax before it cancels."""
    if not log_probs.numel():
        return log_probs.sum((0, 2))
    total = log_probs.logsumexp(-1, keepdim=True)
    losses = torch.nn.functional.ctc_loss(log_probs - total, *args, **kwargs)
    counted = torch.arange(len(log_probs))[:, None] < torch.as_tensor(args[1])
    shift = (total.reshape(counted.shape) * counted).sum(0)
    if kwargs.get("reduction") == "none":
        return torch.where(losses == 0, 0, losses - shift.reshape(losses.shape))
    return losses - (shift / torch.as_tensor(args[2]).clamp(min=1)).mean()


LOGS, TARGETS = A((4, 3, 3), -2, 0), fixed([[1, 1], [2, 1], [2, 0]])
RECORDS = [
    *map(unpooling, (1, 2, 3)),
    record(
        "grid_sample",
        [
            Call(IMAGES, POINTS, align_corners=False),
            Call(IMAGES, POINTS, "bilinear", "reflection", True),
            Call(IMAGES, POINTS, "nearest", "border", False),
            Call(IMAGES, POINTS, "bicubic", "reflection", False).without("symbolic"),
            Call(A((1, 2, 2, 3, 2)), A((1, 2, 1, 2, 3), -1.2, 1.2), align_corners=True),
            Call(NOTHING, A((0, 3, 2, 2)), align_corners=True),
        ],
        [
            (Call(IMAGES, A((2, 3, 2, 3))), ValueError),
            (Call(IMAGES, A((2, 3, 2))), ValueError),
            (Call(IMAGES, POINTS, "linear"), ValueError),
            (Call(IMAGES, POINTS, padding_mode="wrap"), ValueError),
        ],
    ),
    Record(
        "nn.functional.affine_grid",
        [
            Call(A((2, 2, 3)), (2, 1, 3, 4), True).without("symbolic"),
            Call(A((1, 3, 4)), (1, 1, 2, 1, 3), False).without("symbolic"),
            Call(A((0, 2, 3)), (0, 1, 3, 4), False).without("symbolic"),
        ],
        lambda theta, size, corners: (
            torch.nn.functional.affine_grid(theta, size, corners)
            if size[0]
            else theta.sum().expand(0, *size[2:], 2)
        ),
        errors=[(Call(A((2, 2, 2)), (2, 1, 3, 4)), ValueError), (Call(IMAGES, (2,)), ValueError)],
    ),
    record("pixel_shuffle", [Call(IMAGES, 2), Call(NOTHING, 2)], [(Call(IMAGES, 3), ValueError)]),
    record("pixel_unshuffle", [Call(IMAGES, 2), Call(NOTHING, 1)], [(Call(IMAGES, 4), ValueError)]),
    record(
        "channel_shuffle",
        [Call(A((2, 6, 3)), 2), Call(NOTHING, 2).without("aliasing")],
        [(Call(IMAGES, 3), ValueError), (Call(A((2, 4)), 2), ValueError)],
    ),
    record(
        "local_response_norm",
        [
            Call(IMAGES, 2, 0.5),
            Call(A((2, 5, 3)), 3, 1, 0.5, 2),
            Call(NOTHING, 2).without("aliasing"),
        ],
        [(Call(A((2, 4)), 2), ValueError)],
    ),
    record(
        "feature_alpha_dropout",
        [drawn(IMAGES, 0.5, True), Call(IMAGES), Call(NOTHING)],
        [(Call(A((3,))), ValueError)],
    ),
    record(
        "multi_margin_loss",
        [
            Call(A((4, 3)), labels(4)),
            Call(A((3,)), labels(), 2, 0.5, A((3,), 0.5, 2)).without("derivatives"),
            Call(A((4, 3)), labels(4), 2, reduction="none"),
            Call(A((0, 3)), labels(0), reduction="none"),
        ],
        [(Call(A((4, 3)), labels(3)), ValueError), (Call(A((4, 3)), labels(4), 3), ValueError)],
    ),
    Record(
        "nn.functional.ctc_loss",
        [
            Call(LOGS, TARGETS, fixed([4, 3, 2]), fixed([2, 2, 0])),
            Call(
                LOGS,
                fixed([1, 1, 0, 1]),
                (2, 4, 3),
                (2, 1, 1),
                2,
                reduction="none",
                zero_infinity=True,
            ),
            Call(A((3, 3), -2, 0), fixed([1, 2]), fixed(3), fixed(2)),
            Call(A((2, 0, 3)), labels(0, 1), labels(0), labels(0), reduction="none"),
        ],
        ctc_reference,
        errors=[
            (Call(LOGS, TARGETS, (4, 4), (1, 1)), ValueError),
            (Call(LOGS, TARGETS, (4, 4, 4), (1, 1, 1), 3), ValueError),
            (Call(LOGS, TARGETS, (4, 5, 4), (1, 1, 1)), IndexError),
            (Call(LOGS, TARGETS, (4, 4, 4), (1, 3, 1)), IndexError),
        ],
        exempt={"symbolic": "it takes one step of Python for each step of time"},
    ),
]
