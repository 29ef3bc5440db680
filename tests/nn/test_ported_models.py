"""Models in idiomatic PyTorch. One source trains on both libraries, compiled on this one."""

import math
from itertools import pairwise

import numpy as np
import torch as pytorch

import oarlock as ol
from tests.stories import assert_alike


def schnet(torch):
    nn, F = torch.nn, torch.nn.functional

    class ShiftedSoftplus(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = torch.log(torch.tensor(2.0)).item()

        def forward(self, x):
            return F.softplus(x) - self.shift

    class GaussianSmearing(nn.Module):
        def __init__(self, stop, count):
            super().__init__()
            offset = torch.linspace(0.0, stop, count, dtype=torch.double)
            self.coeff = -0.5 / (offset[1] - offset[0]).item() ** 2
            self.register_buffer("offset", offset)

        def forward(self, dist):
            return torch.exp(self.coeff * torch.pow(dist.view(-1, 1) - self.offset.view(1, -1), 2))

    class Interaction(nn.Module):
        def __init__(self, width, gaussians, cutoff):
            super().__init__()
            self.cutoff = cutoff
            self.mlp = nn.Sequential(
                nn.Linear(gaussians, width), ShiftedSoftplus(), nn.Linear(width, width)
            )
            self.lin1, self.lin2 = nn.Linear(width, width, bias=False), nn.Linear(width, width)
            self.act = ShiftedSoftplus()
            nn.init.xavier_uniform_(self.lin1.weight)
            self.lin2.bias.data.fill_(0)

        def forward(self, h, edge_index, dist, basis):
            row, col = edge_index
            envelope = 0.5 * (torch.cos(dist * math.pi / self.cutoff) + 1.0)
            envelope = envelope * (dist < self.cutoff).float()
            messages = self.lin1(h).index_select(0, col) * self.mlp(basis) * envelope.unsqueeze(-1)
            out = torch.zeros(h.size(0), h.size(1), dtype=h.dtype, device=h.device)
            out.index_add_(0, row, messages)
            return self.act(self.lin2(out))

    class SchNet(nn.Module):
        def __init__(self, width=8, gaussians=5, cutoff=3.0):
            super().__init__()
            self.embedding = nn.Embedding(10, width, padding_idx=0)
            self.expansion = GaussianSmearing(cutoff, gaussians)
            self.blocks = nn.ModuleList([Interaction(width, gaussians, cutoff) for _ in range(2)])
            self.head = nn.Sequential(nn.Linear(2 * width, 4), ShiftedSoftplus(), nn.Linear(4, 1))

        def forward(self, z, pos, edge_index, batch, molecules):
            assert z.dim() == 1 and z.dtype == torch.long
            pos.requires_grad_(True)
            dist = (pos[edge_index[0]] - pos[edge_index[1]]).norm(dim=-1)
            h = first = self.embedding(z)
            for block in self.blocks:
                h = h + block(h, edge_index, dist, self.expansion(dist))
            atomic = self.head(torch.cat([first, h], dim=-1)).squeeze(-1)
            energy = atomic.new_zeros(molecules).scatter_add_(0, batch, atomic)
            slope = torch.autograd.grad(
                energy, pos, grad_outputs=torch.ones_like(energy), create_graph=self.training
            )[0]
            return energy, -slope

    model = SchNet().double()

    def loss(z, pos, edge_index, batch, energy, forces):
        predicted, pushes = model(z, pos, edge_index, batch, energy.size(0))
        return nn.L1Loss()(predicted, energy) + 10 * F.mse_loss(pushes, forces)

    return model, loss


def molecules(rng, atoms):
    batch = np.arange(atoms) // 4
    edges = np.nonzero((batch[:, None] == batch) & ~np.eye(atoms, dtype=bool))
    pos, forces = rng.normal(size=(2, atoms, 3))
    energy = rng.normal(size=batch[-1] + 1)
    return rng.integers(1, 10, atoms), pos, np.stack(edges), batch, energy, forces


def burgers(torch):
    nn = torch.nn

    class PINN(nn.Module):
        def __init__(self, sizes):
            super().__init__()
            self.net = nn.Sequential()
            for i, (inputs, outputs) in enumerate(pairwise(sizes[:-1])):
                self.net.add_module(f"layer_{i}", nn.Linear(inputs, outputs))
                self.net.add_module(f"activation_{i}", nn.Tanh())
            self.net.append(nn.Linear(*sizes[-2:]))
            self.log_viscosity = nn.Parameter(torch.tensor([-4.0]))
            self.apply(self.initialize)

        @staticmethod
        def initialize(module):
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight.data, gain=nn.init.calculate_gain("tanh"))
                nn.init.zeros_(module.bias)

        def forward(self, x, t):
            low = torch.tensor([-1.0, 0.0], device=x.device).to(x)
            return self.net(2.0 * (torch.cat((x, t), dim=1) - low) / (1 - low) - 1.0)

    def derivative(u, x):
        ones = torch.ones_like(u)
        return torch.autograd.grad(u, x, grad_outputs=ones, retain_graph=True, create_graph=True)[0]

    model, criterion = PINN([2, 8, 8, 1]).to(torch.device("cpu"), torch.float64), nn.MSELoss()

    def loss(points, start):
        x = points[:, 0:1].clone().detach().requires_grad_(True)
        t = points[:, 1].unsqueeze(1).clone()
        t.requires_grad = True
        u = model(x, t)
        u_x = derivative(u, x)
        residual = derivative(u, t) + u * u_x - model.log_viscosity.exp() * derivative(u_x, x)
        start = start.view(start.size(0), -1)
        initial = model(start, torch.zeros(start.size()).type_as(start))
        return torch.mean(residual**2) + criterion(initial, -torch.sin(torch.pi * start))

    return model, loss


def update(torch, model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        return loss.detach()

    return step


def compare(source, batches):
    pytorch.manual_seed(0)
    (theirs, their_loss), (ours, our_loss) = source(pytorch), source(ol)
    ours.load_state_dict({name: ol.from_dlpack(x) for name, x in theirs.state_dict().items()})
    their_step, our_step = (
        update(pytorch, theirs, their_loss),
        ol.compile(update(ol, ours, our_loss)),
    )
    for batch in batches:
        assert_alike(our_step(*map(ol.tensor, batch)), their_step(*map(pytorch.tensor, batch)))
    assert_alike(ours.state_dict(), theirs.state_dict())
    assert our_step.stats().traces == 2


def test_a_schnet_potential_trains_on_forces():
    rng = np.random.default_rng(0)
    compare(schnet, [molecules(rng, atoms) for atoms in (7, 14, 10, 19, 3)])


def test_a_pinn_trains_on_burgers_equation():
    rng = np.random.default_rng(0)
    compare(burgers, [(rng.random((n, 2)), rng.uniform(-1, 1, n // 2)) for n in (12, 20, 7, 30)])
