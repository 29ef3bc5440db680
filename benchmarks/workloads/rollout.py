"""1,000 steps of velocity Verlet with a learned force, to the gradients of a loss on the path."""

from benchmarks.workloads.layers import mlp, mlp_weights

STEPS, DT = 1000, 0.01


def program(fw):
    xp = fw.xp

    def step(weights, positions, velocities, target):
        def loss(weights):
            def force(x):
                return mlp(fw, weights, "force", x, xp.tanh) - x

            def advance(state, _):
                x, v, a = state
                x = x + DT * v + DT * DT / 2 * a
                new = force(x)
                return (x, v + DT / 2 * (a + new), new), x

            _, path = fw.scan(advance, (positions, velocities, force(positions)), STEPS)
            return xp.mean((path - target) ** 2)

        return fw.gradients(loss, weights)

    return step


def data(rng, particles, width):
    weights = mlp_weights(rng, "force", 3, width, width, 3)
    weights["force.2.weight"] *= 0.2  # so that the path is not chaotic
    return [(weights, *rng.normal(size=(3, particles, 3)))]
