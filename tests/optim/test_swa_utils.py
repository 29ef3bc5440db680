import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.stories import same_as_pytorch


def model_of(xp):
    return xp.nn.Sequential(xp.nn.Linear(3, 2), xp.nn.BatchNorm1d(2)).double()


@both_modes
@pytest.mark.parametrize("kind", ["swa", "ema", "multi"])
@same_as_pytorch
def test_averages_and_new_statistics(xp, kind, run):
    utils, model, rng = xp.optim.swa_utils, model_of(xp), np.random.default_rng(0)
    options = {"swa": {}, "ema": {"avg_fn": utils.get_ema_avg_fn(0.9)}}
    options["multi"] = {"multi_avg_fn": utils.get_ema_multi_avg_fn(0.8)}
    averaged = utils.AveragedModel(model, **options[kind])
    update = run(averaged.update_parameters) if xp is ol else averaged.update_parameters
    for _ in range(3):
        with xp.no_grad():
            for x in model.parameters():
                x.copy_(xp.asarray(rng.normal(size=tuple(x.shape))))
        update(model)
    utils.update_bn([(xp.asarray(rng.normal(size=(5, 3))), None) for _ in range(3)], averaged)
    return averaged.state_dict(), averaged.module[1].momentum


@pytest.mark.parametrize("options", [{}, {"anneal_strategy": "linear"}, {"anneal_epochs": 0}])
@same_as_pytorch
def test_the_schedule(xp, options):
    optimizer, rates = xp.optim.SGD(model_of(xp).parameters(), lr=0.1), []
    schedule = xp.optim.swa_utils.SWALR(optimizer, 0.02, **{"anneal_epochs": 4} | options)
    for _ in range(7):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return xp.tensor(rates, dtype=xp.float64)
