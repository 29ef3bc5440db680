"""Modules, optimizers, random numbers and checkpoints on several ranks."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.distributed import (
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
    from_local,
    record_collectives,
)
from tests.distributed.checks import columns_then_rows, network, trained
from tests.distributed.simulation import (
    assert_whole,
    communicates,
    numbers,
    on_ranks,
    placements_of,
    sharded,
    simulated,
    spread,
)


@pytest.mark.parametrize("is_distributed", [False, True])
@simulated(3)
def test_data_parallel_gradients_are_summed_in_one_bucket(mesh, is_distributed):
    model, plain = network(), network()
    if is_distributed:
        distribute_module(model, mesh)
    ol.sum(plain(ol.tensor(numbers(7, 4))) ** 2).backward()
    for step in (lambda f: f, ol.compile):
        model.zero_grad()
        with communicates("all-reduce"):
            step(lambda x: ol.sum(model(x) ** 2).backward())(sharded(numbers(7, 4), mesh))
        with communicates():
            for ours, theirs in zip(model.parameters(), plain.parameters()):
                assert getattr(ours.grad, "placements", None) == (
                    (Replicate(),) if is_distributed else None
                )
                assert_whole(ours.grad, theirs.grad)


def test_a_bucket_has_a_limit(monkeypatch):
    def count(mesh):
        model = network()
        with record_collectives() as log:
            ol.sum(model(sharded(numbers(7, 4), mesh))).backward()
        return len(log)

    monkeypatch.setattr("oarlock.autodiff.sharded.BUCKET_BYTES", 100)
    assert on_ranks((2,), count) == [3, 3]  # of 192, of 48 + 144, and of 24 bytes


def by_rows(name, module, mesh):
    for key, x in list(module.named_parameters(recurse=False)):
        module.register_parameter(key, distribute_tensor(x, mesh, [Shard(0)]))


@pytest.mark.parametrize("mode", [lambda f: f, ol.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("partition", [None, by_rows, columns_then_rows])
@simulated(2)
def test_training_gives_the_unsharded_weights(mesh, partition, mode):
    model = distribute_module(network(), mesh, partition)
    before = [x.placements for x in model.parameters()]
    optimizer = trained(model, lambda x: sharded(x, mesh), mode)
    trained(plain := network(), ol.tensor)
    for ours, theirs, placements in zip(model.parameters(), plain.parameters(), before):
        assert ours.placements == optimizer.state[ours]["exp_avg"].placements == placements
        assert_whole(ours, theirs)


@simulated(2)
def test_distribute_module_copies_the_first_rank_and_keeps_ties(mesh):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    for x in model.state_dict().values():
        x.fill_(mesh.get_rank() + 1)
    distribute_module(
        model,
        mesh,
        input_fn=lambda _, inputs, mesh: from_local(inputs[0], mesh, [Shard(0)]),
        output_fn=lambda _, output, mesh: output.to_local(),
    )
    assert model[2].weight is model[0].weight
    assert all(ol.all(x.to_local() == 1) for x in model.state_dict().values())
    assert model(ol.full((1, 2), mesh.get_rank() * 1.0)).shape == (1, 2)
    # The layer before it gives 1 on one rank and 3 on the other.
    assert_whole(model[1].running_mean, np.float32([1.1, 1.1]))


@pytest.mark.parametrize("mode", [lambda f: f, ol.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("placement", placements_of(2), ids=repr)
@simulated(3)
def test_random_values_do_not_depend_on_the_sharding(mesh, placement, mode):
    def draws(x):
        options = {"generator": generator}
        return (
            ol.rand_like(x, **options),
            ol.randn_like(x, **options),
            ol.bernoulli(ol.full_like(x, 0.3), **options),
            x.clone().normal_(**options),
            x + ol.rand(x.shape, **options),
        )

    generator = ol.Generator()
    expected = draws(ol.tensor(numbers(5, 4)))
    generator.manual_seed(0)
    for ours, theirs in zip(mode(draws)(spread(numbers(5, 4), mesh, [placement])), expected):
        assert_whole(ours, theirs)


def test_a_checkpoint_loads_on_another_number_of_ranks(tmp_path):
    def save(mesh):
        model = distribute_module(network(), mesh, by_rows)
        optimizer = trained(model, lambda x: sharded(x, mesh))
        ol.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "f")
        assert (tmp_path / "f").exists()

    def resume(model, placed):
        state = ol.load(tmp_path / "f")
        model.load_state_dict(state["model"])
        trained(model, placed, state=state["optimizer"])
        for ours, theirs in zip(model.parameters(), expected.parameters()):
            assert_whole(ours, theirs)

    expected = network()
    trained(expected, ol.tensor, state=trained(expected, ol.tensor).state_dict())
    on_ranks((3,), save)
    resume(network(), ol.tensor)
    on_ranks(
        (2,),
        lambda m: resume(
            distribute_module(network(), m, columns_then_rows), lambda x: sharded(x, m)
        ),
    )


@simulated(2)
def test_a_save_that_fails_does_so_on_every_rank(mesh, tmp_path):
    with pytest.raises(FileNotFoundError, match="save"):
        ol.save(sharded(numbers(3), mesh), tmp_path / "missing" / "f")
