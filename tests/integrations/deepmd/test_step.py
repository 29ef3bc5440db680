import numpy as np
import pytest

from oarlock.integrations.deepmd import options
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.losses import Loss
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.step import Step, Update
from tests.integrations.deepmd import families, pytorch_route, water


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
    criterion = Loss(chosen["loss"], 0.01, model)
    data = Dataset({"systems": "two", "batch_size": 2}, ["O", "H"], criterion.wanted)
    batch = data.sample()
    _, expected = pytorch_route.loss(pytorch_route.converted(model), batch, chosen, 0.004)
    potential = Potential(model)
    found = Step(potential, criterion, Update(potential.weights, chosen))(batch, 0.004)
    assert found == pytest.approx(expected, rel=1e-4)


def stepped(folder, model, section, **changes):
    """Our errors on the first batch, by a step and without one, with the batch and the options."""
    chosen = options.read(water.write_input(folder, **changes))
    loss, potential = Loss(chosen["loss"], 0.01, model), Potential(model)
    loss.scale_by(model)
    batch = Dataset(section, ["O", "H"], loss.wanted).sample()
    step = Step(potential, loss, Update(potential.weights, chosen))
    return step.errors(batch, 0.004), step(batch, 0.004), batch, chosen


def test_a_mixed_batch_weighs_its_atoms_alike(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    water.write_system(folder / "two", 2, 1, periodic=False, virial=True)
    model, section = families.model("dpa1"), {"systems": ["one", "two"], "batch_size": "mixed:12"}
    *found, batch, _ = stepped(folder, model, section)
    assert sorted({len(x.types) for x in batch.frames}) == [3, 9] and len(batch.frames) == 12
    theirs = pytorch_route.converted(model)
    outputs = [theirs(**pytorch_route.inputs([frame])) for frame in batch.frames]
    forces = np.concatenate([x["force"][0].detach() for x in outputs]) - batch.labels["force"]
    energies = [
        (x["energy"].item() - y) / len(x["force"][0])
        for x, y in zip(outputs, batch.labels["energy"])
    ]
    for errors in found:
        assert errors["rmse_f"] == pytest.approx(np.sqrt(np.mean(forces**2)))
        assert errors["rmse_e"] == pytest.approx(np.sqrt(np.mean(np.square(energies))))


def test_the_hessians_loss_is_pytorchs(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    water.write_system(folder / "two", 2, 1)
    np.save("two/set.000/hessian.npy", np.random.default_rng(0).normal(0, 0.01, (2, 81)))
    model, section = families.model("se_e2_a"), {"systems": "two", "batch_size": 2}
    *found, batch, _ = stepped(folder, model, section, loss={"start_pref_h": 1, "limit_pref_h": 1})
    (theirs := pytorch_route.converted(model)).enable_hessian()
    hessians = theirs(**pytorch_route.inputs(batch.frames))["hessian"].detach().numpy()
    expected = np.sqrt(np.mean((hessians.reshape(2, 81) - batch.labels["hessian"]) ** 2))
    assert [errors["rmse_h"] for errors in found] == pytest.approx([expected] * 2)


def test_a_dipoles_labels_may_leave_out_excluded_atoms(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    np.save("one/set.000/atomic_dipole.npy", labels := np.arange(9.0).reshape(1, 9) / 100)
    model, loss = families.model("dipole"), {"type": "tensor", "pref_atomic": 1, "pref": 0}
    *found, _, _ = stepped(folder, model, {"systems": "one", "batch_size": 1}, loss=loss)
    dipoles = pytorch_route.converted(model)(**pytorch_route.inputs([water.frame(0)]))["dipole"]
    expected = np.sqrt(np.mean((dipoles[0, ::3].detach().numpy().ravel() - labels) ** 2))
    assert [errors["rmse_local_dipole"] for errors in found] == pytest.approx([expected] * 2)
