"""Eager, compiled and PyTorch agree on random programs, at sizes that need many tiles or none."""

from functools import partial

import array_api_compat.torch as torch
import numpy as np
import pytest

import oarlock as ol
from tests.compiler.programs import Program

SIZES = (2311, 97), (37, 5), (1, 1), (0, 3), (1500, 1700)
DYNAMIC = dict.fromkeys(("edges", "nodes", "senders", "receivers"), 0)


def compiled(program):
    def step(edges, nodes, senders, receivers, first, second):
        return program(ol, edges, nodes, senders, receivers, first, second)

    return ol.compile(step, dynamic=DYNAMIC)


def results(function, xp, arguments):
    return [np.asarray(x) for x in function(*map(xp.asarray, arguments))]


def assert_agree(found, expected, tolerance):
    assert [x.shape for x in found] == [x.shape for x in expected]
    for x, wanted in zip(found, expected):
        assert np.isfinite(wanted).all()
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(x, wanted, rtol=0, atol=tolerance * scale)


def check_against_pytorch(seed):
    program = Program(seed)
    step = compiled(program)
    for sizes in SIZES:
        arguments = program.arguments(*sizes)
        expected = results(partial(program, torch), torch, arguments)
        assert_agree(results(partial(program, ol), ol, arguments), expected, 1e-10)
        assert_agree(results(step, ol, arguments), expected, 1e-10)
    assert step.stats().traces == 1


@pytest.mark.parametrize("seed", range(45))
def test_eager_compiled_and_pytorch_agree(seed):
    check_against_pytorch(seed)


@pytest.mark.parametrize("seed", [2, 5, 8, 11])
def test_traces_at_like_sizes_give_the_same_bits(seed):
    program, found = Program(seed), []
    for sizes in (1700, 100), (2700, 170):
        step = compiled(program)
        results(step, ol, program.arguments(*sizes, "float32"))
        found.append(
            [x.tobytes() for x in results(step, ol, program.arguments(9000, 50, "float32"))]
        )
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(100, 118))
def test_float32_at_fixed_sizes_is_close_and_repeats_bit_for_bit(seed):
    program = Program(seed)
    step = ol.compile(partial(program, ol))
    arguments = program.arguments(*SIZES[0], "float32")
    wide = [x.astype("float64") if x.dtype.kind == "f" else x for x in arguments]
    first = results(step, ol, arguments)
    assert_agree(first, results(partial(program, torch), torch, wide), 1e-4)
    for _ in range(3):
        assert [x.tobytes() for x in results(step, ol, arguments)] == [x.tobytes() for x in first]
