"""What `test_pytorch.py` runs, on a GPU or on the stand-in, against eager PyTorch on the CPU."""

import copy
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

import oarlock.torch
from oarlock.backends.gpu.devices import driver_of
from oarlock.ir.origin import TraceError
from oarlock.torch.placement import name_of
from tests.backends.cuda import device as stand_in

POSES = not torch.version.cuda
GPU = torch.device("cuda", 1 if POSES else torch.cuda.device_count() - 1)
on_the_stand_in = pytest.mark.skipif(not POSES, reason="it asks the stand-in what happened")


@contextmanager
def side_stream():
    if POSES:
        stream = torch.Stream(stream_id=0xD0, device_index=GPU.index, device_type=1)
        with stream:
            yield
    else:
        (stream := torch.cuda.Stream(GPU)).wait_stream(torch.cuda.current_stream(GPU))
        with torch.cuda.stream(stream):
            yield
        stream.synchronize()


def assert_like_the_cpu(function, *tensors):
    found = oarlock.torch.compile(function)(*(x.to(GPU) for x in tensors))
    for x, wanted in zip(found, function(*tensors), strict=True):
        torch.testing.assert_close(x.cpu(), wanted)
    return found


class Potential(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 8)

    def forward(self, positions, edges):
        messages = self.layer(positions[edges]).tanh()
        total = torch.zeros(5, 8, device=positions.device).index_add(0, edges, messages)
        return total.square().sum()


def test_forces_are_trained_from_outside_on_a_side_stream_at_changing_sizes():
    def gradients(module, positions, edges):
        positions = positions.detach().requires_grad_()
        (forces,) = torch.autograd.grad(module(positions, edges), positions, create_graph=True)
        return torch.autograd.grad(forces, list(module.parameters()), forces.detach())

    torch.manual_seed(0)
    plain, positions = Potential(), torch.randn(5, 3)
    module = oarlock.torch.compile(copy.deepcopy(plain).to(GPU), dynamic={"edges": 0})
    for count in 7, 40:
        edges = torch.randint(5, (count,))
        with side_stream():
            found = gradients(module, positions.to(GPU), edges.to(GPU))
        for x, wanted in zip(found, gradients(plain, positions, edges), strict=True):
            assert x.device == GPU
            torch.testing.assert_close(x.cpu(), wanted, rtol=1e-4, atol=1e-4)
    assert oarlock.torch.stats(module).traces == 1


@on_the_stand_in
def test_a_step_is_on_the_current_stream_in_pytorchs_memory_with_no_copy_and_no_wait():
    function, gpu = (
        oarlock.torch.compile(lambda x: x.flip(0).cumsum(0).flip(0) * x),
        stand_in.gpus[1],
    )
    x, pool = torch.ones(4).to(GPU).requires_grad_(), driver_of(name_of(GPU))._pool

    def step():
        return torch.autograd.grad(function(x), x, x.detach())[0]

    step()
    before, pool.most = (gpu.waits, pool.used), 0
    gpu.streams.clear()
    with side_stream():
        slopes = step()
    assert (gpu.streams, pool.most, (gpu.waits, pool.used)) == ([0xD0], 0, before)
    assert slopes.cpu().tolist() == [5, 5, 5, 5] and slopes._base is None


def test_tensors_move_between_devices_and_are_made_on_either():
    def function(x):
        made = torch.tensor([1.0, 2, 3], device=x.device) + x.new_ones(()) * torch.tensor(2.0)
        host = torch.zeros(3)
        host[1:] = x[:2]
        return (
            x * made,
            x.cpu() * 2 + host,
            torch.arange(3).to(x.device),
            x.new_tensor([x.sum(), 1]),
        )

    found = assert_like_the_cpu(function, torch.tensor([4.0, 5, 6]))
    assert [x.device.type for x in found] == ["cuda", "cpu", "cuda", "cuda"]


def test_values_that_are_read_steps_in_pytorch_and_layouts():
    def function(x):
        scale = 2 if x.sum() > 0 else 3
        return x[x > 1] * scale, torch.special.bessel_j0(x.T) + 1, x.T * 2

    found = assert_like_the_cpu(function, torch.arange(6.0).reshape(2, 3))
    assert found[2].stride() == (1, 3)


def test_a_loop_and_a_backward_pass_inside():
    def function(x):
        x = x.detach().requires_grad_()
        y = torch.cond(x[0] > 0, lambda x: x * x, lambda x: -x, (x,))
        return torch.autograd.grad(y.sum(), x)

    (found,) = oarlock.torch.compile(function)(torch.tensor([1.0, 2]).to(GPU))
    assert found.cpu().tolist() == [2, 4]


def test_an_input_is_written_and_a_change_of_device_is_a_new_trace():
    function = oarlock.torch.compile(lambda x: x.add_(1) * 2)
    for place in "cpu", GPU, "cuda:0", GPU:
        x = torch.ones(2).to(place)
        y = function(x)
        assert (y.device, y.cpu().tolist(), x.cpu().tolist()) == (x.device, [4, 4], [2, 2])
    assert oarlock.torch.stats(function).traces == 2 + bool(GPU.index)


@on_the_stand_in
def test_two_gpus_and_cuda_graphs_are_refused(monkeypatch):
    function, x = oarlock.torch.compile(lambda x, y: x + y), torch.ones(2).to(GPU)
    with pytest.raises(TraceError, match="one GPU"):
        function(x, torch.ones(2).to("cuda:0"))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="CUDA graph"):
        function(x, x)


def bad_index():
    pick = oarlock.torch.compile(lambda x, i: x[i])
    return pick(torch.ones(2).to(GPU), torch.tensor([2]).to(GPU)).cpu()


def test_a_bad_index_is_a_failed_assertion_as_in_pytorch():
    if POSES:
        with pytest.raises(RuntimeError, match="device-side assert"):
            bad_index()
    else:  # where it ends all use of CUDA in its process
        code = "from tests.backends.cuda.pytorch_cases import bad_index; bad_index()"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert "device-side assert" in done.stderr
