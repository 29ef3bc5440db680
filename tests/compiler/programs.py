"""Random programs that run on Oarlock and on PyTorch.

A program works on matrices whose rows are edges or nodes, as a force field does, so it meets
tiles, scatters, barriers and the simplifier's rules. Values stay near 1, and functions are smooth.
"""

import random
from functools import partial

import numpy as np

from tests.control.unrolled import Unrolled

WIDTHS = (1, 2, 3, 8, 12, 16, 21, 32, 48)
UNARY = (
    lambda xp, x: xp.tanh(x),
    lambda xp, x: xp.sin(x) * x,
    lambda xp, x: x * xp.sigmoid(x),
    lambda xp, x: xp.exp(-(x**2)),
    lambda xp, x: xp.log(1 + x * x),
    lambda xp, x: (x * x + 1) ** -1.5,
    lambda xp, x: xp.where(x > 0.123, x * 0.5, xp.cos(x)),
    lambda xp, x: xp.softmax(x, 1),
    lambda xp, x: x - xp.mean(x, axis=1, keepdims=True),
    lambda xp, x: x - xp.sum(x, axis=0, keepdims=True) / 3000,
    lambda xp, x: xp.sqrt(xp.sum(x * x, axis=1, keepdims=True) + 1),
    lambda xp, x: xp.max(x, axis=1, keepdims=True),
    lambda xp, x: xp.cumsum(x, 1) / 4,
    lambda xp, x: xp.cumprod(xp.cos(x), 1),
    lambda xp, x: xp.sin(xp.cumsum(x, 0) / 1000),
    lambda xp, x: xp.flip(x, axis=0),
    lambda xp, x: xp.flip(x, axis=1),
    lambda xp, x: x[:, ::2],
    lambda xp, x: x[:, x.shape[1] // 3 :],
    lambda xp, x: xp.tanh(x.T * 2).T,
    lambda xp, x: xp.reshape(xp.sin(xp.reshape(x, (-1,))), x.shape),
    lambda xp, x: xp.tanh(x @ (x.T @ x) / 3000),
    lambda xp, x: xp.sum(xp.sin(x[:, :, None] * x[:, None, :3]), axis=1) / 4,
    lambda xp, x: (x[:, :, None] @ x[:, None, :2] @ x[:, :2, None])[:, :, 0] / 4,
)
BINARY = (
    lambda xp, a, b: a + b,
    lambda xp, a, b: a * b,
    lambda xp, a, b: a - b / (2 + xp.cos(a)),
)


class Program:
    """`program(xp, edges, nodes, senders, receivers, *weights)` gives a loss and its gradients."""

    def __init__(self, seed, length=9):
        self.seed, self.length = seed, length
        self.order = seed % 3  # of the derivatives that are taken
        self.widths = random.Random(seed).choices(WIDTHS, k=2)

    def arguments(self, edges, nodes, dtype="float64"):
        rng = np.random.default_rng(self.seed)
        features = [rng.normal(size=shape) for shape in zip((edges, nodes), self.widths)]
        weights = rng.normal(size=(2, 64, 48)) / 6
        indices = rng.integers(-nodes, nodes, (2, edges)) if nodes else np.zeros((2, 0), int)
        return [x.astype(dtype) for x in features] + [*indices, *weights.astype(dtype)]

    def __call__(self, xp, edges, nodes, senders, receivers, *weights):
        leaves = [x.detach().requires_grad_(self.order > 0) for x in (edges, nodes, *weights)]
        values = self.values(xp, *leaves[:2], (senders, receivers), leaves[2:])
        loss = sum(xp.sum(xp.sin(x)) for x in values)
        for order in range(self.order, 0, -1):
            found = xp.autograd.grad(loss, leaves, create_graph=order > 1, allow_unused=True)
            values = [x for x in found if x is not None]
            if order > 1:
                loss = sum(xp.sum(x * x) for x in values[:2]) + loss
        return [x.detach() for x in (loss, *values)]

    def values(self, xp, edges, nodes, indices, weights):
        rng = random.Random(self.seed)
        pools = {"edges": [edges], "nodes": [nodes]}

        def pick(rows):
            return rng.choice(pools[rows][-3:])

        def dense(x):
            weight = rng.choice(weights)[: min(x.shape[1], 64), : rng.choice(WIDTHS)]
            return x[:, :64] @ weight

        for _ in range(self.length):
            rows = rng.choice(["edges", "edges", "nodes"])
            x, kind, index = pick(rows), rng.randrange(9), rng.choice(indices)
            if kind < 3:
                x = rng.choice(UNARY)(xp, x)
            elif kind == 3:
                y = pick(rows)
                width = min(x.shape[1], y.shape[1])
                x = rng.choice(BINARY)(
                    xp, *((x, y) if width == 1 else (x[:, :width], y[:, -width:]))
                )
            elif kind == 4:
                x = xp.concat([x, pick(rows)], axis=1)[:, :64]
            elif kind == 5:
                x = xp.tanh(dense(x))
            elif kind == 6:
                parts = [pick("nodes")[i] for i in indices] + [pick("edges")]
                rows, x = "edges", xp.tanh(dense(xp.concat(parts[rng.randrange(2) :], axis=1)))
            elif rows == "nodes":
                rows, x = "edges", x[index]
            else:
                x = dense(x) if kind == 8 else x
                blank = xp.zeros((nodes.shape[0], x.shape[1]), dtype=x.dtype, device=x.device)
                rows, x = "nodes", xp.tanh(xp.index_put(blank, (index,), x, accumulate=True) / 9)
            pools[rows].append(x)
        return [*pools["edges"][-2:], *pools["nodes"][-2:]]


CHANNELS, COMPONENTS = (1, 3, 4, 8, 16, 17), (1, 2, 3, 3, 4, 5, 7)
ON_COMPONENTS = (
    lambda xp, x: x * xp.sigmoid(x[:, :, :1]),
    lambda xp, x: x / xp.sqrt(xp.sum(x * x, axis=2, keepdims=True) + 1),
    lambda xp, x: x - xp.mean(x, axis=1, keepdims=True),
    lambda xp, x: xp.tanh(xp.sum(x, axis=(0, 2), keepdims=True) / 3000) - x,
    lambda xp, x: xp.where(x > 0.123, -x, xp.cos(x)),
    lambda xp, x: x[:, :, ::2],
    lambda xp, x: x[:, 1 % x.shape[1] :, -3:],
    lambda xp, x: xp.flip(x, axis=2),
    lambda xp, x: xp.softmax(x, 2),
    lambda xp, x: xp.max(x + 0.01 * xp.cumsum(xp.ones_like(x), 2), axis=2, keepdims=True),
    lambda xp, x: xp.sin(x.mT)[:, :, :7],
    lambda xp, x: xp.reshape(xp.reshape(x.mT, (-1,)), x.shape),
    lambda xp, x: xp.reshape(xp.sin(xp.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))), x.shape),
    lambda xp, x: xp.tanh(x @ (x.mT @ x) / 8),
    lambda xp, x: xp.concat([x[:, :, -1:], xp.zeros_like(x), 2 * x], axis=2)[:, :, :7],
    lambda xp, x: xp.broadcast_to(x[:, :1], (x.shape[0], 8, x.shape[2])) + 1,
)


class TensorProducts(Program):
    """Tensors of [rows, channels, components], which meet in products with sparse constants."""

    def __init__(self, seed, length=7):
        super().__init__(seed, length)
        rng = random.Random(seed)
        self.shapes = [(rng.choice(CHANNELS), rng.choice(COMPONENTS)) for _ in range(2)]
        self.widths = [channels * count for channels, count in self.shapes]

    def arguments(self, edges, nodes, dtype="float64"):
        arguments = super().arguments(edges, nodes, dtype)
        if self.seed % 2:
            arguments[3].sort()
        return arguments

    def values(self, xp, edges, nodes, indices, weights):
        rng = random.Random(self.seed)
        pools = {
            name: [xp.reshape(x, (x.shape[0], *shape))]
            for name, x, shape in zip(("edges", "nodes"), (edges, nodes), self.shapes)
        }

        def pick(rows):
            return rng.choice(pools[rows][-3:])

        def product(x, y):
            shape = x.shape[2], y.shape[2], rng.choice(COMPONENTS)
            size = shape[0] * shape[1] * shape[2]
            drawn = [rng.choice([0.0] * 7 + [1.0, -1.0, rng.gauss()]) for _ in range(size)]
            table = xp.reshape(xp.asarray(drawn, dtype=x.dtype, device=x.device), shape)
            if x.shape[1] == y.shape[1] and rng.random() < 0.5:
                return xp.einsum("eujk,euj->euk", xp.einsum("eui,ijk->eujk", x, table), y)
            if rng.random() < 0.5:
                return xp.einsum("eui,eik->euk", x, xp.einsum("ej,ijk->eik", y[:, 0], table))
            outer = x[:, :, :, None] * y[:, :1, None, :]
            return xp.tensordot(outer, table, axes=2)

        def mixed(x):
            weight = rng.choice(weights)[: x.shape[1], : rng.choice(CHANNELS)]
            return xp.einsum("eui,uv->evi", x, weight)

        def together(rows, move, parts):
            """Side by side in one matrix, as e3nn keeps them."""
            flat = [xp.reshape(x, (x.shape[0], x.shape[1] * x.shape[2])) for x in parts]
            whole, start = move(xp.concat(flat, axis=1)), 0
            for x, part in zip(parts, flat):
                own = whole[:, start : (start := start + part.shape[1])]
                pools[rows].append(xp.reshape(own, (own.shape[0], *x.shape[1:])))

        def scattered(x):
            blank = xp.zeros((nodes.shape[0], x.shape[1]), dtype=x.dtype, device=x.device)
            return xp.tanh(xp.index_put(blank, (rng.choice(indices),), x, accumulate=True) / 9)

        for kind in [0, *(rng.randrange(8) for _ in range(self.length))]:
            rows = rng.choice(["edges", "edges", "nodes"])
            if kind < 2:
                pools[rows].append(xp.tanh(product(pick(rows), pick(rows)) / 2) * 2)
            elif kind < 4:
                pools[rows].append(rng.choice(ON_COMPONENTS)(xp, pick(rows)))
            elif kind == 4:
                pools[rows].append(mixed(pick(rows)))
            elif kind == 5:
                together("edges", lambda x: x[rng.choice(indices)], pools["nodes"][-2:])
            elif kind == 6:
                together("nodes", scattered, pools["edges"][-3:])
            else:
                x = pick("edges")
                pools["edges"].append(product(pick("nodes")[rng.choice(indices)], x) / 2)
        return [*pools["edges"][-2:], *pools["nodes"][-2:]]


class Loops(Program):
    """Scans, while loops, branches and checkpoints, within each other and around such matrices."""

    def __init__(self, seed, length=2):
        super().__init__(seed, length)

    def values(self, xp, edges, nodes, indices, weights):
        flow = xp if xp.__name__ == "oarlock" else Unrolled(xp)

        def resized(x, like):
            return xp.tanh(x[:, :64] @ weights[0][: min(x.shape[1], 64), : like.shape[1]])

        def through_nodes(h, index):
            blank = xp.zeros((nodes.shape[0], h.shape[1]), dtype=h.dtype, device=h.device)
            sums = xp.tanh(xp.index_put(blank, (index,), h, accumulate=True) / 9)
            return sums[indices[0]] + resized(nodes, h)[index]

        def block(h, seed, depth):
            """A function may be called any number of times, so it draws from a seed of its own."""
            rng = random.Random(seed)
            kind, first, second = rng.randrange(5) if depth else 5, rng.random(), rng.random()
            if kind == 5:
                x = through_nodes(h, rng.choice(indices)) if first < 0.4 else h
                return rng.choice(BINARY)(xp, resized(rng.choice(UNARY)(xp, x), h), h)
            one, other = (partial(block, seed=x, depth=depth - 1) for x in (first, second))
            level = xp.sin(xp.sum(h) / (h.shape[0] + 1) + 6 * first)
            if kind == 0:
                return flow.cond(level > 0, one, other, (h,))
            if kind == 1:
                return flow.func.checkpoint(one)(h)
            if kind == 2:
                carried = flow.while_loop(
                    lambda _, t: t < 1, lambda h, t: (xp.sin(one(h)), t + 0.7), (h, level)
                )
                return carried[0] * carried[1]

            def step(pair, row):
                new = xp.sin(one(pair[0]) + row)
                return (pair[1], new), new * pair[0]

            rows = weights[1][: rng.randint(1, 4), : h.shape[1]]
            options = {"reverse": second < 0.5, "checkpoint": kind == 4}
            last, stack = flow.scan(step, (h, xp.cos(h)), rows, **options)
            return last[0] + stack[0] - xp.mean(stack, axis=0)

        found = [edges]
        for i in range(self.length):
            found.append(block(found[-1], self.seed * self.length + i, 2 - i % 2))
        # What only an untaken branch reads has a gradient of zeros, where Python's `if` has none.
        return [*found[-2:], resized(nodes, edges) * weights[1][0, 0]]


ON_COMPLEX = (
    lambda xp, z: z * xp.exp(1j * xp.real(z)),
    lambda xp, z: xp.conj(z) / (2 + xp.abs(z + 3)),
    lambda xp, z: xp.log(2 + z * xp.conj(z) + 1j * xp.imag(z)) - 1,
    lambda xp, z: xp.sqrt(z * xp.conj(z) + 1j) - 1,
    lambda xp, z: xp.tanh(z / (1 + xp.real(z * xp.conj(z)))) ** 2,
    lambda xp, z: xp.where(xp.imag(z) > 0.123, z, -1j * xp.flip(z, axis=1)),
    lambda xp, z: xp.cumsum(z, 1) / 4 - xp.sum(z, axis=0) / 3000,
    lambda xp, z: z @ (xp.conj(z).T @ z) / 30000,
)
ON_SIGNALS = (  # PyTorch transforms no empty batch, so these are for the nodes
    lambda xp, z: xp.fft.fft(z, axis=0, norm="ortho"),
    lambda xp, z: xp.fft.ifftn(z, norm="ortho")[:, -5:],
    lambda xp, z: xp.fft.rfft(xp.imag(z), n=300, axis=1, norm="ortho")[:, 2:9],
    lambda xp, z: xp.fft.irfft(z, n=21, axis=1, norm="ortho") * (1 - 0.5j),
    lambda xp, z: xp.fft.ifft(xp.concat([z[:, :3], xp.zeros_like(z), z[:, -2:]], axis=1), axis=1),
    lambda xp, z: xp.fft.irfft(xp.fft.rfft(xp.real(z), axis=0) * 1j, n=z.shape[0], axis=0) + z,
)
ON_MATRICES = (
    lambda xp, a, b: xp.linalg.solve(a, b[:, :, None])[:, :, 0],
    lambda xp, a, b: xp.linalg.inv(a)[:, 0] * xp.linalg.slogdet(a)[1][:, None],
    lambda xp, a, b: xp.linalg.cholesky(a @ a.mT)[:, -1] / 4,
    lambda xp, a, b: xp.sort(a[:, 0] + b, axis=1, stable=True) / 4,
)


class Spectra(Program):
    """Complex matrices, their Fourier transforms, and small systems of equations in each row."""

    def __init__(self, seed, length=6):
        super().__init__(seed, length)

    def values(self, xp, edges, nodes, indices, weights):
        rng = random.Random(self.seed)
        pools = {"edges": [edges + 1j * xp.cos(edges)], "nodes": [nodes * (0.6 - 0.8j)]}
        for kind in [1, *(rng.randrange(6) for _ in range(self.length))]:
            rows = "nodes" if kind == 1 else rng.choice(["edges", "nodes"])
            z, index = rng.choice(pools[rows][-2:])[:, :48], rng.choice(indices)
            if kind == 1:
                z = rng.choice(ON_SIGNALS)(xp, z)
            elif kind == 2:
                z = z @ (weights[0] + 1j * weights[1])[: z.shape[1], : rng.choice(WIDTHS)]
            elif kind == 3:
                b = xp.sin(xp.real(z[:, :5]))
                a = b[:, :, None] * xp.cos(xp.imag(z[:, None, :5])) / 2
                identity = xp.eye(b.shape[1], dtype=b.dtype, device=b.device)
                z = z[:, :5] * rng.choice(ON_MATRICES)(xp, a + 4 * identity, b)
            elif kind == 4 and rows == "nodes":
                rows, z = "edges", z[index]
            elif kind == 4:
                blank = xp.zeros((nodes.shape[0], z.shape[1]), dtype=z.dtype, device=z.device)
                rows, z = "nodes", xp.index_put(blank, (index,), z, accumulate=True) / 9
            else:
                z = rng.choice(ON_COMPLEX)(xp, z)
            pools[rows].append(z)
        return [xp.real(z) - xp.imag(z) / 2 for pool in pools.values() for z in pool[-2:]]
