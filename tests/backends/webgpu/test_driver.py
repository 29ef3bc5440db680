"""Memory, the order of work, limits and errors."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import wgpu

from oarlock.backends.gpu.driver import Pointer
from oarlock.backends.webgpu import batch
from oarlock.backends.webgpu import driver as driver_module
from oarlock.backends.webgpu.dialect import WGSL
from oarlock.backends.webgpu.driver import WebGPU
from oarlock.ir import dtypes
from tests.backends.webgpu.kernels import built, driver, run, uploaded
from tests.backends.webgpu.values import corners, differences

I32 = dtypes.int32


def adder(on=None):
    """Argument 1 becomes argument 2 plus argument 3."""
    w = WGSL()
    return built(w, w.store(1, "i", f"{w.load(2, 'i', I32)} + {w.size(3)}", I32), 4, on)


def spied(monkeypatch, owner, name):
    spy = Mock(wraps=getattr(owner, name))
    monkeypatch.setattr(owner, name, spy)
    return spy


def in_new_process(script):
    hidden = ("XDG_RUNTIME_DIR", "DISPLAY", "WAYLAND_DISPLAY")
    return subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script],
        env={name: value for name, value in os.environ.items() if name not in hidden},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_every_dtype_comes_back_as_it_went(dtype):
    part = dtypes.to_real(dtype)
    x = corners(part).view(dtype)
    first = uploaded(x)
    back = driver().read(first._replace(start=1), x.size - 1)
    assert back.dtype == dtype and back.flags.writeable
    assert not differences(back.view(part), x[1:].view(part)).any()
    assert (dtype in WebGPU.dtypes) == (dtype not in (dtypes.float64, dtypes.complex128))


def test_no_elements_and_no_groups_are_ordinary():
    nothing, out, kernel = uploaded(np.zeros(0, I32)), uploaded(np.ones(1, I32)), adder()
    run(kernel, 0, out, nothing, 1)
    driver().launch(kernel, [0, out, nothing, 1], 1)
    assert driver().read(nothing, 0).shape == (0,)
    assert driver().read(out, 1) == 1


def test_thousands_of_launches_are_one_submission_with_one_upload(monkeypatch):
    device, kernel, x = driver(), adder(), uploaded(np.zeros(3, I32))
    device.wait()
    spies = [spied(monkeypatch, device.device.queue, name) for name in ("submit", "write_buffer")]
    spies.append(spied(monkeypatch, device.device, "create_bind_group"))
    for step in range(3000):
        run(kernel, 3, x, x, step)
    device.submit()
    device.submit()
    assert [spy.call_count for spy in spies[:2]] == [1, 1]
    assert spies[2].call_count <= 1
    assert device.read(x, 3).tolist() == [sum(range(3000))] * 3


def test_a_full_batch_is_submitted_and_its_arguments_are_not_overwritten(monkeypatch):
    monkeypatch.setattr(batch, "_ARGUMENT_BYTES", 1024)
    kernel, x = adder(), uploaded(np.zeros(1, I32))
    submit = spied(monkeypatch, driver().device.queue, "submit")
    for step in range(200):
        run(kernel, 1, x, x, step)
    assert submit.call_count > 2
    assert driver().read(x, 1) == sum(range(200))


def test_a_write_to_a_reused_buffer_does_not_overtake_a_launch():
    out, x = uploaded(np.zeros(1, I32)), uploaded(np.full(1, 5, I32))
    run(adder(), 1, out, x, 1)
    buffer = x.memory.buffer
    del x
    y = uploaded(np.full(1, 70, I32))
    assert y.memory.buffer is buffer
    assert (driver().read(out, 1), driver().read(y, 1)) == (6, 70)


def test_idle_memory_is_bounded_without_freeing_what_a_launch_needs(monkeypatch):
    monkeypatch.setattr(driver_module, "_MOST_IDLE_BYTES", 10_000)
    kernel, out = adder(), uploaded(np.zeros(20, I32))
    for step in range(20):
        run(kernel, 1, out._replace(start=step), uploaded(np.full(500 * step + 1, step, I32)), 1)
        assert driver().pool.idle() <= 2 * 10_000 + 40_960
    assert driver().read(out, 20).tolist() == list(range(1, 21))
    assert driver().pool.idle() <= 10_000


def test_more_groups_than_an_axis_holds_each_run_once():
    w, groups = WGSL(), 65_535 + 2
    mark = w.atomic("add", 0, w.group, w.group, I32)
    source = w.source(f"if ({w.lane} == 0 && {w.group} < {groups}) {{ {mark} }}", 1)
    out = uploaded(np.zeros(groups, I32))
    driver().launch(driver().build(w, source), [out], groups)
    np.testing.assert_array_equal(driver().read(out, groups), np.arange(groups))


@pytest.mark.parametrize("size", [2**31, -(2**31) - 1, 2**32])
def test_a_size_must_fit_32_bits(size):
    x = uploaded(np.zeros(1, I32))
    with pytest.raises(ValueError, match=f"32 bits, and {size:,} is more"):
        run(adder(), 1, x, x, size)


def test_the_default_limits_are_asked_for_and_enforced(monkeypatch):
    monkeypatch.setenv("OARLOCK_WEBGPU_LIMITS", "default")
    device = WebGPU()
    assert (device.target.most_buffers, device.device.features) == (8, set())

    def filler(buffers, shared=1):
        w = WGSL()
        w.shared("tile", I32, shared)
        stores = [w.store(1 + k, "i", f"tile[0] + {k}", I32) for k in range(buffers)]
        return built(w, "tile[0] = 1;" + "".join(stores), 1 + buffers, device)

    out = uploaded(np.zeros(8, I32), device)
    run(filler(8, 4096), 1, *[out._replace(start=k) for k in range(8)], on=device)
    assert device.read(out, 8).tolist() == list(range(1, 9))
    with pytest.raises(wgpu.GPUValidationError, match="limit is 8"):
        filler(9)
    assert device.allocate(1 << 25, dtypes.bool_).buffer.size == 128 << 20
    with pytest.raises(ValueError, match=r"33,554,433 elements of bool.*134,217,728"):
        device.allocate((1 << 25) + 1, dtypes.bool_)


def test_an_unknown_choice_of_limits_is_refused(monkeypatch):
    monkeypatch.setenv("OARLOCK_WEBGPU_LIMITS", "least")
    with pytest.raises(ValueError, match="OARLOCK_WEBGPU_LIMITS must be"):
        WebGPU()


def test_without_wgpu_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(ImportError, match=r"oarlock\[webgpu\]"):
        WebGPU()


def test_another_fault_is_not_taken_for_a_lack_of_memory(monkeypatch):
    failure = wgpu.GPUValidationError("the device is lost")
    monkeypatch.setattr(driver().device.queue, "read_buffer", Mock(side_effect=failure))
    with pytest.raises(wgpu.GPUValidationError, match="lost"):
        driver().read(Pointer(driver().allocate(1, I32), 0, I32), 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Vulkan's drivers")
def test_without_an_adapter_the_error_names_the_packages():
    script = """
import os, pytest
os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = os.devnull
from oarlock.backends.webgpu.driver import WebGPU
print(pytest.raises(RuntimeError, WebGPU).value)
"""
    assert "apt install mesa-vulkan-drivers" in in_new_process(script).stdout


def test_out_of_memory_frees_the_pool_then_says_what_to_do_and_the_device_lives():
    if "llvmpipe" not in driver().description:
        pytest.skip("only lavapipe's memory can be limited from here")
    script = """
import resource, psutil, pytest
from tests.backends.webgpu.kernels import driver, np, uploaded
device, kept, byte = driver(), uploaded(np.arange(3)), np.dtype("u1")
device.read(kept, 3)
room = psutil.Process().memory_info().vms + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, resource.getrlimit(resource.RLIMIT_AS)[1]))
for megabytes in (128, 112, 96, 80, 64):  # more than the room, but not all at once
    device.allocate(megabytes << 18, byte)
with pytest.raises(MemoryError) as caught:
    [device.allocate(1 << 25, byte) for _ in range(4)]
print(caught.value, device.read(kept, 3))
"""
    output = in_new_process(script).stdout
    assert "no room for 134,217,728 more bytes" in output and "[0 1 2]" in output


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_is_refused_and_both_processes_end_quietly():
    script = """
import os, signal, pytest
from tests.backends.webgpu.test_driver import I32, WebGPU, adder, driver, np, run, uploaded
x, kernel = uploaded(np.ones(1, I32)), adder()
run(kernel, 1, x, x, 1)
driver().submit()
if os.fork():
    print(os.wait()[1], driver().read(x, 1))
    run(kernel, 1, x, x, 1)
else:
    signal.alarm(30)
    for use in (WebGPU, adder, driver().wait, lambda: run(kernel, 1, x, x, 1)):
        pytest.raises(RuntimeError, use).match("forked.*spawn")
"""
    result = in_new_process(script)
    assert (result.stdout, result.stderr) == ("0 [2]\n", "")
