import numpy as np
import pytest
from deepmd.dpmodel.loss.ener import EnergyLoss

from oarlock.integrations.deepmd import options
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.step import Step
from tests.integrations.deepmd import pytorch_route, water


@pytest.mark.parametrize(
    "loss",
    [
        {"start_pref_ae": 2, "start_pref_pf": 3, "relative_f": 0.5, "intensive_ener_virial": True},
        {"start_pref_pf": 3, "use_default_pf": True, "loss_func": "mae"},
        {"use_huber": True, "huber_delta": 0.3, "f_use_norm": True},
    ],
)
def test_other_losses_are_pytorchs(folder, monkeypatch, loss):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")  # traced, but spared the native compile
    water.write_system(folder / "two", 2, 2, virial=True)
    rng = np.random.default_rng(0)
    np.save("two/set.000/atom_ener.npy", rng.normal(-150, 1, (2, 6)))
    if not loss.get("use_default_pf"):
        np.save("two/set.000/atom_pref.npy", rng.uniform(size=(2, 6)))
    loss = {"start_pref_v": 2, **loss}
    loss |= {name.replace("start", "limit"): 1 for name in loss if name.startswith("start")}
    path = water.write_input(folder, loss=loss, optimizer={"type": "Adam"})
    chosen, model = options.read(path), water.model({"nlayers": 1})
    criterion = EnergyLoss(0.01, **chosen["loss"])
    data = Dataset({"systems": "two", "batch_size": 2}, ["O", "H"], criterion.label_requirement)
    batch = data.sample()
    _, expected = pytorch_route.loss(pytorch_route.converted(model), batch, chosen, 0.004)
    found = Step(Potential(model), criterion, chosen)(batch, 0.004)
    assert found == pytest.approx(expected, rel=1e-4)
