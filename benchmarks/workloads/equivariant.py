"""An equivariant potential trained on energies and forces, on batches of molecules.

Features of degree l ≤ 2 have shape [atoms, channels, 2l + 1]. Each batch has its own numbers of
molecules, atoms and edges: about 28, 560 and 8,000.
"""

import math
from itertools import pairwise, product

import numpy as np

from benchmarks.workloads.layers import mlp, mlp_weights

CHANNELS, BASIS, HIDDEN, SPECIES = 32, 8, 64, 5
CUTOFF, NEIGHBOURS, BATCHES = 5.0, 15, 4
DEGREES = [(0,), (0, 1, 2), (0, 1, 2), (0,)]  # of the features before and after each layer

_PER_ATOM = ("positions", "species", "molecule", "forces", "force_weight")
DYNAMIC = dict.fromkeys([*_PER_ATOM, "senders", "receivers", "energy", "energy_weight"], 0)


def harmonics(xp, unit):
    """The real spherical harmonics of each degree, with mean square 1."""
    x, y, z = unit[:, 0], unit[:, 1], unit[:, 2]
    quadratic = [x * y, y * z, (3 * z * z - 1) / math.sqrt(12), x * z, (x * x - y * y) / 2]
    return (
        xp.ones_like(x)[:, None],
        math.sqrt(3) * unit,
        math.sqrt(15) * xp.stack(quadratic, axis=1),
    )


def couplings():
    """For each triple of degrees that couple, the mean product of their harmonics on the sphere."""
    heights, weights = np.polynomial.legendre.leggauss(4)  # exact up to degree 7
    z, angle = (x.ravel() for x in np.meshgrid(heights, np.arange(8) * math.pi / 4))
    ring = np.sqrt(1 - z * z)
    y = harmonics(np, np.stack([ring * np.cos(angle), ring * np.sin(angle), z], axis=1))
    weights = np.tile(weights, 8) / 16
    return {
        (a, b, c): np.einsum("p,pi,pj,pk->ijk", weights, y[a], y[b], y[c]).round(14)
        for a, b, c in product(range(3), repeat=3)
        if abs(a - b) <= c <= a + b and (a + b + c) % 2 == 0
    }


_COUPLINGS = couplings()
_PATHS = [
    [(a, b, c) for a, b, c in _COUPLINGS if a in before and c in after]
    for before, after in pairwise(DEGREES)
]


def potential(fw):
    """The function from weights and a batch to the energy of each atom."""
    xp, silu = fw.xp, fw.nn.silu
    coupling = fw.arrays(_COUPLINGS)
    frequencies = fw.arrays(np.arange(1, BASIS + 1) * math.pi / CUTOFF)

    def layer(weights, i, h, y, basis, envelope, senders, receivers):
        radial = mlp(fw, weights, f"radial{i}", basis, silu) * envelope
        radial = xp.reshape(radial, (-1, len(_PATHS[i]), CHANNELS))
        sent = {degree: fw.take(x, senders) for degree, x in h.items()}
        messages = {}
        for p, (a, b, c) in enumerate(_PATHS[i]):
            angular = xp.einsum("ej,ijk->eik", y[b], coupling[a, b, c])
            term = xp.einsum("eui,eik->euk", sent[a], angular) * radial[:, p, :, None]
            messages[c] = messages[c] + term if c in messages else term
        mixed = {}
        for c, message in messages.items():
            received = fw.segment_sum(message, receivers, h[0].shape[0]) / NEIGHBOURS
            update = xp.einsum("nuk,uv->nvk", received, weights[f"mix{i}.{c}"])
            mixed[c] = h[c] + update if c in h else update
        scalars = mixed.pop(0)
        gated = {
            c: x * silu(fw.linear(scalars[:, :, 0], weights[f"gate{i}.{c}"]))[:, :, None]
            for c, x in mixed.items()
        }
        return {0: silu(scalars), **gated}

    def atom_energies(weights, positions, species, senders, receivers):
        vectors = fw.take(positions, senders) - fw.take(positions, receivers)
        r = xp.sqrt(xp.sum(vectors**2, axis=1, keepdims=True))
        y = harmonics(xp, vectors / r)
        basis = xp.sin(r * frequencies) / r
        envelope = xp.where(r < CUTOFF, (1 - (r / CUTOFF) ** 2) ** 2, 0.0)
        h = {0: fw.take(weights["embedding"], species)[:, :, None]}
        for i in range(len(_PATHS)):
            h = layer(weights, i, h, y, basis, envelope, senders, receivers)
        return mlp(fw, weights, "readout", h[0][:, :, 0], silu)[:, 0]

    return atom_energies


def program(fw):
    xp, atom_energies = fw.xp, potential(fw)

    def step(
        weights,
        positions,
        species,
        molecule,
        forces,
        force_weight,
        senders,
        receivers,
        energy,
        energy_weight,
    ):
        def loss(weights):
            def energies(x):
                per_atom = atom_energies(weights, x, species, senders, receivers)
                return fw.segment_sum(per_atom, molecule, energy.shape[0])

            totals, pull_back = fw.vjp(energies, positions)
            predicted = -pull_back(xp.ones_like(totals))
            force_error = xp.sum(force_weight[:, None] * (predicted - forces) ** 2)
            return xp.sum(energy_weight * (totals - energy) ** 2) + force_error

        return fw.gradients(loss, weights)

    return step


def _batch(rng):
    sizes = rng.integers(12, 29, rng.integers(26, 31))
    molecule = np.repeat(np.arange(len(sizes)), sizes)
    sites = 2.0 * np.array(list(np.ndindex(4, 3, 3)))
    positions = np.concatenate([rng.permutation(sites)[:size] for size in sizes])
    positions += rng.uniform(-0.4, 0.4, positions.shape)
    edges = []
    for start, size in zip(np.cumsum(sizes) - sizes, sizes):
        own = positions[start : start + size]
        distances = np.linalg.norm(own[None] - own[:, None], axis=2)
        edges.append(start + np.argwhere((distances > 0) & (distances < CUTOFF)))
    receivers, senders = np.concatenate(edges).T.copy()
    atoms = len(molecule)
    species, forces = rng.integers(0, SPECIES, atoms), rng.normal(0, 0.01, (atoms, 3))
    per_atom = positions, species, molecule, forces, np.full(atoms, 100 / atoms)
    return *per_atom, senders, receivers, rng.normal(size=len(sizes)), 1 / sizes**2 / len(sizes)


def data(rng):
    weights = {"embedding": rng.normal(size=(SPECIES, CHANNELS))}
    for i, paths in enumerate(_PATHS):
        weights |= mlp_weights(rng, f"radial{i}", BASIS, HIDDEN, len(paths) * CHANNELS)
        for c in DEGREES[i + 1]:
            for name in ("mix", "gate") if c else ("mix",):
                weights[f"{name}{i}.{c}"] = rng.normal(0, CHANNELS**-0.5, (CHANNELS, CHANNELS))
    weights |= mlp_weights(rng, "readout", CHANNELS, CHANNELS, 1)
    return [(weights, *_batch(rng)) for _ in range(BATCHES)]


def padded(batches):
    """Fill each batch up to the largest, with unweighted atoms and edges beyond the cutoff."""
    atoms, edges, molecules = (max(len(batch[i]) for batch in batches) for i in (1, 6, 8))
    atoms, molecules = atoms + 2, molecules + 1

    def filled(x, size, value=0):
        return np.concatenate([x, np.full((size - len(x), *x.shape[1:]), value, x.dtype)])

    def pad(weights, positions, species, molecule, forces, weight, senders, receivers, *labels):
        positions = filled(positions, atoms)
        positions[-1] = CUTOFF
        return (
            weights,
            positions,
            filled(species, atoms),
            filled(molecule, atoms, molecules - 1),
            filled(forces, atoms),
            filled(weight, atoms),
            filled(senders, edges, atoms - 1),
            filled(receivers, edges, atoms - 2),
            *[filled(x, molecules) for x in labels],
        )

    return [pad(*batch) for batch in batches]
