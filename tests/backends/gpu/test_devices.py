"""What users meet at the edge of a GPU: moves, mixtures, late errors and the host's part."""

import copy
import pickle
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.gpu.devices import driver_of
from tests.modes import both_modes

on_gpus = pytest.mark.only_on("webgpu", "cuda")


@on_gpus
def test_the_example_in_the_manual(device, capsys):
    page = (Path(__file__).parents[3] / "docs/devices.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code.replace("webgpu", device), {"ol": ol})
    loss, place = capsys.readouterr().out.split()
    assert float(loss) > 0 and place == device


def test_device_names(monkeypatch):
    assert ol.device("cuda:0") == ol.device("cuda", 0) == "cuda"
    with pytest.raises(ValueError, match="CUDA_VISIBLE_DEVICES"):
        ol.device("cuda:1")
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(ValueError, match="also 'mps' on macOS"):
        ol.device("mps")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert ol.device("mps") == "webgpu"


@on_gpus
@both_modes
def test_derivatives_cross_devices_both_ways(run, device):
    def energy(x):
        return ((x.to(device) ** 2).cpu() * x).sum()

    first = ol.func.grad(energy)
    second = ol.func.grad(lambda x: first(x).sum())
    found = run(lambda x: (first(x), second(x)))(ol.tensor([1.0, 2.0]))
    assert [(g.device, g.tolist()) for g in found] == [("cpu", [3, 12]), ("cpu", [6, 12])]


@on_gpus
@both_modes
def test_a_scalar_on_the_cpu_may_join_and_gets_its_gradient_there(run, device):
    scale = ol.tensor(3.0, requires_grad=True)
    x = ol.tensor([1.0, 2.0], device=device, requires_grad=True)
    y = run(lambda scale, x: scale * x)(scale, x)
    y.sum().backward()
    assert (y.device, x.grad.device, scale.grad.device) == (device, device, "cpu")
    assert (y.tolist(), x.grad.tolist(), scale.grad.item()) == ([3, 6], [3, 3], 3)


@on_gpus
@both_modes
def test_tensors_on_two_devices_are_refused(run, device):
    here, there = ol.ones(2), ol.ones(2, device=device)
    for function in (
        lambda a, b: a + b,
        lambda a, b: b.add_(a),
        lambda a, b: ol.concat([a, b]),
        lambda a, b: ol.exp(b, out=a),
    ):
        with pytest.raises(RuntimeError, match=r"two devices.*move some with \.to\("):
            run(function)(here, there)
    assert here.tolist() == there.tolist() == [1, 1]


@on_gpus
@both_modes
def test_copies_and_indices_may_come_from_the_cpu(run, device):
    def mix(here, there):
        there[1:].copy_(here[:2])
        here.copy_(there[ol.tensor([2, 0, 0])] * 2)

    here, there = ol.tensor([1.0, 2.0, 3.0]), ol.full(3, 7.0, device=device)
    run(mix)(here, there)
    assert (here.tolist(), there.tolist()) == ([4, 14, 14], [7, 1, 2])


@pytest.mark.only_on("webgpu")
@both_modes
def test_a_dtype_that_the_device_lacks_is_refused(run, device):
    x = ol.ones(2, device=device)
    for function in (
        lambda x: x.double(),
        lambda x: x.new_zeros(2, dtype=ol.float64),
        lambda x: ol.zeros(2, dtype=ol.float64, device=device),
        lambda x: ol.asarray(np.zeros(2), device=device),
        lambda x: x.cpu().double().to(device),
        lambda x: x + ol.tensor(1.0, dtype=ol.float64),
    ):
        with pytest.raises(TypeError, match="webgpu has no float64; use float32"):
            run(function)(x)
    assert ol.asarray(np.ones(2), dtype=ol.float32, device=device).tolist() == [1, 1]
    assert x.to("cpu", ol.float64).dtype == ol.float64
    assert "float64" not in ol.__array_namespace_info__().dtypes(device=device)


@on_gpus
def test_memory_on_a_gpu_is_not_shared_with_numpy(device):
    array = np.ones(2, np.float32)
    x = ol.asarray(array, device=device)
    array[0] = 5
    assert x.numpy(force=True).tolist() == [1, 1]
    assert repr(x) == f"tensor([1., 1.], device='{device}')"
    for read in ol.Tensor.numpy, np.asarray:
        with pytest.raises(TypeError, match=r"call \.cpu\(\) first"):
            read(x)
    for source in array, ol.ones(2):
        with pytest.raises(ValueError, match="has to be copied"):
            ol.asarray(source, device=device, copy=False)
    assert x.to(device) is x


@on_gpus
def test_copies_stay_on_the_device(device):
    x = ol.arange(6.0, device=device).reshape(2, 3).T
    for twin in (
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
        ol.tensor(x),
        ol.ones(3, 2).to(x) * x,
    ):
        assert (twin.device, twin.tolist()) == (device, [[0, 3], [1, 4], [2, 5]])


@on_gpus
def test_an_eager_index_fails_at_once(device):
    x = ol.ones(3, device=device)
    with pytest.raises(IndexError, match=rf"index {-(2**40)} is out of range for .* size 3"):
        x[ol.tensor([0, -(2**40)], device=device)] = 2
    assert x.tolist() == [1, 1, 1]


@on_gpus
@pytest.mark.parametrize("wait", [ol.Tensor.tolist, lambda x: ol.synchronize()])
def test_a_compiled_index_fails_at_the_next_wait_and_nothing_is_written_until_then(device, wait):
    @ol.compile
    def step(total, index):
        total += total[index].sum()

    total = ol.ones(3, device=device)
    for index in 0, 3, 1:
        step(total, ol.tensor([index], device=device))
    total += 100
    with pytest.raises(IndexError, match=r"index 3 is out of range .* at .*test_devices.py:\d+"):
        wait(total)
    assert total.tolist() == [2, 2, 2]
    step(total, ol.tensor([1], device=device))
    assert total.tolist() == [4, 4, 4]


@on_gpus
def test_a_step_is_one_batch_with_no_new_kernel_and_no_read_at_any_size(device, monkeypatch):
    layer = ol.randn(16, 16, device=device, requires_grad=True)

    @ol.compile(dynamic={"edges": 0})
    def step(nodes, edges):
        messages = ol.tanh(nodes[edges] @ layer) * ol.rand(16, device=device)
        loss = ol.index_add(nodes, 0, edges, messages).square().mean() / (edges.shape[0] + 1)
        with ol.no_grad():
            layer.sub_(ol.autograd.grad(loss, layer)[0])

    nodes, driver, calls = ol.randn(9, 16, device=device), driver_of(device), []
    batches = [ol.randint(9, (count,), device=device) for count in (5, 3000, 0, 70)]
    step(nodes, batches[0])
    for name in "build", "read", "write", "submit":

        def spy(*args, name=name, original=getattr(driver, name)):  # noqa: B008
            calls.append(name)
            return original(*args)

        monkeypatch.setattr(driver, name, spy)
    for edges in batches:
        step(nodes, edges)
    assert calls == ["submit"] * 4
    assert step.explain(nodes, edges).count(f"segment on {device}") == 1


@on_gpus
def test_explain_and_profile_show_what_leaves_the_device(device):
    function = ol.compile(lambda x: ol.sort(ol.digamma(x * 2)) + 1)
    x = ol.tensor([3.0, 1.0, 2.0], device=device)
    for report in function.explain(x), repr(function.profile(x)):
        assert "copy to host and back for polygamma" in report and "routine argsort" in report
    np.testing.assert_allclose(function(x).cpu(), function(x.cpu()), rtol=1e-6)
    assert function.stats().reasons[0].startswith(f"no longer true: x is on {device}")


@on_gpus
def test_the_interpreter_leaves_results_on_the_device(device, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    x = ol.tensor([1.0, 2.0], device=device)
    y = ol.compile(lambda x: x.mul_(2).cumsum(0))(x)
    assert (y.device, y.tolist(), x.tolist()) == (device, [2, 6], [2, 4])


@pytest.mark.only_on("webgpu")
def test_a_loop_past_the_range_of_positions_is_refused(device):
    x = ol.ones(1, device=device).expand(1 << 16, 1 << 16)
    for total in ol.sum, ol.compile(lambda x: x[:1, :1].expand(1 << 16, 1 << 16).sum()):
        with pytest.raises(ValueError, match=r"4,294,967,296 steps.*a part at a time"):
            total(x if total is ol.sum else x[:1, :1])


@on_gpus
def test_memory_is_allocated_under_the_drivers_lock(device, monkeypatch):
    driver, owned = driver_of(device), []
    allocate = driver.allocate

    def noting(*args):
        owned.append(driver.lock._is_owned())
        return allocate(*args)

    monkeypatch.setattr(driver, "allocate", noting)
    x = ol.ones(1).expand(3).to(device)
    assert ol.complex(x, x).tolist() == [1 + 1j] * 3
    assert owned and all(owned)


@on_gpus
def test_threads_share_a_device(device):
    function, results = ol.compile(lambda x: (x * x).sum()), {}

    def work(k):
        x = ol.full(300, float(k), device=device)
        results[k] = {float(function(x + 0)) for _ in range(10)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {k: {300 * k * k} for k in range(4)}


@on_gpus
def test_a_sharded_tensor_stays_on_the_cpu(device):
    mesh = ol.distributed.init_device_mesh("cpu", (1,))
    x = ol.distributed.distribute_tensor(ol.ones(4), mesh, [ol.distributed.Shard(0)])
    with pytest.raises(RuntimeError, match=r"move the full_tensor\(\)"):
        x.to(device)
