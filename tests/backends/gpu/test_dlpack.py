"""A tensor on any GPU leaves for the CPU through DLPack as a copy, and only when that is asked."""

import numpy as np
import pytest

import oarlock as ol

pytestmark = pytest.mark.only_on("cuda", "webgpu")


def test_the_cpu_gets_a_copy(device):
    x = ol.arange(6.0, device=device).reshape(2, 3).T
    assert x.__dlpack_device__() == {"cuda": (2, 0), "webgpu": (15, 0)}[device]
    copy = np.from_dlpack(x, device="cpu")
    copy += 1
    assert (copy.tolist(), x.tolist()) == ([[1, 4], [2, 5], [3, 6]], [[0, 3], [1, 4], [2, 5]])
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(x, device="cpu", copy=False)


def test_our_own_tensors_are_shared(device):
    x = ol.zeros(2, device=device)
    ol.from_dlpack(x).add_(1)
    assert x.tolist() == [1, 1]


@pytest.mark.only_on("webgpu")
def test_webgpu_memory_cannot_be_shared(device):
    with pytest.raises(BufferError, match=r"on webgpu.*\.cpu\(\)"):
        ol.zeros(2, device=device).__dlpack__()
