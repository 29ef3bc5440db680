"""Operators and compiled programs on device "cuda", from the schedule to the driver.

Any other test that takes a device runs on the stand-in with `--device cuda --cuda-stand-in`.
"""

from functools import partial

import array_api_compat.torch as torch
import numpy as np
import pytest

import oarlock as ol
from tests.backends.cuda import device, stand_in
from tests.backends.gpu import steps
from tests.compiler.programs import Program
from tests.modes import both_modes

pytestmark = pytest.mark.usefixtures("cuda")


def on_cuda(function, *arrays):
    results = function(*(ol.tensor(x, device="cuda") for x in arrays))
    assert all(x.device == "cuda" for x in results)
    return [x.cpu().numpy() for x in results]


def integers(*shape, most=5):
    return np.random.default_rng(0).integers(-most, most, shape)


def assert_equal(found, expected):
    for x, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(x, wanted)


@both_modes
def test_known_answers(run):
    def answers(one_zero, two_zeros, small, index):
        def slope(f):
            return ol.func.grad(lambda x: f(x).sum())

        def written(values):
            return ol.index_put(values * 0, (index,), values)

        return [
            *map(slope(ol.prod), (one_zero, two_zeros)),
            *map(slope(partial(ol.cumprod, dim=0)), (one_zero, two_zeros)),
            small.cumsum(0),
            written(one_zero),
            slope(written)(one_zero),
        ]

    arrays = (
        np.array([2.0, 0, 3]),
        np.array([2.0, 0, 0]),
        np.full(3, 100, "int8"),
        np.array([1, 0, 1]),
    )
    expected = [0, 6, 0], [0, 0, 0], [1, 8, 0], [1, 2, 0], [100, 200, 300], [0, 3, 0], [0, 1, 1]
    assert_equal(on_cuda(run(answers), *arrays), expected)


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
def test_products(run, dtype):
    def products(a, b):
        return a @ b.T, b[1:, ::2] @ a[..., ::2].mT, a[..., :0] @ b.T[:0]

    a, b = integers(2, 70, 33).astype(dtype), integers(65, 33).astype(dtype)
    assert_equal(on_cuda(run(products), a, b), products(a, b))


@both_modes
@pytest.mark.parametrize("dtype", [ol.float32, ol.float16, ol.bfloat16], ids=str)
def test_large_products_go_to_cublas_as_they_are_and_sum_in_float32(cuda, run, dtype):
    a = ol.ones(130, 4096, dtype=dtype, device="cuda")  # a half's own sum would stall at 2048
    before = device.gpus[0].counts.copy()
    assert (run(lambda a: a @ a.T)(a) == 4096).all()
    if cuda.cupy is stand_in.cupy:
        assert (device.gpus[0].counts - before)[dtype.name] == 1


def test_a_product_whose_inner_size_falls_to_zero_is_zeros():
    product = ol.compile(lambda a: [a.T @ a], dynamic={"a": 0})
    for a in integers(9, 130).astype("float32"), np.ones((0, 130), "float32"):
        assert_equal(on_cuda(product, a), [a.T @ a])


@pytest.mark.parametrize("check", steps.CHECKS)
def test_fused_steps_give_the_cpus_results(check):
    check("cuda")


def test_a_step_that_takes_arrays_from_the_host_does_not_wait(cuda):
    table = np.array([2, 0, 1])
    step = ol.compile(lambda x, host: (x[ol.asarray(table)] * host.cuda()).sum())
    x, host = ol.arange(3.0, device="cuda"), ol.tensor([1.0, 10, 100])
    step(x, host)
    waits = device.gpus[0].waits
    first = step(x, host)
    second = step(x, host.mul_(2))
    assert device.gpus[0].waits == waits
    assert (first.item(), second.item()) == (102, 204)


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_transform_of_a_slice_that_starts_at_an_odd_element(run, dtype):
    x = integers(9).astype(dtype)
    (found,) = on_cuda(run(lambda x: [ol.fft.rfft(x[1:])]), x)
    np.testing.assert_allclose(found, np.fft.rfft(x[1:]), atol=1e-5)


@both_modes
def test_long_reductions_and_scans(run):
    x = integers(3, 40_000).astype("float32")
    found = on_cuda(run(lambda x: (x.sum(), x.amax(0), x.argmax(1), x.cumsum(1), x.cumsum(0))), x)
    assert_equal(found, [x.sum(), x.max(0), x.argmax(1), x.cumsum(1), x.cumsum(0)])


@both_modes
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_scatters_in_which_writes_meet(run, dtype):
    def scatters(x, index, values):
        return [ol.index_put(x, (index,), values, accumulate=way) for way in (True, False)]

    index, values = integers(3000, most=7), integers(3000).astype(dtype)
    added, last = np.ones((2, 7), dtype)
    np.add.at(added, index, values)
    last[index] = values
    assert_equal(on_cuda(run(scatters), np.ones(7, dtype), index, values), [added, last])


def test_sorting_is_stable_and_puts_nan_last():
    x = np.where(integers(2, 700) == 3, np.nan, integers(2, 700))
    assert_equal(on_cuda(lambda x: [ol.argsort(x, stable=True)], x), [np.argsort(x, stable=True)])


def test_random_values_are_the_cpus():
    def draw(device):
        ol.manual_seed(3)
        return ol.rand(500, device=device).tolist()

    assert draw("cuda") == draw("cpu")


@both_modes
def test_a_bad_index_raises_and_the_next_call_works(run):
    pick = run(lambda x, index: [x[index]])
    with pytest.raises(IndexError, match=str(-(2**40))):
        on_cuda(pick, np.arange(3), np.array([0, -(2**40)]))
    assert_equal(on_cuda(pick, np.arange(3), np.array([0, -1])), [[0, 2]])


@both_modes
def test_libraries_take_views_and_are_differentiated(run):
    def results(xp, grad, a):
        size = grad(lambda a: xp.linalg.slogdet(a.mT @ a)[1])
        return [size(a), xp.linalg.solve(a.mT, a[:, 1:]), xp.fft.rfft(a[1:]), xp.linalg.svdvals(a)]

    a = integers(4, 4) + 9 * np.eye(4)
    expected = results(np, lambda f: lambda a: 2 * np.linalg.inv(a).T, a)
    for x, wanted in zip(on_cuda(run(partial(results, ol, ol.func.grad)), a), expected):
        np.testing.assert_allclose(x, wanted, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_agree_with_pytorch(seed):
    program = Program(seed)

    def step(edges, nodes, senders, receivers, first, second):
        return program(ol, edges, nodes, senders, receivers, first, second)

    step = ol.compile(step, dynamic=dict.fromkeys(("edges", "nodes", "senders", "receivers"), 0))
    for sizes in (2311, 97), (1, 1), (0, 3):
        arrays = program.arguments(*sizes)
        for x, wanted in zip(on_cuda(step, *arrays), program(torch, *map(torch.asarray, arrays))):
            scale = np.abs(wanted.numpy()).max(initial=1)
            np.testing.assert_allclose(x, wanted.numpy(), rtol=0, atol=1e-10 * scale, strict=True)
