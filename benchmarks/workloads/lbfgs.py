"""150 iterations of L-BFGS with a line search, on parameters in the shapes of the PINN's.

The loss is a badly conditioned quadratic whose gradient is written out, so that the time is the
optimizer's. The step gives the share of the loss that is gone.
"""

import numpy as np

from benchmarks.workloads import pinn
from benchmarks.workloads.layers import mlp_weights

ITERATIONS = 150


def program(fw):
    def step(start, stiffness):
        weights = {name: x.clone().requires_grad_() for name, x in start.items()}
        optimizer = fw.optim.LBFGS(
            list(weights.values()),
            max_iter=ITERATIONS,
            max_eval=10 * ITERATIONS,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def closure():
            loss = 0
            for name, x in weights.items():
                x.grad = stiffness[name] * x.detach()
                loss = loss + fw.xp.sum(x.grad * x.detach()) / 2
            return loss

        first = optimizer.step(closure)
        assert optimizer.state[next(iter(weights.values()))]["n_iter"] == ITERATIONS
        return 1 - closure() / first

    return step


def data(rng):
    start = mlp_weights(rng, "u", 2, *pinn.WIDTHS, 1)
    return [(start, {name: np.exp(rng.uniform(0, 12, x.shape)) for name, x in start.items()})]
