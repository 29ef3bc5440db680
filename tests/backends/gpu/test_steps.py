"""Row tiles, and tasks that share a launch."""

import re
from dataclasses import replace

import pytest

import oarlock as ol
from oarlock.backends.gpu.devices import driver_of
from tests.backends.gpu import steps

pytestmark = pytest.mark.only_on("webgpu", "cuda")


@pytest.fixture(autouse=True)
def _as_on_a_gpu(device, monkeypatch):
    driver = driver_of(device)
    monkeypatch.setattr(driver, "target", replace(driver.target, fuses_products=True))


@pytest.mark.parametrize("check", steps.CHECKS)
def test_fused_steps_give_the_cpus_results(device, check):
    check(device)


@pytest.mark.skipif("not config.getoption('device')", reason="its kernels take long to build")
def test_a_step_of_message_passing_gives_the_cpus_results(device):
    steps.a_step_of_message_passing(device)


def test_explain_gives_the_launches_and_the_bytes_of_the_call_that_it_is_shown(device):
    function = ol.compile(lambda x, w: ol.tanh(x @ w), dynamic={"x": 0})
    for rows in 100, 7:
        text = function.explain(ol.ones(rows, 8, device=device), ol.ones(8, 16, device=device))
        found = re.search(r"(\d+) launches .* move ([\d,]+) bytes and hold (\d+)", text).groups()
        assert found == ("1", f"{4 * (rows * 8 + 8 * 16 + rows * 16):,}", "0")


def test_one_block_is_read_and_written_through_two_views(device):
    x = ol.arange(600.0, device=device)
    x[:300] = x[300:]
    assert x.tolist() == [*range(300, 600)] * 2
