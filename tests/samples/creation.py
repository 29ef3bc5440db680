"""Sample calls of the operators that make tensors from sizes, data and other tensors."""

import numpy as np
import torch

from tests.samples.record import KINDS, Array, Call, Record

INT32, FLOAT64 = np.dtype("int32"), np.dtype("float64")
NUMBERS = KINDS[1:]
SHAPES = ((3, 5), (), (2, 0))
COPIES = [Call(Array(shape)) for shape in SHAPES]
SIZES = [Call((2, 3)), Call(4, dtype=INT32), Call(2, 3), Call(()), Call(size=(2, 0))]
BAD_SIZES = [(Call((2, -1)), ValueError), (Call(1.5), TypeError), (Call(2, device="x"), ValueError)]
UNSPECIFIED = {"values": "they are unspecified"}
TRIANGLES = [
    Call(Array((3, 5))),
    Call(Array((2, 4, 3)), -1),
    Call(Array((3, 3)), diagonal=1),
    Call(Array((3, 3)), 9),
    Call(Array((2, 0))),
]
SPANS = [Call(0, 1, 5), Call(2, -1, steps=4, dtype=FLOAT64), Call(1, 2, 1), Call(0, 1, 0)]


def constants(name, **options):
    like = [*COPIES, Call(Array((3,)), dtype=INT32)]
    return [
        Record(name, SIZES, getattr(torch, name), errors=BAD_SIZES, **options),
        Record(f"{name}_like", like, getattr(torch, f"{name}_like"), KINDS, **options),
    ]


def arange(*bounds, dtype=None):
    whole = all(isinstance(bound, int) for bound in bounds)
    return torch.from_numpy(np.arange(*bounds)).to(dtype or (torch.int64 if whole else torch.float))


def linspace(*args, endpoint=True, **options):
    if endpoint:
        return torch.linspace(*args, **options)
    start, stop, count = args
    return torch.linspace(start, stop, count + 1, **options)[:-1].clone()


def meshgrid(*vectors, indexing="xy"):
    return torch.meshgrid(*vectors, indexing=indexing)


RECORDS = [
    *constants("zeros"),
    *constants("ones"),
    *constants("empty", exempt=UNSPECIFIED),
    Record(
        "full",
        [*[Call((2, 3), x) for x in (1.5, 7, True, 1j)], Call((2, 0), 1.5, dtype=INT32)],
        errors=[(Call((2,), 1j, dtype=FLOAT64), TypeError), (Call((2,), Array((2,))), ValueError)],
    ),
    Record(
        "full_like",
        [*[Call(Array(shape), 3) for shape in SHAPES], Call(Array((2,)), 1.5, dtype=FLOAT64)],
        torch.full_like,
        KINDS,
    ),
    Record(
        "arange",
        [
            *[Call(*bounds) for bounds in ((5,), (2, 9, 3), (4, -4, -3), (1, 2, 0.25), (3, 1))],
            Call(0.5, 3, dtype=FLOAT64),
            Call(4, dtype=INT32),
        ],
        arange,
        errors=[(Call(0, 3, 0), ValueError), (Call(300, dtype=np.dtype("int8")), OverflowError)],
    ),
    Record(
        "linspace",
        [*SPANS, Call(0, 1, 4, endpoint=False), Call(0, 1 + 2j, 3), Call(0, 10, 6, dtype=INT32)],
        linspace,
        errors=[(Call(0, 1, -1), ValueError)],
    ),
    Record("logspace", [*SPANS, Call(0, 3, 4, base=2)]),
    Record(
        "eye",
        [Call(3), Call(2, 4, k=1), Call(4, 2, k=-1, dtype=INT32), Call(0, 2)],
        errors=[(Call(-1), ValueError)],
    ),
    *[
        Record(name, TRIANGLES, getattr(torch, name), KINDS, [(Call(Array((3,))), ValueError)])
        for name in ("tril", "triu")
    ],
    *[
        Record(
            name,
            [Call(3, 3), Call(2, 5, 1), Call(4, 3, offset=-1, dtype=INT32), Call(0, 2)],
            errors=[(Call(2, 2, dtype=FLOAT64), TypeError)],
        )
        for name in ("tril_indices", "triu_indices")
    ],
    Record(
        "meshgrid",
        [
            Call(Array((2,)), Array((3,)), Array((4,))),
            Call([Array((2,)), Array((3,))], indexing="ij"),
            Call(Array((3,))),
            Call(Array((0,)), Array(())),
        ],
        meshgrid,
        KINDS,
        [(Call(Array((2, 2))), ValueError), (Call([Array((2,)), Array((3,))]), TypeError)],
    ),
    Record(
        "cartesian_prod",
        [Call(*[Array((n,)) for n in sizes]) for sizes in ((2, 3), (2, 1, 3), (3,), (0, 2))],
        torch.cartesian_prod,
        KINDS,
        [(Call(Array((2, 2))), ValueError)],
    ),
    Record(
        "asarray",
        [
            *COPIES,
            Call(Array((3,)), copy=True),
            Call(Array((3,)), dtype=np.dtype("complex128")),
            *[Call(data) for data in ([[1, 2], [3, 4.5]], [True, 2], 1j, [])],
        ],
        torch.asarray,
        KINDS,
        [
            (Call([[1], [2, 3]]), ValueError),
            (Call("text"), TypeError),
            (Call(Array((3,)), dtype=INT32, copy=False), ValueError),
        ],
    ),
    Record(
        "tensor",
        [*COPIES, Call([1, 2], dtype=FLOAT64), Call(3)],
        lambda data, **options: torch.tensor(data, **options).contiguous(),
        KINDS,
        exempt={"derivatives": "the copy has no history"},
    ),
    Record(
        "astype",
        [
            Call(Array((3, 5)), np.dtype("complex128")),
            Call(Array((3, 5)), FLOAT64).without("complex"),
            Call(Array((3, 5), -9, 9), INT32).without("complex"),
            Call(Array((2, 0)), np.dtype("bool")),
            Call(Array((3,), dtype="float64"), FLOAT64, copy=False),
        ],
        dtypes=KINDS,
        errors=[(Call(Array((3,), dtype="complex64"), FLOAT64), TypeError)],
    ),
    Record("clone", COPIES, dtypes=KINDS),
    Record(
        "copy_",
        [
            Call(Array((3, 5)), Array((5,))),
            Call(Array((3,)), Array((3,), dtype="int32")),
            Call(Array((3,)), 1),
            Call(Array((2, 0)), Array(())),
        ],
        torch.Tensor.copy_,
        KINDS,
        [(Call(Array((3,)), Array((2,))), ValueError)],
    ),
    Record(
        "fill_",
        [*[Call(Array(shape), 1) for shape in SHAPES], Call(Array((3,)), Array(()))],
        torch.Tensor.fill_,
        KINDS,
        [(Call(Array((3,)), Array((3,))), ValueError)],
    ),
    Record("zero_", COPIES, torch.Tensor.zero_, KINDS),
]
