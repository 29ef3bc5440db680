"""Checks against one process's results. As a program, it runs them on the ranks of an MPI job."""

import itertools
import math
import sys

import numpy as np
from force_field import DYNAMIC, Potential, training_step, with_sharded_edges

import oarlock as ol
from oarlock import distributed, nn
from oarlock.distributed import Replicate, Shard, distribute_tensor
from oarlock.ir import dtypes
from tests.distributed.simulation import assert_whole, numbers, placements_of, sharded, spread
from tests.numerics import assert_close


def eager(function, **options):
    return function


def filled(model):
    """The same weights on every rank, with no use of the default generator."""
    for seed, x in enumerate(model.to(ol.float64).parameters()):
        x.detach().copy_(ol.tensor(0.3 * numbers(*x.shape, seed=seed)))
    return model


def network():
    return filled(nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)))


def columns_then_rows(name, module, mesh):
    if name in ("0", "2"):
        placements = [*[Replicate()] * (mesh.ndim - 1), Shard(int(name) // 2)]
        module.weight = distribute_tensor(module.weight, mesh, placements)


def trained(model, placed, mode=eager, state=None):
    optimizer = ol.optim.AdamW(model.parameters(), lr=0.1)
    if state is not None:
        optimizer.load_state_dict(state)

    @mode
    def step(x):
        optimizer.zero_grad()
        ol.mean(model(x) ** 2).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    for seed in range(2):
        step(placed(numbers(7, 4, seed=seed)))
    return optimizer


def force_field(mesh, mode):
    """Trains the example's potential on forces. Returns the collectives of the last step."""
    models = [filled(Potential(2)) for _ in range(2)]
    ours, theirs = (training_step(x, ol.optim.SGD(x.parameters(), lr=1e-3)) for x in models)
    ours = mode(ours, dynamic=DYNAMIC)
    for atoms, count in [(5, 23), (6, 2), (4, 17)]:
        first = np.random.default_rng(count).integers(atoms, size=count)
        edges = np.stack([first, (first + 1) % atoms], axis=1)
        frame = numbers(atoms, 3), np.arange(atoms) % 2, edges, numbers(count, 3)
        arguments = [ol.tensor(x) for x in (*frame, np.array(1.0), numbers(atoms, 3, seed=1))]
        with distributed.record_collectives() as log:
            loss = ours(*with_sharded_edges(mesh, *arguments))
        assert_close(loss, theirs(*arguments), roundings=4096)
    for a, b in zip(*[x.parameters() for x in models]):
        assert_close(a.grad, b.grad, roundings=4096)
    assert mode is eager or ours.stats().traces == 1
    return [collective.kind for collective in log]


def derivatives(x, w, index):
    """A value with its first and second derivatives, through each family of rules."""
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    rows = ol.cumprod(ol.tanh(x @ w), 0) + ol.softmax(x, 0)[:, :1].expand_as(x @ w)
    table = ol.index_add(w, 0, index, rows.flip(0))
    y = ol.sum(ol.sin(table[index].reshape(-1)[1:])) * ol.max(rows)
    first = ol.autograd.grad(y, [x, w], create_graph=True)
    second = ol.autograd.grad(sum(ol.sum(g**2) for g in first), [x, w])
    return [value.detach() for value in (y, *first, *second)]


def check_mesh(mesh):
    arrays = numbers(5, 3), numbers(3, 2), np.array([2, 0, 2, 1, 2])
    expected, rest = derivatives(*map(ol.tensor, arrays)), mesh.ndim - 1
    layouts = (
        [Shard(0), *[Shard(1)] * rest],
        [Replicate(), *[Shard(0)] * rest],
        [Shard(0)] * mesh.ndim,
    )
    for mode in (eager, ol.compile):
        found = mode(derivatives)(*[spread(x, mesh, own) for x, own in zip(arrays, layouts)])
        for ours, theirs in zip(found, expected):
            assert_close(ours, theirs, roundings=4096)
        x = sharded([1, 2, 3, 4], mesh, *[Shard(0)] * mesh.ndim)
        assert mode(lambda x: ol.sum(x) + 5)(x).item() == 15
    for dtype, (old, new) in zip(
        itertools.cycle(sorted(dtypes.ALL, key=str)), itertools.product(placements_of(2), repeat=2)
    ):
        whole = (np.arange(15).reshape(3, 5) % 4).astype(dtype)
        for source in ([old] * mesh.ndim, [distributed.Partial()] * mesh.ndim):
            assert_whole(spread(whole, mesh, source).redistribute(mesh, [new] * mesh.ndim), whole)


def check_training(mesh):
    model = distributed.distribute_module(network(), mesh, columns_then_rows)
    trained(
        model, lambda x: sharded(x, mesh, Shard(0), *[Replicate()] * (mesh.ndim - 1)), ol.compile
    )
    trained(plain := network(), ol.tensor)
    for ours, theirs in zip(model.parameters(), plain.parameters()):
        assert_whole(ours, theirs)


def check_dropout(mesh):
    """No seed is set, so the ranks agree only because the mesh gave them one state."""
    state, whole = ol.get_rng_state(), ol.tensor(numbers(9, 4))
    dropped = nn.functional.dropout(sharded(whole, mesh, *[Shard(0)] * mesh.ndim))
    ol.set_rng_state(state)
    assert_whole(dropped, nn.functional.dropout(whole))


def main(shape):
    assert distributed.get_world_size() == math.prod(shape)
    mesh = distributed.init_device_mesh("cpu", shape)
    check_dropout(mesh)
    check_mesh(mesh)
    check_training(mesh)
    if mesh.ndim == 1:
        force_field(mesh, eager)
        force_field(mesh, ol.compile)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(tuple(map(int, argument.split("x"))))
    print(f"rank {distributed.get_rank()} passed")
