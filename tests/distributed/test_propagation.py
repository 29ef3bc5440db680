"""Which placements results get, and which collectives that takes."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.distributed import Partial, Replicate, Shard, record_collectives
from tests.distributed.simulation import (
    assert_whole,
    communicates,
    numbers,
    sharded,
    simulated,
    spread,
)

R, P = Replicate(), Partial()


@simulated(2)
def test_expand_as_keeps_the_shards_of_axes_that_it_does_not_expand(mesh):
    x, y = sharded(numbers(5, 1), mesh, requires_grad=True), sharded(numbers(4, 5, 3), mesh, R)
    with communicates():
        wide = x.expand_as(y)
        (gradient,) = ol.autograd.grad(ol.sum(wide * y), x)
    assert (wide.shape, wide.placements) == ((4, 5, 3), (Shard(1),))
    assert gradient.placements == (Shard(0),)
    assert_whole(gradient, numbers(4, 5, 3).sum((0, 2))[:, None])


@simulated(3)
def test_an_expanded_axis_follows_the_other_tensor_and_its_gradient_is_partial(mesh):
    x = sharded(numbers(1, 3), mesh, R, requires_grad=True)
    y = spread(numbers(7, 3), mesh, [Shard(0)])
    with communicates():
        wide = x.expand_as(y)
        ol.sum(wide * y).backward()
    assert wide.placements == (Shard(0),)
    assert wide.to_local().shape == y.to_local().shape
    assert x.grad.placements == (P,)
    assert_whole(x.grad, numbers(7, 3).sum(0, keepdims=True))


@simulated(2)
def test_expand_as_goes_by_the_global_shapes(mesh):
    y = sharded(numbers(2, 3), mesh)  # each rank has one row
    with pytest.raises(ValueError, match=r"cannot broadcast \(2, 3\) to \(4, 3\)"):
        y.expand_as(ol.ones(4, 3))
    assert_whole(sharded(numbers(1, 3), mesh).expand_as(y), numbers(1, 3).repeat(2, 0))


@pytest.mark.parametrize(
    ("left", "right", "result", "kinds"),
    [
        (Shard(0), R, Shard(0), []),
        (R, Shard(1), Shard(1), []),
        (Shard(1), Shard(0), P, []),
        (Shard(1), R, P, []),
        (Shard(0), Shard(0), Shard(0), ["all-gather"]),  # of the smaller operand
        (Shard(0), Shard(1), Shard(0), ["all-gather"]),
        (P, R, R, ["all-reduce"]),
        (P, Shard(0), P, ["reduce-scatter"]),
    ],
)
@simulated(2)
def test_matmul(mesh, left, right, result, kinds):
    a, b = sharded(numbers(40, 6), mesh, left), sharded(numbers(6, 2), mesh, right)
    with communicates(*kinds):
        product = a @ b
    assert product.placements == (result,)
    assert_whole(product, numbers(40, 6) @ numbers(6, 2))


@pytest.mark.parametrize(
    ("function", "result", "kinds"),
    [
        (lambda x: ol.sum(x, axis=1), Shard(0), []),
        (lambda x: ol.sum(x, axis=0), P, []),
        (lambda x: ol.mean(x, axis=0), R, ["all-reduce"]),
        (lambda x: ol.max(x, axis=0), R, ["all-gather"]),
        (lambda x: ol.argmax(x, axis=0), R, ["all-gather"] * 2),
        (lambda x: x.reshape(-1), Shard(0), []),
        (lambda x: x.reshape(1, 6, 2, 2), Shard(1), []),
        (lambda x: x.reshape(2, 3, 4), Shard(0), []),
        (lambda x: x.reshape(3, 2, 4), Shard(0), ["all-to-all"]),
        (lambda x: x.reshape(4, 6), R, ["all-gather"]),
        (lambda x: x.T, Shard(1), []),
        (lambda x: x[1:5:2], Shard(0), []),
        (lambda x: x[1:] - x[:-1], Shard(0), ["all-to-all"]),
        (lambda x: ol.concat([x, x], axis=1), Shard(0), []),
        (lambda x: ol.cumsum(x, 1), Shard(0), []),
        (lambda x: ol.cumsum(x, 0), Shard(0), ["all-gather"]),
        (lambda x: ol.cumprod(x, 0), Shard(0), ["all-gather"]),
        (lambda x: ol.argsort(x, axis=0), Shard(1), ["all-to-all"]),
        (lambda x: ol.softmax(x, 1), Shard(0), []),
        (ol.zeros_like, Shard(0), []),
    ],
)
@simulated(2)
def test_a_function_of_sharded_rows(mesh, function, result, kinds):
    x = sharded(numbers(6, 4), mesh)
    with communicates(*kinds):
        y = function(x)
    assert y.placements == (result,)
    assert_whole(y, function(ol.tensor(numbers(6, 4))))


@simulated(4)
def test_a_scan_and_a_shift_send_only_what_is_at_the_ends(mesh):
    x = sharded(numbers(4000), mesh)
    with record_collectives() as log:
        ol.cumsum(x, 0), x[1:] - x[:-1]
    assert sum(collective.bytes for collective in log) <= 4 * 8


@simulated(3)
def test_sharded_edges_between_replicated_atoms(mesh):
    atoms, pairs = numbers(5, 3), np.random.default_rng(0).integers(5, size=(11, 2))
    h, edges = ol.tensor(atoms), sharded(pairs, mesh)
    with communicates():
        messages = h[edges[:, 0]]
        heard = ol.index_put(h, (edges[:, 1],), messages, accumulate=True)
    assert (messages.placements, heard.placements) == ((Shard(0),), (P,))
    with communicates("all-reduce"):
        first, second = ol.tanh(heard), heard * heard
    np.add.at(atoms, pairs[:, 1], numbers(5, 3)[pairs[:, 0]])
    assert_whole(first + second, np.tanh(atoms) + atoms**2)


def _put_back(x, index):
    return ol.index_put(x, (ol.arange(x.shape[0]), index), ol.zeros((), dtype=x.dtype))


@pytest.mark.parametrize("mode", [lambda f: f, ol.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, index: x[ol.arange(x.shape[0]), index],
        lambda x, index: ol.take_along_axis(x, index[:, None], axis=1),
        lambda x, index: nn.functional.cross_entropy(x, index, reduction="none"),
        lambda x, index: ol.func.vmap(lambda row, i: row[i])(x, index),
        _put_back,
    ],
)
@simulated(3)
def test_each_row_s_own_index_needs_no_other_rank(mesh, pick, mode):
    def with_gradient(x, index):
        y = pick(x.requires_grad_(), index)
        return y, ol.autograd.grad(ol.sum(y**2), x)[0]

    arrays = numbers(7, 4), np.arange(7) % 4
    with communicates():
        found = mode(with_gradient)(*[sharded(x, mesh) for x in arrays])
    for ours, theirs in zip(found, with_gradient(*map(ol.tensor, arrays))):
        assert ours.placements == (Shard(0),)
        assert_whole(ours, theirs)


@simulated(3)
def test_a_sharded_table_stays_where_it_is(mesh):
    table = sharded(numbers(7, 2), mesh, requires_grad=True)
    with communicates():
        rows = table[ol.tensor([6, -7, 3, 6])]
        ol.sum(rows).backward()
    assert (rows.placements, table.grad.placements) == ((P,), (Shard(0),))
    assert_whole(rows, numbers(7, 2)[[6, 0, 3, 6]])
    assert table.grad[:, 0].tolist() == [1, 0, 0, 1, 0, 0, 2]
    for bad in (7, -8):
        with pytest.raises(IndexError, match=f"index {bad} is out of range for an axis of size 7"):
            table[ol.tensor([bad])]


@simulated(2)
def test_the_last_write_wins_across_ranks_and_alone_gets_the_gradient(mesh):
    v, y = sharded([4.0, 5.0], mesh, requires_grad=True), ol.zeros(3)
    y[sharded([1, 1], mesh)] = v
    ol.sum(y).backward()
    assert (y.tolist(), v.grad.tolist()) == ([0, 5, 0], [0, 1])


@simulated(2)
def test_a_scalar_is_added_to_a_partial_sum_once(mesh):
    with communicates():
        total = ol.sum(sharded([1, 2, 3, 4], mesh)) + 5
    assert (total.placements, total.item()) == ((P,), 15)


@simulated(2)
def test_a_partial_sum_is_summed_before_it_meets_an_infinity(mesh):
    total = ol.sum(sharded([2.0, 0.0], mesh))
    assert ((total * np.inf).item(), (total / 0).item()) == (np.inf, np.inf)


@simulated(3)
def test_extremes_with_empty_shards_nan_and_ties(mesh):
    x = sharded([[-np.inf, 1, 2], [-np.inf, np.nan, 2]], mesh, requires_grad=True)
    assert_whole(ol.max(x, axis=0), np.float32([-np.inf, np.nan, 2]))
    assert ol.argmax(x, axis=0).tolist() == [0, 1, 0]
    assert ol.autograd.grad(ol.min(x[:, 2]), x)[0][:, 2].tolist() == [0.5, 0.5]


@simulated(2)
def test_half_types_are_rounded_once(mesh):
    # In bfloat16, 256 + 1 is 256.
    x = sharded(np.array([256, 1, -256, 0], ol.bfloat16), mesh)
    assert (ol.sum(x).item(), (x @ ol.ones_like(x)).item(), ol.cumsum(x, 0)[-1].item()) == (1, 1, 1)


@simulated(2)
def test_a_running_product_with_a_zero_has_its_derivatives(mesh):
    x = sharded([3.0, 0.0, 2.0, 5.0], mesh)
    assert ol.func.grad(lambda x: ol.sum(ol.cumprod(x, 0)))(x).tolist() == [1, 39, 0, 0]
    hessian = ol.func.hessian(lambda x: ol.sum(ol.cumprod(x, 0)))(x[:3])
    assert hessian.tolist() == [[0, 3, 0], [3, 0, 3], [0, 3, 0]]


@simulated(2)
def test_what_a_mask_selects_stays_sharded(mesh):
    x = sharded(numbers(40, 8), mesh)
    chosen = x[x[:, 0] > 0]
    assert chosen.placements == (Shard(0),)
    assert_whole(chosen, numbers(40, 8)[numbers(40, 8)[:, 0] > 0])


@simulated(2)
def test_a_cotangent_is_no_larger_than_the_rank_s_share(mesh):
    hidden, seen = sharded(numbers(8, 3), mesh, requires_grad=True) * 1, []
    hidden.register_hook(lambda g: seen.append(g.placements))
    ol.mean(hidden @ ol.tensor(numbers(3, 2))).backward()
    assert seen == [(Shard(0),)]


@simulated(2)
def test_vmap_over_a_sharded_batch_needs_no_collective(mesh):
    w, x = ol.tensor(numbers(3)), numbers(6, 3)
    each = ol.func.vmap(ol.func.grad(lambda w, row: ol.tanh(w @ row)), in_dims=(None, 0))
    with communicates():
        gradients = each(w, sharded(x, mesh))
    assert gradients.placements == (Shard(0),)
    assert_whole(gradients, x / np.cosh(x @ numbers(3))[:, None] ** 2)


@simulated(2, 2)
def test_data_and_tensor_parallel_layers_on_two_axes(mesh):
    x = sharded(numbers(6, 4), mesh, Shard(0), R)
    up, down = sharded(numbers(4, 8), mesh, R, Shard(1)), sharded(numbers(8, 4), mesh, R, Shard(0))
    with communicates():
        y = ol.tanh(x @ up) @ down
    assert y.placements == (Shard(0), P)
    with communicates("all-reduce") as log:
        y = y.redistribute(mesh, [Shard(0), R])
    assert log == [("all-reduce", 2, 3 * 4 * 8)]
    assert_whole(y, np.tanh(numbers(6, 4) @ numbers(4, 8)) @ numbers(8, 4))
