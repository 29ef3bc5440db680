"""Solves Poisson's equation with a physics-informed network, and plots the solution.

On the square [-1, 1]², -Δu = 5π² sin(πx) sin(2πy) with u = 0 on the boundary is solved by
u = sin(πx) sin(2πy). The network never sees that answer: it learns from the equation's residual,
which holds its second derivatives, at random points.
"""

import math

import numpy as np
from plots import parsed, parser_for, plot_fields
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


def main(arguments=None):
    parser = parser_for("pinn", __doc__, steps=3000)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or webgpu")
    options = parsed(parser, arguments)
    try:
        ol.synchronize(options.device)
    except (ImportError, RuntimeError, ValueError) as error:
        parser.error(f"--device: {error}")

    ol.manual_seed(0)
    u = train(options.steps, options.device).cpu()
    axis = ol.linspace(-1, 1, 101)
    grid = ol.stack(ol.meshgrid(axis, axis, indexing="xy"), axis=-1)
    found, expected = u(grid).detach().numpy(), exact(grid).numpy()
    print(f"relative L2 error: {np.linalg.norm(found - expected) / np.linalg.norm(expected):.5f}")
    panels = {"Network": found, "Exact": expected, "Difference": found - expected}
    plot_fields(panels, (-1, 1, -1, 1), options.plot)
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
