"""Small structures of oxygen and hydrogen, and a model whose reach is three cutoffs."""

import numpy as np
from ase import Atoms

import oarlock as ol

CUTOFF, LAYERS, ELEMENTS = 3.5, 3, ["O", "H"]


def _lattice(repeats, cell, pbc=True):
    sites = (np.argwhere(np.ones(repeats)) + 0.5) / repeats
    symbols = ["HOH"[i % 3] for i in range(len(sites))]
    atoms = Atoms(symbols, scaled_positions=sites, cell=cell, pbc=pbc)
    atoms.rattle(0.2, seed=len(sites))
    atoms.wrap()
    return atoms


def structures():
    """The long one's halves are deeper than a small model reaches. The tiny one sees itself."""
    return {
        "triclinic": _lattice((3, 3, 3), [[6.5, 0, 0], [1.5, 6, 0], [-1, 2, 7]]),
        "long": _lattice((24, 2, 2), [[50, 0, 0], [1, 4.5, 0], [-1, 2, 4]]),
        "tiny": _lattice((3, 1, 1), [[4.2, 0, 0], [1, 2.5, 0], [0.5, -1, 2.8]]),
        "slab": _lattice((2, 3, 2), [4.5, 6, 4], [True, True, False]),
        "cluster": _lattice((2, 2, 2), [4, 4, 4], False),
    }


def message_passing(xp=ol, dtype=None):
    """For Oarlock or PyTorch."""
    random = np.random.default_rng(0)
    shapes = (2, 8), (1, 8), *[(8, 8)] * LAYERS
    table, radial, *mixes = (
        xp.tensor(random.normal(0, 0.5, x), dtype=dtype or xp.float64) for x in shapes
    )

    def energies(types, edges, vectors):
        lengths = xp.sqrt((vectors * vectors).sum(1))[:, None]
        filters, nodes = xp.cos(lengths * radial) * (1 - lengths / CUTOFF) ** 3, table[types]
        for mix in mixes:
            messages = filters * nodes[edges[:, 1]]
            nodes = xp.tanh(xp.index_add(nodes, 0, edges[:, 0], messages) @ mix)
        return nodes.sum(1)

    return energies


def results_of(atoms, calculator, names):
    return {name: np.array(calculator.get_property(name, atoms.copy())) for name in names}


def assert_close(found, expected, tolerance):
    """Relative to each array's largest magnitude."""
    for name, x in expected.items():
        assert np.isfinite(x).all()
        np.testing.assert_allclose(
            found[name], x, 0, tolerance * np.abs(x).max(initial=0), err_msg=name
        )
