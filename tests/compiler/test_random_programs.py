"""Eager, compiled and PyTorch agree on random programs, at sizes that need many tiles or none."""

from functools import partial

import array_api_compat.torch as torch
import numpy as np
import pytest

import oarlock as ol
from tests.compiler.programs import Loops, Program, Spectra, TensorProducts
from tests.numerics import fetched, has_float64, tensors

SIZES = (2311, 97), (37, 5), (1, 1), (0, 3), (1500, 1700)
DYNAMIC = dict.fromkeys(("edges", "nodes", "senders", "receivers"), 0)
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}

pytestmark = pytest.mark.gpu_share(0.05)


def compiled(program):
    def step(edges, nodes, senders, receivers, first, second):
        return program(ol, edges, nodes, senders, receivers, first, second)

    return ol.compile(step, dynamic=DYNAMIC)


def results(function, arguments, device="cpu"):
    return [fetched(x, device) for x in function(*tensors(arguments, device))]


def exact_results(program, arguments):
    """PyTorch's, in float64."""
    wide = [x.astype("float64") if x.dtype.kind == "f" else x for x in arguments]
    return [np.asarray(x) for x in program(torch, *map(torch.asarray, wide))]


def assert_agree(found, expected, tolerance):
    assert [x.shape for x in found] == [x.shape for x in expected]
    for x, wanted in zip(found, expected):
        assert np.isfinite(wanted).all()
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(x, wanted, rtol=0, atol=tolerance * scale)


def check_against_pytorch(seed, device="cpu", kind=Program):
    program, dtype = kind(seed), "float64" if has_float64(device) else "float32"
    step = compiled(program)
    for sizes in SIZES:
        arguments = program.arguments(*sizes, dtype)
        expected = exact_results(program, arguments)
        for function in partial(program, ol), step:
            assert_agree(results(function, arguments, device), expected, TOLERANCES[dtype])
    assert step.stats().traces == 1


@pytest.mark.parametrize("seed", range(45))
def test_eager_compiled_and_pytorch_agree(seed, device):
    check_against_pytorch(seed, device)


@pytest.mark.parametrize("seed", range(24))
def test_so_do_tensor_products(seed, device):
    check_against_pytorch(seed, device, TensorProducts)


@pytest.mark.parametrize("seed", range(5))
def test_so_do_loops_and_branches(seed, device):
    check_against_pytorch(seed, device, Loops)


@pytest.mark.parametrize("seed", range(9))
def test_so_do_complex_numbers_transforms_and_solves(seed, device):
    check_against_pytorch(seed, device, Spectra)


@pytest.mark.parametrize("seed", [2, 5, 8, 11])
def test_traces_at_like_sizes_give_the_same_bits(seed):
    program, found = Program(seed), []
    for sizes in (1700, 100), (2700, 170):
        step = compiled(program)
        results(step, program.arguments(*sizes, "float32"))
        found.append([x.tobytes() for x in results(step, program.arguments(9000, 50, "float32"))])
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(100, 118))
def test_float32_at_fixed_sizes_is_close_and_on_the_cpu_repeats_bit_for_bit(seed, device):
    program = Program(seed)
    step = ol.compile(partial(program, ol))
    arguments = program.arguments(*SIZES[0], "float32")
    first = results(step, arguments, device)
    assert_agree(first, exact_results(program, arguments), TOLERANCES["float32"])
    for _ in range(3 if device == "cpu" else 0):  # a GPU's scatters add in any order
        assert [x.tobytes() for x in results(step, arguments)] == [x.tobytes() for x in first]
