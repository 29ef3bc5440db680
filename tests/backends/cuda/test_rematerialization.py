"""Values that are computed again for distant readers take no memory, and keep their bits."""

import re
from dataclasses import replace

import numpy as np
import pytest

import oarlock as ol
from oarlock.kernels.gpu import rematerialization
from tests.compiler.programs import Program


@pytest.fixture
def both_ways(cuda, monkeypatch):
    """The bytes held and the results, without and with it. Even a near reader counts as distant."""
    monkeypatch.setattr(rematerialization, "_NEAR", 0)

    def run(function, *arrays):
        for repeats in False, True:
            monkeypatch.setattr(cuda, "target", replace(cuda.target, rounds_as_written=repeats))
            given = [ol.tensor(x, device="cuda") for x in arrays]
            compiled = ol.compile(function)
            results = [x.cpu().numpy() for x in (*compiled(*given), *given)]
            text = compiled.explain(*given).replace(",", "")
            yield sum(map(int, re.findall(r"hold (\d+)", text))), results

    return run


def test_a_backward_pass_holds_one_value_fewer_for_each_layer(both_ways):
    def step(x, w):
        def loss(y):
            y = y.tanh()
            for _ in range(4):
                y = ol.nn.functional.silu(y.flip(0) @ w)
            return y.amax(1).sum()

        slope = ol.func.grad(loss)(x)
        x.mul_(2)  # after all that is computed from it again
        return [slope]

    random = np.random.default_rng(0)
    x, w = random.normal(size=(300, 16)), random.normal(size=(16, 16)) / 3
    (before, expected), (after, found) = both_ways(step, x, w)
    assert after <= before - 4 * x.nbytes
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]
    np.testing.assert_allclose(found[0], step(ol.tensor(x), ol.tensor(w))[0], 1e-10)


@pytest.mark.parametrize("seed", [1, 2])
def test_random_programs_give_the_same_results(both_ways, seed):
    program = Program(seed)
    (_, expected), (_, found) = both_ways(
        lambda *arrays: program(ol, *arrays), *program.arguments(211, 17)
    )
    for x, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, wanted, 0, 1e-12 * np.abs(wanted).max(initial=1))
