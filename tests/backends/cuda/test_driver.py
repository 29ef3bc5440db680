"""The driver's memory, launches, products and errors."""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from oarlock.backends.cuda import driver, launcher, nvrtc, staging
from oarlock.backends.cuda.dialect import CudaC
from oarlock.backends.gpu import eager
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.driver import Pointer
from oarlock.backends.gpu.memory import pointer_to, uploaded
from oarlock.ir import dtypes
from oarlock.primitives.matmul import matmul
from tests.backends.cuda import device, stand_in


@pytest.fixture
def standing_in():
    with stand_in.installed():
        yield stand_in.cupy


def numbering(cuda):
    """A kernel in which each of the first groups writes its number plus an argument."""
    dialect = CudaC()
    store = dialect.store(0, CudaC.group, f"{CudaC.group} + {dialect.size(2)}", dtypes.int64)
    body = f"if ({CudaC.group} < {dialect.size(1)} && {CudaC.lane} == 255) {store}"
    return cuda.build(dialect, dialect.source(body, 3))


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_memory_holds_each_dtype_at_its_own_size(cuda, dtype):
    array = np.arange(7).astype(dtype)
    first = pointer_to(uploaded(cuda, array))
    assert cuda.read(first._replace(start=2), 4).tobytes() == array[2:6].tobytes()
    assert cuda.read(first, 0).shape == (0,)


@pytest.mark.parametrize("widest", [launcher.WIDEST_GRID, 4])
def test_every_group_runs_however_the_grid_is_folded(cuda, monkeypatch, widest):
    monkeypatch.setattr(launcher, "WIDEST_GRID", widest)
    monkeypatch.setattr(cuda, "_launcher", launcher.Launcher(0))
    out, kernel = pointer_to(uploaded(cuda, np.zeros(12, np.int64))), numbering(cuda)
    cuda.launch(kernel, [out._replace(start=1), 11, -(2**40)], 11)
    cuda.launch(kernel, [out, 1, 5], 0)
    assert cuda.read(out, 12).tolist() == [0, *range(-(2**40), 11 - 2**40)]


def test_uploads_of_any_size_arrive_though_their_sources_change_at_once(cuda):
    sizes = 3, staging.HALF_BYTES - 300, 999, 2 * staging.HALF_BYTES + 5, 1
    arrays = [np.random.default_rng(n).integers(1, 255, n, np.uint8) for n in sizes]
    sent = []
    for source in map(np.copy, arrays):
        sent.append(uploaded(cuda, source))
        source.fill(0)
    for x, wanted in zip(sent, arrays):
        assert np.array_equal(cuda.read(pointer_to(x), x.size), wanted)


def test_the_stand_in_notices_a_source_that_changes_before_it_is_read(standing_in, monkeypatch):
    monkeypatch.setattr(staging, "HALF_BYTES", 256)
    cuda = driver.CUDA()
    monkeypatch.setattr(standing_in.cuda.runtime, "eventSynchronize", lambda event: None)
    uploaded(cuda, np.arange(99))
    with pytest.raises(AssertionError, match="changed too soon"):
        cuda.wait()


def test_other_threads_share_the_queue(cuda):
    out, kernel = pointer_to(uploaded(cuda, np.zeros(3, np.int64))), numbering(cuda)
    with ThreadPoolExecutor(1) as other:
        other.submit(cuda.launch, kernel, [out, 3, 7], 3).result()
    assert cuda.read(out, 3).tolist() == [7, 8, 9]


def layouts(rows, columns):
    """Strides: dense, transposed, padded, one for all, and backward."""
    yield from [(rows * columns, columns, 1), (rows * columns, 1, rows), (400, columns + 2, 1)]
    yield from [(0, 1, rows + 1), (-1, columns, 1)]


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_products_of_every_layout(cuda, dtype):
    shapes = (2, 9, 10), (2, 10, 11)
    # These need more bits than TF32 has, and their sums of products are exact in float32.
    data = [
        np.random.default_rng(0).integers(-most, most, 999).astype(dtype) for most in (9999, 99)
    ]
    blocks, size = [uploaded(cuda, array).base for array in data], dtype.itemsize
    for both in itertools.product(layouts(9, 10), layouts(10, 11)):
        places = [(shape, tuple(size * n for n in steps)) for shape, steps in zip(shapes, both)]
        a, b = (np.lib.stride_tricks.as_strided(x[1:], *at) for x, at in zip(data, places))
        operands = [DeviceArray(cuda, x, dtype, *at, size) for x, at in zip(blocks, places)]
        assert np.asarray(eager.run(matmul, operands, {}, "cuda")).tolist() == (a @ b).tolist()


def test_work_on_one_stream_follows_all_that_was_queued_on_others(standing_in):
    cuda, gpu = driver.CUDA(), device.gpus[0]
    out, kernel = pointer_to(uploaded(cuda, np.zeros(3, np.int64))), numbering(cuda)
    waits = gpu.waits
    with cuda.serving(0xA0, cuda.allocate):
        cuda.launch(kernel, [out, 3, 1], 3)
        with cuda.serving(0xB0, cuda.allocate):
            cuda.launch(kernel, [out, 2, 4], 2)
        with ThreadPoolExecutor(1) as other:
            other.submit(cuda.launch, kernel, [out, 1, 7], 1).result()
        cuda.launch(kernel, [out, 1, 9], 1)
    assert gpu.waits == waits
    assert cuda.read(out, 3).tolist() == [9, 5, 3]
    assert gpu.streams[-6:] == [0, 0xA0, 0xB0, 0, 0xA0, 0]


def test_the_stand_in_notices_work_that_no_event_orders(standing_in, monkeypatch):
    cuda = driver.CUDA()
    monkeypatch.setattr(standing_in.cuda.runtime, "streamWaitEvent", lambda *args: None)
    with cuda.serving(0xC0, cuda.allocate), pytest.raises(RuntimeError, match="races"):
        cuda.launch(numbering(cuda), [0, 0, 0], 1)


@pytest.mark.parametrize(("words", "doubles"), [(513, 1), (1, 6145)])
def test_the_stand_in_refuses_a_kernel_beyond_the_limits(standing_in, words, doubles):
    (dialect := CudaC()).shared("row", dtypes.float64, doubles)
    with pytest.raises(AssertionError, match=r"too many parameters|too much shared memory"):
        driver.CUDA().build(dialect, dialect.source("", words))


@pytest.mark.parametrize("count", [1 << 42, 1 << 70])
def test_running_out_of_memory_says_what_to_do(cuda, count):
    with pytest.raises(MemoryError, match=f"{count * 4:,} bytes are needed.*smaller batch"):
        cuda.allocate(count, dtypes.float32)
    assert cuda.read(pointer_to(uploaded(cuda, np.arange(2))), 2).tolist() == [0, 1]


def test_what_cupy_has_cached_is_freed_before_giving_up(standing_in, monkeypatch):
    cuda = driver.CUDA()
    monkeypatch.setattr(stand_in, "MEMORY_BYTES", 0)
    freeing = lambda: monkeypatch.setattr(stand_in, "MEMORY_BYTES", 999)  # noqa: E731
    monkeypatch.setattr(standing_in.get_default_memory_pool(), "free_all_blocks", freeing)
    assert cuda.allocate(9, dtypes.int8).mem.size == 9


def test_without_cupy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"pip install 'oarlock\[cuda\]'"):
        driver.CUDA()


@pytest.mark.parametrize(
    ("status", "advice"), [(35, "install an NVIDIA driver"), (100, "nvidia-smi"), (3, "'spawn'")]
)
def test_without_a_gpu_the_cause_is_named(standing_in, monkeypatch, status, advice):
    failing = mock.PropertyMock(side_effect=stand_in.CUDARuntimeError(status))
    monkeypatch.setattr(stand_in.Device, "compute_capability", failing)
    with pytest.raises(RuntimeError, match=f"'cuda' is not available.*{advice}"):
        driver.CUDA()


def test_a_gpu_that_is_too_old_is_refused(standing_in, monkeypatch):
    monkeypatch.setattr(stand_in.Device, "compute_capability", "61")
    monkeypatch.setattr(nvrtc, "architectures", lambda: [50, 61, 70, 90])  # as CUDA 12's does
    with pytest.raises(RuntimeError, match=r"compute capability 6\.1.*webgpu"):
        driver.CUDA()


def test_use_after_a_fork_is_refused(cuda, monkeypatch):
    kernel, first = numbering(cuda), Pointer(cuda.allocate(1, dtypes.int64), 0, dtypes.int64)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    for use in (
        lambda: cuda.allocate(1, dtypes.int8),
        lambda: cuda.launch(kernel, [first, 1, 0], 1),
        lambda: cuda.read(first, 1),
        cuda.wait,
    ):
        with pytest.raises(RuntimeError, match=r"after a fork.*'spawn'"):
            use()


def test_machine_code_is_kept_for_each_source_and_architecture(monkeypatch, tmp_path):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compiled", compiled := mock.Mock(wraps=nvrtc.compiled))
    cases = [(CudaC().source("", 1), 80), (CudaC().source("", 1), 90), (CudaC().source("", 2), 90)]
    found = [stand_in.REAL_COMPILER(*case) for case in cases * 2]
    assert (found[:3], len(set(found)), compiled.call_count) == (found[3:], 3, 3)


def test_the_compilers_complaint_is_shown():
    with pytest.raises(RuntimeError, match='"nonsense" is undefined'):
        nvrtc.compiled(CudaC().source("nonsense();", 1), 90)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("int x = 2147483647; x += 1;", "add_overflow"),
        ("u32 x = 1u << threadIdx.x;", "shift_out_of_bounds"),
        ("int x[2]; *ol::buffer<int>((u64)x + 1) = 0;", "misaligned"),
        ("if (threadIdx.x) __syncthreads();", "only some"),
    ],
)
def test_the_stand_in_notices_what_a_gpu_leaves_undefined(standing_in, body, complaint):
    cuda, dialect = driver.CUDA(), CudaC()
    with pytest.raises(RuntimeError, match=complaint):
        cuda.launch(cuda.build(dialect, dialect.source(body, 0)), [], 1)
