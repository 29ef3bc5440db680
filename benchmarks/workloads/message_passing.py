"""A message-passing potential trained on energies and forces: 17,000 edges, 3 layers of 64."""

import math

import numpy as np

from benchmarks.workloads.layers import mlp, mlp_weights

WIDTH, LAYERS, BASIS = 64, 3, 16
ATOMS, CELL, CUTOFF = 192, 12.5, 6.0  # as dense as water
NEIGHBOURS = 90
DYNAMIC = {"senders": 0, "receivers": 0, "shifts": 0}


def program(fw):
    xp, silu = fw.xp, fw.nn.silu
    centres = fw.arrays(np.linspace(0, CUTOFF, BASIS))

    def atom_energies(weights, positions, species, senders, receivers, shifts):
        vectors = fw.take(positions, senders) - fw.take(positions, receivers) + shifts
        r = xp.sqrt(xp.sum(vectors**2, axis=1, keepdims=True))
        basis = xp.exp(-(((r - centres) * (BASIS / CUTOFF)) ** 2))
        envelope = 0.5 * (xp.cos(r * (math.pi / CUTOFF)) + 1)
        h = fw.take(weights["embedding"], species)
        for i in range(LAYERS):
            pairs = xp.concat([fw.take(h, senders), fw.take(h, receivers), basis], axis=1)
            messages = silu(mlp(fw, weights, f"message{i}", pairs, silu)) * envelope
            received = fw.segment_sum(messages, receivers, h.shape[0]) / NEIGHBOURS
            h = h + mlp(fw, weights, f"update{i}", received, silu)
        return mlp(fw, weights, "readout", h, silu)

    def step(weights, positions, species, senders, receivers, shifts, energy, forces):
        def loss(weights):
            total, pull_back = fw.vjp(
                lambda x: xp.sum(atom_energies(weights, x, species, senders, receivers, shifts)),
                positions,
            )
            predicted = -pull_back(xp.ones_like(total))
            return ((total - energy) / species.shape[0]) ** 2 + xp.mean((predicted - forces) ** 2)

        return fw.gradients(loss, weights)

    return step


def _frame(rng, first_atom):
    positions = rng.uniform(0, CELL, (ATOMS, 3))
    vectors = positions[None] - positions[:, None]
    shifts = -CELL * np.round(vectors / CELL)
    distances = np.linalg.norm(vectors + shifts, axis=2)
    receivers, senders = np.nonzero((distances > 0) & (distances < CUTOFF))
    species = rng.integers(0, 2, ATOMS)
    return (
        positions,
        species,
        senders + first_atom,
        receivers + first_atom,
        shifts[receivers, senders],
    )


def data(rng, frames=1):
    weights = {"embedding": rng.normal(size=(2, WIDTH))}
    for i in range(LAYERS):
        weights |= mlp_weights(rng, f"message{i}", 2 * WIDTH + BASIS, WIDTH, WIDTH)
        weights |= mlp_weights(rng, f"update{i}", WIDTH, WIDTH, WIDTH)
    weights |= mlp_weights(rng, "readout", WIDTH, WIDTH, 1)
    graph = map(np.concatenate, zip(*[_frame(rng, i * ATOMS) for i in range(frames)]))
    # Labels of the predictions' own size, so that both terms count when results are compared.
    labels = rng.normal(size=()), rng.normal(0, 0.01, (frames * ATOMS, 3))
    return [(weights, *graph, *labels)]
