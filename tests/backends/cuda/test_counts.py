"""What a training step asks of a GPU, counted at its full size with nothing run."""

import re

import pytest

from benchmarks import launches


def test_message_passing_makes_few_launches_in_little_memory():
    counts = launches.measured("message_passing", repeats=1)
    assert 0 < counts.launches <= 100
    assert counts.moved > counts.held > 1e6 and counts.held <= 120e6


@pytest.mark.only_on("webgpu")
@pytest.mark.skipif(
    "not config.getoption('record_cuda')", reason="NVRTC is what checks its kernels"
)
def test_dpa3_makes_few_launches_and_updates_its_parameters_in_fewer(device):
    counts = launches.measured("dpa3", repeats=1)
    assert 0 < counts.launches <= 900 and counts.held <= 2e9
    assert len(re.findall(r"launch \d", counts.explanation.partition("overwrite")[2])) in range(
        1, 9
    )
