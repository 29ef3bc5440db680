"""Sample calls of `nn.functional`. `tests/nn` checks the distributions of the random ones."""

import numpy as np
import torch

from tests.samples.record import Array, Call, Record

MATRIX, VECTOR, NUMBER, NOTHING = Array((3, 5)), Array((5,)), Array(()), Array((0, 5))
WIDE, CUBE, THREE = Array((9,), -8, 8), Array((2, 3, 4)), Array((3,))
SHARES, CHANCES = Array((5,), 0.5, 2), Array((3, 5), 0.05, 0.95)
VARIANCES = Array((3,), 0.5, 2)
SHAPES = [Call(MATRIX), Call(NUMBER), Call(NOTHING)]
COMPLEX = [(Call(Array((3,), dtype="complex64")), TypeError)]
MISMATCH = [(Call(MATRIX, VECTOR), ValueError), (Call(VECTOR, VECTOR, reduction="max"), ValueError)]
NO_LOSSES = Call(NOTHING, NOTHING, reduction="sum")


def record(name, calls, errors, **more):
    reference = getattr(torch.nn.functional, name)
    return Record(f"nn.functional.{name}", calls, reference, errors=errors, **more)


def activation(name, *options, errors=COMPLEX, **keywords):
    return record(name, [Call(WIDE, *options, **keywords), Call(NOTHING, *options)], errors)


def drawn(*args, **kwargs):
    return Call(*args, **kwargs).without("values", "vmap")


def labels(*shape, low=0, high=3):
    return Array(shape, low, high, "int64")


def signs(*shape):
    return Array(shape, dtype="int64", make=lambda rng, shape: rng.choice([-1, 1], shape))


ACTIVATIONS = [
    record("relu", [*SHAPES, Call(MATRIX, inplace=True)], COMPLEX),
    record("silu", [*SHAPES, Call(Array((9,), -60, 60)), Call(MATRIX, inplace=True)], COMPLEX),
    record("softplus", [*SHAPES, Call(Array((9,), -60, 60)), Call(MATRIX, 3, 2)], COMPLEX),
    record("gelu", [*SHAPES, Call(MATRIX, approximate="tanh")], [(Call(VECTOR, "x"), ValueError)]),
    *[activation(name, inplace=True) for name in ("relu6", "selu", "mish", "hardswish")],
    *map(activation, ("hardsigmoid", "logsigmoid", "softsign", "tanhshrink")),
    activation("hardtanh", -2.0, 3.0, errors=[(Call(VECTOR, 1, 0), ValueError)]),
    activation("threshold", 1.0, -7.0, errors=()),
    activation("leaky_relu", 0.25),
    activation("elu", 0.5),
    activation("celu", 2.0, errors=[(Call(VECTOR, 0), ValueError)]),
    activation("hardshrink", 3.0),
    activation("softshrink", 3.0, errors=[(Call(VECTOR, -1), ValueError)]),
    activation("softmin", 0, errors=[(Call(VECTOR, 1), IndexError)]),
    record(
        "rrelu",
        [Call(WIDE), drawn(MATRIX, training=True), Call(NOTHING)],
        [(Call(VECTOR, 0.5, 0.25), ValueError)],
    ),
    record(
        "prelu",
        [Call(CUBE, THREE), Call(NUMBER, Array((1,))), Call(NOTHING, VECTOR)],
        [(Call(MATRIX, THREE), ValueError), (Call(VECTOR, VECTOR), ValueError)],
    ),
    record("glu", [Call(CUBE), Call(Array((2, 0)), 0)], [(Call(VECTOR), ValueError)]),
    record(
        "gumbel_softmax",
        [drawn(MATRIX, 2.0), Call(NUMBER), drawn(NOTHING)],
        [(Call(VECTOR, dim=1), IndexError)],
        exempt={"vmap": "it is random"},
    ),
]

DROPOUTS = [
    record(
        "dropout",
        [
            drawn(MATRIX, 0.3),
            drawn(NOTHING),
            drawn(MATRIX, inplace=True),
            Call(MATRIX, 1.0).without("vmap"),
            Call(MATRIX, training=False),
            Call(NUMBER, 0.0),
        ],
        [(Call(VECTOR, 1.5), ValueError), (Call(labels(3)), TypeError)],
    ),
    *[
        record(
            f"dropout{rank}d",
            [drawn(Array((2, 3, *[2] * rank))), Call(Array((0, 3, *[2] * rank)), training=False)],
            [(Call(VECTOR), ValueError)],
        )
        for rank in (1, 2, 3)
    ],
    record(
        "alpha_dropout", [drawn(MATRIX, 0.3, True), Call(NOTHING)], [(Call(VECTOR, 2), ValueError)]
    ),
]

QUERIES, KEYS = Array((2, 3, 4)), Array((2, 5, 4))
# The first query sees nothing.
BLINDING = Array((3, 5), dtype="bool", make=lambda rng, shape: np.tri(*shape, -1))

LAYERS = [
    record(
        "linear",
        [
            Call(Array((2, 4, 5)), MATRIX, THREE),
            Call(VECTOR, MATRIX),
            Call(MATRIX, VECTOR),
            Call(NOTHING, MATRIX, THREE),
            Call(Array((2, 0)), Array((3, 0)), THREE),
        ],
        [(Call(MATRIX, Array((5, 3))), ValueError), (Call(MATRIX, NUMBER), ValueError)],
        dtypes=("floating", "complex"),
    ),
    record(
        "bilinear",
        [
            Call(Array((5, 3)), Array((5, 4)), CUBE, Array((2,))),
            Call(THREE, Array((4,)), CUBE),
            Call(Array((0, 3)), Array((0, 4)), CUBE),
        ],
        [(Call(THREE, THREE, CUBE), ValueError), (Call(MATRIX, VECTOR, CUBE), ValueError)],
    ),
    record(
        "embedding",
        [
            Call(labels(2, 4), MATRIX),
            Call(labels(), MATRIX),
            Call(labels(7), MATRIX, padding_idx=-1).without("derivatives"),
            Call(labels(7), MATRIX, max_norm=2.5).without("derivatives", "vmap"),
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
        "scaled_dot_product_attention",
        [
            Call(QUERIES, KEYS, KEYS, is_causal=True),
            Call(QUERIES, KEYS, Array((2, 5, 2)), BLINDING, scale=0.25),
            Call(Array((3, 4)), Array((5, 4)), Array((5, 4)), MATRIX),
            Call(Array((1, 4, 3, 4)), Array((1, 2, 5, 4)), Array((1, 2, 5, 4)), enable_gqa=True),
            Call(QUERIES, Array((2, 0, 4)), Array((2, 0, 4))),
            drawn(QUERIES, KEYS, KEYS, dropout_p=0.5),
        ],
        [
            (Call(VECTOR, VECTOR, VECTOR), ValueError),
            (Call(QUERIES, KEYS, QUERIES), ValueError),
            (Call(QUERIES, KEYS, KEYS, Array((5, 3))), ValueError),
            (Call(QUERIES, KEYS, KEYS, labels(3, 5)), TypeError),
            (Call(Array((3, 3, 4)), KEYS, KEYS, enable_gqa=True), ValueError),
        ],
    ),
]

NORMS = [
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
        "rms_norm",
        [Call(MATRIX, (5,), VECTOR), Call(CUBE, (3, 4), eps=0.1), Call(NOTHING, (5,))],
        [(Call(MATRIX, (3,)), ValueError)],
    ),
    record(
        "group_norm",
        [Call(Array((2, 4, 3)), 2, Array((4,)), Array((4,))), Call(MATRIX, 1), Call(NOTHING, 1)],
        [(Call(MATRIX, 2), ValueError), (Call(VECTOR, 1), ValueError)],
    ),
    record(
        "batch_norm",
        [
            Call(CUBE, THREE, VARIANCES, THREE, THREE, True, 0.25).without("vmap"),
            Call(MATRIX, VECTOR, SHARES, VECTOR),
            Call(CUBE, None, None, training=True),
            Call(NOTHING, VECTOR, SHARES, training=True).without("vmap"),
        ],
        [
            (Call(Array((1, 5)), None, None, training=True), ValueError),
            (Call(MATRIX, None, None), ValueError),
            (Call(MATRIX, THREE, THREE), ValueError),
        ],
    ),
    record(
        "instance_norm",
        [
            Call(CUBE, THREE, VARIANCES, THREE, THREE).without("vmap"),
            Call(CUBE, THREE, VARIANCES, use_input_stats=False),
            Call(Array((0, 3, 4))),
        ],
        [(Call(MATRIX), ValueError)],
    ),
    record(
        "normalize",
        [Call(MATRIX), Call(MATRIX, 1, 0, 3.0), Call(NOTHING)],
        [(Call(VECTOR), IndexError)],
    ),
    record(
        "cosine_similarity",
        [Call(MATRIX, MATRIX), Call(MATRIX, VECTOR, 0), Call(NOTHING, VECTOR)],
        [(Call(MATRIX, THREE), ValueError)],
    ),
    record(
        "pairwise_distance",
        [Call(MATRIX, VECTOR), Call(NOTHING, NOTHING, 1, keepdim=True)],
        [(Call(MATRIX, THREE), ValueError)],
    ),
]

BAD_LABELS = [
    (Call(MATRIX, labels(3, low=5, high=6)), IndexError),
    (Call(MATRIX, labels(3, low=-1, high=0)), IndexError),
    (Call(MATRIX, labels(2)), ValueError),
    (Call(MATRIX, labels(3), THREE), ValueError),
    (Call(NUMBER, labels()), ValueError),
]

LOSSES = [
    record(
        "mse_loss",
        [
            *[Call(MATRIX, MATRIX, reduction=name) for name in ("mean", "sum", "none")],
            Call(VECTOR, VECTOR, weight=SHARES),
            Call(NUMBER, NUMBER),
            NO_LOSSES,
        ],
        MISMATCH,
    ),
    record("l1_loss", [Call(VECTOR, VECTOR, weight=SHARES), NO_LOSSES], MISMATCH),
    record("huber_loss", [Call(VECTOR, VECTOR, "mean", 1.5, SHARES), NO_LOSSES], MISMATCH),
    record(
        "smooth_l1_loss",
        [Call(MATRIX, MATRIX, beta=0.5), Call(VECTOR, VECTOR, beta=0.0), NO_LOSSES],
        MISMATCH,
    ),
    record(
        "poisson_nll_loss",
        [Call(VECTOR, SHARES, full=True), Call(SHARES, SHARES, False), NO_LOSSES],
        MISMATCH,
    ),
    record(
        "gaussian_nll_loss",
        [Call(MATRIX, MATRIX, VARIANCES, True), Call(NOTHING, NOTHING, 2.0, reduction="none")],
        [(Call(VECTOR, VECTOR, THREE), ValueError)],
    ),
    record(
        "cross_entropy",
        [
            Call(MATRIX, labels(3)),
            Call(CUBE, labels(2, 4), VARIANCES, ignore_index=1, label_smoothing=0.2),
            Call(MATRIX, CHANCES, SHARES, label_smoothing=0.1),
            Call(VECTOR, labels(), reduction="none"),
            Call(NOTHING, labels(0), reduction="sum"),
        ],
        [*BAD_LABELS, (Call(MATRIX, THREE), ValueError)],
    ),
    record(
        "nll_loss",
        [
            Call(CUBE, labels(2, 4), VARIANCES, ignore_index=0),
            Call(MATRIX, labels(3), reduction="none"),
            Call(NOTHING, labels(0), reduction="sum"),
        ],
        [*BAD_LABELS, (Call(MATRIX, THREE), IndexError)],
    ),
    record("binary_cross_entropy", [Call(CHANCES, CHANCES, SHARES), NO_LOSSES], MISMATCH),
    record(
        "binary_cross_entropy_with_logits",
        [Call(MATRIX, CHANCES, SHARES, pos_weight=SHARES), NO_LOSSES],
        [*MISMATCH, (Call(VECTOR, VECTOR, MATRIX), ValueError)],
    ),
    record("multilabel_soft_margin_loss", [Call(MATRIX, CHANCES, SHARES), NO_LOSSES], MISMATCH),
    record(
        "kl_div",
        [
            Call(MATRIX, CHANCES, reduction="batchmean"),
            Call(VECTOR, VECTOR, log_target=True),
            NO_LOSSES,
        ],
        MISMATCH,
    ),
    record("soft_margin_loss", [Call(MATRIX, MATRIX), NO_LOSSES], MISMATCH),
    record("hinge_embedding_loss", [Call(MATRIX, signs(3, 5), 0.5), NO_LOSSES], MISMATCH),
    record(
        "margin_ranking_loss",
        [Call(VECTOR, VECTOR, signs(5), 0.5), Call(NOTHING, NOTHING, NOTHING, reduction="sum")],
        [(Call(MATRIX, MATRIX, VECTOR), ValueError)],
    ),
    record(
        "cosine_embedding_loss",
        [
            Call(Array((6, 2)), Array((6, 2)), signs(6), -0.25),
            Call(NOTHING, NOTHING, signs(0), reduction="none"),
        ],
        [(Call(MATRIX, MATRIX, MATRIX), ValueError)],
    ),
    record(
        "triplet_margin_loss",
        [Call(MATRIX, MATRIX, MATRIX, swap=True), Call(NOTHING, NOTHING, NOTHING, reduction="sum")],
        [(Call(MATRIX, MATRIX, VECTOR), ValueError)],
    ),
]

RECORDS = [*ACTIVATIONS, *DROPOUTS, *LAYERS, *NORMS, *LOSSES]
