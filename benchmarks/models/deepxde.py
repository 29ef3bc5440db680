"""DeepXDE on Poisson's equation in a square: 10,000 points, 4 tanh layers of 64."""

import os
from dataclasses import dataclass

import numpy as np
import torch

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde


def residual(x, u):
    laplacian = dde.grad.hessian(u, x, i=0, j=0) + dde.grad.hessian(u, x, i=1, j=1)
    return laplacian + torch.sin(np.pi * x[:, :1]) * torch.sin(np.pi * x[:, 1:])


@dataclass
class Problem:
    model: dde.Model
    batches: list

    @property
    def module(self):
        return self.model.net

    def train(self, batch):
        """DeepXDE's own "loss", and the weights' "gradients" by name."""
        loss = self.model.outputs_losses_train(*batch)[1].sum()
        weights = dict(self.module.named_parameters())
        gradients = torch.autograd.grad(loss, list(weights.values()))
        return {"loss": loss.detach(), "gradients": dict(zip(weights, gradients))}


def build(dtype, small=False):
    points, widths = (200, [16] * 2) if small else (10_000, [64] * 4)
    dde.config.set_default_float(dtype)
    dde.config.set_random_seed(0)
    square = dde.geometry.Rectangle([-1, -1], [1, 1])
    edge = dde.icbc.DirichletBC(square, lambda x: 0, lambda x, on_boundary: on_boundary)
    data = dde.data.PDE(square, residual, edge, num_domain=points, num_boundary=points // 25)
    model = dde.Model(data, dde.nn.FNN([2, *widths, 1], "tanh", "Glorot normal"))
    model.compile("adam", lr=1e-3, verbose=0)
    return Problem(model, [data.train_next_batch()])
