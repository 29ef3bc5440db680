"""Program images: their bytes, their entry point, and their native size programs."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.cpu import assembler, image, runtime
from oarlock.backends.cpu.assembler import Assembler
from oarlock.backends.cpu.image import Image
from oarlock.backends.cpu.loader import LoadedImage
from oarlock.ir.sizes.programs import SizeProgram
from oarlock.ir.symbolic import Scope
from tests.graphs import graph_of, normal
from tests.ir.test_symbolic import POINTS, random_sizes

TABLE = np.linspace(0, 1, 600)


def network(x, w, index):
    return ol.tanh(x[index] @ w) * ol.asarray(TABLE), x[1::2].sum(0)


def in_numpy(x, w, index):
    return np.tanh(x[index] @ w) * TABLE, x[1::2].sum(0)


def arguments(rows, count):
    return [*normal((rows, 500), (500, 600)), np.arange(count) * 7 % max(rows, 1)]


@pytest.fixture(scope="module")
def data():
    graph = graph_of(network, *arguments(90, 300), symbolic=[90, 300])
    return Assembler(graph, (), (), []).image().to_bytes()


@pytest.mark.parametrize("sizes", [(90, 300), (1, 1), (5, 0), (0, 0), (333, 1000)])
def test_an_image_runs_from_its_bytes_at_any_size(data, sizes):
    found = LoadedImage(Image.from_bytes(data))(arguments(*sizes), sizes)
    for ours, theirs in zip(found, in_numpy(*arguments(*sizes)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11, strict=True)


def test_another_process_assembles_the_same_bytes(data):
    """So they hold no address, though this image calls OpenBLAS."""
    assert "dgemm" in Image.from_bytes(data).functions
    script = """if True:
        import sys
        from tests.backends.cpu.test_image import *
        graph = graph_of(network, *arguments(90, 300), symbolic=[90, 300])
        sys.stdout.buffer.write(Assembler(graph, (), (), []).image().to_bytes())
    """
    assert subprocess.check_output([sys.executable, "-c", script]) == data


def test_the_entry_point_takes_plain_buffers_and_sizes(data):
    given, loaded = Image.from_bytes(data), LoadedImage(Image.from_bytes(data))
    arrays, by_symbol = arguments(40, 17), (40, 17)
    sizes = np.array([1, 0, *(by_symbol[i] for i in given.symbols)], np.int64)
    values = np.empty(given.table[0], np.int64)

    def run(buffers):
        pointers = (x.ctypes.data for x in (given.table, loaded._code, sizes, values))
        return runtime._entries().run(*pointers, buffers, None, 0)

    assert run(None) == 0
    results = [np.empty(values[x.shape], x.dtype) for x in given.results]
    arena = np.empty(values[given.places.arena_bytes], np.uint8)
    buffers = [x.ctypes.data for x in (arena, *arrays, *given.constants, *results)]
    assert run((ctypes.c_void_p * len(buffers))(*buffers)) == 0
    for ours, theirs in zip(results, in_numpy(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11, strict=True)
    arrays[2][3] = 40
    assert run((ctypes.c_void_p * len(buffers))(*buffers)) == image.BAD_INDEX


def natively(sizes):
    program = SizeProgram()
    places = list(map(program.value, sizes))
    steps, symbols = assembler._spelled(program)
    table = np.array([len(program.steps), 0, 0, 0, 0, 0, *steps], np.int64)

    def evaluate(*point):
        status, values = runtime.evaluate(table, [1, 0, *(point[i] for i in symbols)])
        return status or values[places].tolist()

    return evaluate


def test_native_size_programs_agree_with_integers():
    for seed in range(150):
        _, sizes, values = random_sizes(seed, (None, None))
        evaluate = natively(sizes)
        assert [evaluate(*point) for point in POINTS] == values, seed


def test_native_arithmetic_rounds_down_and_refuses_what_does_not_fit():
    scope = Scope()
    a, b = scope.integer("a", 3), scope.integer("b", 2)
    quotient, product, power, total = (natively([x]) for x in (a // b, a * b, a**b, a + b))
    for x in (-7, -6, -1, 0, 1, 6, 7, 2**63 - 1):
        assert [quotient(x, y) for y in (-3, -1, 1, 3)] == [[x // y] for y in (-3, -1, 1, 3)]
    assert [power(-3, y) for y in (0, 1, 39)] == [[1], [-3], [(-3) ** 39]]
    assert quotient(1, 0) == image.ZERO_DIVISION
    too_large = quotient(-(2**63), -1), product(2**32, 2**31), power(3, 40), total(2**62, 2**62)
    assert too_large == (image.OVERFLOW,) * 4


@pytest.mark.parametrize("bound", [2**62, 2**63 - 1, 10**30])
def test_huge_bounds_of_slices_do_not_overflow(bound):
    def function(x):
        flat = x.reshape(-1)
        return flat[:bound] * 2, flat[-bound:] + 1, x[:bound, -bound:] * 3, x[bound:] + 1

    compiled = ol.compile(function, dynamic={"x": (0, 1)})
    for shape in (3, 4), (7, 2):
        (x,) = normal(shape)
        for ours, theirs in zip(compiled(ol.asarray(x)), function(x), strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
