"""A small force field, with gathers, scatters, products, a derivative and a sparse buffer."""

import numpy as np

import oarlock as ol

DYNAMIC = {"positions": 0, "edges": 0}


class Network(ol.nn.Module):
    def __init__(self, width=16):
        super().__init__()
        ol.manual_seed(0)
        self.radial, self.mix = ol.nn.Linear(3, width), ol.nn.Linear(width, width)
        self.register_buffer("turn", ol.tensor([[0.0, 1, 0], [0, 0, 2], [-1, 0, 0]]))

    def forward(self, positions, edges):
        positions = positions.detach().requires_grad_()
        vectors = (positions[edges[:, 1]] - positions[edges[:, 0]]) @ self.turn
        messages = ol.tanh(self.radial(vectors))
        zeros = ol.zeros((positions.shape[0], messages.shape[1]))
        energies = ol.sum(
            ol.sin(self.mix(ol.index_add(zeros, 0, edges[:, 0], messages) / 8)), axis=1
        )
        (slopes,) = ol.autograd.grad(ol.sum(energies), [positions])
        return {"energy": ol.sum(energies), "forces": -slopes}


def graph(atoms, edges):
    random = np.random.default_rng(atoms + edges)
    positions = random.standard_normal((atoms, 3), np.float32)
    return positions, random.integers(0, max(atoms, 1), (edges, 2))


def assert_close(found, expected, tolerance=2e-5):
    """Relative to each tensor's largest element, since sums may be in another order."""
    assert len(found) == len(expected)
    for x, y in zip(found, expected):
        y = y.numpy(force=True) if hasattr(y, "numpy") else np.asarray(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        x, y = x.astype(float), y.astype(float)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(initial=0))
