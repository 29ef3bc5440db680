"""Programs whose fusions share launches, each checked on a device against the CPU's results."""

import numpy as np

import oarlock as ol
from benchmarks.frameworks import Oarlock
from benchmarks.workloads import message_passing


def _random(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def _compare(function, device, *batches, dynamic=None):
    compiled = ol.compile(function, dynamic=dynamic)
    for batch in batches:
        found = compiled(*(ol.tensor(x, device=device) for x in batch))
        for x, wanted in zip(found, function(*map(ol.tensor, batch)), strict=True):
            scale = np.abs(wanted.numpy()).max(initial=1)
            np.testing.assert_allclose(x.cpu().numpy(), wanted.numpy(), 0, 1e-5 * scale)
    assert compiled.stats().traces == 1


def rows_through_products_and_sums(device):
    """Sides that fill no tile, rows that do not fill the last, and joins that stay in the tile."""

    def function(x, index, table, v, w):
        joined = ol.concat([x, table[index], ol.nn.functional.pad(x[:, :3], (1, 2))], axis=1)
        hidden = ol.softmax(joined @ v, 1) * 9
        out = ol.cumsum(hidden, 1) @ w.T
        return out, ol.index_add(table, 0, index, out[:, :9]), hidden.T @ x, ol.flip(out, (0,)) * 2

    fixed = _random(5, 9), _random(35, 70), _random(19, 70)
    batches = [(_random(n, 20), np.arange(n) * 3 % 5, *fixed) for n in (1100, 33, 1, 0)]
    _compare(function, device, *batches, dynamic={"x": 0, "index": 0})


def many_totals_of_one_row(device):
    """On CUDA, an array for each would be more shared memory than a kernel may have."""

    def function(x):
        wide = x if device == "webgpu" else x.double()
        return [
            (wide * (1 + i / 8)).square().sum(1).float()
            for i in range(20 if device == "webgpu" else 40)
        ]

    _compare(function, device, [_random(11, 100)])


def an_optimizer_on_parameters_of_many_sizes(device):
    def trained(device, run):
        sizes = (1,), (3, 5), (257,), (600,), (2, 300), (7,)
        weights = [ol.tensor(_random(*size), device=device, requires_grad=True) for size in sizes]
        optimizer = ol.optim.Adam(weights, 0.1)

        @run
        def step():
            optimizer.zero_grad()
            sum((x**4).sum() for x in weights).backward()
            optimizer.step()

        for _ in range(3):
            step()
        return np.concatenate([x.detach().cpu().numpy().ravel() for x in weights])

    np.testing.assert_allclose(trained(device, ol.compile), trained("cpu", lambda f: f), 0, 1e-5)


def more_inputs_change_places_than_one_kernel_can_name(device):
    @ol.compile
    def rotate(history):
        oldest = history[0].clone()
        for x, newer in zip(history, [*history[1:], oldest]):
            x.copy_(newer)

    history = [ol.tensor([i], device=device) for i in range(30)]
    rotate(history)
    assert [x.item() for x in history] == [*range(1, 30), 0]


def a_step_of_message_passing(device):
    (weights, positions, species, *edges, energy, forces), *_ = message_passing.data(
        np.random.default_rng(0)
    )
    batch = weights, positions, species, *(x[::150] for x in edges), energy, forces

    def results(fw):
        step = fw.compile(message_passing.program(fw), None, message_passing.DYNAMIC)
        loss, gradients = step(*fw.arrays(batch))
        return [x.cpu().numpy() for x in (loss, *gradients.values())]

    for x, wanted in zip(results(Oarlock("float32", device)), results(Oarlock("float64"))):
        np.testing.assert_allclose(x, wanted, 0, 1e-4 * np.abs(wanted).max())


CHECKS = (
    rows_through_products_and_sums,
    many_totals_of_one_row,
    an_optimizer_on_parameters_of_many_sizes,
    more_inputs_change_places_than_one_kernel_can_name,
)
