"""Pickling, copying, and reading tensors into Python."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir import dtypes


def pickled(x, protocol=pickle.HIGHEST_PROTOCOL):
    return pickle.loads(pickle.dumps(x, protocol))


each_copier = pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_every_dtype_and_layout_is_pickled(protocol):
    for dtype in dtypes.ALL:
        x = ol.arange(6).reshape(2, 3).to(dtype)
        for view in (x, x.T, x[:, ::-2], x[0, 1], x[:0], x[0].expand(2, 3)):
            twin = pickled(view, protocol)
            assert (twin.dtype, twin.shape, twin.tolist()) == (dtype, view.shape, view.tolist())
            assert not twin.zero_().any()
        assert x.any()


def test_read_only_buffers_give_a_writable_tensor():
    buffers = []
    data = pickle.dumps(ol.ones(3), 5, buffer_callback=buffers.append)
    assert pickle.loads(data, buffers=map(bytes, buffers)).add_(1).tolist() == [2, 2, 2]


def test_a_pickled_view_leaves_its_base_behind():
    assert len(pickle.dumps(ol.zeros(100_000)[:2])) < 1000


@each_copier
def test_a_copied_leaf_has_a_gradient_of_its_own(duplicate):
    x = ol.tensor([1.0, 2.0], requires_grad=True)
    twin = duplicate(x)
    (twin**2).sum().backward()
    assert twin.is_leaf and twin.grad.tolist() == [2, 4] and x.grad is None


@each_copier
def test_a_parameter_keeps_its_class_and_attributes(duplicate):
    weight = ol.nn.Parameter(ol.ones(2), requires_grad=False)
    weight.tags = ["frozen"]
    twin = duplicate(weight)
    assert type(twin) is ol.nn.Parameter and not twin.requires_grad
    assert twin.tags == ["frozen"] and twin.tags is not weight.tags


@each_copier
def test_a_tensor_that_appears_twice_is_copied_once(duplicate):
    x = ol.zeros(2)
    first, second = duplicate([x, x])
    first += 1
    assert second is first and x.tolist() == [0, 0]


@each_copier
def test_sizes_devices_and_dtypes_are_copied(duplicate):
    x = ol.zeros(2, 3, dtype=ol.bfloat16)
    assert duplicate((x.size, x.device, x.dtype)) == (6, "cpu", ol.bfloat16)


def test_deepcopy_copies_the_gradient():
    x = ol.ones(2, requires_grad=True)
    (x * 3).sum().backward()
    twin = copy.deepcopy(x)
    x.grad.zero_()
    assert twin.grad.tolist() == [3, 3]


def test_history_is_refused_by_deepcopy_and_dropped_by_pickle():
    y = ol.ones(2, requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="clone"):
        copy.deepcopy(y)
    assert pickled(y).is_leaf and pickled(y).requires_grad


def test_a_shallow_copy_shares_memory():
    x = ol.zeros(2)
    copy.copy(x).fill_(1)
    assert x.tolist() == [1, 1]


def test_tensors_inside_lists_keep_their_derivatives_in_asarray_alone():
    a = ol.tensor(2.0, requires_grad=True)
    matrix = ol.asarray([[a, 1], [np.float32(3), a * a]])
    matrix.sum().backward()
    assert matrix.tolist() == [[2, 1], [3, 4]] and a.grad.item() == 5
    assert not ol.tensor([a, a]).requires_grad


def test_one_element_becomes_a_python_number():
    found = (
        ol.tensor([[2.5]]).item(),
        int(ol.tensor(-2.7)),
        complex(ol.tensor(1j)),
        bool(ol.ones(1)),
    )
    assert found == (2.5, -2, 1j, True)
    assert type(ol.ones((), dtype=ol.bfloat16).item()) is float
    assert "abc"[ol.tensor(1)] == "b"


@pytest.mark.parametrize("read", [bool, int, float, ol.Tensor.item])
@pytest.mark.parametrize("size", [0, 2])
def test_other_counts_are_no_number(read, size):
    with pytest.raises(ValueError, match=rf"needs one element, not a tensor of shape \({size},\)"):
        read(ol.ones(size))


def test_values_cannot_be_read_under_vmap():
    with pytest.raises(RuntimeError, match=r"test_conversion\.py.*under vmap"):
        ol.func.vmap(lambda x: x if x > 0 else -x)(ol.ones(2))
