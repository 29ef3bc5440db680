"""Trains a force field that is written in plain PyTorch, eagerly and then compiled by Oarlock.

The two runs differ in one line. They start from the same weights and see the same frames, each
with its own number of edges, so their losses agree.
"""

import argparse
import copy
import math
import statistics
import sys
import time

import numpy as np
import torch
from atomic_frames import CUTOFF, DataError, morse_frames, read_frames
from torch import nn

import oarlock.torch

WIDTH, LAYERS, BASIS = 64, 2, 16
NEIGHBOURS = 20  # divides each sum of messages, to keep it near 1
LEARNING_RATE = 3e-3


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class ForceField(nn.Module):
    """A frame's energy and forces. Atoms hear their neighbours through filters of the distance."""

    def __init__(self, species):
        super().__init__()
        self.embedding = nn.Embedding(species, WIDTH)
        self.filters = nn.ModuleList(mlp(BASIS, WIDTH) for _ in range(LAYERS))
        self.updates = nn.ModuleList(mlp(2 * WIDTH, WIDTH) for _ in range(LAYERS))
        self.readout = mlp(WIDTH, 1)
        self.register_buffer("frequencies", torch.arange(1, BASIS + 1) * (math.pi / CUTOFF))

    def forward(self, positions, species, edges, shifts):
        positions = positions.detach().requires_grad_()
        i, j = edges.unbind(1)
        # Eager PyTorch is several times faster with `index_select` than with `positions[j]`.
        vectors = positions.index_select(0, j) - positions.index_select(0, i) + shifts
        r = vectors.norm(dim=1, keepdim=True)
        basis = torch.sin(r * self.frequencies) / r
        fade = 1 + torch.cos(r * (math.pi / CUTOFF))
        h = self.embedding(species)
        for radial, update in zip(self.filters, self.updates):
            heard = torch.zeros_like(h).index_add(0, i, h.index_select(0, j) * radial(basis) * fade)
            h = h + update(torch.cat([h, heard / NEIGHBOURS], dim=1))
        energy = self.readout(h).sum()
        (slope,) = torch.autograd.grad(energy, positions, create_graph=self.training)
        return energy, -slope


def encoded(frames):
    """The number of species, and each frame's inputs and labels as tensors.

    An energy per species is taken off: totals are too large for float32.
    """
    names = np.unique(np.concatenate([frame.species for frame in frames]))
    counts = np.array([np.sum(frame.species[:, None] == names, axis=0) for frame in frames])
    energies = np.array([frame.energy for frame in frames])
    energies -= counts @ np.linalg.lstsq(counts, energies)[0]
    arrays = (
        (x.positions, np.searchsorted(names, x.species), *x.neighbours, energy, x.forces)
        for x, energy in zip(frames, energies)
    )
    return len(names), [
        [torch.tensor(x, dtype=torch.float32 if x.dtype.kind == "f" else None) for x in batch]
        for batch in arrays
    ]


def train(model, batches):
    """Each step's loss and seconds."""
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    losses, seconds = [], []
    for step, (*inputs, true_energy, true_forces) in enumerate(batches):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / 20, 1 - step / len(batches))
        start = time.perf_counter()
        energy, forces = model(*inputs)
        loss = ((energy - true_energy) / len(forces)) ** 2 + torch.mean((forces - true_forces) ** 2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, seconds


def compare(frames, steps, rng):
    species, batches = encoded(frames)
    batches = [batches[i] for i in rng.integers(len(batches), size=steps)]
    torch.manual_seed(0)
    eager = ForceField(species)
    compiled = oarlock.torch.compile(copy.deepcopy(eager))  # the one line

    medians = []
    for title, model in ("PyTorch", eager), ("Oarlock", compiled):
        losses, seconds = train(model, batches)
        medians.append(statistics.median(seconds))
        print(
            f"{title}: loss {losses[0]:.5f} -> {statistics.mean(losses[-10:]):.5f}, "
            f"{1e3 * medians[-1]:.1f} ms a step, {sum(seconds):.1f} s in all"
        )
    sizes, traces = {len(batch[2]) for batch in batches}, oarlock.torch.stats(compiled).traces
    print(f"{medians[0] / medians[1]:.1f} times as fast; {traces} traces for {len(sizes)} sizes")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", help="systems in DeePMD's npy layout")
    parser.add_argument("--steps", metavar="N", type=int, default=1000, help="default: 1000")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    rng = np.random.default_rng(0)
    try:
        frames = morse_frames(rng) if options.data is None else read_frames(options.data)
        compare(frames, options.steps, rng)
    except DataError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
