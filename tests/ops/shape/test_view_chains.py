"""Random programs of views and writes, against NumPy and finite differences, and compiled."""

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives, check_vmap, tensors
from tests.ops.keys import BASIC, random_key, with_tensors

SHAPES = [(12,), (3, 4), (4, 4), (2, 3, 3)]


def is_numpy(x):
    return isinstance(x, np.ndarray)


def fresh(x):
    return np.array(x, order="C") if is_numpy(x) else x.clone()


def subscript(rng, like):
    key = random_key(rng, like.shape, BASIC)
    key = key if ... in key else (*key, ...)  # or NumPy would give a scalar
    return lambda x: x[key]


def permutation(rng, like):
    axes = rng.permutation(like.ndim).tolist()
    return lambda x: x.transpose(axes) if is_numpy(x) else x.permute(axes)


def reshaping(rng, like):
    """A view or a copy, as the strides decide."""
    rows = int(rng.choice([n for n in range(1, 5) if like.size % n == 0]))
    shape = [(like.size,), (rows, like.size // rows)][rng.integers(2)]
    return lambda x: x.reshape(shape)


def diagonal(rng, like):
    def view(x):
        if not is_numpy(x):
            return x.diagonal(offset)
        out = x.diagonal(offset)
        out.flags.writeable = True
        return out

    offset = int(rng.integers(-1, 2))
    return view if like.ndim > 1 else fresh


def source(x, other, v):
    """Values for `x` that depend on `v` and on another array. No derivative reads their memory."""
    xp = np if is_numpy(x) else ol
    return xp.sin(fresh(x) + other.sum() / 16) * v  # a whole sum would make chains chaotic


def keyed_write(rng, like):
    def write(x, other, v):
        here = key if is_numpy(x) else with_tensors(key)
        if adds:
            x[here] += source(x, other, v)[here]
        else:
            x[here] = source(x, other, v)[here] if whole else v * v

    key, (adds, whole) = random_key(rng, like.shape), rng.random(2) < (0.3, 0.7)
    return write


def scaling(rng, like):
    def write(x, other, v):
        x *= source(x, other, v)

    return write


def mirroring(rng, like):
    def write(x, other, v):
        x[...] = x[::-1] if x.ndim else 0.5

    return write


def accumulation(rng, like):
    def write(x, other, v):
        if is_numpy(x):
            np.add.at(x, index, source(x, other, v)[index])
        else:
            x.index_add_(0, ol.asarray(index), source(x, other, v)[ol.asarray(index)])

    if not (like.ndim and len(like)):
        return scaling(rng, like)
    index = rng.integers(len(like), size=4)
    return write


VIEWS = [subscript, subscript, subscript, permutation, permutation, reshaping, reshaping, diagonal]
WRITES = [keyed_write, keyed_write, keyed_write, scaling, mirroring, accumulation]


class Chain:
    """Each step views or writes an array made earlier. The results are all those arrays."""

    def __init__(self, seed, length=10):
        rng = np.random.default_rng(seed)
        self.arrays = [rng.normal(size=SHAPES[seed % len(SHAPES)]), np.asarray(rng.normal())]
        self.steps, pool = [], [self.arrays[0].copy()]
        for _ in range(length):
            i, j = rng.integers(len(pool), size=2).max(), rng.integers(len(pool))
            if rng.random() < 0.5:
                self.steps.append((rng.choice(WRITES)(rng, pool[i]), i, j))
            else:
                self.steps.append((rng.choice(VIEWS)(rng, pool[i]), i, None))
                pool.append(self.steps[-1][0](pool[i]))

    def in_place(self, x, v):
        pool = [x]
        for step, i, j in self.steps:
            if j is None:
                pool.append(step(pool[i]))
            else:
                step(pool[i], pool[j], v)
        return tuple(pool)

    def __call__(self, x, v):
        return self.in_place(fresh(x), v)

    def loss(self, x, v):
        return sum((y * y).sum() * (i + 1) for i, y in enumerate(self(x, v)))

    def slopes(self):
        """The loss's gradients, by differences in NumPy. An imaginary step loses no digits."""
        found = [np.zeros_like(array) for array in self.arrays]
        for k, slope in enumerate(found):
            for cell in np.ndindex(slope.shape):
                moved = [array.astype(complex) for array in self.arrays]
                moved[k][cell] += 1e-30j
                slope[cell] = self.loss(*moved).imag * 1e30
        return found


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours.detach(), theirs, roundings=2**14)


def assert_slopes(actual, chain):
    for ours, theirs in zip(actual, chain.slopes(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("recording", [False, True])
def test_values(recording):
    for chain in map(Chain, range(300)):
        inputs = [x.requires_grad_(recording) for x in tensors(chain.arrays)]
        assert_all_close(chain(*inputs), chain(*chain.arrays))


def test_gradients():
    for chain in map(Chain, range(100)):
        inputs = [x.requires_grad_() for x in tensors(chain.arrays)]
        assert_slopes(ol.autograd.grad(chain.loss(*inputs), inputs, materialize_grads=True), chain)


def test_second_derivatives_in_both_modes_and_vmap():
    for chain in map(Chain, range(100, 120)):
        check_derivatives(chain, chain.arrays)
        check_vmap(chain, [[np.asarray(x + i) for x in chain.arrays] for i in (0, 1)], [True, True])


@pytest.mark.parametrize("seed", range(200, 216))
def test_compiled_writes_reach_the_argument_and_its_views(seed):
    chain = Chain(seed)
    x, v = chain.arrays
    ours, theirs = (x.copy(order="CF"[seed // 4 % 2]) for _ in range(2))
    function = ol.compile(chain.in_place)
    for _ in range(2):
        results = function(ol.asarray(ours, copy=False), ol.asarray(v))
        assert_all_close(results, chain.in_place(theirs, v))
        assert_close(ours, theirs, roundings=2**14)


@pytest.mark.parametrize("seed", range(300, 312))
def test_compiled_gradients(seed):
    chain = Chain(seed)
    if seed % 3:
        found = ol.compile(ol.func.grad(chain.loss, (0, 1)))(*tensors(chain.arrays))
    else:
        found = ol.func.grad(ol.compile(chain.loss), (0, 1))(*tensors(chain.arrays))
    assert_slopes(found, chain)


@both_modes
def test_overwriting_what_backward_needs_is_an_error_or_still_right(run):
    def f(x):
        y = x * 1
        loss = (y[1:] * y[:-1]).sum()
        y[1] = 100.0
        return ol.autograd.grad(loss, x)[0]

    try:
        gradient = run(f)(ol.tensor([1.0, 2.0, 3.0], requires_grad=True))
    except RuntimeError as error:
        assert "overwritten in place" in str(error)
    else:
        assert gradient.tolist() == [2, 4, 2]
