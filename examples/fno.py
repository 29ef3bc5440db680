"""Trains a Fourier neural operator to predict a 2-D flow, and plots a prediction on a finer grid.

The data comes from a pseudo-spectral solver of the Navier-Stokes equations in a periodic box. The
operator learns to take the vorticity to where 40 of the solver's steps take it, on a grid of
32 x 32. Its weights belong to Fourier modes and not to points, so it then runs on 64 x 64.
"""

import math

from plots import parsed, parser_for, plot_fields
from rich.progress import track

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F

SIDE, SAMPLES, SOLVER_STEPS, DT, VISCOSITY = 32, 512, 40, 0.05, 0.02
WIDTH, MODES, LAYERS, BATCH, LEARNING_RATE = 16, 8, 4, 16, 1e-2


def wave_numbers(side):
    return ol.fft.rfftfreq(side, 1 / side), ol.fft.fftfreq(side, 1 / side)[:, None]


def random_vorticity(count, side):
    """Smooth fields with a mean of 0 and a variance of about 1."""
    kx, ky = wave_numbers(side)
    spectrum = ol.sqrt(kx**2 + ky**2) * ol.exp(-(kx**2 + ky**2) / 8)
    noise = ol.fft.rfft2(ol.randn(count, side, side))
    return ol.fft.irfft2(noise * spectrum) * side / 7


@ol.compile
def simulate(vorticity):
    """By the midpoint rule, with the viscous decay integrated exactly."""
    side = vorticity.shape[-1]
    kx, ky = wave_numbers(side)
    squares = kx**2 + ky**2
    is_resolved, decay = squares < (side / 3) ** 2, ol.exp(-VISCOSITY * squares * DT / 2)

    def advection(w):
        stream = w / ol.clip(squares, 1)
        u, v, wx, wy = (ol.fft.irfft2(1j * x) for x in (ky * stream, -kx * stream, kx * w, ky * w))
        return ol.where(is_resolved, -ol.fft.rfft2(u * wx + v * wy), 0)

    def step(w, _):
        middle = decay * (w + DT / 2 * advection(w))
        return decay * (decay * w + DT * advection(middle)), None

    return ol.fft.irfft2(ol.scan(step, ol.fft.rfft2(vorticity), length=SOLVER_STEPS)[0])


class FourierLayer(nn.Module):
    """Mixes the channels of each low mode by its own matrix, and those of each point by one."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(ol.randn(2, MODES, MODES, WIDTH, WIDTH, 2) / WIDTH)
        self.local = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):  # [batch, y, x, channel]
        spectrum = ol.fft.rfftn(x, axes=(1, 2))
        mixed = ol.zeros_like(spectrum)
        for rows, w in zip((slice(MODES), slice(-MODES, None)), ol.view_as_complex(self.weight)):
            mixed[:, rows, :MODES] = ol.einsum("byxi,yxio->byxo", spectrum[:, rows, :MODES], w)
        return x + F.gelu(ol.fft.irfftn(mixed, x.shape[1:3], axes=(1, 2)) + self.local(x))


def network():
    layers = (FourierLayer() for _ in range(LAYERS))
    return nn.Sequential(nn.Linear(1, WIDTH), *layers, nn.Linear(WIDTH, 1))


def relative_error(model, start, end):
    return ol.linalg.vector_norm(model(start[..., None])[..., 0] - end) / ol.linalg.vector_norm(end)


def training_step(model, optimizer):
    @ol.compile
    def step(start, end):
        chosen = ol.randint(0, start.shape[0], (BATCH,))
        loss = relative_error(model, start[chosen], end[chosen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(steps):
    model, start = network(), random_vorticity(SAMPLES, SIDE)
    optimizer, end = ol.optim.AdamW(model.parameters()), simulate(start)
    step = training_step(model, optimizer)
    for n in track(range(steps), "training", transient=True):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - n / steps)
        step(start, end)
    return model


def main(arguments=None):
    options = parsed(parser_for("fno", __doc__, steps=2000), arguments)
    ol.manual_seed(0)
    model = train(options.steps)
    start = random_vorticity(8, 2 * SIDE)
    end = simulate(start)
    with ol.no_grad():
        error, found = (
            relative_error(model, start, end),
            model(start[0, None, ..., None])[0, ..., 0],
        )
    unchanged = relative_error(nn.Identity(), start, end)
    print(f"relative L2 error on the finer grid: {error:.4f} ({unchanged:.4f} if nothing moved)")
    panels = {"Start": start[0], "Operator": found, "Solver": end[0], "Difference": found - end[0]}
    plot_fields(
        {title: x.numpy() for title, x in panels.items()}, (0, 2 * math.pi) * 2, options.plot
    )
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
