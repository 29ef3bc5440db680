"""CUDA tensors share memory with PyTorch's, in both directions.

On the stand-in, whose memory is the host's, PyTorch's CPU tensors pose as CUDA ones.
"""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ops.interop import dlpack
from tests.backends.cuda import stand_in
from tests.modes import both_modes
from tests.ops.interop.test_dlpack import ALL, each_view


class Relabelled:
    def __init__(self, source, device):
        self.source, self.device, self.streams = source, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, dl_device=None, **options):
        self.streams.append(stream)
        capsule = self.source.__dlpack__(**options)
        header = dlpack._header(capsule)
        assert tuple(header.device) == self.source.__dlpack_device__()
        header.device = self.device
        return capsule


class PyTorch:
    def __init__(self, poses):
        self.poses, self.device = poses, "cpu" if poses else "cuda"

    def arange(self, count):
        return torch.arange(float(count), device=self.device)

    def offering(self, theirs):
        return Relabelled(theirs, (2, 0)) if self.poses else theirs

    def taking(self, ours):
        return torch.from_dlpack(Relabelled(ours, (1, 0)) if self.poses else ours)


@pytest.fixture
def other(cuda):
    if cuda.cupy is not stand_in.cupy and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    return PyTorch(poses=cuda.cupy is stand_in.cupy)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_goes_to_pytorch_and_back(other, dtype):
    x = ol.tensor([0, 1, 3], dtype=dtype, device="cuda")
    theirs = other.taking(x)
    back = ol.from_dlpack(other.offering(theirs))
    assert (theirs.dtype, back.dtype, back.device) == (getattr(torch, dtype.name), dtype, "cuda")
    assert theirs.tolist() == back.tolist() == x.tolist()
    assert theirs.data_ptr() == other.taking(back).data_ptr() == x.value.base.ptr


@each_view
def test_a_write_to_an_export_is_seen(other, view):
    x, expected = ol.arange(12.0).reshape(3, 4).cuda(), np.arange(12.0).reshape(3, 4)
    other.taking(view(x))[...] = view(expected)[...] = -1
    assert x.tolist() == expected.tolist()


@each_view
@pytest.mark.parametrize("take", [ol.from_dlpack, ol.asarray])
def test_a_write_to_an_import_is_seen(other, take, view):
    theirs, expected = other.arange(12).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    take(other.offering(view(theirs))).mul_(-2)
    view(expected)[...] *= -2
    assert theirs.tolist() == expected.tolist()


def test_copies_are_made_on_request(other):
    theirs = other.arange(2)
    ol.from_dlpack(other.offering(theirs), copy=True).fill_(7)
    ol.tensor(other.offering(theirs)).fill_(7)
    assert ol.from_dlpack(other.offering(theirs), device="cpu").numpy().tolist() == [0, 1]
    with pytest.raises(ValueError, match="has to be copied"):
        ol.from_dlpack(other.offering(theirs), device="cpu", copy=False)
    x = ol.zeros(2, device="cuda")
    capsule = x.__dlpack__(max_version=(1, 0), copy=True)
    assert dlpack._versioned(capsule).flags == 2
    assert dlpack._header(capsule).data != x.value.base.ptr


def test_memory_lives_as_long_as_any_owner(other):
    x = ol.full((999,), 7.0, device="cuda")
    exported = other.taking(x)
    imported = ol.from_dlpack(other.offering(other.arange(999)))[5:]
    owner = weakref.ref(imported.value.base.mem._owner)
    del x
    gc.collect()
    litter = [(ol.zeros(999, device="cuda"), other.arange(999) * 0) for _ in range(9)]
    assert (exported.tolist(), imported.tolist()) == ([7] * 999, list(range(5, 999)))
    del imported, litter
    assert owner() is None


def test_empty_reversed_and_read_only_tensors(other):
    assert other.taking(ol.zeros(2, 0, device="cuda")).shape == (2, 0)
    assert ol.from_dlpack(other.offering(other.arange(0).reshape(2, 0))).tolist() == [[], []]
    x = ol.arange(3, device="cuda")
    assert other.taking(x[::-1]).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="only as a copy"):
        x[::-1].__dlpack__(copy=False)
    with pytest.raises(RuntimeError, match="read-only"):
        ol.from_dlpack(Relabelled(x.expand(2, 3), (2, 0)))[0].fill_(1)


@both_modes
def test_imports_that_overlap_are_seen_to(other, run):
    def shift(target, source):
        target.copy_(source)
        return source + 0

    theirs, expected = other.arange(2000), np.arange(2000.0)
    target, source = (ol.from_dlpack(other.offering(part)) for part in (theirs[1:], theirs[:-1]))
    expected[1:] = expected[:-1]
    assert run(shift)(target, source).tolist() == expected[:-1].tolist()
    assert theirs.tolist() == expected.tolist()


@both_modes
def test_a_tensor_overlaps_its_own_export(other, run):
    x = ol.arange(4.0, device="cuda")
    back = ol.from_dlpack(other.offering(other.taking(x)))
    assert run(lambda x, back: (x.add_(1), back * 2)[1])(x, back).tolist() == [2, 4, 6, 8]


def test_an_import_inside_a_compiled_function(other):
    offered = other.offering(other.arange(6)[::2])
    step = ol.compile(lambda x: x + ol.from_dlpack(offered))
    assert step(ol.ones(3, device="cuda")).tolist() == [1, 3, 5]


def test_streams_are_ordered(cuda, monkeypatch):
    monkeypatch.setattr(cuda.cupy.cuda.runtime, "streamWaitEvent", waiting := mock.Mock())
    x = ol.ones(2, device="cuda")
    for stream in None, -1, 1, 2, 0xABC0:
        x.__dlpack__(stream=stream)
    assert [call.args[0] for call in waiting.call_args_list] == [2, 0xABC0]
    with pytest.raises(ValueError, match="not -2"):
        x.__dlpack__(stream=-2)
    ol.from_dlpack(exporter := Relabelled(x, (2, 0)))
    assert exporter.streams == [1]


def test_refusals(cuda):
    x = ol.ones(2, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        x.__dlpack__()
    with pytest.raises(BufferError, match=r"on GPU 1.*CUDA_VISIBLE_DEVICES"):
        ol.from_dlpack(Relabelled(x.detach(), (2, 1)))
    with pytest.raises(BufferError, match="only as a copy on the CPU"):
        x.detach().__dlpack__(dl_device=(2, 1))
    picked = ol.compile(lambda x, i: x[i])(x.detach(), ol.tensor([5], device="cuda"))
    with pytest.raises(IndexError, match="5"):
        picked.__dlpack__()


@both_modes
def test_a_backward_pass_never_reads_what_pytorch_wrote_later(other, run):
    w, f = ol.ones(3, device="cuda", requires_grad=True), run(lambda x, w: (x * w).sum())
    theirs, early, late = other.arange(3), *(ol.ones(3, device="cuda") for _ in range(2))
    shared = other.taking(early)
    loss = f(ol.from_dlpack(other.offering(theirs)), w) + f(early, w) + f(late, w)
    theirs += 5
    shared += 5
    assert other.taking(late).tolist() == [1, 1, 1]
    loss.backward(retain_graph=True)
    assert w.grad.tolist() == [2, 3, 4]
    other.taking(late).add_(5)
    with pytest.raises(RuntimeError, match="overwritten by another library"):
        loss.backward()
