"""A step of variational Monte Carlo for a chain of hydrogen atoms, with a FermiNet-like network.

Streams of 64 features for each electron and 16 for each pair feed one determinant. The step finds
each walker's local energy, which holds the Laplacian, and from those the energy's gradient.
"""

import numpy as np

from benchmarks.workloads.layers import mlp, mlp_weights

SINGLE, PAIR, LAYERS, BOND = 64, 16, 3, 1.8


def program(fw):
    xp = fw.xp

    def offsets(a, b):
        """Vectors and lengths, with `a` along the first axis. A length of 0 is made 1."""
        gaps = a[:, None] - b
        squares = xp.sum(gaps * gaps, axis=2)
        if a is b:
            squares = squares + xp.eye(a.shape[0], dtype=a.dtype, device=fw.device)
        return gaps, xp.sqrt(squares)

    def features(gaps, lengths):
        return xp.concat([gaps, lengths[..., None]], axis=2) * (1 / (1 + lengths))[..., None]

    def log_amplitude(w, nuclei, electrons):
        def layer(name, x):
            return mlp(fw, w, name, x, None)

        gaps, lengths = offsets(electrons, nuclei)
        single = xp.reshape(features(gaps, lengths), (electrons.shape[0], -1))
        pairs = features(*offsets(electrons, electrons))
        for i in range(LAYERS):
            shared = layer(f"shared{i}", xp.mean(single, axis=0, keepdims=True))
            new = xp.tanh(
                layer(f"single{i}", single) + layer(f"mixed{i}", xp.mean(pairs, axis=1)) + shared
            )
            single = single + new if i else new
            if i < LAYERS - 1:
                new = xp.tanh(layer(f"pair{i}", pairs))
                pairs = pairs + new if i else new
        orbitals = (1 + fw.linear(single, w["orbitals.0.weight"]) / 8) * xp.exp(
            -lengths * w["decay"]
        )
        return xp.linalg.slogdet(orbitals)[1]

    def repulsion(x):
        return (xp.sum(1 / offsets(x, x)[1]) - x.shape[0]) / 2

    def local_energy(w, nuclei, electrons):
        slope, laplacian = fw.gradient_and_laplacian(
            lambda x: log_amplitude(w, nuclei, x), electrons
        )
        potential = (
            repulsion(electrons) + repulsion(nuclei) - xp.sum(1 / offsets(electrons, nuclei)[1])
        )
        return potential - (laplacian + xp.sum(slope * slope)) / 2

    def step(weights, nuclei, walkers):
        energies = fw.vmap(lambda x: local_energy(weights, nuclei, x))(walkers)
        excess = 2 * (energies - xp.mean(energies))

        def surrogate(w):
            return xp.mean(excess * fw.vmap(lambda x: log_amplitude(w, nuclei, x))(walkers))

        return energies, fw.gradients(surrogate, weights)[1]

    return step


def data(rng, particles, walkers):
    weights = mlp_weights(rng, "orbitals", SINGLE, particles) | {"decay": np.full(particles, 1.3)}
    del weights["orbitals.0.bias"]  # as in FermiNet
    for i in range(LAYERS):
        single, pair = (SINGLE, PAIR) if i else (4 * particles, 4)
        for name, inputs in ("single", single), ("shared", single), ("mixed", pair):
            weights |= mlp_weights(rng, f"{name}{i}", inputs, SINGLE)
        if i < LAYERS - 1:
            weights |= mlp_weights(rng, f"pair{i}", pair, PAIR)
    nuclei = np.outer(np.arange(particles) - particles / 2, [BOND, 0, 0])
    return [(weights, nuclei, nuclei + rng.normal(0, 0.35, (walkers, particles, 3)))]
