"""Integers are not rounded on the way, and a number that a dtype cannot hold is an error."""

import pytest

import oarlock as ol
from oarlock.nn import functional
from tests.modes import both_modes

ODD = 2**24 + 1  # the first integer that float32 lacks
HUGE = 2**53 + 1  # and float64


@both_modes
@pytest.mark.parametrize("n", [ODD, HUGE])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x, n: functional.threshold(x, 0, 0), lambda n: [n, 0, 3]),
        (lambda x, n: functional.threshold(x, n - 1, -n), lambda n: [n, -n, -n]),
        (lambda x, n: functional.hardtanh(x, 1 - n, n), lambda n: [n, 1 - n, 3]),
        (lambda x, n: functional.hardtanh(x.clone(), inplace=True), lambda n: [1, -1, 1]),
        (lambda x, n: functional.relu6(x), lambda n: [6, 0, 3]),
        (lambda x, n: functional.bilinear(x, x[2:], x.new_ones(1, 3, 1).triu()), lambda n: [3 * n]),
    ],
)
def test_functionals_keep_integers(run, device, n, call, expected):
    found = run(lambda x: call(x, n))(ol.tensor([n, -n, 3], device=device))
    assert (found.dtype, found.tolist()) == (ol.int64, expected(n))


@both_modes
def test_neighbouring_integers_stay_apart(run, device):
    def measures(x):
        return ol.var(x), ol.std(x), ol.trapezoid(ol.ones_like(x), x), ol.cov(x)

    found = run(measures)(ol.tensor([ODD - 1, ODD], device=device))
    assert [(x.dtype, x.item()) for x in found] == [(ol.float32, y) for y in (0.25, 0.5, 1, 0.5)]


@both_modes
def test_integers_are_close_by_their_exact_distance(run, device):
    x = ol.tensor([HUGE, HUGE, HUGE, 2**63 - 1], device=device)
    y = ol.tensor([HUGE, HUGE - 1, HUGE + 2, -(2**63)], device=device)
    exact, near = run(lambda x, y: [ol.isclose(x, y, 0, atol) for atol in (0, 1)])(x, y)
    assert (exact.tolist(), near.tolist()) == ([1, 0, 0, 0], [1, 1, 0, 0])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.l1_loss(x, x - 1),
        lambda x: functional.pairwise_distance(x, x - 1),
        lambda x: functional.margin_ranking_loss(x, x - 1, x.sign()),
        lambda x: ol.dist(x, x - 1),
        lambda x: functional.leaky_relu(x),
        lambda x: functional.hardshrink(x),
        lambda x: functional.softmin(x, 0),
        lambda x: ol.softmax(x, 0),
        lambda x: ol.log_softmax(x, 0),
    ],
)
def test_what_would_round_its_integers_first_refuses_them(call):
    with pytest.raises(TypeError, match="int64"):
        call(ol.tensor([ODD, ODD - 1]))


@both_modes
@pytest.mark.parametrize(
    "call",
    [
        ol.fmod,
        lambda x, y: ol.div(x, y, rounding_mode="floor"),
        lambda x, y: ol.div(x, y, rounding_mode="trunc"),
    ],
)
def test_pytorch_s_divisions_refuse_an_integer_zero(run, call):
    divided, x = run(call), ol.tensor([7, 7])
    assert divided(x, ol.tensor([2, 4])).tolist() in ([1, 3], [3, 1])
    for zero in (ol.tensor([2, 0]), 0):
        with pytest.raises((ValueError, IndexError), match=r"test_integers\.py"):
            divided(x, zero)


def test_a_range_of_integers_needs_whole_bounds():
    assert ol.arange(1.0, 4.0, 2.0, dtype=ol.int32).tolist() == [1, 3]
    for bounds in [(0, 3.5), (-1.5, 3), (0, 6, 1.5)]:
        with pytest.raises(ValueError, match="whole bounds"):
            ol.arange(*bounds, dtype=ol.int64)


@both_modes
def test_evenly_spaced_integers_truncate_their_bounds(run, device):
    options = {"dtype": ol.int64, "device": device}
    assert run(lambda: ol.linspace(4.3, -3, 3, **options))().tolist() == [4, 0, -3]
    assert run(lambda: ol.logspace(1, 2.9, 3, dtype=ol.int64))().tolist() == [10, 31, 100]


def test_evenly_spaced_integers_must_fit():
    for stop, dtype in (300, ol.uint8), (HUGE, ol.int64):
        with pytest.raises(OverflowError, match=str(stop)):
            ol.linspace(0, stop, 3, dtype=dtype)


@both_modes
def test_a_plain_sum_in_einsum_widens(run, device):
    total = run(lambda x: ol.einsum("i->", x))(ol.full(3, 90, dtype=ol.int8, device=device))
    assert (total.dtype, total.item()) == (ol.int64, 270)


def bytes_like(x):
    return x.new_ones(2, dtype=ol.uint8)


WITH_A_SIZE = {
    "arange": lambda x, n: ol.arange(n, dtype=ol.uint8, device=x.device),
    "arange down": lambda x, n: ol.arange(0, -n, -1, dtype=ol.int8, device=x.device),
    "arange from": lambda x, n: ol.arange(n, n + 2, dtype=ol.uint8, device=x.device),
    "full": lambda x, n: x.new_full((2,), n, dtype=ol.uint8),
    "full of a float": lambda x, n: x.new_full((2,), n * 1.5, dtype=ol.uint8),
    "tensor": lambda x, n: ol.tensor([1, n], dtype=ol.uint8, device=x.device),
    "add": lambda x, n: bytes_like(x) + n,
    "add a negative": lambda x, n: bytes_like(x) + (100 - n),
    "alpha": lambda x, n: ol.add(bytes_like(x), 1, alpha=n),
    "compare": lambda x, n: bytes_like(x) < n,
    "where": lambda x, n: ol.where(x[:2] > 0, bytes_like(x), n),
    "masked_fill": lambda x, n: bytes_like(x).masked_fill(x[:2] == 0, n),
    "fill_": lambda x, n: bytes_like(x).fill_(n),
    "pad": lambda x, n: functional.pad(bytes_like(x), (1, 0), value=n),
    "clamp": lambda x, n: bytes_like(x).clamp(min=n),
    "threshold": lambda x, n: functional.threshold(bytes_like(x), 5, n),
    "int32": lambda x, n: bytes_like(x).int() * n**4,
    "int64": lambda x, n: bytes_like(x).long() * n**8,
    "power": lambda x, n: bytes_like(x).long() ** (7 - n),
    "deviation": lambda x, n: ol.normal(x, 10 - n) * 0,
    "probability": lambda x, n: ol.bernoulli(x, n / 10) * 0,
}


@pytest.mark.gpu_share(0.25)
@pytest.mark.parametrize("name", WITH_A_SIZE)
@pytest.mark.parametrize("is_found", [False, True], ids=["given", "found"])
def test_a_symbolic_number_is_checked_like_any_other(device, name, is_found):
    def call(x):
        return WITH_A_SIZE[name](x, (x[x == 0] if is_found else x).shape[0])

    compiled = ol.compile(call, dynamic={"x": 0})
    for size in (3, 5):
        x = ol.zeros(size, device=device)
        assert compiled(x).tolist() == call(x).tolist()
    for function in (call, compiled):
        with pytest.raises((OverflowError, ValueError), match=r"test_integers\.py"):
            function(ol.zeros(300, device=device))
    assert compiled(x).tolist() == call(x).tolist()


def test_a_symbolic_bound_beyond_the_dtype_binds_nothing(device):
    clamped = ol.compile(lambda x: x.clamp(-x.shape[0], x.shape[0]), dynamic={"x": 0})
    for size, expected in (3, 3), (300, 200):
        found = clamped(ol.full((size,), 200, dtype=ol.uint8, device=device))
        assert found.tolist() == [expected] * size
    assert clamped.stats().traces == 1


def test_an_empty_symbolic_range_fits_any_dtype():
    counted = ol.compile(lambda x: ol.arange(x.shape[0], dtype=ol.uint8), dynamic={"x": 0})
    for size in (3, 0, 256):
        assert counted(ol.zeros(size)).tolist() == list(range(size))
    assert counted.stats().traces == 1
