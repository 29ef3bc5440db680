"""Compiled functions of sharded tensors."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.distributed import Shard, distribute_module, from_local
from tests.distributed.checks import columns_then_rows, force_field, network
from tests.distributed.simulation import (
    assert_whole,
    communicates,
    numbers,
    on_ranks,
    sharded,
    simulated,
)
from tests.numerics import assert_close


def parts(mesh, lengths, *rest):
    """A sharded tensor with shards of those lengths, and the whole."""
    whole, rank = numbers(sum(lengths), *rest), mesh.get_rank()
    own = whole[sum(lengths[:rank]) :][: lengths[rank]]
    return from_local(ol.tensor(own), mesh, [Shard(0)]), ol.tensor(whole)


SIZES = [(3, 2, 4), (1, 5, 2), (0, 4, 1), (2, 2, 2), (7, 0, 0), (1, 1, 1)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ol.tanh(x) / ol.sum(x * x, axis=0),
        lambda x: ol.cumprod(x, 0).flip(0),
        lambda x: ol.concat([x[1:] - x[:-1], x[::2]]).reshape(-1),
        lambda x: ol.argmax(x, axis=0),
        lambda x: x[x[:, 0] > 0] * ol.mean(x),
        lambda x: ol.sort(x, axis=0) + ol.arange(x.shape[0])[:, None],
        lambda x: x[ol.tensor([0, -1])],
    ],
)
@simulated(3)
def test_shards_of_any_lengths_cost_no_new_trace(mesh, function):
    compiled = ol.compile(function, dynamic={"x": 0})
    for lengths in SIZES:
        x, whole = parts(mesh, lengths, 2)
        assert_whole(compiled(x), function(whole))
    assert compiled.stats().traces == 1


@simulated(3)
def test_undeclared_sizes_and_other_placements_trace_again_on_every_rank(mesh):
    compiled = ol.compile(lambda x: ol.sum(ol.exp(x), axis=0))
    for lengths in SIZES:
        x, whole = parts(mesh, lengths, 2)
        assert_whole(compiled(x), ol.sum(ol.exp(whole), axis=0))
    for other in (x.redistribute(mesh, [Shard(1)]), whole):
        assert_whole(compiled(other), ol.sum(ol.exp(whole), axis=0))
    assert compiled.stats().traces == 4


@simulated(3)
def test_tensors_that_are_cut_differently_are_aligned(mesh):
    compiled = ol.compile(lambda x, y: x * y, dynamic={"x": 0, "y": 0})
    for lengths, kinds in [
        ((2, 3, 1), []),
        ((0, 1, 5), ["all-to-all"]),
        ((4, 1, 1), ["all-to-all"]),
    ]:
        (x, whole), (y, _) = parts(mesh, (2, 3, 1)), parts(mesh, lengths)
        with communicates(*kinds):
            product = compiled(x, y)
        assert_whole(product, whole**2)


@simulated(3)
def test_local_work_inside_a_compiled_function(mesh):
    @ol.compile(dynamic={"own": 0})
    def centred(own):
        x = from_local(own, mesh, [Shard(0)])
        return x, (x - ol.mean(x)).to_local()

    for lengths in SIZES:
        x, whole = parts(mesh, lengths)
        made, own = centred(x.to_local())
        assert_whole(made, whole)
        assert_whole(own, x.to_local() - ol.mean(whole))
    assert centred.stats().traces == 1


@simulated(3)
def test_second_derivatives_from_outside(mesh):
    def f(x, w):
        return ol.sin(x @ w) * ol.sum(x**2)

    def derivatives(function, x):
        x, w = x.requires_grad_(), ol.tensor(numbers(2, 3), requires_grad=True)
        first = ol.autograd.grad(ol.sum(function(x, w) ** 2), [x, w], create_graph=True)
        return *first, *ol.autograd.grad(sum(ol.sum(g**2) for g in first), [x, w])

    compiled, counts = ol.compile(f, dynamic={"x": 0}), []
    for lengths in SIZES[:4]:
        x, whole = parts(mesh, lengths, 2)
        for ours, theirs in zip(derivatives(compiled, x), derivatives(f, whole)):
            assert_close(ours.detach(), theirs.detach(), roundings=4096)
        counts.append(compiled.stats().compiles)
    assert len(set(counts)) == 1


@simulated(2)
def test_a_collective_that_one_rank_has_no_use_for_still_runs_there(mesh):
    def f(x):
        a, b = ol.sum(x[:1], axis=0), ol.sum(x[1:2], axis=0)  # both are empty on the second rank
        return ol.concat([ol.exp(a)[None], x, ol.exp(b)[None]])  # each rank keeps only one

    assert_whole(ol.compile(f)(sharded(numbers(4, 3), mesh)), f(ol.tensor(numbers(4, 3))))


@simulated(2)
def test_ranks_that_traced_at_different_sizes_agree_again(mesh):
    @ol.compile(dynamic={"a": 0, "b": 1})
    def product(a, b, extra):
        return a @ b  # gathers the smaller

    for m, n, extra in [(2, 64, 0), (64, 2, mesh.get_rank()), (64, 2, mesh.get_rank())]:
        a, b = sharded(numbers(m, 3), mesh), sharded(numbers(3, n), mesh, Shard(1))
        assert_whole(product(a, b, extra), numbers(m, 3) @ numbers(3, n))
    assert product.stats().traces == 2 + mesh.get_rank()


def test_programs_that_differ_are_an_error_and_not_a_hang():
    def diverge(mesh):
        function = ol.max if mesh.get_rank() else ol.mean
        ol.compile(lambda x: function(x))(sharded(numbers(4), mesh))

    with pytest.raises(RuntimeError, match="different collectives"):
        on_ranks((2,), diverge)


@simulated(2)
def test_explain_and_profile_show_each_collective_inside_one_native_plan(mesh):
    compiled = ol.compile(
        lambda x: ol.tanh(x) / (ol.sum(x, axis=0) * ol.sum(x * x)), dynamic={"x": 0}
    )
    x = sharded(numbers(6, 4), mesh)
    text = compiled.explain(x)
    assert text.count("native segment") == 1
    assert text.count("all-reduce") == 1
    assert "all-reduce of 2 tensors over 2 ranks: sends 40 bytes, at " in text
    assert "all_reduce float64[5]" in str(compiled.profile(x))
    gathers = ol.compile(lambda x: x.full_tensor(), dynamic={"x": 0})
    for rows in (6, 10):
        assert f"all-gather of 1 tensor over 2 ranks: sends {rows * 16} bytes" in gathers.explain(
            sharded(numbers(rows, 4), mesh)
        )


@simulated(2)
def test_a_rank_s_threads_share_the_work_between_collectives(mesh):
    def standardized(x):
        centred = x - ol.mean(x, axis=0)
        return ol.tanh(centred / ol.sqrt(ol.mean(centred**2, axis=0)))

    compiled, whole = ol.compile(standardized), numbers(20_000, 16)
    x = sharded(whole, mesh)
    assert_whole(compiled(x), np.tanh((whole - whole.mean(0)) / whole.std(0)))
    report = str(compiled.profile(x))
    assert (report.count("all_reduce"), report.count("tanh")) == (2, 1)


@simulated(2)
def test_a_compiled_module_is_differentiated_from_outside(mesh):
    model, plain = distribute_module(network(), mesh, columns_then_rows), network()
    for each in (ol.compile(model), plain):
        ol.sum(each(ol.tensor(numbers(7, 4))) ** 2).backward()
    for ours, theirs in zip(model.parameters(), plain.parameters()):
        assert ours.grad.placements == ours.placements
        assert_whole(ours.grad, theirs.grad)


@pytest.mark.parametrize(
    "transformed",
    [
        lambda f, x: ol.func.jvp(f, (x,), (2 * x,))[1],
        lambda f, x: ol.func.vmap(f)(x),
        lambda f, x: ol.func.jacrev(f)(x),
    ],
    ids=["jvp", "vmap", "jacrev"],
)
@simulated(2)
def test_transformations_of_a_compiled_function(mesh, transformed):
    def f(x):
        return ol.sin(x) * ol.sum(x)

    found = transformed(ol.compile(f), sharded(numbers(4, 3), mesh))
    assert_whole(found, transformed(f, ol.tensor(numbers(4, 3))))


@simulated(2)
def test_a_bad_index_before_a_collective_changes_nothing(mesh):
    total = ol.zeros(2, dtype=ol.float64)

    @ol.compile
    def add(x, index):
        total.add_(ol.sum(x[:, index], axis=0))

    with pytest.raises(IndexError, match="index 3 is out of range"):
        add(sharded(numbers(4, 3), mesh), ol.tensor([0, 3]))
    assert total.tolist() == [0, 0]


@simulated(3)
def test_a_force_field_s_step_has_one_all_reduce_for_each_sum_over_edges(mesh):
    # Two layers in four sweeps, of which the forces' takes one more and the last one's none.
    assert force_field(mesh, ol.compile) == ["all-reduce"] * 8
