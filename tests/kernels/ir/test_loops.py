"""Views against NumPy's, and what an op reads."""

import random

import numpy as np
import pytest

from oarlock.ir import dtypes
from oarlock.kernels.ir.loops import Input, Iota, Literal, Map, Scatter, View, reachable, whole
from tests.kernels.loops import positions


def buffer(*shape, dtype=dtypes.float32):
    return whole(Input(dtype=dtype, shape=shape))


def moved(rng, view, array):
    """One random movement of both, or None where strides cannot express it."""
    axis, kind = rng.randrange(array.ndim), rng.randrange(5)
    if kind == 0:
        axes = rng.sample(range(array.ndim), array.ndim)
        return view.arranged(axes), array.transpose(axes)
    if kind == 1:
        return view.flipped(axis), np.flip(array, axis)
    if kind == 2:
        start, step = rng.randrange(array.shape[axis]), rng.choice([1, 1, 2])
        array = array[(slice(None),) * axis + (slice(start, None, step),)]
        return view.sliced(axis, start, array.shape[axis], step), array
    if kind == 3:
        return view.broadcast((2, *array.shape)), np.broadcast_to(array, (2, *array.shape))
    first = rng.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
    shape = first, array.size // first
    return view.reshaped(shape), array.reshape(shape)


@pytest.mark.parametrize("seed", range(40))
def test_a_moved_view_addresses_what_numpys_does(seed):
    rng, shape = random.Random(seed), (4, 6, 5)
    array = np.arange(120).reshape(shape)
    view = buffer(*shape)._replace(lookups=((buffer(*shape, dtype=dtypes.int64), 0),))
    for _ in range(8):
        if (result := moved(rng, view, array))[0] is None:
            continue
        view, array = result
        np.testing.assert_array_equal(positions(view), array)
        np.testing.assert_array_equal(positions(view.lookups[0][0]), array)
        assert view.extent() == len(np.unique(array))
        assert view._replace(lookups=()).is_dense() == np.array_equal(array.flat, range(120))


def test_a_reshape_needs_a_copy_only_where_axes_do_not_run_on():
    x = buffer(4, 6)
    assert x.reshaped((2, 2, 6)).strides == (12, 6, 1)
    assert x.arranged([1, 0]).reshaped((3, 2, 4)).strides == (2, 1, 6)
    assert x.arranged([1, 0]).reshaped((24,)) is None


def test_only_a_map_that_is_read_in_its_own_order_is_elementwise():
    x = buffer(4, 4)
    y = whole(Map(function="exp", dtype=x.op.dtype, shape=(4, 4), domain=(4, 4), operands=(x,)))
    assert y.is_elementwise()
    others = x, y.arranged([1, 0]), y.flipped(0), y.reshaped((16,)), y._replace(lookups=((x, 1),))
    assert not any(view.is_elementwise() for view in others)


def test_an_op_reads_the_indices_of_its_operands_and_of_its_target():
    table, inner, outer, places = (buffer(8) for _ in range(4))
    source = table._replace(lookups=((outer._replace(lookups=((inner, 1),)), 1),))
    target = View(Iota(dtype=dtypes.int64), (8,), (0,), 0, ((places, 1),))
    kind = {"dtype": dtypes.float32, "accumulator": dtypes.float32, "combiner": "add"}
    one = whole(Literal(dtype=dtypes.float32, data=np.float32(1).tobytes()))
    op = Scatter(domain=(8,), operands=(source, one), target=target, **kind)
    assert {view.op for view in op.reads} == {table.op, inner.op, outer.op, places.op}
    assert set(reachable([op])) == {op, table.op, inner.op, outer.op, places.op}
