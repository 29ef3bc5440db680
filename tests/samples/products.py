"""Sample calls of the matrix, vector and tensor products."""

import torch

from tests.samples.record import Array, Call, Record

NUMBERS = ("integer", "floating", "complex")


def pairs(*shapes, **options):
    return [Call(Array(a), Array(b), **options) for a, b in shapes]


def refused(*shapes, **options):
    return [(call, ValueError) for call in pairs(*shapes, **options)]


def einsum(equation, *shapes):
    return Call(equation, *map(Array, shapes))


MATMULS = pairs(
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((2, 3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (1, 3, 4)),
)
OUTERS = pairs(((3,), (4,)), ((0,), (2,)))
TENSORDOTS = [
    *pairs(((2, 3, 4), (3, 4, 5)), ((2, 0, 4), (0, 4))),
    *pairs(((2, 3), (4,)), ((), ()), axes=0),
    *pairs(((4, 2, 3), (3, 5, 4)), axes=((0, -1), (2, 0))),
]
VECDOTS = [*pairs(((2, 1, 4), (3, 4)), ((2, 0), (0,))), *pairs(((2, 4, 3), (4, 1)), axis=-2)]
CROSSES = [*pairs(((2, 1, 3), (4, 3)), ((0, 3), (3,))), *pairs(((3, 2), (3, 1)), axis=-2)]

RECORDS = [
    Record(
        "matmul",
        MATMULS,
        dtypes=NUMBERS,
        errors=refused(
            ((2, 3), (4, 2)), ((), (3,)), ((2, 3, 4), (3, 4, 2)), ((2, 3, 1), (2, 4, 2))
        ),
    ),
    Record(
        "mm",
        pairs(((3, 4), (4, 5)), ((2, 0), (0, 3))),
        dtypes=NUMBERS,
        errors=refused(((2, 3, 4), (4, 2)), ((2, 3), (2, 3))),
    ),
    Record(
        "bmm",
        pairs(((2, 3, 4), (2, 4, 5)), ((0, 2, 3), (0, 3, 2))),
        dtypes=NUMBERS,
        errors=refused(((1, 3, 4), (2, 4, 2)), ((3, 4), (4, 2))),
    ),
    Record(
        "mv",
        pairs(((3, 4), (4,)), ((0, 3), (3,))),
        dtypes=NUMBERS,
        errors=refused(((3, 4), (3,))),
    ),
    Record("dot", pairs(((4,), (4,)), ((0,), (0,))), dtypes=NUMBERS, errors=refused(((3,), (1,)))),
    Record("outer", OUTERS, dtypes=NUMBERS, errors=refused(((2, 2), (3,)))),
    Record(
        "addmm",
        [
            Call(Array((3, 5)), Array((3, 4)), Array((4, 5))),
            Call(Array((5,)), Array((3, 4)), Array((4, 5)), beta=2, alpha=-3),
            Call(Array((2, 3)), Array((2, 0)), Array((0, 3))),
        ],
        dtypes=NUMBERS,
        errors=[(Call(Array((2, 3, 5)), Array((3, 4)), Array((4, 5))), ValueError)],
    ),
    Record(
        "addmv",
        [
            Call(Array((3,)), Array((3, 4)), Array((4,)), beta=2, alpha=-3),
            Call(Array((2,)), Array((2, 0)), Array((0,))),
        ],
        dtypes=NUMBERS,
        errors=[(Call(Array((3,)), Array((3, 4)), Array((3,))), ValueError)],
    ),
    Record(
        "baddbmm",
        [
            Call(Array((2, 3, 5)), Array((2, 3, 4)), Array((2, 4, 5)), beta=0, alpha=2),
            Call(Array((5,)), Array((2, 3, 4)), Array((2, 4, 5))),
            Call(Array((0, 2, 2)), Array((0, 2, 3)), Array((0, 3, 2))),
        ],
        dtypes=NUMBERS,
        errors=[(Call(Array((2,)), Array((1, 3, 4)), Array((2, 4, 2))), ValueError)],
    ),
    Record("vdot", pairs(((4,), (4,)), ((0,), (0,))), dtypes=NUMBERS, errors=refused(((3,), (1,)))),
    Record(
        "inner",
        pairs(((2, 3, 4), (5, 4)), ((), (2, 3)), ((2, 0), (0,))),
        dtypes=NUMBERS,
        errors=refused(((3,), (1,))),
    ),
    Record("vecdot", VECDOTS, dtypes=NUMBERS, errors=refused(((2, 3), (2, 1)), ((), (3,)))),
    Record(
        "tensordot",
        TENSORDOTS,
        dtypes=NUMBERS,
        errors=[*refused(((2, 3), (3, 2)), ((2,), (2,))), *refused(((2,), (2,)), axes=((0,), ()))],
    ),
    Record("linalg.cross", CROSSES, dtypes=NUMBERS, errors=refused(((2, 3), (2, 1)), ((4,), (4,)))),
    Record(
        "cross",
        [*pairs(((3, 2, 3), (3, 2, 3)), ((0, 3), (0, 3))), *pairs(((3, 3), (3, 3)), dim=1)],
        dtypes=NUMBERS,
        errors=refused(((2, 4), (2, 4))),
    ),
    Record(
        "linalg.multi_dot",
        [
            Call([Array((2, 5)), Array((5, 3)), Array((3, 4))]),
            Call([Array((3,)), Array((3, 4)), Array((4, 2)), Array((2,))]),
            Call([Array((2, 0)), Array((0,))]),
        ],
        dtypes=NUMBERS,
        errors=[
            (Call([Array((2, 2))]), ValueError),
            (Call([Array((2, 3)), Array((1, 3))]), ValueError),
            (Call([Array((2, 2)), Array((2,)), Array((2, 2))]), ValueError),
        ],
    ),
    Record("kron", pairs(((2, 3), (3, 2)), ((2,), (2, 1, 3)), ((0, 2), (2, 2))), dtypes=NUMBERS),
    Record(
        "einsum",
        [
            einsum("ij,jk->ik", (3, 4), (4, 5)),
            einsum("bij, bkj", (2, 3, 4), (2, 5, 4)),
            einsum("iji->ji", (3, 2, 3)),
            einsum("ij", (3, 2)),
            einsum("...i,...i->...", (2, 1, 4), (3, 4)),
            einsum("ei,ej,ijk->ek", (7, 2), (7, 3), (2, 3, 4)),
            einsum("i,j,->ji", (2,), (3,), ()),
            einsum("ij,jk->ki", (2, 0), (0, 3)),
            Call(Array((3, 4)), [0, 1], Array((2, 4)), [..., 1], [..., 0]),
        ],
        # PyTorch returns a view where nothing is summed.
        reference=torch.einsum,
        dtypes=("floating", "complex"),
        errors=[
            (einsum("ij,jk->ik", (3, 4), (5, 2)), ValueError),
            (einsum("ij,jk", (3, 4)), ValueError),
            (einsum("ijk", (3, 4)), ValueError),
            (einsum("ii", (3, 1)), ValueError),
            (einsum("ij->ii", (3, 3)), ValueError),
            (einsum("ij->k", (3, 3)), ValueError),
            (einsum("i1", (3, 3)), ValueError),
        ],
    ),
]
