"""Solves Poisson's equation with a physics-informed network, and plots the solution.

On the square [-1, 1]², -Δu = 5π² sin(πx) sin(2πy) with u = 0 on the boundary is solved by
u = sin(πx) sin(2πy). The network never sees that answer: it learns from the equation's residual,
which holds its second derivatives, at random points.
"""

import argparse
import itertools
import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from rich.progress import track

import oarlock as ol
from oarlock import nn

WIDTH, POINTS, LEARNING_RATE = 32, 512, 1e-2


def exact(points):
    return ol.sin(math.pi * points[..., 0]) * ol.sin(2 * math.pi * points[..., 1])


def source(points):
    return 5 * math.pi**2 * exact(points)


class Solution(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )

    def forward(self, points):
        # The factor is 0 on the boundary, so the boundary condition needs no term in the loss.
        return ol.prod(1 - points**2, axis=-1) * self.network(3 * points)[..., 0]


def training_step(u, optimizer, device):
    def residual(point):
        return ol.trace(ol.func.hessian(u)(point)) + source(point)

    @ol.compile
    def step():
        points = 2 * ol.rand(POINTS, 2, device=device) - 1  # new ones at each call
        loss = ol.mean(ol.func.vmap(residual)(points) ** 2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(steps, device):
    u = Solution().to(device)
    optimizer = ol.optim.AdamW(u.parameters(), betas=(0.9, 0.99), weight_decay=0)
    step = training_step(u, optimizer, device)
    for n in track(range(steps), "training", transient=True):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - n / steps)
        step()
    return u


def plot(found, expected, path):
    from matplotlib.figure import Figure

    panels = {"Network": found, "Exact": expected, "Difference": found - expected}
    figure = Figure((11, 3.2), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 3), panels.items()):
        limit = np.abs(values).max()
        image = axes.imshow(
            values, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=(-1, 1, -1, 1)
        )
        axes.set(title=title, xlabel="x", ylabel="y")
        figure.colorbar(image)
    figure.savefig(path)


def unused_name():
    """pinn.png, or pinn-2.png and so on, so that an earlier run keeps its plot."""
    names = itertools.chain(["pinn.png"], (f"pinn-{n}.png" for n in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", metavar="N", type=int, default=3000, help="default: 3000")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="default: a new pinn*.png")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or webgpu")
    options = parser.parse_args(arguments)
    try:
        ol.synchronize(options.device)
    except (ImportError, RuntimeError, ValueError) as error:
        parser.error(f"--device: {error}")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    options.plot = options.plot or unused_name()
    if options.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"--plot needs a .png, .svg or .pdf file, not {options.plot}")
    if not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent}")
    if not find_spec("matplotlib"):
        parser.error("the plot needs matplotlib: install Oarlock with its extra `plot`")

    ol.manual_seed(0)
    u = train(options.steps, options.device).cpu()
    axis = ol.linspace(-1, 1, 101)
    grid = ol.stack(ol.meshgrid(axis, axis, indexing="xy"), axis=-1)
    found, expected = u(grid).detach().numpy(), exact(grid).numpy()
    print(f"relative L2 error: {np.linalg.norm(found - expected) / np.linalg.norm(expected):.5f}")
    plot(found, expected, options.plot)
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
