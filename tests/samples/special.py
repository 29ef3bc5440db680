"""Sample calls of special functions, eliminations, sketches and spectrograms."""

import torch

from tests.samples.matrices import INEXACT, well_conditioned
from tests.samples.record import Array, Call, Record

REAL = ("integer", "floating")
BESSEL = ("i0", "i0e", "i1", "i1e")
UNARY = [Call(Array((3, 4), -9, 9)), Call(Array(())), Call(Array((0, 2)))]
ORDER = Array((4,), 1, 5, dtype="int32")
INCOMPLETE = [
    Call(Array((4,), 0.2, 5), Array((4,), 0.5, 4)),
    Call(ORDER, Array((3, 1), 0.5, 4)),
    Call(ORDER, Array((0, 4))),
]
PAIRS = [
    Call(Array((5, 6), -12, 12), Array((6,), -9, 9)),
    Call(Array((3,), 0, 1), Array((2, 1), 0, 1)),
    Call(Array((0,)), Array(())),
]
STEPPED = {"symbolic": "it takes a step for each column"}
RANDOM = dict.fromkeys(("values", "derivatives", "vmap", "half"), "it is random")


def shuffled(*shape):
    return Array(shape, make=lambda rng, _: rng.permutation(well_conditioned(rng, shape), axis=-2))


def pivots(*shape):
    return Array(shape, 1, 4, dtype="int32")


def small(*shape):
    return Array(shape, -0.5, 0.5)


def incomplete(name):
    return Record(name, INCOMPLETE, lambda a, x: getattr(torch, name)(a.to(x.dtype), x))


def stft(x, *args, **options):
    if not len(x):  # PyTorch refuses an empty batch
        return stft(x.new_zeros(1, x.shape[1]), *args, **options)[:0]
    return torch.stft(x, *args, return_complex=True, **options)


def istft(x, *args, **options):
    if not len(x):
        return istft(x.new_zeros(1, *x.shape[1:]), *args, **options)[:0]
    return torch.istft(x, *args, **options)


def window(length):
    return Array((length,), 0.5, 1, dtype="float64")


def spectra(*shape):
    return Array(shape, dtype="complex128")


RECORDS = [
    *(Record(name, UNARY, getattr(torch.special, name), REAL) for name in BESSEL),
    incomplete("igamma"),
    incomplete("igammac"),
    Record(
        "mvlgamma",
        [Call(Array((2, 3), 2, 5), 3), Call(Array((3,), 1, 5), 1), Call(Array((0,)), 2)],
        errors=[(Call(Array((3,)), 0), ValueError)],
    ),
    Record("frexp", UNARY, errors=[(Call(spectra(2)), TypeError)]),
    *(
        Record(name, PAIRS, dtypes=("integer",), errors=[(Call(window(2), 2), TypeError)])
        for name in ("gcd", "lcm")
    ),
    Record(
        "linalg.lu_factor",
        [Call(shuffled(*shape)) for shape in [(2, 3, 3), (4, 2), (2, 3), (0, 2, 2), (2, 0)]],
        torch.linalg.lu_factor,
        INEXACT,
        [(Call(Array((3,))), ValueError)],
        STEPPED,
    ),
    Record(
        "lu_unpack",
        [
            Call(Array((2, 3, 4)), pivots(2, 3)),
            Call(Array((4, 2)), pivots(2)),
            Call(Array((3, 3)), pivots(3), unpack_pivots=False),
            Call(Array((0, 3, 3)), pivots(0, 3)),
        ],
        dtypes=INEXACT,
        errors=[(Call(Array((3, 3)), pivots(2)), ValueError)],
        exempt=STEPPED,
    ),
    Record(
        "linalg.householder_product",
        [Call(small(2, 4, 3), small(2, 2)), Call(small(0, 2, 2), small(0, 2))],
        torch.linalg.householder_product,
        INEXACT,
        [(Call(small(2, 3), small(2)), ValueError), (Call(small(3, 2), small(3)), ValueError)],
        STEPPED,
    ),
    *(
        Record(
            name,
            [Call(Array((2, 5, 4)), 2), Call(Array((3, 5)), 2, niter=0), Call(Array((0, 3, 3)), 2)],
            errors=[(Call(Array((3, 3)), -1), ValueError)],
            exempt=RANDOM,
        )
        for name in ("svd_lowrank", "pca_lowrank")
    ),
    Record(
        "stft",
        [
            Call(Array((2, 11)), 4),
            Call(Array((13,), dtype="float64"), 6, 2, 3, window(3), pad_mode="constant"),
            Call(Array((9,)), 5, 3, center=False, normalized=True, onesided=False),
            Call(Array((0, 8)), 4),
        ],
        stft,
        INEXACT,
        [
            (Call(Array((9,)), 4, 0), ValueError),
            (Call(Array((9,)), 4, 1, 4, window(3)), ValueError),
        ],
    ),
    Record(
        "istft",
        [
            Call(Array((2, 3, 5)), 4),
            Call(spectra(4, 5), 6, 2, 3, window(3), length=7),
            Call(Array((5, 3)), 5, 3, center=False, normalized=True, return_complex=True),
            Call(Array((4, 3)), 4, 2, window=Array((4,), 1, 2), return_complex=True),
            Call(Array((3, 2)), 4, length=9),
            Call(Array((0, 3, 5)), 4),
        ],
        istft,
        ("complex",),
        [(Call(spectra(4, 5), 8), ValueError), (Call(window(4), 4), TypeError)],
    ),
]
