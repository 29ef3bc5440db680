"""What counts as replicated, but differs among the ranks: it is made one, or is an error."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.distributed import (
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
    from_local,
)
from oarlock.distributed.models import inventory
from oarlock.ir import dtypes
from oarlock.ir.fingerprints import fingerprint
from oarlock.sharding import replicas
from tests.distributed.checks import eager, network, trained
from tests.distributed.simulation import (
    assert_whole,
    communicates,
    numbers,
    on_ranks,
    sharded,
    simulated,
)
from tests.distributed.test_mpi import output

MODES = {"eager": eager, "compiled": ol.compile}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
UNLIKE = r"counts as replicated at \S*test_replicas\.py:\d+, but differs between ranks"


@modes
@simulated(2)
def test_a_scalar_on_a_partial_sum_counts_once(mesh, mode):
    assert mode(lambda x: ol.sum(x) + 5)(sharded([1, 2, 3, 4], mesh)).item() == 15


UNSEEDED = """
import sys, numpy as np, oarlock as ol
from oarlock import distributed

model = ol.nn.Linear(3, 1)
start = [x.detach().numpy().astype(float) for x in model.parameters()]
optimizer = ol.optim.SGD(model.parameters(), lr=0.1)
mesh = distributed.init_device_mesh("cpu", (2,))
rows = np.arange(12, dtype=np.float32).reshape(4, 3) / 10
x = distributed.distribute_tensor(ol.tensor(rows), mesh, [distributed.Shard(0)])

def step(x):
    optimizer.zero_grad()
    ol.mean(model(x) ** 2).backward()
    optimizer.step()

step = ol.compile(step) if sys.argv[1] == "compiled" else step
w, b = (distributed.distribute_tensor(ol.tensor(x), mesh).numpy() for x in start)
for _ in range(3):
    step(x)
    slope = 2 * (rows @ w.T + b) / 4
    w, b = w - 0.1 * slope.T @ rows, b - 0.1 * slope.sum(0)
for found, expected in zip(model.parameters(), (w, b)):
    np.testing.assert_allclose(found.detach().numpy(), expected, atol=1e-6)

# A steady compiled step reads none of the weights that it wrote, and still undoes rounding.
if sys.argv[1] == "compiled":
    from oarlock.compiler.runtime import replicas
    read, checksum = [], replicas.checksum
    replicas.checksum = lambda x: read.append(x) or checksum(x)
    model.bias._value.inner[...] += 1e-7 * mesh.get_rank()
    step(x)
    assert not read
    for _ in range(replicas.PERIOD):
        step(x)
    assert len(read) == 2
    biases = distributed.from_local(model.bias.detach(), mesh, [distributed.Shard(0)]).tolist()
    assert biases[0] == biases[1]
    step(x)

with ol.no_grad():
    model.bias += mesh.get_rank()
try:
    step(x)
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize("mode", MODES)
def test_an_unseeded_model_from_before_the_mesh_is_one_model(mode):
    assert output(2, "-c", UNSEEDED, mode).count("counts as replicated at <string>:14") == 2


class Scaled(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.weight = nn.Parameter(ol.tensor(numbers(4, 2, seed=seed)))
        self.register_buffer("scale", ol.tensor(numbers(2, seed=seed)))

    def forward(self, x):
        return x @ self.weight * self.scale


@modes
def test_weights_buffers_and_optimizer_state_become_the_first_rank_s(mode):
    def pretrained(seed):
        model = Scaled(seed)
        return model, trained(model, ol.tensor)

    def go_on(model, optimizer, x, mode):
        @mode
        def step(x):
            optimizer.zero_grad()
            ol.sum(model(x) ** 2).backward()
            optimizer.step()

        for _ in range(2):
            step(x)
        return list(model.state_dict().values())

    def on_rank(mesh):
        replicas.models[mesh] = replicas.Models(lambda: found)
        return go_on(*own[mesh.get_rank()], sharded(numbers(5, 4), mesh), mode)

    own, apart = [pretrained(seed) for seed in range(3)], Scaled(7)
    found, expected = inventory(), go_on(*pretrained(0), ol.tensor(numbers(5, 4)), eager)
    for state in on_ranks((3,), on_rank):
        for ours, theirs in zip(state, expected):
            assert_whole(ours, theirs)
    assert_whole(apart.weight, numbers(4, 2, seed=7))  # it never met a sharded tensor


def written(x, own, rank):
    x = x.clone()
    x[:] = own
    return x


def with_own_gradients(x, own, rank):
    w = distribute_tensor(ol.ones(3, dtype=ol.float64), x.device_mesh).requires_grad_()
    return ol.autograd.grad(ol.sum(w.to_local() * own), [w])[0] * x


def drawn(x, own, rank):
    return ol.rand_like(x, generator=GENERATORS[rank])


GENERATORS = [ol.Generator().manual_seed(seed) for seed in range(2)]
MISTAKES = {
    "data": lambda x, own, rank: x * own,
    "computed data": lambda x, own, rank: x * ol.tanh(own + 1),
    "a number": lambda x, own, rank: x * (rank + 1),
    "a slice by rank": lambda x, own, rank: x * ol.arange(6).reshape(2, 3)[rank],
    "an order": lambda x, own, rank: x[:, ol.tensor([[0, 1, 2], [1, 0, 2]][rank])],
    "a term of a sum": lambda x, own, rank: ol.sum(x) + ol.sum(own),
    "data after a collective": lambda x, own, rank: x * (x.full_tensor() + own),
    "a shard": lambda x, own, rank: x * ol.sum(x.to_local()),
    "said to be replicated": lambda x, own, rank: x * from_local(own, x.device_mesh, [Replicate()]),
    "not sent": lambda x, own, rank: x * distribute_tensor(own, x.device_mesh, src_data_rank=None),
    "a write": written,
    "no collective afterwards": lambda x, own, rank: ol.max(x) * own,
    "gradients": with_own_gradients,
    "random draws": drawn,
}


@modes
@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
@simulated(2)
def test_other_differences_are_an_error_that_names_the_line(mesh, mistake, mode):
    x, rank = sharded(numbers(4, 3), mesh), mesh.get_rank()
    with pytest.raises(RuntimeError, match=UNLIKE):
        mode(mistake)(x, ol.tensor(numbers(3, seed=rank)), rank).full_tensor()
    assert_whole(x * 2, numbers(4, 3) * 2)


@modes
@simulated(2)
def test_a_replicated_model_on_each_rank_s_own_batch_is_an_error(mesh, mode):
    model, own = distribute_module(network(), mesh), ol.tensor(numbers(5, 4, seed=mesh.get_rank()))
    with pytest.raises(RuntimeError, match=UNLIKE):
        mode(lambda x: ol.sum(model(x)).backward())(own)
    assert all(x.grad is None for x in model.parameters())
    with pytest.raises(RuntimeError, match=UNLIKE):
        mode(lambda x: ol.sum(model(x)))(own).item()


@modes
@simulated(2)
def test_data_that_differs_only_at_a_later_step_is_an_error(mesh, mode):
    buffer, x = np.ones(3), sharded(numbers(4, 3), mesh)
    total, own = mode(lambda x, own: ol.sum(x * own)), ol.from_numpy(buffer)
    for _ in range(3):
        with communicates("all-reduce"):
            assert total(x, own).item() == pytest.approx(numbers(4, 3).sum())
    buffer[1] += mesh.get_rank()
    with pytest.raises(RuntimeError, match=UNLIKE):
        total(x, own).item()


@modes
@pytest.mark.parametrize("what", ["state", "rate"])
@simulated(2)
def test_optimizers_that_come_to_differ_are_an_error(mesh, mode, what):
    state = trained(model := network(), lambda x: sharded(x, mesh)).state_dict()
    if what == "state":
        state["state"][0]["exp_avg"] += mesh.get_rank()
    else:
        state["param_groups"][0]["lr"] *= 1 + mesh.get_rank()
    with pytest.raises(RuntimeError, match="counts as replicated at"):
        trained(model, lambda x: sharded(x, mesh), mode, state)


@modes
@simulated(2, 2)
def test_what_is_a_rank_s_own_may_differ(mesh, mode):
    def function(x, own, column):
        parts = from_local(own, mesh, [Partial(), Partial()])
        return x * own[:1] + parts + ol.sum(from_local(column, mesh, [Replicate(), Shard(0)]))

    x, own = sharded(numbers(4, 2), mesh, Shard(0), Shard(1)), [2.0, mesh.get_rank()]
    arguments = x, ol.tensor(own, dtype=ol.float64), ol.tensor([mesh.get_local_rank(1) + 1.0])
    assert_whole(mode(function)(*arguments), numbers(4, 2) * 2 + [8 + 3, 6 + 3])
    with pytest.raises(RuntimeError, match=f"{UNLIKE} 0 and 2"):
        mode(function)(*arguments[:2], ol.tensor([mesh.get_rank() + 1.0])).full_tensor()


@modes
@simulated(2)
def test_ranks_that_round_differently_get_the_same_gradients(mesh, mode):
    def gradient(x, w, factor):
        return ol.autograd.grad(ol.sum(ol.tanh(ol.sum(x)) * (w * factor)), [w])[0]

    mesh.is_mixed = True
    w, factor = ol.ones(3, requires_grad=True), ol.full((3,), 1 + mesh.get_rank() * 2.0**-22)
    assert mode(gradient)(sharded(np.float32([50, 50]), mesh), w, factor).tolist() == [1, 1, 1]


@simulated(2)
def test_an_operation_on_one_rank_alone_is_an_error(mesh):
    x = sharded(numbers(4), mesh)
    _ = x * 2 if mesh.get_rank() else x
    with pytest.raises(RuntimeError, match=r"rank 1 used more plain values.*test_replicas\.py"):
        x.full_tensor()


def test_claims_do_not_pile_up_where_there_is_no_collective(monkeypatch):
    def on_rank(mesh):
        x = sharded(numbers(4), mesh)
        for _ in range(7):
            x = x * 2
        return len(mesh.claims)

    monkeypatch.setattr(replicas, "MOST_CLAIMS", 3)
    assert on_ranks((2,), on_rank) == [1, 1]


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_a_fingerprint_follows_the_elements_and_not_their_layout(dtype):
    x = (np.arange(12).reshape(3, 4) % 5).astype(dtype)
    wide = np.broadcast_to(x[:, None], (3, 5000, 4)).swapaxes(1, 2)
    for a, b in [(x, np.asfortranarray(x)), (wide, wide.copy()), (x[0, 1], x[:1, 1].reshape(()))]:
        assert fingerprint(a).matches(fingerprint(b))
    changed = x.copy()
    changed[1, 1] = 1
    for other in (changed, x[::-1], x[:, ::-1], x.reshape(4, 3), x[:0]):
        assert not fingerprint(x).matches(fingerprint(other))


@pytest.mark.parametrize("odd", [0, np.nan, -np.inf, np.finfo(np.float32).min])
def test_a_fingerprint_allows_rounding_and_sees_past_a_mask(odd):
    x = numbers(50, 20).astype(np.float32)
    x[::2, 3] = odd
    rounded, changed = x.copy(), x.copy()
    rounded[:, 4:] = np.nextafter(x[:, 4:], np.float32(9))
    changed[7, 7] += 0.1
    assert fingerprint(x).matches(fingerprint(rounded))
    assert not fingerprint(x).matches(fingerprint(changed))
    assert not fingerprint(x).matches(fingerprint(np.where(np.abs(x) < 9, x + (odd == 0), np.inf)))
