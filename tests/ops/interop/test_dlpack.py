"""Memory is shared with NumPy and PyTorch, in both directions, without a copy."""

import gc

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ir import dtypes

ALL = sorted(dtypes.ALL, key=str)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1:, ::2],
    "0-d": lambda x: x[1, 2, ...],
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_goes_to_pytorch_and_back(dtype):
    x = ol.tensor([0, 1, 3], dtype=dtype)
    theirs = torch.from_dlpack(x)
    back = ol.from_dlpack(theirs)
    assert (theirs.dtype, back.dtype) == (getattr(torch, dtype.name), dtype)
    assert theirs.tolist() == back.tolist() == x.tolist()
    assert theirs.data_ptr() == back.data_ptr() == x.data_ptr()


@each_view
@pytest.mark.parametrize("export", [np.from_dlpack, torch.from_dlpack, np.asarray, ol.Tensor.numpy])
def test_a_write_to_an_export_is_seen(export, view):
    x, expected = ol.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    export(view(x))[...] = view(expected)[...] = -1
    assert x.tolist() == expected.tolist()


@each_view
@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("take", [ol.from_dlpack, ol.asarray])
def test_a_write_to_an_import_is_seen(take, library, view):
    theirs, expected = library.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    take(view(theirs)).mul_(-2)
    view(expected)[...] *= -2
    assert theirs.tolist() == expected.tolist()


def test_a_copy_is_made_on_request():
    theirs = torch.zeros(2)
    ol.from_dlpack(theirs, copy=True).fill_(1)
    ol.tensor(theirs).fill_(1)
    x = ol.zeros(2)
    np.from_dlpack(x, copy=True)[...] = np.array(x)[...] = 1
    assert theirs.tolist() == x.tolist() == [0, 0]


def test_the_memory_outlives_its_first_owner():
    exported, imported = (
        torch.from_dlpack(ol.full((999,), 7)),
        ol.from_dlpack(torch.full((999,), 7)),
    )
    gc.collect()
    litter = [
        (ol.zeros(999, dtype=ol.int64), torch.zeros(999, dtype=torch.int64)) for _ in range(9)
    ]
    assert exported.tolist() == imported.tolist() == [7] * 999 != litter[0][0].tolist()


def test_an_empty_tensor_keeps_its_shape():
    assert torch.from_dlpack(ol.zeros(2, 0)).shape == (2, 0)
    assert ol.from_dlpack(torch.zeros(2, 0)).shape == (2, 0)


def test_a_reversed_view_is_exported_as_a_copy():
    x = ol.arange(3)[::-1]
    assert torch.from_dlpack(x).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(x, copy=False)


def test_read_only_memory_stays_read_only():
    array = np.zeros(2)
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        ol.from_dlpack(array).fill_(1)
    assert not np.from_dlpack(ol.zeros(1).expand(3)).flags.writeable


def test_foreign_byte_order_is_copied_or_refused():
    array = np.array([1, 2], np.dtype(np.int32).newbyteorder())
    assert (ol.asarray(array) + 1).tolist() == [2, 3]
    with pytest.raises(ValueError, match="has to be copied"):
        ol.from_numpy(array)


@pytest.mark.parametrize("export", [np.from_dlpack, torch.from_dlpack, np.asarray, ol.Tensor.numpy])
def test_derivatives_are_not_lost_silently(export):
    x = ol.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        export(x)
    assert export(x.detach()).tolist() == [1, 1]


def test_only_exporters_are_imported():
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        ol.from_dlpack([1, 2])
