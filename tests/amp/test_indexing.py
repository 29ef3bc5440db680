"""Random mixes of casts, views, and reads and writes by index, under autocast, against NumPy.

Inputs have 13 significant bits and products only move elements, so each half type rounds them
while float32 sums are exact. Results must therefore have NumPy's very bits. A program is linear
with small integer coefficients, so its gradients are exact too, while they stay below 256.
"""

import numpy as np
import pytest

import oarlock as ol
from tests.ops.keys import BASIC, fitting_shape, random_key, with_tensors

FLOATS = [ol.float32, ol.bfloat16, ol.float16]
SHAPES = [(3, 4), (4, 4), (2, 3, 3), (5, 1)]


class Model:
    """Runs a program in NumPy. With no `lower` dtype, in float64 and without any rounding."""

    def __init__(self, lower):
        self.lower = lower

    def cast(self, x, dtype):
        return np.array(x, np.float64 if self.lower is None else dtype, order="C")

    def multiply(self, x, matrix):
        return self.cast(self.cast(x, self.lower).astype(np.float64) @ matrix, self.lower)

    def read(self, x, key):
        return np.array(x[key])

    def write(self, x, key, value):
        x[key] = self.cast(value, x.dtype)

    def add(self, x, key, value):
        self.write(x, key, np.float64(x[key]) + np.float64(value))

    def accumulate(self, x, index, value):
        total = x.astype(np.float64)
        np.add.at(total, index, np.float64(self.cast(value, x.dtype)))
        x[...] = self.cast(total, x.dtype)

    permute, broadcast = staticmethod(np.transpose), staticmethod(np.broadcast_to)


class Library:
    def cast(self, x, dtype):
        return ol.astype(x, dtype)

    def multiply(self, x, matrix):
        return x @ ol.asarray(matrix, dtype=ol.float32)

    def read(self, x, key):
        return x[with_tensors(key)].clone()

    def write(self, x, key, value):
        x[with_tensors(key)] = value

    def add(self, x, key, value):
        x[with_tensors(key)] += value

    def accumulate(self, x, index, value):
        x.index_put_((ol.asarray(index),), value, accumulate=True)

    permute, broadcast = staticmethod(ol.permute_dims), staticmethod(ol.broadcast_to)


def cast(rng, like):
    dtype = FLOATS[rng.integers(3)]
    return lambda xp, x: xp.cast(x, dtype)


def product(rng, like):
    """Autocast's own cast, in a product that reorders the last axis."""
    if not like.ndim:
        return cast(rng, like)
    matrix = rng.permutation(np.eye(like.shape[-1]))
    return lambda xp, x: xp.multiply(x, matrix)


def transposed(rng, like):
    axes = tuple(rng.permutation(like.ndim).tolist())
    return lambda xp, x: xp.permute(x, axes)


def sliced(rng, like):
    key = random_key(rng, like.shape, BASIC)
    key = key if ... in key else (*key, ...)  # or NumPy would give a scalar
    return lambda xp, x: x[key]


def broadcast(rng, like):
    shape = (2, *(2 if size == 1 and like.size < 20 else size for size in like.shape))
    return lambda xp, x: xp.broadcast(x, shape)


def read(rng, like):
    key = random_key(rng, like.shape)
    return lambda xp, x: xp.read(x, key)


def source(rng, shape, like):
    """A transposed or broadcast view, which fits `shape`, of elements of an array."""
    stored = fitting_shape(rng, shape)
    positions, stretches = np.asarray(rng.integers(like.size, size=stored[::-1])), rng.random()

    def values(xp, y):
        picked = xp.read(y.reshape(-1), (positions,))
        view = xp.permute(picked, tuple(reversed(range(len(stored)))))
        return xp.broadcast(view, shape) if stretches < 0.4 else view

    return values


def write(rng, like, other):
    key, method = random_key(rng, like.shape), rng.choice(["write", "write", "add"])
    values = source(rng, np.shape(like[key]), other)
    return lambda xp, x, y: getattr(xp, method)(x, key, values(xp, y))


def accumulation(rng, like, other):
    if not (like.ndim and len(like)):
        return write(rng, like, other)
    index = rng.integers(-len(like), len(like), size=4)
    values = source(rng, (4, *like.shape[1:]), other)
    return lambda xp, x, y: xp.accumulate(x, index, values(xp, y))


MAKERS = [cast, cast, product, product, transposed, transposed, sliced, sliced, broadcast, read]


class Program:
    """Each step makes an array from an earlier one, or writes to one. All of them are results."""

    def __init__(self, seed, length=12):
        rng = np.random.default_rng(seed)
        self.lower = FLOATS[1 + seed % 2]
        self.inputs = [
            (rng.integers(-4096, 4096, SHAPES[rng.integers(4)]) / 4096).astype(dtype)
            for dtype in (ol.float32, FLOATS[rng.integers(3)])
        ]
        self.steps, pool = [], [x.copy() for x in self.inputs]
        for _ in range(length):
            i = rng.integers(len(pool), size=2).max()
            if rng.random() < 0.45 and pool[i].flags.writeable:
                j = rng.choice([j for j, x in enumerate(pool) if x.size])
                step = rng.choice([write, write, accumulation])(rng, pool[i], pool[j])
                self.steps.append((step, i, j))
            else:
                self.steps.append((rng.choice(MAKERS)(rng, pool[i]), i))
                pool.append(self.steps[-1][0](Model(self.lower), pool[i]))
        self.cotangents = [rng.integers(-1, 2, x.shape).astype(x.dtype) for x in pool]

    def run(self, xp, inputs):
        pool = [xp.cast(x, x.dtype) for x in inputs]
        for step, *operands in self.steps:
            result = step(xp, *(pool[i] for i in operands))
            pool += [result] * (len(operands) == 1)
        return pool

    def forward(self, *inputs):
        with ol.autocast("cpu", self.lower):
            return self.run(Library(), inputs)

    def with_gradients(self, *inputs, forward=None):
        results = (forward or self.forward)(*inputs)
        cotangents = list(map(ol.asarray, self.cotangents))
        return results, ol.autograd.grad(results, inputs, cotangents, materialize_grads=True)

    def expected_gradients(self):
        found = [np.zeros_like(x) for x in self.inputs]
        for k, gradient in enumerate(found):
            for cell in np.ndindex(gradient.shape):
                unit = [np.zeros(x.shape) for x in self.inputs]
                unit[k][cell] = 1
                results = self.run(Model(None), unit)
                gradient[cell] = sum(map(np.vdot, results, map(np.float64, self.cotangents)))
        return found

    def check(self, function):
        results, gradients = function(*(ol.tensor(x, requires_grad=True) for x in self.inputs))
        expected = *self.run(Model(self.lower), self.inputs), *self.expected_gradients()
        for ours, theirs in zip((*results, *gradients), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert ours.tolist() == theirs.astype(np.float64).tolist()


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_eagerly(first):
    for program in map(Program, range(first, first + 50)):
        program.check(program.with_gradients)


@pytest.mark.parametrize("seed", range(200, 216))
def test_compiled_with_its_backward_pass(seed):
    program = Program(seed)
    program.check(ol.compile(program.with_gradients))


@pytest.mark.parametrize("seed", range(300, 306))
def test_compiled_and_differentiated_from_outside(seed):
    program = Program(seed)
    program.check(lambda *x: program.with_gradients(*x, forward=ol.compile(program.forward)))
