"""Learns a damped pendulum's equation of motion from its swings, and plots what it predicts.

A network gives the state's rate of change. The loss compares whole paths, each of 200 Runge-Kutta
steps, with noisy observations, so its gradient flows back through the solver. The solver's step is
traced once, and its loop runs in machine code, forward and backward.
"""

import math

from plots import parsed, parser_for
from rich.progress import track

import oarlock as ol
from oarlock import nn

WIDTH, SWINGS, STEPS, DT, NOISE, LEARNING_RATE = 32, 24, 200, 0.04, 0.05, 2e-2


def pendulum(state):
    angle, velocity = state[..., 0], state[..., 1]
    return ol.stack([velocity, -ol.sin(angle) - 0.15 * velocity], axis=-1)


def solve(rate, start, steps):
    """The states after each step of the classical Runge-Kutta method."""

    def step(y, _):
        k1 = rate(y)
        k2 = rate(y + DT / 2 * k1)
        k3 = rate(y + DT / 2 * k2)
        k4 = rate(y + DT * k3)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return ol.scan(step, start, length=steps)[1]


def train(iterations):
    rate = nn.Sequential(nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 2))
    optimizer = ol.optim.Adam(rate.parameters(), betas=(0.9, 0.99))
    starts = (2 * ol.rand(SWINGS, 2) - 1) * ol.tensor([2.2, 0.9])
    observed = solve(pendulum, starts, STEPS) + NOISE * ol.randn(STEPS, SWINGS, 2)

    @ol.compile(dynamic={"seen": 0})
    def step(seen):
        loss = ol.mean((solve(rate, starts, seen.shape[0]) - seen) ** 2)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(rate.parameters(), 1.0)
        optimizer.step()

    for n in track(range(iterations), "training", transient=True):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - n / iterations)
        # Short paths come first, since a poor model soon strays. One program serves all lengths.
        step(observed[: math.ceil(STEPS * min(0.05 + 2 * n / iterations, 1))])
    return rate, observed


def plot(found, expected, observed, path):
    from matplotlib.figure import Figure

    figure = Figure((11, 3.6), layout="constrained")
    phases, angles = figure.subplots(1, 2, width_ratios=(1, 2))
    phases.plot(*observed[::4].reshape(-1, 2).T, ".", color="0.8", markersize=2, label="observed")
    times = [DT * (i + 1) for i in range(len(found))]
    for states, style, label in (expected, "k-", "exact"), (found, "C1--", "learned"):
        phases.plot(*states.T, style, label=label)
        angles.plot(times, states[:, 0], style, label=label)
    angles.axvline(STEPS * DT, color="0.6", linestyle=":", label="length of the observed swings")
    phases.set(title="Phase space", xlabel="angle", ylabel="angular velocity")
    angles.set(title="A swing that it has not seen", xlabel="time", ylabel="angle")
    phases.legend(loc="lower left")
    angles.legend()
    figure.savefig(path)


def main(arguments=None):
    options = parsed(parser_for("neural_ode", __doc__, steps=2000), arguments)
    ol.manual_seed(0)
    rate, observed = train(options.steps)
    with ol.no_grad():
        found, expected = (solve(f, ol.tensor([2.0, 0.0]), 3 * STEPS) for f in (rate, pendulum))
    error = ol.linalg.vector_norm(found - expected) / ol.linalg.vector_norm(expected)
    print(f"relative L2 error of a new swing, three times as long: {error:.4f}")
    plot(found.numpy(), expected.numpy(), observed.numpy(), options.plot)
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
