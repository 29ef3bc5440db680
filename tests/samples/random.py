"""Sample calls of the random operators. `tests/ops/random` checks their distributions."""

import numpy as np
import torch

from tests.samples.record import KINDS, Array, Call, Record

INT32, FLOAT64 = np.dtype("int32"), np.dtype("float64")
INEXACT = ("floating", "complex")
SHAPES = ((3, 5), (), (2, 0))
RANDOM = {"values": "they are random", "vmap": "it needs `randomness`, which has its own tests"}
SIZES = [Call((3, 5)), Call(2, 3, dtype=FLOAT64), Call(()), Call(2, 0)]
INTEGERS = [(Call(Array((3,), dtype="int64")), TypeError)]
NO_DERIVATIVE = "none flows to the parameter"
WEIGHTS = {"low": 0.1, "high": 0.9}


def record(name, calls, dtypes=("floating",), errors=(), **exempt):
    reference = getattr(torch.Tensor if name.endswith("_") else torch, name)
    return Record(name, calls, reference, dtypes, errors, RANDOM | exempt)


def on_each_shape(*args, **domain):
    return [Call(Array(shape, **domain), *args) for shape in SHAPES]


def refused(*args):
    return [(Call(Array((3,)), *args), ValueError)]


RECORDS = [
    *[
        record(name, SIZES, errors=[(Call(3, dtype=INT32), TypeError)])
        for name in ("rand", "randn")
    ],
    *[record(f"{name}_like", on_each_shape(), INEXACT, INTEGERS) for name in ("rand", "randn")],
    record(
        "normal",
        [Call(Array((3, 5)), Array((5,), 1, 2)), Call(Array((2, 0)), 2.0), Call(1.0, 2.0, (2, 3))],
        errors=refused(-1.0),
        derivatives="as in PyTorch, none flows to the mean or the deviation",
    ),
    record(
        "randint",
        [Call(9, (3, 5)), Call(-5, 5, (), dtype=INT32), Call(3, size=(2, 0))],
        errors=[(Call(3, 3, (2,)), ValueError), (Call(0, 9, 3), TypeError)],
    ),
    record("randint_like", on_each_shape(3, 9), KINDS[1:3], refused(3, 3)),
    record("randperm", [Call(9), Call(3, dtype=INT32), Call(0)], errors=[(Call(-1), ValueError)]),
    record(
        "bernoulli",
        [*on_each_shape(**WEIGHTS), Call(Array((3,)), 0.3)],
        errors=[*refused(1.5), (Call(Array((3,), 1.1, 2)), ValueError)],
    ),
    record(
        "multinomial",
        [
            Call(Array((3, 5), **WEIGHTS), 2),
            Call(Array((3,), **WEIGHTS), 9, replacement=True),
            Call(Array((0, 3), **WEIGHTS), 1),
        ],
        errors=[*refused(4), (Call(Array((3,), -2, -1), 1), ValueError)],
    ),
    record("poisson", on_each_shape(low=0, high=20), errors=INTEGERS, derivatives=NO_DERIVATIVE),
    Record(
        "standard_gamma",
        on_each_shape(low=0.1, high=5),
        torch._standard_gamma,
        ("floating",),
        INTEGERS,
        RANDOM | {"derivatives": NO_DERIVATIVE},
    ),
    record("uniform_", on_each_shape(-1, 3), INEXACT, [*refused(1, 0), *INTEGERS]),
    record("normal_", on_each_shape(1, 2), INEXACT, [*refused(0, -1), *INTEGERS]),
    record("bernoulli_", on_each_shape(0.3), KINDS[:3], refused(-0.1)),
    record("random_", [*on_each_shape(3, 9), Call(Array((3,)))], KINDS[1:3], refused(0)),
    record("exponential_", on_each_shape(2), errors=[*refused(0), *INTEGERS]),
    record("log_normal_", on_each_shape(0, 1), errors=[*refused(0, 0), *INTEGERS]),
    record("cauchy_", on_each_shape(1, 2), errors=[*refused(0, 0), *INTEGERS]),
]
