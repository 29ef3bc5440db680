"""Trains a message-passing potential on energies and forces, with one compiled step.

Forces are the energy's derivative, so training on them takes a derivative of a derivative. Each
frame has its own number of edges, and one program serves them all. Under `mpiexec -n N`, the same
step runs with each frame's edges sharded over the ranks.
"""

import argparse
import math
import statistics
import sys
import time

import numpy as np
from atomic_frames import CUTOFF, DataError, morse_frames, read_frames
from rich.progress import Progress

import oarlock as ol
from oarlock import distributed, nn

WIDTH, LAYERS, BASIS = 32, 2, 16
NEIGHBOURS = 20  # divides each sum of messages, to keep it near 1
LEARNING_RATE = 1e-2


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class Potential(nn.Module):
    """The energy of a frame. Each atom hears its neighbours through filters of their distance."""

    def __init__(self, species):
        super().__init__()
        self.embedding = nn.Embedding(species, WIDTH)
        self.filters = nn.ModuleList(mlp(BASIS, WIDTH) for _ in range(LAYERS))
        self.updates = nn.ModuleList(mlp(2 * WIDTH, WIDTH) for _ in range(LAYERS))
        self.readout = mlp(WIDTH, 1)
        self.register_buffer("frequencies", ol.arange(1, BASIS + 1) * (math.pi / CUTOFF))

    def forward(self, positions, species, edges, shifts):
        i, j = edges[:, 0], edges[:, 1]
        r = ol.sqrt(ol.sum((positions[j] - positions[i] + shifts) ** 2, axis=1, keepdims=True))
        basis = ol.sin(r * self.frequencies) / r
        fade = 1 + ol.cos(r * (math.pi / CUTOFF))  # so no force jumps as an atom leaves the cutoff
        h = self.embedding(species)
        for radial, update in zip(self.filters, self.updates):
            heard = ol.index_add(ol.zeros_like(h), 0, i, h[j] * radial(basis) * fade)
            h = h + update(ol.concat([h, heard / NEIGHBOURS], axis=1))
        return ol.sum(self.readout(h))


def predict(model, positions, *graph, create_graph=False):
    positions = positions.detach().requires_grad_()
    energy = model(positions, *graph)
    (slope,) = ol.autograd.grad(energy, [positions], create_graph=create_graph)
    return energy, -slope


def training_step(model, optimizer):
    """Forward, forces, loss, gradients and update. It runs eagerly, or compiled as it stands."""

    def step(positions, species, edges, shifts, energy, forces):
        total, pulls = predict(model, positions, species, edges, shifts, create_graph=True)
        loss = ((total - energy) / positions.shape[0]) ** 2 + ol.mean((pulls - forces) ** 2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


# The axes whose sizes change from frame to frame.
DYNAMIC = {"positions": 0, "species": 0, "edges": 0, "shifts": 0, "forces": 0}


def encoder(names, frames, dtype=ol.float32, device="cpu"):
    """The function from a frame to the step's arguments.

    It takes off an energy per species fitted to `frames`: totals are too large for float32.
    """

    def counts(frame):
        return np.sum(frame.species[:, None] == names, axis=0)

    offsets = np.linalg.lstsq([counts(x) for x in frames], [x.energy for x in frames])[0]

    def encode(frame):
        species, energy = np.searchsorted(names, frame.species), frame.energy
        arrays = frame.positions, species, *frame.neighbours, energy - counts(frame) @ offsets
        return [
            ol.asarray(x, dtype=dtype if x.dtype.kind == "f" else None, device=device)
            for x in (*arrays, frame.forces)
        ]

    return encode


def with_sharded_edges(mesh, positions, species, edges, shifts, *labels):
    """Every rank has the same frame, and keeps its own share of the edges."""
    edges, shifts = (
        distributed.distribute_tensor(x, mesh, [distributed.Shard(0)], src_data_rank=None)
        for x in (edges, shifts)
    )
    return positions, species, edges, shifts, *labels


def train(frames, steps, rng, device):
    names = np.unique(np.concatenate([frame.species for frame in frames]))
    frames = list(rng.permutation(frames))
    held_out = [frames.pop() for _ in range(min(100, math.ceil(len(frames) / 10)))]
    encode = encoder(names, frames, device=device)
    held_out = list(map(encode, held_out))
    mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))
    if reports := mesh.get_rank() == 0:
        print(f"{len(frames)} frames to train on, {len(held_out)} held out; species", *names)

    model = Potential(len(names)).to(device)
    optimizer = ol.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0)
    step = ol.compile(training_step(model, optimizer), dynamic=DYNAMIC)

    seconds = []
    with Progress(transient=True, disable=not reports) as bar:
        task = bar.add_task("compiling", total=steps)
        for n in range(steps):
            # The compiled step reads the learning rate at each call.
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((n + 1) / 20, 1 - n / steps)
            arguments = encode(frames[rng.integers(len(frames))])
            if mesh.size() > 1:
                arguments = with_sharded_edges(mesh, *arguments)
            start = time.perf_counter()
            loss = step(*arguments)
            ol.synchronize()
            seconds.append(time.perf_counter() - start)
            bar.update(task, advance=1, description=f"loss {loss.item():8.5f}")

    if not reports:
        return
    labels = np.concatenate([x[-1].cpu() for x in held_out])
    forces = np.concatenate([predict(model, *x[:4])[1].cpu() for x in held_out])
    error, of_zero = (np.sqrt(np.mean(x**2)) for x in (forces - labels, labels))
    print(f"held-out force RMSE: {error:.3f} eV/Å (predicting zero: {of_zero:.3f})")
    print(f"time per step: {1e3 * statistics.median(seconds):.1f} ms (first: {seconds[0]:.1f} s)")
    print(f"compiles: {step.stats().compiles}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", help="systems in DeePMD's npy layout")
    parser.add_argument("--steps", metavar="N", type=int, default=2000, help="default: 2000")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or webgpu")
    options = parser.parse_args(arguments)
    try:
        ol.synchronize(options.device)
    except (ImportError, RuntimeError, ValueError) as error:
        parser.error(f"--device: {error}")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    ol.manual_seed(0)
    rng = np.random.default_rng(0)
    try:
        frames = morse_frames(rng) if options.data is None else read_frames(options.data)
        train(frames, options.steps, rng, options.device)
    except DataError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
