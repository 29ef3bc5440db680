"""Exactly what WebGPU leaves to the host, which the docs list: primitives, and their operators."""

from collections import defaultdict
from functools import partial

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends import eager
from oarlock.compiler.runtime.targets import Gpu
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder
from tests.ops.test_generic import (
    ALWAYS_PRECISE,
    RECORDS,
    USUAL,
    leaves,
    samples,
    tensor_results,
)
from tests.primitives.samples import COLLECTIVES, SAMPLES
from tests.primitives.test_contract import applications, dtypes_of

pytestmark = pytest.mark.only_on("webgpu")

MATRICES = """cholesky cofactors complement det eig eigh matrix_exp pinv qr slogdet solve spectrum
    svd"""
SPECIAL = "bessel incomplete_gamma polygamma"
PRIMITIVES = {
    "float16": SPECIAL,
    "bfloat16": SPECIAL,
    "float32": f"{SPECIAL} {MATRICES} rfft",
    "complex64": f"""{MATRICES} fft irfft div pow sqrt exp expm1 log log1p log2 log10 sin cos tan
        sinh cosh tanh asin acos atan asinh acosh atanh reduce:mul scan:mul linear_scan""",
    # No tensor has this dtype, but some operators use it inside.
    "float64": f"""{SPECIAL} {MATRICES} expm1 log2 log10 sinh cosh tanh asin acos atan asinh acosh
        atanh atan2 hypot pow sigmoid erf erfc erfinv lgamma exponent nextafter floor_divide
        rfft remainder index_put:accumulate overlap_add segment_extreme:max segment_extreme:min""",
}
LINALG = """cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_exp matrix_norm
    matrix_power matrix_rank pinv qr slogdet solve solve_triangular svd svdvals"""
OPERATORS = [
    *(f"linalg.{name}" for name in LINALG.split()),
    *("cholesky_solve", "inverse", "logdet", "norm", "pca_lowrank", "svd_lowrank"),
    *(f"fft.{kind}fft{n}" for kind in ("", "i", "r", "ir", "h", "ih") for n in ("", "2", "n")),
    *("stft", "i0", "i0e", "i1", "i1e", "igamma", "igammac"),
    *("digamma", "polygamma", "Tensor.polygamma", "lgamma", "mvlgamma"),  # two by their gradients
    *("frexp", "ldexp", "logspace", "poisson", "standard_gamma"),  # by way of float64
]


def is_on_host(device, primitive, specs, params):
    builder, target = Builder(), Gpu(device)
    with changed(record=builder.record, device=device):
        node = primitive(*(builder.input(x.shape, x.dtype, device) for x in specs), **params)
    node = node[0].operands[0] if type(node) is tuple else node
    return not target.is_native(node) and "host" in target.route(node)


def test_the_primitives_that_run_on_the_host(device):
    found = defaultdict(set)
    for name in SAMPLES.keys() - COLLECTIVES.keys():
        for dtype in set(dtypes_of(name)) - {dtypes.complex128}:
            for call in applications(name, dtype, 3):
                if is_on_host(device, call.primitive, call.specs(), call.params):
                    way = "accumulate" if call.params.get("accumulate") else call.params.get("op")
                    found[dtype.name].add(f"{name}:{way}" if way else name)
    assert found == {dtype: set(names.split()) for dtype, names in PRIMITIVES.items()}


def is_real(sample):
    named = leaves((sample.call.args, sample.call.kwargs))
    given = [np.dtype(type(x)) if isinstance(x, complex) else x for x in named]
    given = [x for x in given if isinstance(x, np.dtype)] + [x.dtype for x in sample.arrays]
    return dtypes.COMPLEX.isdisjoint(given)


def with_gradient(sample):
    values = [x.requires_grad_(x.dtype in dtypes.INEXACT) for x in sample.tensors()]
    for y in tensor_results(sample, *values):
        if y.requires_grad and "derivatives" not in (*sample.record.exempt, *sample.call.skips):
            y.backward(ol.ones_like(y), retain_graph=True)


def test_the_operators_that_reach_the_host_from_real_tensors(device, monkeypatch):
    """The calls are made on the CPU, and WebGPU is asked what it would do with each primitive."""
    found, answers, run = set(), {}, eager.run

    def watched(name, primitive, operands, params):
        key = primitive, params.get("op"), params.get("accumulate"), *(x.dtype for x in operands)
        if key not in answers:
            answers[key] = is_on_host(device, primitive, operands, params)
        if answers[key]:
            found.add(name)
        return run(primitive, operands, params)

    for record in RECORDS:
        monkeypatch.setattr("oarlock.ir.primitive._backend", partial(watched, record.name))
        for sample in samples(record, None, USUAL, ["bool", "integer", "floating"], device):
            if is_real(sample):
                with_gradient(sample.coarse)
    assert found - ALWAYS_PRECISE == set(OPERATORS)
