"""A small problem to optimize in either library, and the way from one's state to the other's."""

import numpy as np
import optree
import torch

import oarlock as ol


def problem(xp, name, dtype="float64", **options):
    """Parameters in two groups, of which the last is unused; their optimizer; a training step."""
    rng = np.random.default_rng(0)
    data = [rng.normal(size=n) + 1j * rng.normal(size=n) for n in ((2, 3), (), (2,))]
    params = [
        xp.asarray(np.array(x if "complex" in dtype else x.real, dtype)).requires_grad_()
        for x in data
    ]
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.02, "weight_decay": 0.5}]
    optimizer = getattr(xp.optim, name)(groups, **options)

    def step():
        optimizer.zero_grad()
        loss = xp.log1p(xp.abs(params[0] * params[1] - 1) ** 2).sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return params, optimizer, step


def converted(xp, state):
    """A copy of `state` whose tensors are those of `xp`."""

    def convert(x):
        is_tensor = isinstance(x, ol.Tensor | torch.Tensor)
        return xp.asarray(x.numpy(force=True).copy()) if is_tensor else x

    return optree.tree_map(convert, state)


def copy_parameters(xp, targets, sources):
    with xp.no_grad():
        for target, source in zip(targets, converted(xp, sources)):
            target.copy_(source)
