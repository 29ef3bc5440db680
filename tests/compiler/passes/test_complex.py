"""Complex work becomes real work with the same results, and transforms make only what is read."""

import operator
import re

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.passes.complex import as_real
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of, normal, primitives_in


def complex_normal(*shapes):
    return [x[0] + 1j * x[1] for x in normal(*((2, *shape) for shape in shapes))]


def both_ways(function, *arrays, symbolic=()):
    """The compiled results, with no reference among their steps, and the eager ones."""
    program = Program(graph_of(function, *arrays, symbolic=symbolic))
    assert "reference" not in program.explain()
    expected = function(*map(ol.asarray, arrays))
    expected = expected if isinstance(expected, tuple | list) else [expected]
    return zip(program(arrays, symbolic), [x.numpy() for x in expected], strict=True)


def check(function, *arrays, symbolic=()):
    for found, expected in both_ways(function, *arrays, symbolic=symbolic):
        np.testing.assert_allclose(found, expected, 0, 1e-13 * np.abs(expected).max(), strict=True)
    return primitives_in(simplify(as_real(graph_of(function, *arrays, symbolic=symbolic))))


def test_a_part_that_is_not_read_is_not_computed():
    graph = as_real(graph_of(lambda z: ol.real(z * z), *complex_normal((3,))))
    assert str(graph).splitlines()[1:-1] == [
        "  v0: float64[3] = real(x0)",
        "  v1: float64[3] = imag(x0)",
        "  v2: float64[3] = mul(v0, v0)",
        "  v3: float64[3] = mul(v1, v1)",
        "  v4: float64[3] = sub(v2, v3)",
    ]


def test_a_primitive_with_no_rule_gets_whole_operands():
    (z,) = complex_normal((5,))
    program = Program(graph_of(lambda z: ol.asin(z * z) * 2j, z))
    assert program.explain().count("reference") == 1
    np.testing.assert_allclose(program([z], [])[0], np.arcsin(z * z) * 2j, 1e-14)


def test_a_complex_argument_is_written_in_place():
    z, w = (ol.asarray(x) for x in complex_normal((4, 3), (3,)))
    expected = (z * w).numpy()
    ol.compile(lambda z, w: z.mul_(w))(z, w)
    np.testing.assert_allclose(z.numpy(), expected, 1e-14)


def edges(dtype, sizes):
    parts = [sign * x for x in sizes for sign in (1, -1)] + [np.nan]
    z = np.empty((len(parts),) * 2, dtype)
    z.real, z.imag = np.meshgrid(parts, parts)
    return z.reshape(-1)


@np.errstate(all="ignore")
def assert_same_at_edges(operands, found, expected):
    """Each part is as close as the whole's size allows. C99 leaves some signs to the library."""
    info, is_finite = np.finfo(expected.dtype), np.isfinite(operands).all(0)
    size = np.nan_to_num(np.abs([expected.real, expected.imag]), posinf=0).max(0)
    for ours, theirs in (found.real, expected.real), (found.imag, expected.imag):
        ours, theirs = (
            np.where(is_finite | np.isfinite(expected), x, abs(x)) for x in (ours, theirs)
        )
        close = abs(ours - theirs) <= 8 * np.maximum(info.eps * size, info.smallest_subnormal)
        wrong = ~(close | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
        wrong |= is_finite & (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
        assert not [(*operands[:, i], found[i], expected[i]) for i in np.flatnonzero(wrong)[:6]]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "name",
    ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"],
)
def test_functions_keep_their_edges_and_cuts(name, dtype):
    info = np.finfo(dtype)
    last = np.log(info.max)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-9, 0.7, 1, np.pi / 2, 3, 19.9, 21, 1e10]
    z = edges(dtype, [*sizes, last - 1, last + 0.5, last + 9, 2.1 * last, info.max, np.inf])
    assert_same_at_edges(z[None], *next(both_ways(getattr(ol, name), z)))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_so_do_quotients_products_and_powers(dtype):
    info = np.finfo(dtype)
    z = edges(dtype, [0, info.tiny, 0.7, 3, info.max / 4, np.inf])
    pairs = np.array(np.meshgrid(z, z)).reshape(2, -1)
    assert_same_at_edges(pairs, *next(both_ways(operator.truediv, *pairs)))
    z = edges(dtype, [0, 0.7, 3, np.inf])
    pairs = np.array(np.meshgrid(z, z)).reshape(2, -1)
    assert_same_at_edges(pairs, *next(both_ways(operator.mul, *pairs)))
    for results in both_ways(lambda z: [z**n for n in (-5, -1, 0, 1, 2, 3, 6)], z):
        assert_same_at_edges(z[None], *results)


def spectral_layer(x, w):
    spectrum = ol.fft.rfft2(x, norm="ortho")
    mixed = ol.zeros_like(spectrum)
    mixed[..., :4, :3] = spectrum[..., :4, :3] * w
    mixed[..., -4:, :3] = spectrum[..., -4:, :3] / w
    return ol.fft.irfft2(mixed, x.shape[-2:], norm="ortho")


def test_a_spectral_layer_and_its_gradients_are_products_with_a_few_modes():
    def function(x, w):
        return ol.func.grad(lambda *xs: ol.sin(spectral_layer(*xs)).sum(), (0, 1))(x, w)

    x, w = map(ol.asarray, (*normal((5, 300, 301)), *complex_normal((4, 3))))
    step = ol.compile(function, dynamic={"x": 0})
    for found, expected in zip(step(x, w), function(x, w)):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-10, 1e-12)
    program = step.explain(x, w).partition("program:")[2]
    assert program.count("product") == 8 and not re.search("library|reference|300, 151", program)


def test_a_complex_carry_stays_in_a_native_loop():
    def function(z, kicks):
        return ol.scan(lambda z, v: (ol.fft.ifft(ol.fft.fft(z) * ol.exp(1j * v)), z[0]), z, kicks)

    z, kicks = map(ol.asarray, (*complex_normal((200,)), *normal((7, 200))))
    step = ol.compile(function)
    assert not re.search("reference|in Python", step.explain(z, kicks))
    for found, expected in zip(step(z, kicks), function(z, kicks)):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-12, 1e-13)


@pytest.mark.parametrize(
    ("function", "by_library"),
    [
        (lambda z: ol.fft.fftn(z), 1),
        (lambda z: ol.fft.ifft(z, axis=0, norm="forward"), 0),
        (lambda z: ol.fft.fftshift(ol.fft.fft2(z))[:, 1:5, 250:262], 0),
        (lambda z: ol.fft.fft(z)[..., ::2], 1),
        (lambda z: ol.fft.fft(z)[..., 3:400], 1),
        (lambda z: ol.fft.ifft(z[..., :9], n=777), 0),
        (lambda z: [ol.fft.hfft(z, n, axis=1) for n in (1, 2, 7, 12, 200)], 0),
        (lambda z: ol.fft.ihfftn(ol.real(z).permute(2, 0, 1))[:7], 0),
        (lambda z: ol.fft.ifft(ol.concat([z[..., :9], ol.zeros_like(z)], axis=2) + 1), 1),
        (lambda z: ol.sqrt(ol.fft.fft(z) + z[0, :, :1]).mT[:, :5], 0),
        (lambda z: ol.fft.fft(ol.zeros_like(z)) + z, 1),
    ],
)
def test_only_long_and_full_transforms_are_left_to_the_library(function, by_library):
    used = check(function, *complex_normal((3, 6, 512)))
    assert used["fft"] + used["rfft"] + used["irfft"] == by_library


def test_modes_that_a_symbolic_size_moves_are_all_kept():
    def function(z, x):
        return ol.roll(ol.fft.fft(z), x.shape[0], axis=1)[:, :4] * 1j

    check(function, *complex_normal((3, 20)), *normal(7), symbolic=[7])


def test_the_zeros_in_the_shortest_transforms_matrices_are_unrolled():
    check(lambda z: ol.fft.fft(z, axis=2) * z, *complex_normal((300, 16, 2)), symbolic=[300])


def test_a_nan_reaches_every_mode_that_is_kept_of_its_own_signal_alone():
    (x,) = normal((3, 40))
    x[1, 7] = np.nan
    ((found, expected),) = both_ways(lambda x: ol.fft.rfft(x)[:, :5] + 0, x)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
