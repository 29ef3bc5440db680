import numpy as np
import pytest

import oarlock.torch
from benchmarks.models import build, race
from benchmarks.runner import Runner
from tests.torch.models import checks


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loss_on_second_derivatives_has_eagers_gradients(dtype):
    problem = build("deepxde", dtype, small=True)
    expected = problem.train(*problem.batches)
    oarlock.torch.compile(problem.module)
    checks.assert_close(problem.train(*problem.batches), expected, dtype)
    assert oarlock.torch.stats(problem.module).in_pytorch == ()


def losses(model):
    history, _ = model.train(iterations=200, display_every=50, verbose=0)
    return np.sum(history.loss_train, axis=1)


def test_it_trains_to_the_eager_loss():
    expected = losses(build("deepxde", small=True).model)
    assert expected[-1] < expected[0] / 2
    problem = build("deepxde", small=True)
    oarlock.torch.compile(problem.module)
    np.testing.assert_allclose(losses(problem.model), expected, rtol=1e-4)
    stats = oarlock.torch.stats(problem.module)
    assert stats.calls > 200 and stats.traces <= 3


def test_the_benchmark_checks_and_measures_it(tmp_path):
    frameworks = ("oarlock", "torch")
    run = Runner(tmp_path, "float32", frameworks)
    figures = race.figures(run, "deepxde", frameworks, "oarlock", "train", "small")
    assert figures.keys() == {"time", "first_calls", "new_size", "memory"}
    assert "result.0.loss" in np.load(tmp_path / "deepxde-train.npz")
