"""Distributions, seeding, and the same numbers however a function is run."""

import copy
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import oarlock as ol
from oarlock.primitives.random import random_bits

COUNT = 50_000
UNLIKELY = 1e-3  # the seeds are fixed, so no test fails by chance


@pytest.fixture(autouse=True)
def seeded():
    ol.manual_seed(0)


def blank(dtype=ol.float32):
    return ol.empty(COUNT, dtype=dtype)


def assert_frequencies(draws, chances):
    counts = np.bincount(np.asarray(draws, np.int64).ravel(), minlength=len(chances))
    chances = np.asarray(chances) / np.sum(chances)
    assert not counts[chances == 0].any()
    expected = chances[chances > 0] * counts.sum()
    assert stats.chisquare(counts[chances > 0], expected).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ],
)
def test_the_bits_are_the_known_answers_of_threefry(key, counter, expected):
    assert random_bits(np.uint64(key), np.uint64(counter)) == expected


CONTINUOUS = {
    "rand": (lambda: ol.rand(COUNT), stats.uniform()),
    "rand float64": (lambda: ol.rand_like(blank(ol.float64)), stats.uniform()),
    "rand complex": (lambda: ol.rand(COUNT, dtype=ol.complex64).imag, stats.uniform()),
    "randn": (lambda: ol.randn(COUNT), stats.norm()),
    "randn float64": (lambda: ol.randn_like(blank(ol.float64)), stats.norm()),
    "randn complex": (lambda: ol.randn(COUNT, dtype=ol.cfloat).imag, stats.norm(0, 0.5**0.5)),
    "normal": (lambda: ol.normal(ol.full((COUNT,), 3.0), 0.5), stats.norm(3, 0.5)),
    "normal_": (lambda: blank().normal_(-1, 2), stats.norm(-1, 2)),
    "uniform_": (lambda: blank().uniform_(-1, 3), stats.uniform(-1, 4)),
    "exponential_": (lambda: blank().exponential_(4), stats.expon(0, 0.25)),
    "log_normal_": (lambda: blank().log_normal_(1, 0.5), stats.lognorm(0.5, 0, math.e)),
    "cauchy_": (lambda: blank().cauchy_(1, 3), stats.cauchy(1, 3)),
}


@pytest.mark.parametrize(("draw", "law"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_continuous_distributions(draw, law):
    first, second = draw().numpy(), draw().numpy()
    assert stats.kstest(first, law.cdf).pvalue > UNLIKELY
    assert stats.spearmanr(first, second).pvalue > UNLIKELY
    assert stats.spearmanr(first[1:], first[:-1]).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [ol.float16, ol.bfloat16], ids=str)
def test_rounding_never_reaches_the_open_end(dtype):
    x = ol.rand(COUNT, dtype=dtype)
    assert x.min() >= 0 and 0.99 < x.max() < 1 and abs(x.double().mean() - 0.5) < 0.01
    assert blank(dtype).uniform_(100, 101).max() < 101


def test_discrete_distributions():
    assert_frequencies(ol.randint(-3, 4, (COUNT,)) + 3, [1] * 7)
    assert_frequencies(ol.randint_like(blank(), 5), [1] * 5)
    assert_frequencies(blank(ol.int32).random_(2, 5), [0, 0, 1, 1, 1])
    assert_frequencies(blank(ol.uint8).random_(), [1] * 256)
    assert_frequencies(blank(ol.bool).random_(), [1, 1])
    assert_frequencies(blank(ol.bool).bernoulli_(0.2), [4, 1])
    assert_frequencies(ol.bernoulli(ol.full((COUNT,), 0.75)), [1, 3])
    assert ol.bernoulli(ol.tensor([0.0, 1.0] * 50)).tolist() == [0, 1] * 50


def test_randint_spans_all_64_bits():
    x = ol.randint(-(2**63), 2**63, (COUNT,))
    assert_frequencies((x >> 61) + 4, [1] * 8)
    assert_frequencies(x & 7, [1] * 8)


def test_multinomial():
    weights = ol.tensor([1.0, 0.0, 2.0, 5.0])
    assert_frequencies(ol.multinomial(weights, COUNT, replacement=True), weights)
    first, second = ol.multinomial(weights.expand(COUNT, 4), 2).T
    w = weights.tolist()
    chances = [
        (i != j) * w[i] * w[j] / (8 - w[i]) for i, j in itertools.product(range(4), repeat=2)
    ]
    assert_frequencies(first * 4 + second, chances)


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, ol.nan], [1, ol.inf]])
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_refuses_improper_weights(weights, replacement):
    with pytest.raises(ValueError, match="finite and non-negative"):
        ol.multinomial(ol.tensor(weights, dtype=ol.float32), 1, replacement)


def test_every_permutation_is_as_likely():
    rows = ol.func.vmap(lambda x: ol.randperm(4), randomness="different")(blank()).tolist()
    numbers = {order: i for i, order in enumerate(itertools.permutations(range(4)))}
    assert_frequencies([numbers[tuple(row)] for row in rows], [1] * 24)


def test_a_seed_names_a_stream():
    def stream(seed):
        assert ol.manual_seed(seed) is ol.default_generator
        return ol.rand(4).tolist() + ol.randn(4).tolist()

    assert stream(5) == stream(5) != stream(6)
    assert stream(-1) == stream(2**64 - 1) != stream(2**32 - 1)
    assert ol.seed() == ol.initial_seed() != ol.seed()
    with pytest.raises(ValueError, match="64 bits"):
        ol.manual_seed(2**64)


def test_a_state_is_a_snapshot():
    state = ol.get_rng_state()
    expected = ol.rand(3).tolist()
    for _ in range(2):
        ol.set_rng_state(state)
        assert ol.rand(3).tolist() == expected
    with pytest.raises(TypeError, match="get_state"):
        ol.set_rng_state(ol.zeros(2))


def test_generators_are_independent_and_can_be_copied():
    generator = ol.Generator().manual_seed(0)
    assert ol.rand(3, generator=generator).tolist() == ol.rand(3).tolist()
    twins = copy.deepcopy(generator), pickle.loads(pickle.dumps(generator)), generator, None
    assert len({tuple(ol.rand(3, generator=twin).tolist()) for twin in twins}) == 1


def test_threads_never_draw_the_same_numbers():
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: ol.randint(2**62, (5,)).tolist(), range(200)))
    assert len(set(itertools.chain(*parts))) == 1000


def test_compiled_draws_are_the_eager_ones():
    generator = ol.Generator()

    def draws(x):
        return (
            ol.rand_like(x),
            ol.rand_like(x),
            ol.randn_like(x),
            ol.rand(x.shape, dtype=ol.float64, generator=generator),
            ol.randint(-5, 5, x.shape),
            ol.randperm(x.shape[0]),
            ol.bernoulli(x),
            ol.multinomial(x, 2),
            x.clone().exponential_(),
        )

    def history(function):
        ol.manual_seed(1), generator.manual_seed(2)
        calls = [function(ol.full((rows, 7), 0.5)) for rows in (3, 3, 50)]
        return [[y.tolist() for y in call] for call in calls], ol.rand(2).tolist()

    compiled = ol.compile(draws, dynamic={"x": 0})
    assert history(compiled) == history(compiled) == history(draws)


def test_vmap_must_be_told_who_shares():
    with pytest.raises(RuntimeError, match="randomness='same' or randomness='different'"):
        ol.func.vmap(ol.rand_like)(ol.zeros(2, 3))


@pytest.mark.parametrize("draw", [ol.rand_like, lambda x: x.clone().uniform_()])
def test_vmap_draws_once_or_for_the_whole_batch(draw):
    def seeded(function, *shape):
        ol.manual_seed(3)
        return function(ol.zeros(*shape)).tolist(), ol.rand(()).item()

    def vmap(function, randomness):
        return ol.func.vmap(function, randomness=randomness)

    row, following = seeded(draw, 4)
    assert seeded(vmap(draw, "same"), 2, 4) == ([row] * 2, following)
    assert seeded(vmap(draw, "different"), 2, 4) == seeded(draw, 2, 4)
    assert seeded(vmap(vmap(draw, "different"), "different"), 3, 2, 4) == seeded(draw, 3, 2, 4)
    rows, following = seeded(draw, 2, 4)
    assert seeded(vmap(vmap(draw, "different"), "same"), 3, 2, 4) == ([rows] * 3, following)


def test_a_backward_pass_sees_the_forward_draws():
    x = ol.ones(5, requires_grad=True)
    y = x * ol.randn_like(x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
