"""A seeded share of PyTorch's OpInfo entries. `python -m tests.torch.opinfo` runs them all."""

import random

import pytest
import torch

SHARE = 60


@pytest.fixture(scope="module")
def opinfo():
    from tests.torch import opinfo  # PyTorch's database takes seconds to import

    return opinfo


def test_a_share_of_the_entries(opinfo):
    names = random.Random(0).sample(sorted(opinfo.ENTRIES), SHARE)
    found = {name: opinfo.check(name, 1) for name in names}
    counted = {name: x for name, x in found.items() if x.verdict != opinfo.EXCLUDED}
    failures = {name: x for name, x in counted.items() if x.verdict != opinfo.AGREES}
    assert len(counted) > 0.8 * SHARE
    assert not {name: x.detail for name, x in failures.items() if x.verdict == opinfo.WRONG}
    assert len(failures) <= 0.05 * len(counted), failures


def test_a_wrong_derivative_is_found(opinfo, monkeypatch):
    from oarlock.torch.operators import LOWERINGS

    aten = torch.ops.aten
    monkeypatch.setitem(
        LOWERINGS, aten.tanh_backward.default, LOWERINGS[aten.sigmoid_backward.default]
    )
    outcome = opinfo.check("tanh", 2)
    assert (outcome.verdict, outcome.detail[:7]) == (opinfo.WRONG, "order 1")
