"""Making, moving, reading and writing sharded tensors."""

import copy
import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import distributed
from oarlock.distributed import (
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    from_local,
    record_collectives,
)
from oarlock.ir.mesh import group_of
from oarlock.primitives.collectives import Split, all_reduce
from oarlock.tensor import wrap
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
from tests.numerics import check_derivatives


def test_a_program_on_its_own_is_a_mesh_of_one():
    mesh = distributed.init_device_mesh("cpu", (1, 1), mesh_dim_names=("data", "model"))
    assert (distributed.get_world_size(), mesh.size("model"), mesh.get_local_rank(1)) == (1, 1, 0)
    x = distribute_tensor(ol.tensor(numbers(3, 2)), mesh, [Shard(-1), Shard(0)])
    assert (x.placements, x.device_mesh) == ((Shard(1), Shard(0)), mesh)
    with communicates():
        assert_whole(
            ol.compile(lambda x: ol.cumsum(x, 0) @ x.T)(x),
            numbers(3, 2).cumsum(0) @ numbers(3, 2).T,
        )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda _: distributed.init_device_mesh("cuda", (1,)), ValueError, 'only "cpu"'),
        (lambda _: distributed.init_device_mesh("cpu", (2,)), ValueError, "mpiexec -n"),
        (lambda _: distributed.init_device_mesh("cpu", 1), TypeError, "tuple of sizes"),
        (lambda m: m.size("data"), ValueError, "no axis named"),
        (lambda m: distribute_tensor([1], m), TypeError, "expected a tensor"),
        (lambda m: distribute_tensor(ol.ones(2), None), TypeError, "expected a mesh"),
        (lambda m: distribute_tensor(ol.ones(2), m, Shard(0)), TypeError, "must be a list"),
        (lambda m: distribute_tensor(ol.ones(2), m, [Shard(1)]), ValueError, "axis 1 is out of"),
        (lambda m: distribute_tensor(ol.ones(2), m, [Shard(0)] * 2), ValueError, "one placement"),
        (lambda m: distribute_tensor(ol.ones(2), m, src_data_rank=1), ValueError, "no rank 1"),
        (lambda m: from_local(sharded([1], m), m), ValueError, "sharded already"),
        (lambda m: from_local(ol.ones(2), m, [Shard(0)], shape=(3,)), ValueError, "rank 0's part"),
        (lambda m: from_local(ol.ones(2), m, [Shard(0)], shape=(2, 1)), ValueError, "0's part"),
        (lambda m: sharded([1], m).redistribute(m), TypeError, "give the mesh and"),
        (lambda m: sharded([1], m).to_local(grad_placements=[Partial()]), ValueError, "shards of"),
        (lambda m: sharded([1], m).to_local().add_(1), RuntimeError, "read-only"),
        (lambda m: ol.ones(2).placements, AttributeError, "only a sharded tensor"),
        (
            lambda m: (
                sharded([1], m)
                + sharded(
                    [1], distributed.init_device_mesh("cpu", (1, 1)), *m.ndim * 2 * [Replicate()]
                )
            ),
            ValueError,
            "different meshes",
        ),
    ],
)
def test_bad_calls_are_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(distributed.init_device_mesh("cpu", (1,)))


def test_shards_are_those_of_pytorchs_chunk():
    def local(mesh):
        return sharded(np.arange(5), mesh, *[Shard(0)] * mesh.ndim).to_local().tolist()

    assert on_ranks((4,), local) == [[0, 1], [2, 3], [4], []]
    assert on_ranks((2, 2), local) == [[0, 1], [2], [3], [4]]


@pytest.mark.parametrize("source", [0, 3])
@simulated(2, 2)
def test_the_values_are_those_of_the_source_rank(mesh, source):
    for placements in itertools.product(placements_of(2), repeat=2):
        own = ol.tensor(numbers(3, 5, seed=mesh.get_rank()))
        x = distribute_tensor(own, mesh, placements, src_data_rank=source)
        assert x.placements == placements
        assert_whole(x, numbers(3, 5, seed=source))


@simulated(2, 2)
def test_every_redistribution_on_two_axes(mesh):
    every = list(itertools.product(placements_of(2), repeat=2))
    for seed, (source, target) in enumerate(itertools.product(every, every)):
        x = spread(numbers(3, 5), mesh, source, seed)
        with record_collectives() as log:
            y = x.redistribute(mesh, target)
        assert y.placements == target
        assert len(log) <= 2
        assert_whole(y, numbers(3, 5))


@simulated(2)
def test_parts_that_make_no_whole_are_refused_on_every_rank(mesh):
    with pytest.raises(ValueError, match=r"float32\[2, 1\], float32\[2, 2\] make no whole"):
        from_local(ol.ones(2, 1 + mesh.get_rank()), mesh, [Shard(0)])


@simulated(3)
def test_derivatives_pass_through_local_work_in_every_mode(mesh):
    def f(x, w):
        rows = distribute_tensor(x * 1, mesh, [Shard(0)], src_data_rank=None)
        weights = distribute_tensor(w * 1, mesh).to_local(grad_placements=[Partial()])
        own = ol.sin(rows.to_local() @ weights)
        total = from_local(ol.sum(own, axis=0), mesh, [Partial()])
        columns = from_local(own, mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
        return ((columns * total).full_tensor(),)

    check_derivatives(f, [numbers(4, 3), numbers(3, 2)])


@simulated(2)
def test_gradcheck_takes_sharded_tensors(mesh):
    x = sharded(numbers(3), mesh, requires_grad=True)
    assert ol.autograd.gradcheck(lambda x: ol.cumprod(x, 0) * ol.sum(x), [x])
    with pytest.raises(RuntimeError):
        ol.autograd.gradcheck(lambda x: x * x.detach(), [x])


@simulated(3)
def test_collectives_are_differentiable_primitives(mesh):
    group, rank = group_of(mesh, [0]), mesh.get_rank()
    x = ol.tensor([rank + 1.0], requires_grad=True)
    for collective, slope in [
        (lambda v: all_reduce(v, group=group), 3 * 2 * 6),  # each rank has 6 ** 2
        (lambda v: Split(group, (), None).gathered(v, 0), 3 * 2 * (rank + 1)),
    ]:
        (gradient,) = ol.autograd.grad(ol.sum(wrap(collective(x.value)) ** 2), x)
        assert gradient.item() == slope


def _writes(x):
    rows, flat, corner = x[1:4], x.reshape(-1), x.T[2]
    x[0] = 7
    rows *= 2
    flat[::5] = -1
    x.flip(0)[1] += 1
    x[ol.tensor([4, 4]), ol.tensor([0, 1])] = ol.tensor([8.0, 9.0], dtype=x.dtype)
    x.T.reshape(-1).zero_()  # a copy
    x.detach().add_(0.5)
    corner += ol.sum(x, axis=1)
    return x, rows, flat, corner


@pytest.mark.parametrize("mode", [lambda f: f, ol.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("placement", placements_of(2), ids=repr)
@simulated(2)
def test_views_see_writes_and_a_write_keeps_the_placements(mesh, placement, mode):
    x = spread(numbers(5, 3), mesh, [placement])
    earlier = x.reshape(-1)[2:]
    for ours, theirs in zip(mode(_writes)(x), expected := _writes(ol.tensor(numbers(5, 3)))):
        assert_whole(ours, theirs)
    assert x.placements == (placement,)
    assert_whole(earlier, expected[0].reshape(-1)[2:])


@simulated(2)
def test_a_sum_that_is_remembered_does_not_outlive_a_write(mesh):
    total = ol.sum(sharded([[1.0], [2.0]], mesh), axis=0)
    assert (total * 2).item() == 6
    total.detach()[0] += 1
    assert (total * 2).item() == 8


@simulated(2)
def test_a_write_that_could_not_reach_the_shards_is_refused(mesh):
    x = sharded(numbers(4, 2), mesh)
    with pytest.raises(RuntimeError, match="read-only"):
        x[3].detach().zero_()
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 0


@simulated(2)
def test_a_plain_tensor_stays_plain_when_written_to(mesh):
    counts = ol.zeros(3)
    counts.index_add_(0, sharded([0, 2, 2], mesh), sharded([1.0, 2.0, 4.0], mesh))
    with communicates():
        assert counts.tolist() == [1, 0, 6]


@simulated(2)
def test_printing_and_copying_need_no_other_rank(mesh):
    x = sharded([1, 2, 3], mesh)
    assert f"{ol.sum(x)}" == "6"
    if mesh.get_rank() == 1:
        assert (
            repr(copy.deepcopy(x))
            == "tensor(local=[3], global_shape=(3,), placements=(Shard(dim=0),))"
        )


def test_ranks_at_different_collectives_are_told_so():
    def diverge(mesh):
        x = sharded(numbers(4), mesh)
        return ol.sum(x).item() if mesh.get_rank() else x.full_tensor()

    with pytest.raises(RuntimeError, match=r"different collectives \(rank 0 is at .*test_tensors"):
        on_ranks((2,), diverge)


@simulated(2)
def test_custom_functions_and_operators_see_whole_tensors(mesh):
    class Cube(ol.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, g):
            return 3 * g * ctx.saved_tensors[0] ** 2

    x = sharded([1.0, 2.0, 3.0], mesh, requires_grad=True)
    ol.sum(Cube.apply(x)).backward()
    assert (x.grad.placements, x.grad.tolist()) == ((Shard(0),), [3, 12, 27])
    assert _rolled(x.detach()).tolist() == [3, 1, 2]


@ol.custom_op(shape_rule=lambda x: (x.shape, x.dtype))
def _rolled(x):
    return np.roll(x, 1)
